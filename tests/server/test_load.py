"""No caller can take the server's memory, its event loop or its connections from the others."""

import gzip
import json
import socket
import threading
import tracemalloc
import zlib
from contextlib import ExitStack, suppress

import pytest

from router.engine import drive
from router.server import http_protocol, keys
from router.wire.codecs import CODECS
from tests.server.test_limits import raw, turned_away
from tests.support import dialects
from tests.support.apis import BOTH_WAYS, EACH_API, REPLIES, answer_of, error_of
from tests.support.calibrated import MATH, NATIVE
from tests.support.demur import chat_body
from tests.support.polling import PATIENCE, eventually
from tests.support.reviews import ADMIN
from tests.support.upstream import Pause, Raw, interrupted, says

MIB = 2**20
HOLDING = {"tools": {"wipe": "block"}}
KEY = "a-callers-key-that-is-long"


def start(rig, route=None, environ=None, **limits):
    settings = {"models": NATIVE, "on_unknown": "commit", "top": {"limits": limits}}
    return rig.start(environ=environ, **settings | (route or {}))


def reserved(demur):
    return demur.count("demur_request_memory_bytes")


def connect(demur, sent=b""):
    line = socket.socket()
    line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    line.settimeout(PATIENCE)
    line.connect(("127.0.0.1", demur.http.base_url.port))
    with suppress(ConnectionError):
        line.sendall(sent)
    return line


@EACH_API
def test_large_requests_are_refused_once_memory_is_taken_and_small_ones_are_not(rig, api):
    demur, large = start(rig, memory_mib=32), "a" * 5 * MIB
    rig.upstream.script("small", interrupted(says("Hi"), Pause(), after=0), REPLIES[api]("Hi"))
    with demur.send_and_hold(large):
        eventually(lambda: rig.upstream.calls)
        assert 20 * MIB < reserved(demur) < 21 * MIB
        reply = demur.post(large, path="/v1" + CODECS[api].path)
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "1")
        assert "limits.memory_mib" in reply.json()["error"]["message"]
        assert answer_of(demur, api, "Hello")[0] == "Hi"
        assert (len(rig.upstream.calls), turned_away(demur, "memory")) == (2, 1)
    eventually(lambda: reserved(demur) == 0)
    assert answer_of(demur, api, large)[0] == "Hi"
    eventually(lambda: reserved(demur) == 0)


@pytest.mark.parametrize(
    ("encoding", "pack", "prompt"),
    [
        ("gzip", gzip.compress, "a" * 10 * MIB),
        ("deflate", zlib.compress, "a" * 10 * MIB),
        ("identity", bytes, "a" * 2 * MIB + "\N{GRINNING FACE}"),
    ],
    ids=["gzip", "deflate", "one wide character"],
)
def test_a_body_is_counted_as_it_will_be_in_memory(rig, encoding, pack, prompt):
    demur = start(rig, memory_mib=12)
    rig.upstream.script(None, says("Hi"))

    def post(prompt):
        body = pack(json.dumps(chat_body(prompt)).encode())
        headers = {"content-encoding": encoding}
        return demur.http.post("/v1/chat/completions", content=body, headers=headers)

    reply = post(prompt)
    assert (reply.status_code, reply.json()["error"]["code"]) == (413, "request_too_large")
    assert post("a" * 2 * MIB).status_code == 200
    eventually(lambda: reserved(demur) == 0)


def test_a_promised_body_takes_no_memory(rig):
    demur = start(rig)
    head = b"POST /v1/messages HTTP/1.1\r\nhost: demur\r\ncontent-length: 60000000\r\n\r\n"
    with connect(demur, head):
        assert eventually(lambda: reserved(demur)) < MIB


@EACH_API
@BOTH_WAYS
def test_a_held_reply_is_counted(rig, profile, api, stream):
    demur = start(rig, {"profile": profile}, memory_mib=2)
    rig.upstream.script(None, REPLIES[api]("a" * 3 * MIB))
    assert "limits.memory_mib" in error_of(demur, api, MATH, stream)["message"]
    eventually(lambda: reserved(demur) == 0)


@pytest.mark.parametrize("path", [*(f"/v1{c.path}" for c in CODECS.values()), "/demur/decide"])
def test_too_many_values_are_refused_unparsed(rig, path):
    demur = start(rig)
    # It is not even JSON, which only a parser would find.
    reply = demur.http.post(path, content=b' {"a":[' + b"[]," * 300_000)
    assert reply.status_code == 413
    assert "limits.json_values" in reply.json()["error"]["message"]
    assert turned_away(demur, "json_values") == 1


@EACH_API
def test_a_long_key_over_a_long_list_is_decided_in_little_memory(rig, profile, api):
    demur, text = start(rig, {"profile": profile}), json.dumps({"k" * 20_000: [0] * 10_000})
    question = {"route": "assistant", "api": api, "request": dialects.request(api, "x", MATH)}
    question["attempts"] = [{"model": model, "text": text} for model in NATIVE]
    tracemalloc.start()
    try:
        assert demur.http.post("/demur/decide", json=question).status_code == 200
        assert tracemalloc.get_traced_memory()[1] < 50 * MIB  # The key at each item is 200 MB.
    finally:
        tracemalloc.stop()


def test_punctuation_in_text_is_no_value(rig):
    rig.upstream.script(None, says("Hi"))
    assert start(rig, json_values=100).post('"[{,\\' * 100_000).status_code == 200


@pytest.mark.parametrize("number", ["1e999", "-Infinity", "NaN"])
def test_a_large_body_is_read_as_strictly(rig, number):
    body = json.dumps(chat_body("a" * MIB, extra=[{"n": "HERE"}])).replace('"HERE"', number)
    reply = start(rig).http.post("/v1/chat/completions", content=body)
    assert (reply.status_code, reply.json()["error"]["code"]) == (400, "invalid_json")


@EACH_API
@pytest.mark.parametrize("large", ["request", "reply"])
def test_a_small_request_is_answered_while_a_large_one_is_judged(
    rig, profile, monkeypatch, api, large
):
    demur, pause, decide = start(rig, {"profile": profile}), Pause(), drive.decide

    def slowly(context, attempts):
        if attempts and not pause.reached.is_set():
            pause.reached.set()
            pause.wait()
        return decide(context, attempts)

    monkeypatch.setattr(drive, "decide", slowly)
    # Work goes to a thread from 2 MiB held. A request is held four times over, and padding once.
    padding = {large: " " * (MIB if large == "request" else 3 * MIB)}
    reply = REPLIES[api]("A")
    rig.upstream.script(
        None,
        lambda call: Raw([*reply(call).chunks, padding.get("reply", " ").encode()]),
        says("A"),
    )
    prompt = MATH + padding.get("request", "")
    asking = threading.Thread(target=answer_of, args=(demur, api, prompt))
    asking.start()
    try:
        assert pause.reached.wait(PATIENCE)
        with demur.send_and_hold(MATH) as line:
            assert line.recv(12) == b"HTTP/1.1 200"
    finally:
        pause.set()
        asking.join()


@pytest.mark.parametrize(
    ("api", "held"), [("chat", True), ("chat", False), ("responses", False), ("messages", True)]
)
@BOTH_WAYS
def test_a_client_that_stops_reading_keeps_its_place_and_its_deadline(rig, api, held, stream):
    demur = start(rig, HOLDING if held else {}, in_flight=1, request_seconds=5)
    rig.upstream.script(None, dialects.reply(api, "a" * 10 * MIB), says("Hi"))
    body = json.dumps(dialects.request(api, "assistant", "Hello", ["wipe"], stream=stream))
    head = f"POST {dialects.PATHS[api]} HTTP/1.1\r\nhost: demur\r\ncontent-length: {len(body)}"
    with connect(demur, f"{head}\r\n\r\n{body}".encode()) as line:
        assert line.recv(12) == b"HTTP/1.1 200"
        assert demur.post("Hello").status_code == 503
        eventually(lambda: turned_away(demur, "request_time") == 1)
        assert reserved(demur) == 0
        assert demur.post("Hello").status_code == 200
        received = 0
        with suppress(ConnectionError):
            while chunk := line.recv(MIB):
                received += len(chunk)
        assert received < 10 * MIB


def test_the_oldest_idle_connections_make_way(rig):
    demur = start(rig, idle_connections=5)
    rig.upstream.script(None, says("Hi"))
    with ExitStack() as stack:
        lines = [stack.enter_context(connect(demur)) for _ in range(8)]
        assert [line.recv(1) for line in lines[:3]] == [b""] * 3
        assert demur.post("Hello").status_code == 200
        assert turned_away(demur, "connections") == 4
        assert demur.count("demur_idle_connections") == 4


def test_unfinished_heads_share_a_limit(rig, monkeypatch):
    monkeypatch.setattr(http_protocol, "MAX_IDLE_BYTES", 250_000)
    demur, head = start(rig), b"GET / HTTP/1.1\r\nx-long: " + b"a" * 100_000
    with connect(demur, head) as first, connect(demur, head), connect(demur, head):
        eventually(lambda: turned_away(demur, "connections") == 1)
        with suppress(ConnectionError):
            assert first.recv(12) == b"HTTP/1.1 503"


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (b"GET /healthz HTTP/1.1\r\n" + b"a:\r\n" * 20_000, "request_size"),
        (b"GET /healthz HTTP/1.1\r\n\r\n" * 1000, "connections"),
        (
            b"POST /v1/messages HTTP/1.1\r\nhost: a\r\ntransfer-encoding: chunked\r\n\r\n0\r\nt: "
            + b"a" * 2 * MIB,
            "request_size",
        ),
    ],
    ids=["many headers", "pipelining", "an endless trailer"],
)
def test_one_connection_cannot_pile_things_up(rig, sent, cause):
    demur = start(rig)
    raw(demur, sent)
    assert turned_away(demur, cause) == 1


def test_a_refused_request_that_never_ends_is_closed(rig):
    demur = start(rig, environ={"DEMUR_API_KEYS": KEY}, read_seconds=0.2)
    sent = b"POST /v1/messages HTTP/1.1\r\nhost: demur\r\ncontent-length: 9\r\n\r\n{"
    assert raw(demur, sent).startswith(b"HTTP/1.1 401")


@pytest.mark.parametrize("path", ["/v1/models", "/demur/routes"])
def test_wrong_keys_are_limited_and_right_ones_still_work(rig, monkeypatch, path):
    monkeypatch.setattr(keys, "_BURST_SECONDS", 0)
    demur = start(rig, environ={"DEMUR_API_KEYS": KEY}, wrong_keys_per_second=2)
    right = ADMIN if path.startswith("/demur") else {"authorization": f"Bearer {KEY}"}
    replies = (demur.http.get(path, headers={"authorization": f"Bearer {n}"}) for n in range(9))
    assert next(replies).status_code == 401
    refused = next(reply for reply in replies if reply.status_code != 401)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert turned_away(demur, "wrong_keys") == 1
    assert demur.http.get(path, headers=right).status_code == 200


def test_over_the_limit_a_new_key_is_not_looked_at_and_a_known_one_is_not_held_up(rig):
    demur = start(rig, environ={"DEMUR_API_KEYS": f"{KEY},{KEY}2"}, wrong_keys_per_second=1)

    def status(*offered):
        headers = [("x-api-key", key) for key in offered]
        return demur.http.get("/v1/models", headers=headers).status_code

    assert status(KEY) == 200
    assert status(*map(str, range(90))) == 401
    assert (status("wrong"), status(f"{KEY}2"), status(KEY)) == (429, 429, 200)


def test_a_short_key_is_warned_of_and_not_shown(rig, caplog):
    start(rig, environ={"DEMUR_API_KEYS": f"{KEY},Zq", "DEMUR_ADMIN_KEY": f"{KEY}-admin"})
    assert caplog.text.count("shorter than 16") == 1
    assert "A key in DEMUR_API_KEYS" in caplog.text and "Zq" not in caplog.text
