"""Spans, as a loopback OTLP receiver gets them."""

import json
import os
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

import demur as api
from router.api import work
from router.api.thread import Handle
from router.config.load import load_config
from router.upstream.translation import Translated
from tests.support.calibrated import MATH, SURE
from tests.support.demur import CLIENT_KEY, chat_body
from tests.support.polling import eventually
from tests.support.reviews import TOOLS
from tests.support.upstream import fails, says

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
ERROR = 2
USAGE = {"prompt_tokens": 30, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 9}}


@pytest.fixture
def exports(monkeypatch):
    received = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            received.append(ExportTraceServiceRequest.FromString(body))
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield received
        server.shutdown()


def spans(exports, count):
    def all_spans():
        scopes = (s for e in exports for r in e.resource_spans for s in r.scope_spans)
        return [span for scope in scopes for span in scope.spans]

    eventually(lambda: len(all_spans()) >= count)
    return all_spans()


def attributes(span):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in span.attributes}


@pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])
def test_a_decision_and_its_calls_join_the_callers_trace(exports, rig, profile, stream):
    rig.upstream.script("small", fails(500))
    rig.upstream.script("large", says("Forty-two exactly", SURE, usage=USAGE))
    demur = rig.start(profile=profile)

    reply = demur.ask(MATH, stream=stream, extra_headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    reply.http_response.read()

    failed, answered, decision = found = spans(exports, 3)
    assert [span.name for span in found] == ["chat small", "chat large", "demur.decide"]
    assert {span.trace_id.hex() for span in found} == {TRACE}
    assert decision.parent_span_id.hex() == PARENT
    assert failed.parent_span_id == answered.parent_span_id == decision.span_id
    assert rig.upstream.calls[0].headers["traceparent"] == f"00-{TRACE}-{decision.span_id.hex()}-01"
    assert (
        decision.start_time_unix_nano
        < failed.end_time_unix_nano
        < answered.end_time_unix_nano
        < decision.end_time_unix_nano
    )
    said = attributes(decision)
    assert said["demur.decision.id"] == reply.headers["x-demur-decision"]
    assert (said["demur.action"], said["demur.model"]) == ("reroute", "large")
    assert (failed.status.code, attributes(failed)["error.type"]) == (ERROR, "server_error")
    assert ERROR not in (answered.status.code, decision.status.code)
    assert attributes(answered).items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.request.model", "large"),
        ("gen_ai.response.model", "large-2025"),
        ("gen_ai.usage.input_tokens", 30),
        ("gen_ai.usage.output_tokens", 4),
        ("gen_ai.usage.cache_read.input_tokens", 9),
    }
    sent = b"".join(each.SerializeToString() for each in exports)
    assert not [text for text in (MATH[:30], "Forty-two", CLIENT_KEY) if text.encode() in sent]


def test_the_span_of_a_relayed_stream_has_its_usage(exports, rig):
    rig.upstream.script("small", says("Forty-two", usage=USAGE))
    rig.start(on_unknown="commit").post(MATH, stream=True).raise_for_status()
    assert attributes(spans(exports, 2)[0])["gen_ai.usage.output_tokens"] == 4


def test_a_bad_request_is_an_error_that_quotes_nothing(exports, rig):
    reply = rig.start().post("Hello", model="a-secret-name", headers={"traceparent": "nonsense"})
    (span,) = spans(exports, 1)
    assert (span.status.code, span.parent_span_id) == (ERROR, b"")
    assert attributes(span) == {"error.type": reply.json()["error"]["code"]}
    assert b"a-secret-name" not in exports[0].SerializeToString()


def test_a_gate_joins_the_span_that_its_caller_is_in(exports, tmp_path):
    config = {
        "store": str(tmp_path / "demur.db"),
        "models": {"m": {"url": "http://127.0.0.1:9/v1"}},
        "routes": {"assistant": {"models": ["m"]}},
    }
    with (
        api.Gate(config) as gate,
        TracerProvider().get_tracer("host").start_as_current_span("agent") as agent,
        pytest.raises(api.Withheld),
    ):
        gate.chat(chat_body("Hello"))
    (span,) = spans(exports, 1)
    assert int.from_bytes(span.parent_span_id) == agent.get_span_context().span_id
    assert (attributes(span)["demur.action"], span.status.code) == ("abstain", 0)


def test_only_demurs_own_call_has_a_span_where_a_gateway_made_the_first(exports, rig):
    rig.start(on_unknown="commit", guards=["schema"], retries=1)
    rig.upstream.script(None, says("Hi"))
    call = {"id": "c0", "type": "function", "function": {"name": "unoffered", "arguments": "{}"}}
    reply = {"choices": [{"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}]}
    request = replace(
        work.local_request(work.api_path("chat"), chat_body("Hello", tools=TOOLS), headers={}),
        given=Translated(200, (), json.dumps(reply).encode()),
    )

    async def ask(thread):
        return await (await thread.call(request)).read_all()

    gate = Handle(load_config(rig.folder / "demur.yaml"), os.environ)
    assert b"Hi" in gate.run(ask)
    gate.thread.close()
    assert sorted(span.name for span in spans(exports, 2)) == ["chat small", "demur.decide"]


@pytest.mark.parametrize(
    ("variable", "value", "said"),
    [
        ("OTEL_TRACES_EXPORTER", "carrier_pigeon", "no exporter named 'carrier_pigeon'"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "256", "max_queue_size"),
    ],
)
def test_a_bad_setting_is_a_warning(exports, rig, monkeypatch, caplog, variable, value, said):
    monkeypatch.setenv(variable, value)
    assert rig.start().post("Hello").status_code == 400
    assert said in caplog.text


def test_nothing_is_imported_unless_traces_are_asked_for(exports, monkeypatch):
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    code = (
        "import sys; from router.runtime.assembly import _start_tracing as start;"
        "print(start(), 'opentelemetry' in sys.modules)"
    )
    said = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert said.stdout.split() == ["None", "False"]
