"""Export a span for each decision, and one for each call that it made, with OpenTelemetry.

A span holds what the decision log holds, so no prompt, answer or key. This module needs the
`otel` extra, and is imported only when the environment asks for traces.

`demur.decide` has the decision's fields as `demur.*` attributes, and its run as
`gen_ai.conversation.id`. Its children are `chat MODEL`, for each answer, sample and judge call, and
`demur.check`. The upstream is sent the decision's span as its parent. Audits and canaries run after
the reply, and have no spans. Nor has a call that a gateway or the caller made.
"""

import os
from collections.abc import Awaitable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import replace
from importlib.metadata import entry_points, version
from typing import Any

from opentelemetry import context, trace
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from yarl import URL

from router.engine.engine import Engine
from router.engine.exchange import Exchange
from router.engine.hooks import DecisionObserver
from router.errors import RequestError
from router.policy.cost import Usage
from router.policy.verdict import Reason
from router.runtime.dispatch import Dispatcher
from router.store.decision import Decision, ExtraCall, LoggedAttempt
from router.upstream.deployment import Deployment
from router.upstream.headers import header

_PROPAGATOR = TraceContextTextMapPropagator()
_OTLP = {"grpc": "otlp_proto_grpc", "http/protobuf": "otlp_proto_http"}

_decisions: ContextVar[list[Decision] | None] = ContextVar("decisions", default=None)


class Tracing(DecisionObserver):
    """Owns a tracer provider, so that a host program's own is left alone.

    Raises ModuleNotFoundError if the environment names an exporter that is not installed, and
    ValueError for a setting that OpenTelemetry refuses.
    """

    def __init__(self) -> None:
        exporters = list(_exporters())
        resource = Resource.create({SERVICE_NAME: "demur"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        for exporter in exporters:
            self._provider.add_span_processor(BatchSpanProcessor(exporter))

    def dispatcher(self, engine: Engine) -> Dispatcher:
        return _TracedDispatcher(engine, self._provider.get_tracer("demur", version("demur")))

    def on_decision(self, decision: Decision) -> None:
        if (decisions := _decisions.get()) is not None:
            decisions.append(decision)

    def on_usage(self, decision: Decision) -> None:
        if decisions := _decisions.get():
            decisions[-1] = decision

    def close(self) -> None:
        """Send the spans that are still waiting. It blocks."""
        self._provider.shutdown()


class _TracedDispatcher(Dispatcher):
    """Serves each POST inside a span, which the upstream's own spans are then children of."""

    def __init__(self, engine: Engine, tracer: trace.Tracer) -> None:
        super().__init__(engine)
        self._tracer = tracer

    def dispatch(self, path: str | None, exchange: Exchange) -> Awaitable[None]:
        if exchange.message.method != "POST":
            return super().dispatch(path, exchange)
        return self._traced(path, exchange)

    async def _traced(self, path: str | None, exchange: Exchange) -> None:
        headers = exchange.message.headers
        carrier = {
            name: header(headers, name.encode()).decode("latin-1") for name in _PROPAGATOR.fields
        }
        # With no header, a Gate's span joins whichever span its caller is in.
        parent = _PROPAGATOR.extract(carrier, context.get_current())
        span = self._tracer.start_span("demur.decide", parent, SpanKind.SERVER)
        _PROPAGATOR.inject(carrier, trace.set_span_in_context(span))
        others = [pair for pair in headers if pair[0] != b"traceparent"]
        traceparent = b"traceparent", carrier["traceparent"].encode()
        exchange.message = replace(exchange.message, headers=[*others, traceparent])

        decisions: list[Decision] = []
        is_given = exchange.given is not None
        token = _decisions.set(decisions)
        try:
            await super().dispatch(path, exchange)
        except Exception as error:
            # Its text may quote the request, so only its kind is kept.
            _fail(span, error.code if isinstance(error, RequestError) else type(error).__name__)
            raise
        finally:
            _decisions.reset(token)
            if decisions and span.is_recording():
                _describe(span, decisions[-1])
                if path is not None:
                    self._calls(span, decisions, is_given=is_given)
            span.end()

    def _calls(self, span: Span, decisions: list[Decision], *, is_given: bool) -> None:
        """A request that waited for a review has two decisions."""
        route = self._engine.routes.get(decisions[-1].route)
        deployments = route.called if route else {}
        given = route.first.model if route and is_given else None
        for attempt in (a for each in decisions for a in each.attempts):
            if attempt.model == given:
                given = None  # Any further call to that model is Demur's own.
            else:
                deployment = deployments.get(attempt.model)
                self._call(span, attempt, deployment, _attempt_attributes(attempt))
            for call in attempt.extra_calls:
                self._call(
                    span, call, deployments.get(call.model or ""), {"demur.signal": call.signal}
                )

    def _call(
        self,
        parent: Span,
        call: LoggedAttempt | ExtraCall,
        deployment: Deployment | None,
        attributes: Mapping[str, Any],
    ) -> None:
        name = "demur.check"
        if call.model is not None:
            model = deployment.name if deployment else call.model
            name = f"chat {model}"
            attributes = {
                "gen_ai.operation.name": "chat",
                "gen_ai.request.model": model,
                "demur.model": call.model,
                **(_deployment_attributes(deployment) if deployment else {}),
                **(_usage_attributes(call.usage) if call.usage else {}),
                **attributes,
            }
        span = self._tracer.start_span(
            name,
            trace.set_span_in_context(parent),
            SpanKind.CLIENT,
            _known(attributes),
            start_time=round((call.ended - call.seconds) * 1e9),
        )
        if call.fault:
            _fail(span, call.fault.value)
        span.end(round(call.ended * 1e9))


def _describe(span: Span, decision: Decision) -> None:
    span.set_attributes(_known(_decision_attributes(decision)))
    if decision.reason in (Reason.UPSTREAM_FAULT, Reason.INTERNAL_ERROR):
        _fail(span, decision.reason.value)


def _decision_attributes(decision: Decision) -> dict[str, Any]:
    return {
        "gen_ai.conversation.id": decision.run,
        "demur.decision.id": decision.id,
        "demur.route": decision.route,
        "demur.mode": decision.mode,
        "demur.action": decision.action and decision.action.value,
        "demur.reason": decision.reason.value,
        "demur.standing": decision.standing.value,
        "demur.certified": decision.certified,
        "demur.model": decision.model,
        "demur.domains": decision.domains or None,
        "demur.threshold": decision.threshold,
        "demur.profile.revision": decision.profile_revision,
        "demur.guards": sorted({each.guard for each in decision.objections}) or None,
        "demur.withheld_tools": decision.withheld_tools or None,
    }


def _attempt_attributes(attempt: LoggedAttempt) -> dict[str, Any]:
    return {
        "gen_ai.response.id": attempt.response_id,
        "gen_ai.response.model": attempt.reported_model,
        "http.response.status_code": attempt.status,
        "demur.probability": attempt.probability,
    }


def _usage_attributes(usage: Usage) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens or None,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
    }


def _deployment_attributes(deployment: Deployment) -> dict[str, Any]:
    """Without litellm's name for a provider, the conventions ask for that of the API it speaks."""
    api = "anthropic" if deployment.apis[:1] == ("messages",) else "openai"
    url = URL(deployment.base_url)
    return {
        "gen_ai.provider.name": deployment.provider or api,
        "server.address": url.host,
        "server.port": url.port,
    }


def _known(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _exporters() -> Iterator[SpanExporter]:
    environ = os.environ
    protocol = (
        environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
        or environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
        or "http/protobuf"
    )
    installed = entry_points(group="opentelemetry_traces_exporter")
    for name in map(str.strip, (environ.get("OTEL_TRACES_EXPORTER") or "otlp").split(",")):
        plugin = _OTLP.get(protocol, protocol) if name == "otlp" else name
        if plugin not in installed.names:
            raise ModuleNotFoundError(f"no exporter named {plugin!r} is installed")
        yield installed[plugin].load()()
