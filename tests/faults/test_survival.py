"""One fault after another, under load, on two replicas of which one has two workers."""

import os
import shutil
import signal

from tests.faults.load import HELD_TOOL, Load, Models
from tests.support.polling import PATIENCE, eventually
from tests.support.reviews import labels, show
from tests.support.upstream import CUT, Pause

ALL_WELL = ("delivered", "demur_abstain", "demur_escalate", "labelled", "rejected")
# A decision that is still in another process's buffer cannot be labelled yet.
UNDER_FAULTS = {"store_unavailable", "not_found", "upstream_timeout", "cut off"}


def test_nothing_ungated_gets_out_nothing_acknowledged_is_lost_and_it_recovers(
    rig, serve, redis_server, profile
):
    copy = rig.folder / "profile.json"
    shutil.copy(profile, copy)
    rig.configure(
        profile=copy.name,
        models={"small": {"timeout": 1}},
        tools={HELD_TOOL: "escalate"},
        top={"store": redis_server.url},
    )
    models = Models(rig.upstream)
    crew, single = serve("--workers", 2), serve()
    replicas = [crew.demur, single.demur]
    load = Load(replicas)

    def health_is(status):
        eventually(lambda: all(d.http.get("/healthz").json()["status"] == status for d in replicas))

    def total(metric, **labels):
        return sum(demur.count(metric, **labels) for demur in replicas)

    with load.running():
        load.expect(*ALL_WELL)

        redis_server.kill()
        health_is("degraded")
        load.expect("demur_abstain", "store_unavailable")
        redis_server.start()
        load.expect(*ALL_WELL)

        with redis_server.frozen():
            health_is("degraded")
            load.expect("delivered", "demur_abstain", "store_unavailable", times=2)
        load.expect(*ALL_WELL)

        for models.interruption, fault in ((Pause(), "timeout"), (CUT, "broken_reply")):
            eventually(lambda fault=fault: total("demur_upstream_calls_total", outcome=fault) >= 8)
            load.expect("delivered", times=2)
        models.interruption = None
        assert "cut off" not in load.outcomes

        # In this order, since the new worker must then do without the profile's file.
        copy.write_bytes(copy.read_bytes()[:-200])
        for served in (crew, single):
            served.process.send_signal(signal.SIGHUP)
        eventually(lambda: total("demur_reloads_total", outcome="failed") == 3)
        load.expect(*ALL_WELL)

        counted = total("demur_decisions_total")
        for started, pid in enumerate(crew.workers(2), 3):
            os.kill(pid, signal.SIGKILL)
            crew.workers(started)
            assert total("demur_decisions_total") >= counted
        load.expect(*ALL_WELL)
        # Feedback on a decision that died with its worker takes 2 s to be refused.
        load.finish_jobs()
        assert set(load.expect(*ALL_WELL)) == set(ALL_WELL)
        health_is("ok")

    assert set(load.outcomes) <= {*ALL_WELL, *UNDER_FAULTS}
    for decision in load.labelled:
        assert labels(single.demur, decision) == {"large": True}
    for review in load.opened:
        status = show(single.demur, review).raise_for_status().json()["status"]
        assert status == "rejected" or review not in load.rejected
    for served in (crew, single):
        served.process.terminate()
    assert [served.process.wait(PATIENCE) for served in (crew, single)] == [0, 0]
    assert not [line for line in crew.lines + single.lines if "inside Demur" in line["message"]]
