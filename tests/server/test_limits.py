"""Each limit refuses in the client's own shape, is counted, and leaves the server working."""

import gzip
import socket
from contextlib import suppress

import pytest

from router.config.load import load_config
from router.errors import ConfigError
from tests.support.demur import chat_body
from tests.support.polling import PATIENCE, eventually
from tests.support.reviews import ADMIN
from tests.support.upstream import Pause, interrupted, says

HEAD = b"POST %s HTTP/1.1\r\nhost: localhost\r\nauthorization: %s\r\ncontent-length: 9\r\n"
HELD = {"tools": [{"type": "function", "function": {"name": "wipe"}}]}


def limited(rig, route=None, **limits):
    rig.upstream.script(None, says("Hi"))
    return rig.start(on_unknown="commit", top={"limits": limits}, **route or {})


def turned_away(demur, cause):
    return demur.count("demur_requests_turned_away_total", cause=cause)


def raw(demur, sent):
    """All that comes back before the server closes the connection."""
    reply = b""
    with socket.create_connection(
        ("127.0.0.1", demur.http.base_url.port), timeout=PATIENCE
    ) as line:
        with suppress(ConnectionError):
            line.sendall(sent)
        with suppress(ConnectionError):
            while chunk := line.recv(4096):
                reply += chunk
    return reply


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def test_admin_bodies_are_limited_packed_or_not(rig):
    demur = limited(rig)
    body = b"[]".ljust(2**20 + 1)
    for content, encoding in ((body, "identity"), (gzip.compress(body), "gzip")):
        headers = ADMIN | {"content-encoding": encoding}
        reply = demur.http.post("/demur/feedback", content=content, headers=headers)
        assert (reply.status_code, reply.json()["error"]["code"]) == (413, "request_too_large")
    assert turned_away(demur, "request_size") == 2


@pytest.mark.parametrize("limits", [{}, {"nesting": 10}])
def test_nesting(rig, limits):
    demur, most = limited(rig, **limits), limits.get("nesting", 254)
    assert demur.post("[{" * 300, extra=nested(most - 1)).status_code == 200
    for reply in (
        demur.post("Hello", extra=nested(most)),
        demur.http.post("/v1/messages", content=b"[" * 100_000),
        demur.http.post("/demur/feedback", json=nested(most + 1), headers=ADMIN),
    ):
        assert reply.status_code == 400
        assert f"more than {most} levels" in reply.json()["error"]["message"]
    assert turned_away(demur, "nesting") == 3


def test_a_slow_request_is_refused_and_a_slow_answer_is_not(rig):
    demur = limited(rig, read_seconds=0.3)
    key = ADMIN["authorization"].encode()
    for sent in (
        HEAD % (b"/v1/messages", key),
        HEAD % (b"/v1/messages", key) + b"\r\n{",
        HEAD % (b"/demur/feedback", key) + b"connection: close\r\n\r\n{",
    ):
        reply = raw(demur, sent)
        assert reply.startswith(b"HTTP/1.1 408")
        assert b"request_timeout" in reply
    assert raw(demur, b"") == b""
    assert turned_away(demur, "read_time") == 3

    pause = Pause()
    rig.upstream.script("small", interrupted(says("Hi"), pause, after=0))
    with demur.send_and_hold("Hello") as line:
        assert pause.reached.wait(PATIENCE)
        # A connection that came later has run out of time, so the answer is slower than the limit.
        assert raw(demur, b"") == b""
        pause.set()
        assert line.recv(12) == b"HTTP/1.1 200"


def test_endless_headers_are_cut_off(rig):
    demur = limited(rig)
    raw(demur, b"GET /healthz HTTP/1.1\r\nx-long: " + b"a" * 2**21)
    assert turned_away(demur, "request_size") == 1


@pytest.mark.parametrize("stream", [False, True])
def test_one_time_limit_covers_all_of_a_requests_models(rig, stream):
    route = {"tools": {"wipe": "block"}, "heartbeat": 0.05, "models": {"small": {"timeout": 1}}}
    demur = limited(rig, route, request_seconds=4)
    rig.upstream.script(None, interrupted(says("Unjudged"), Pause()))
    reply = demur.post("Hello", stream=stream, **HELD)
    assert reply.status_code == (200 if stream else 504)
    assert "limits.request_seconds" in reply.text
    assert "Unjudged" not in reply.text
    assert rig.upstream.asked == ["small", "large"]
    assert rig.upstream.calls[-1].cancelled.wait(PATIENCE)
    assert turned_away(demur, "request_time") == 1


def test_requests_in_flight(rig):
    demur = limited(rig, in_flight=2)
    rig.upstream.script("small", *[interrupted(says("Hi"), Pause(), after=0)] * 2, says("Hi"))
    with demur.send_and_hold("One"), demur.send_and_hold("Two"):
        eventually(lambda: len(rig.upstream.calls) == 2)
        reply = demur.post("Three")
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        assert reply.json()["error"]["code"] == "overloaded"
        assert demur.http.get("/healthz").status_code == 200
        assert turned_away(demur, "in_flight") == 1
    eventually(lambda: demur.post("Four").status_code == 200)


def test_stopping_waits_only_so_long(rig):
    demur, pause = limited(rig, shutdown_seconds=0.2), Pause()
    rig.upstream.script("small", interrupted(says("Hi"), pause, after=0))
    with demur.send_and_hold("Hello") as line:
        assert pause.reached.wait(PATIENCE)
        rig.stop()
        reply = line.makefile("rb").read()
    assert reply.startswith(b"HTTP/1.1 503")
    assert b"shutting_down" in reply


def test_what_a_request_says_never_becomes_a_label(rig):
    rig.upstream.script(None, says("Hi"))
    demur = rig.start(on_unknown="commit", top={"passthrough": "large"})
    headers = {"x-demur-domain": "stranger", "x-demur-run": "stranger"}
    decision = demur.post("Hello", headers=headers).headers["x-demur-decision"]
    demur.http.post("/v1/stranger", json=chat_body("Hello", model="stranger"))
    demur.post("Hello", model="stranger")
    label = {"id": decision, "correct": True, "source": "judge", "judge": "stranger"}
    demur.http.post("/demur/feedback", json=label, headers=ADMIN)
    trust = {"model": "small", "domain": "stranger", "trusted": False}
    demur.http.post("/demur/routes/assistant/trust", json=trust, headers=ADMIN)
    assert demur.count() == 3
    assert "stranger" not in demur.http.get("/metrics").text


@pytest.mark.parametrize(
    ("limits", "said"),
    [
        ({"in_flight": 0}, "limits.in_flight.*from 1 to"),
        ({"body_mb": 1}, "Did you mean 'body_mib'"),
        ({"request_seconds": 0}, "limits.request_seconds.*Write seconds"),
        (5, "limits.*body_mib: 64"),
    ],
)
def test_a_bad_limit_is_explained(rig, limits, said):
    with pytest.raises(ConfigError, match=said):
        load_config(rig.configure(top={"limits": limits}))
