import http.client
import json

import pytest

from tests.support.demur import CLIENT_KEY, chat_body, text_of
from tests.support.polling import PATIENCE, eventually
from tests.support.upstream import Raw, says


@pytest.fixture
def demur(rig):
    rig.upstream.script(None, Raw([b'{"ok": true}']))
    return rig.start(models={"small": {"name": "acme/nano"}}, top={"passthrough": "large"})


def send(demur, target, body=b"", method="POST"):
    """Without a client that would tidy the path first."""
    connection = http.client.HTTPConnection("127.0.0.1", demur.http.base_url.port, timeout=PATIENCE)
    try:
        connection.request(method, target, body)
        return connection.getresponse().status
    finally:
        connection.close()


def test_other_models_and_paths_go_through_unchanged_and_count_as_ungated(rig, demur):
    rig.upstream.script("other", says("Hi"))
    reply = demur.ask("Hello", model="other")
    assert (text_of(reply), reply.headers["x-demur-reason"]) == ("Hi", "passthrough")
    assert demur.decision(reply)["standing"] == "ungated"
    assert demur.http.delete("/v1/files/a%2Fb?force=1").json() == {"ok": True}
    upload = demur.http.post(
        "/v1/audio/transcriptions", data={"model": "whisper"}, files={"file": b"\xff" * 300_000}
    )

    chat, deletion, audio = rig.upstream.calls
    assert chat.raw == reply.http_request.content
    assert chat.headers["authorization"] == f"Bearer {CLIENT_KEY}"
    assert (deletion.method, deletion.target) == ("DELETE", "/v1/files/a%2Fb?force=1")
    assert audio.raw == upload.request.read()
    eventually(lambda: demur.count(route="passthrough", standing="ungated") == demur.count() == 3)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses"])
def test_a_backing_model_is_never_passed_through(rig, demur, path):
    for name in ("small", "acme/nano", "large", " ACME/Nano", "other,large"):
        error = demur.post("Hello", model=name, path=path).json()["error"]
        assert error["code"] == "model_not_found"
        assert "Ask for 'assistant'" in error["message"]
    assert rig.upstream.calls == []


@pytest.mark.parametrize(
    "path", ["/v1/chat/completions/", "/v1//chat/completions", "/v1/chat%2FCompletions"]
)
def test_a_route_is_gated_however_its_path_is_spelt(rig, demur, path):
    assert send(demur, path, json.dumps(chat_body("Hello")).encode()) == 400
    assert demur.count(route="assistant", action="abstain") == 1
    assert rig.upstream.calls == []


def test_a_gated_name_is_found_wherever_an_upstream_might_look(rig, demur):
    requests = [
        ("/v1/responses", b'{"model": "assistant"}'),
        ("/v1/completions", b'{"model": "large", "model": "other"}'),
        ("/v1/completions", b'{"MODEL": "l\\u0061rge", "n": NaN}'),
        ("/v1/completions", b'{"model": "other", "models": ["large"]}'),
        ("/v1/completions", b'{"model": "large"} trailing'),
        ("/v1/completions", '{"model": "large"}'.encode("utf-16")),
        ("/v1/completions?model=large", b""),
        ("/v1/engines/acme/nano/completions", b"{}"),
        ("/v1/models/large:generate", b"{}"),
        ("/v1/files/../../admin", b""),
        ("/v1/%2e%2e/admin", b""),
    ]
    for target, body in requests:
        assert send(demur, target, body) in (400, 404), (target, body)
    form = {"model": "large"}
    assert demur.http.post("/v1/completions", data=form).status_code == 404
    assert demur.http.post("/v1/audio/x", data=form, files={"file": b"a"}).status_code == 404
    assert rig.upstream.calls == []


def test_a_form_that_cannot_be_read_is_refused(rig, demur):
    level = b"--b%d\r\ncontent-type: multipart/mixed; boundary=b%d\r\n\r\n"
    headers = {"content-type": "multipart/form-data; boundary=b0"}
    for body in (b"no parts", b"".join(level % (n, n + 1) for n in range(1500))):
        assert demur.http.post("/v1/files", content=body, headers=headers).status_code == 400
    assert rig.upstream.calls == []


def test_stored_completions_cannot_be_listed(rig, demur):
    for target in ("/v1/chat/completions", "/v1/Chat/completions/", "/v1%2Fa/chat/completions"):
        assert send(demur, target, method="GET") in (404, 405)
    assert rig.upstream.calls == []
