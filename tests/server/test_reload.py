"""Promoting, rolling back and reloading, while serving."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from router.config.profile_file import read_profile, write_profile
from router.errors import ProfileError
from tests.server.test_serve import serve, wait_for
from tests.support.calibrated import MATH, SURE
from tests.support.demur import Demur, told
from tests.support.operator import admin, command
from tests.support.polling import PATIENCE, eventually
from tests.support.redis import redis_server  # noqa: F401
from tests.support.synthetic import make_policy, make_records
from tests.support.upstream import Pause, interrupted, says

PROFILE = "/routes/assistant/profile"


@pytest.fixture(scope="module")
def hopeless(tmp_path_factory):
    """A profile under which nothing is delivered."""
    path = tmp_path_factory.mktemp("hopeless") / "hopeless.json"
    write_profile(make_policy(make_records(count=24)).profile, path)
    return path


def revision(path):
    return read_profile(Path(path)).revision


def serves(demur, path):
    return demur.count("demur_profile_info", revision=revision(path)) == 1


def test_replicas_follow_a_promotion_and_its_rollback_and_a_restart_keeps_it(
    rig, profile, hopeless
):
    rig.upstream.script(None, says("A", SURE))
    replicas = [rig.start(profile=str(hopeless)) for _ in range(2)]
    assert [each.post(MATH).status_code for each in replicas] == [400, 400]

    assert revision(profile) in command(rig, "profile", "promote", profile).stdout
    eventually(lambda: all(serves(each, profile) for each in replicas))
    replicas.append(rig.start(profile=str(hopeless)))
    for each in replicas:
        reply = each.post(MATH)
        assert told(reply)[0] == "commit"
        assert each.decision(reply)["profile_revision"] == revision(profile)
        learning = admin(each, "GET", "/routes").json()["items"][0]["learning"]
        assert learning["revision"] == learning["notices"][0]["revision"] == revision(profile)

    rolled = admin(replicas[0], "POST", f"{PROFILE}/rollback").json()
    assert (rolled["revision"], rolled["promotions"]) == (revision(hopeless), [])
    eventually(lambda: all(serves(each, hopeless) for each in replicas))
    assert [each.post(MATH).status_code for each in replicas] == [400] * 3
    assert replicas[1].count("demur_reloads_total", outcome="ok") == 2
    assert admin(replicas[1], "POST", f"{PROFILE}/rollback").status_code == 409


def test_a_request_in_flight_keeps_the_policy_that_it_began_with(rig, profile, hopeless):
    pause = Pause()
    rig.upstream.script(None, interrupted(says("A", SURE), pause, after=0))
    demur = rig.start(profile=profile)
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(demur.post, MATH)
        assert pause.reached.wait(PATIENCE)
        promoted = admin(demur, "POST", PROFILE, content=hopeless.read_bytes())
        pause.set()
    assert promoted.json()["revision"] == revision(hopeless)
    assert told(pending.result())[0] == "commit"
    assert demur.decision(pending.result())["profile_revision"] == revision(profile)
    assert demur.post(MATH).status_code == 400


def test_a_candidate_that_is_damaged_or_does_not_fit_is_refused(rig, profile, hopeless):
    demur = rig.start(profile=profile)
    other = rig.folder / "other.json"
    write_profile(make_policy(make_records(["small"], 24), ["small"]).profile, other)
    whole = hopeless.read_bytes()
    for content, cause in [
        (whole[:500], "cut short"),
        (b"\xff\xfe\x00", "not a profile"),
        (whole.replace(b'"count": 6', b'"count": 7'), "has changed since"),
        (other.read_bytes(), "does not fit"),
    ]:
        reply = admin(demur, "POST", PROFILE, content=content)
        assert (reply.status_code, reply.json()["error"]["code"]) == (422, "invalid_profile")
        (rig.folder / "bad.json").write_bytes(content)
        with pytest.raises(ProfileError, match=rf"bad\.json.*{cause}"):
            command(rig, "profile", "promote", rig.folder / "bad.json")
    assert demur.http.post(f"/demur{PROFILE}", content=whole).status_code == 401
    assert admin(demur, "POST", "/routes/other/profile", content=whole).status_code == 404
    assert admin(demur, "GET", PROFILE).json()["revision"] == revision(profile)


def test_commands_speak_of_the_profile_that_serves_and_a_new_file_wins(rig, profile, hopeless):
    rig.upstream.script(None, says("A", SURE))
    own = shutil.copy(hopeless, rig.folder / "own.json")
    rig.start(profile="own.json")
    command(rig, "profile", "promote", profile)
    records = rig.folder / "records.jsonl"
    rows = ({"model": model, "prompt": MATH, "correct": True} for model in ("small", "large"))
    records.write_text("\n".join(map(json.dumps, rows)))

    shown = command(rig, "profile", "show")
    assert f"The promoted profile, revision {revision(profile)}" in shown.stdout
    evaluated = command(rig, "evaluate", records, "--json")
    assert json.loads(evaluated.stdout)["profile_revision"] == revision(profile)
    assert "promoted over" in evaluated.stderr
    assert f"serves revision {revision(profile)}" in command(rig, "doctor").stdout

    write_profile(make_policy(make_records(count=28)).profile, own)
    shown = command(rig, "profile", "show")
    assert f"own.json, revision {revision(own)}" in shown.stdout
    assert "has not loaded revision" in shown.stderr
    assert serves(rig.start(profile="own.json"), own)


def test_sighup_takes_a_good_change_whole_and_a_bad_one_not_at_all(rig, profile, hopeless):
    rig.upstream.script(None, says("A", SURE))
    own = shutil.copy(hopeless, rig.folder / "own.json")
    rig.configure(profile="own.json")
    with serve(rig) as process:
        demur = Demur(wait_for(process, r"serving at (\S+)/v1")[1])

        def reload(said):
            process.send_signal(signal.SIGHUP)
            wait_for(process, said)

        assert demur.post(MATH).status_code == 400
        shutil.copy(profile, own)
        rig.configure(profile="own.json", models={"small": {"name": "renamed"}})
        reload("Reloaded")
        assert told(demur.post(MATH))[0] == "commit"
        assert rig.upstream.asked == ["renamed"]

        own.write_bytes(own.read_bytes()[:1000])
        rig.configure(profile="own.json", mode="shadow")
        reload(r"Nothing was reloaded.*own\.json.*cut short")
        rig.configure(profile=profile, mode="shadow", max_failure_rate=5)
        reload("Nothing was reloaded.*max_failure_rate")
        rig.configure(profile=profile, mode="shadow", top={"store": "other.db"})
        reload("Nothing was reloaded.*a change to store takes a restart")
        assert told(demur.post(MATH))[0] == "commit"
        assert serves(demur, profile)

        rig.configure(top={"routes": {"other": {"models": ["large"], "mode": "shadow"}}})
        reload("Reloaded")
        assert [demur.post(MATH, model=m).status_code for m in ("assistant", "other")] == [404, 200]
        outcomes = ("ok", "failed", "needs_restart")
        assert [demur.count("demur_reloads_total", outcome=each) for each in outcomes] == [2, 2, 1]
        demur.http.close()


def test_on_redis_a_promotion_outlasts_an_outage(rig, profile, redis_server):  # noqa: F811
    rig.upstream.script(None, says("A", SURE))
    one, other = (rig.start(top={"store": redis_server.url}) for _ in range(2))
    admin(one, "POST", PROFILE, content=Path(profile).read_bytes()).raise_for_status()
    eventually(lambda: serves(other, profile))
    redis_server.kill()
    assert admin(other, "POST", f"{PROFILE}/rollback").status_code == 503
    assert told(other.post(MATH))[0] == "commit"
    assert "A promoted profile may be serving" in command(rig, "doctor", ok=False).stdout


def test_a_replica_that_a_promotion_does_not_fit_keeps_what_it_had(rig, profile):
    odd = rig.start(domain="astrology")
    rig.configure()
    command(rig, "profile", "promote", profile)
    eventually(lambda: odd.count("demur_reloads_total", outcome="failed"))
    assert admin(odd, "GET", PROFILE).json()["revision"] is None
    assert odd.count("demur_reloads_total", outcome="failed") == 1
    with pytest.raises(ProfileError, match=r"profile rollback.*does not fit"):
        rig.start(domain="astrology")
    command(rig, "profile", "rollback")
    assert rig.start(domain="astrology").http.get("/readyz").status_code == 200
