"""The signals that cost calls, from `probe` through `calibrate` to `serve`."""

import json
import random
import re
import subprocess
from itertools import count

import pytest
from typer.testing import CliRunner

from router.cli import app
from router.records.read import read_records
from tests.probes.test_probe import ProbeFolder
from tests.support.command import DEMUR
from tests.support.demur import CLIENT_KEY
from tests.support.polling import PATIENCE
from tests.support.upstream import Pause, Raw, fails, interrupted, says

KEYS = {"CHECK_KEY": "the-checks-key"}


def checked(**reply):
    return Raw([json.dumps(reply).encode()])


def number_in(text):
    return int(re.search(r"Double (\d+)", text)[1])


def is_right(n):
    return random.Random(n).random() < 0.7


def rated_right(told):
    return told["answer"] == str(2 * number_in(told["question"]))


class World:
    """A simulation: `small` is right 70% of the time, and nothing in its answer shows when."""

    def __init__(self, rig, *, wise_judge):
        self.rig, self.upstream, self.elsewhere = rig, rig.upstream, rig.add_upstream()
        self.check = {"url": f"{self.elsewhere.url}/check/", "api_key_env": "CHECK_KEY"}
        self.wise_judge = wise_judge
        self._guesses = count()
        self.upstream.script("small", self.answer)
        self.elsewhere.script("judge", self.judge)
        self.elsewhere.script(None, lambda call: checked(correct=rated_right(call.body)))

    def answer(self, call):
        n = number_in(call.body["messages"][-1]["content"])
        slip = 0 if is_right(n) else 2 * (next(self._guesses) % 7 + 1)
        return says(str(2 * n + slip), *[0.9] * call.body.get("n", 1))(call)

    def judge(self, call):
        told = json.loads(call.body["messages"][0]["content"].split("\n\n")[1])
        figure = random.Random(told["question"]).randrange(100)
        if self.wise_judge:
            figure = 95 if rated_right(told) else 5
        return says(f"Probability: {figure}%")(call)

    def settings(self, signals, **route):
        routes = {
            "assistant": {"models": ["small"], "domain": "sums", "profile": "profile.json"}
            | {"signals": signals, "repeat_window": 0, **route}
        }
        return {"models": {"judge": {"url": self.elsewhere.url}}, "top": {"routes": routes}}

    def calibrate(self, signals):
        self.rig.configure(**self.settings(signals))
        rows = [
            {"prompt": f"Double {n}", "expected": 2 * n, "domain": "sums"} for n in range(100, 300)
        ]
        (self.rig.folder / "questions.jsonl").write_text("\n".join(map(json.dumps, rows)))
        for line in (["probe", "questions.jsonl"], ["calibrate", "records.jsonl"]):
            result = CliRunner().invoke(app, line, env=KEYS)
            assert result.exit_code == 0, (result.output, result.exception)

    def serve(self, signals, **route):
        self.upstream.calls.clear()
        self.elsewhere.calls.clear()
        return self.rig.start(environ=KEYS, **self.settings(signals, **route))


UNSEEN = range(300, 330)
EASY = f"Double {next(filter(is_right, UNSEEN))}"


def delivered(demur):
    return [n for n in UNSEEN if demur.post(f"Double {n}").status_code == 200]


@pytest.fixture(autouse=True)
def in_folder(rig, monkeypatch):
    monkeypatch.chdir(rig.folder)


def test_a_good_check_raises_coverage_and_a_useless_judge_is_not_called(rig):
    world = World(rig, wise_judge=False)
    world.calibrate({})
    assert delivered(world.serve({})) == []

    signals = {"judge": "judge", "check": world.check}
    world.calibrate(signals)
    assert world.elsewhere.asked.count("judge") == 200
    assert delivered(world.serve(signals)) == list(filter(is_right, UNSEEN))
    assert [call.target for call in world.elsewhere.calls] == ["/v1/check/"] * len(UNSEEN)


def test_serving_gets_opinions_safely_and_survives_their_failure(rig):
    world = World(rig, wise_judge=True)
    signals = {"samples": 2, "judge": "judge", "check": world.check}
    world.calibrate(signals)
    demur = world.serve(signals)

    reply = demur.ask(EASY, n=2, seed=1, temperature=0, extra_headers={"idempotency-key": "k"})
    (attempt,) = demur.decision(reply)["attempts"]
    found = [attempt["signals"][key] for key in ("sample_agreement", "judge_score", "check_score")]
    assert found == [1, 0.95, 1]
    asked = [call["model"] for call in attempt["extra_calls"]]
    assert asked == ["small", "small", "judge", None, "judge", None]
    first, *samples = world.upstream.calls
    assert (first.body["seed"], first.body["temperature"], len(samples)) == (1, 0, 2)
    for sample in samples:
        assert sample.body.keys() == {"model", "messages"}
        assert sample.headers["authorization"] == f"Bearer {CLIENT_KEY}"
        assert "idempotency-key" not in sample.headers
    keys = {call.target: call.headers.get("authorization") for call in world.elsewhere.calls}
    assert keys == {"/v1/chat/completions": None, "/v1/check/": "Bearer the-checks-key"}

    world.upstream.script("small", world.answer, fails(429), world.answer)
    world.elsewhere.script("judge", says("Looks fine."))
    world.elsewhere.script(None, Raw([b"{}"], 307, {"location": f"{world.upstream.url}/moved"}))
    (attempt,) = demur.decision(refusal := demur.post(EASY))["attempts"]
    assert refusal.json()["error"]["code"] == "demur_abstain"
    assert not attempt["signals"].keys() & {"sample_agreement", "judge_score", "check_score"}
    faults = {call["fault"] for call in attempt["extra_calls"]}
    assert faults == {None, "rate_limited", "broken_reply", "server_error"}
    assert all(call.target != "/v1/moved" for call in world.upstream.calls)
    series = '{model="judge",outcome="broken_reply",route="assistant",signal="judge_score"} 1.0'
    assert f"demur_signal_calls_total{series}" in demur.http.get("/metrics").text

    pauses = [Pause(), Pause()]
    world.elsewhere.script("judge", interrupted(world.judge, pauses[0], after=0))
    world.elsewhere.script(None, Raw([pauses[1]]))
    with demur.send_and_hold(EASY):
        assert all(pause.reached.wait(PATIENCE) for pause in pauses)
    assert all(call.cancelled.wait(PATIENCE) for call in world.elsewhere.calls[-2:])

    hasty = world.serve(signals | {"timeout": 0.05, "check": world.check | {"timeout": 0.05}})
    (attempt,) = hasty.decision(hasty.post(EASY))["attempts"]
    assert [call["fault"] for call in attempt["extra_calls"][2:]] == ["timeout", "timeout"]

    assert world.serve(signals, mode="shadow").post(EASY).status_code == 200
    assert (len(world.upstream.calls), world.elsewhere.calls) == (1, [])


def test_a_probe_states_its_extra_calls_and_pays_for_none_twice(rig):
    prober, check = ProbeFolder(rig), rig.add_upstream()
    prober.probe()
    signals = {"samples": 2, "judge": "large", "check": {"url": check.url}}
    rig.configure(signals=signals)
    assert "Extra calls for signals, at most: 21" in prober.probe("--dry-run")

    prober.upstream.script("small", says("5"), fails(400), says("4"))
    prober.upstream.script("large", says("Probability: 20%"))
    check.script(None, fails(503), checked(score=0.5))
    prober.probe(error="some records lack a signal")
    assert external_signals(prober)[0] == (None, 0.2, None)

    prober.probe()
    assert (prober.upstream.asked, len(check.calls)) == (["small"], 7)
    assert external_signals(prober)[:3] == [(0.5, 0.2, 0.5), (0, None, 0.5), (1, 0.2, 0.5)]
    assert not prober.out.with_suffix(".jsonl.pending").exists()

    before = external_signals(prober)
    prober.probe("--grader=exact")
    assert (prober.upstream.asked, len(check.calls), external_signals(prober)) == (
        [],
        7,
        before,
    )

    rig.configure(signals=signals | {"check": {"url": rig.closed_url()}})
    prober.probe(error="some records lack a signal")
    assert external_signals(prober)[0] == (0.5, 0.2, None)


def test_samples_outlive_a_killed_probe(rig):
    prober = ProbeFolder(rig)
    prober.probe()
    rig.configure(signals={"samples": 2})
    prober.upstream.script("large", says("3"), interrupted(says("3"), pause := Pause()), says("3"))
    line = [*DEMUR, "probe", "questions.jsonl", "--concurrency=1"]
    with subprocess.Popen(line, stderr=subprocess.DEVNULL) as process:
        reached = pause.reached.wait(PATIENCE)
        process.kill()
    assert reached

    prober.probe()
    assert len(prober.upstream.calls) == 12 - 3
    assert external_signals(prober) == [(1, None, None)] * 6


def test_one_model_cannot_be_both_grader_and_signal(rig):
    prober = ProbeFolder(rig)
    rig.configure(signals={"judge": "judge"}, models={"judge": {}, "twin": {"name": "x/Judge"}})
    prober.probe("--grader=judge", "--judge=twin", error="the signal would be the label")
    assert prober.upstream.calls == []


def external_signals(prober):
    answers = [record.answer for record in read_records([prober.out])]
    return [(each.sample_agreement, each.judge_score, each.check_score) for each in answers]
