"""Upstreams that fail, and clients that leave. No profile is needed to show these."""

import asyncio

import aiohttp
import httpx2
import pytest

from router.engine import attempts, drive
from tests.support.demur import CLIENT_KEY, chat_body, text_of
from tests.support.polling import PATIENCE
from tests.support.upstream import CUT, Pause, Raw, fails, interrupted, says

# Offering a tool that has such a rule is what holds a reply on a route with no profile.
RULES = {"on_unknown": "commit", "tools": {"delete_*": "block"}}
HELD = {"tools": [{"type": "function", "function": {"name": "delete_all"}}]}

FAULTS = [
    (fails(408), "timeout"),
    (fails(429), "rate_limited"),
    (fails(500), "server_error"),
    (fails(307, location="/v1/elsewhere"), "server_error"),
    (Raw([CUT]), "unreachable"),
    (Raw([b'{"error": {"message": "Behind a 200"}}']), "broken_reply"),
    (interrupted(says("Partial"), CUT), "broken_reply"),
    (interrupted(says("Partial"), Pause()), "timeout"),
    (Raw([Pause()]), "timeout"),
]


@pytest.mark.parametrize("stream", [False, True])
def test_after_any_fault_the_next_model_answers(rig, stream):
    patient, hasty = rig.start(**RULES), rig.start(**RULES, models={"small": {"timeout": 1.5}})
    rig.upstream.script("large", says("Whole"))
    for script, fault in FAULTS:
        demur = hasty if fault == "timeout" else patient
        rig.upstream.calls.clear()
        rig.upstream.script("small", script)
        reply = demur.ask("Hello", stream=stream, retries=0, **HELD)
        assert (text_of(reply), reply.headers["x-demur-action"]) == ("Whole", "reroute")
        # A hang-up on a kept connection looks like a stale one, so that call is sent once more.
        again = ["small"] if fault == "unreachable" else []
        assert rig.upstream.asked == ["small", *again, "large"]
        assert [attempt["fault"] for attempt in demur.decision(reply)["attempts"]] == [fault, None]


def test_an_outage_is_relayed_and_is_no_abstention(rig):
    demur = rig.start(**RULES)
    limited = fails(429, "Slow down.", retry_after="7")
    rig.upstream.script("small", limited, says("Back"))
    rig.upstream.script("large", Raw([CUT]))
    reply = demur.post("Hello")
    assert (reply.status_code, reply.content) == (429, limited.chunks[0])
    assert reply.headers["retry-after"] == "7"
    assert "x-demur-action" not in reply.headers
    assert demur.count(standing="faulted") == demur.count() == 1
    assert text_of(demur.ask("Hello")) == "Back"


@pytest.mark.parametrize(
    ("script", "status", "code"),
    [
        (Raw([CUT]), 502, "upstream_unreachable"),
        (Raw([Pause()]), 504, "upstream_timeout"),
        (interrupted(says("Partial"), CUT), 502, "upstream_broken_reply"),
        (fails(307, location="/v1/elsewhere"), 502, "upstream_broken_reply"),
    ],
)
def test_with_no_reply_to_relay_demur_reports_the_fault(rig, script, status, code):
    timeout = 0.25 if code == "upstream_timeout" else PATIENCE
    models = {"small": {"url": rig.closed_url()}, "large": {"timeout": timeout}}
    rig.upstream.script("large", script)
    reply = rig.start(**RULES, models=models).post("Hello", stream=True, **HELD)
    assert (reply.status_code, reply.json()["error"]["code"]) == (status, code)
    assert "Partial" not in reply.text


def test_why_an_upstream_is_out_of_reach_is_logged_once(rig, caplog):
    demur = rig.start(**RULES, models={"small": {"url": rig.closed_url()}})
    for _ in range(2):
        demur.post("Hello", path=f"/v1/chat/completions?key={CLIENT_KEY}")
    (line,) = (line for line in caplog.messages if "small cannot be reached" in line)
    assert "Cannot connect" in line
    assert CLIENT_KEY not in line


def test_a_held_reply_is_bounded(rig):
    rig.upstream.script("small", says("long " * 200))
    rig.upstream.script("large", says("Short"))
    demur = rig.start(**RULES, top={"limits": {"reply_mib": 0.001}})
    assert text_of(demur.ask("Hello", **HELD)) == "Short"
    assert demur.count("demur_upstream_calls_total", outcome="reply_too_large") == 1

    rig.upstream.script("large", says("long " * 200))
    assert demur.post("Hello", **HELD).json()["error"]["code"] == "upstream_reply_too_large"


def test_a_4xx_is_the_requests_fault_and_is_relayed_unchanged(rig):
    rejection = fails(422, "The system cannot give logprobs at that temperature.")
    rig.upstream.script("small", rejection)
    reply = rig.start(**RULES).post("Hello", logprobs=True)
    assert (reply.status_code, reply.content) == (422, rejection.chunks[0])
    assert rig.upstream.asked == ["small"]


@pytest.mark.parametrize("route", [{"on_unknown": "commit"}, {"mode": "shadow"}])
def test_an_unheld_stream_that_breaks_reaches_the_client_broken(rig, route):
    rig.upstream.script("small", interrupted(says("Partial"), CUT))
    with pytest.raises(httpx2.RemoteProtocolError):
        rig.start(**route).post("Hello", stream=True)
    assert rig.upstream.asked == ["small"]


@pytest.mark.parametrize(
    ("route", "fields", "decisions"),
    [(RULES, HELD, 0), (RULES, {}, 1), ({"mode": "shadow"}, {}, 0)],
    ids=["held", "unheld", "shadow"],
)
def test_a_hang_up_cancels_the_call(rig, caplog, route, fields, decisions):
    pause = Pause()
    rig.upstream.script("small", interrupted(says("Hi"), pause))
    demur = rig.start(**route)
    with demur.send_and_hold("Hello", stream=True, **fields) as connection:
        assert pause.reached.wait(PATIENCE)
        if not fields:
            assert connection.recv(12) == b"HTTP/1.1 200"
    assert rig.upstream.calls[0].cancelled.wait(PATIENCE)
    assert demur.count() == decisions
    assert rig.upstream.asked == ["small"]
    assert "Traceback" not in caplog.text


def test_a_hang_up_is_noticed_after_a_large_body(rig):
    pause = Pause()
    rig.upstream.script("small", interrupted(says("Hi"), pause))
    with rig.start(**RULES).send_and_hold("Hello " * 66_000, stream=True, **HELD):
        assert pause.reached.wait(PATIENCE)
    assert rig.upstream.calls[0].cancelled.wait(PATIENCE)


def test_held_streams_do_not_queue_for_connections(rig, server_loop):
    count, pause = 120, Pause()

    def once_all_are_open(call):
        if len(rig.upstream.calls) == count:
            pause.set()
        return interrupted(says("Hi"), pause)(call)

    rig.upstream.script("small", once_all_are_open)
    url = f"{rig.start(**RULES).url}/v1/chat/completions"

    async def status(session):
        async with session.post(url, json=chat_body("Hello", stream=True, **HELD)) as reply:
            return reply.status

    async def all_at_once():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            return await asyncio.gather(*(status(session) for _ in range(count)))

    assert server_loop.run(all_at_once()) == [200] * count


def assert_logged_as_internal(demur, reply, asked):
    decision = demur.decision(reply)
    assert (decision["action"], decision["reason"]) == (None, "internal_error")
    assert [attempt["model"] for attempt in decision["attempts"]] == asked
    assert demur.count(reason="internal_error", standing="faulted") == demur.count() == 1


def quote_everything(context, attempts):
    raise ValueError(f"{context.task.text} {attempts} {CLIENT_KEY}")


def test_a_fault_inside_the_decision_delivers_nothing_and_logs_no_content(rig, monkeypatch, caplog):
    decide = drive.decide
    monkeypatch.setattr(
        drive,
        "decide",
        lambda context, tried: (quote_everything if tried else decide)(context, tried),
    )
    rig.upstream.script("small", says("Private answer"))
    demur = rig.start(**RULES)
    reply = demur.post("Private prompt", **HELD)
    assert (reply.status_code, reply.json()["error"]["code"]) == (500, "internal_error")
    assert rig.upstream.asked == ["small"]
    assert f"{reply.headers['x-demur-decision']} failed: ValueError" in caplog.text
    assert "Private" not in reply.text + caplog.text
    assert CLIENT_KEY not in caplog.text
    assert reply.headers["x-demur-reason"] == "internal_error"
    assert_logged_as_internal(demur, reply, ["small"])


def test_a_fault_in_placing_is_a_decision_but_a_bad_request_is_not(rig, monkeypatch):
    monkeypatch.setattr("router.engine.pipeline.prepare", lambda *given: 1 / 0)
    demur = rig.start(**RULES)
    assert demur.post("Hello", tools="none").status_code == 400
    reply = demur.post("Hello")
    assert (reply.status_code, rig.upstream.asked) == (500, [])
    assert_logged_as_internal(demur, reply, [])


def test_a_fault_inside_the_decision_changes_nothing_in_shadow(rig, monkeypatch, caplog):
    monkeypatch.setattr(attempts, "shadow_verdict", quote_everything)
    rig.upstream.script("small", says("Private answer"))
    demur = rig.start(mode="shadow")
    reply = demur.ask("Private prompt")
    assert text_of(reply) == "Private answer"
    assert_logged_as_internal(demur, reply, ["small"])
    assert "ValueError" in caplog.text
    assert "Private" not in caplog.text
