"""A guardrail for the LiteLLM proxy. examples/litellm/README.md is its manual.

LiteLLM calls the model. A gate's engine takes that reply as the answer of the route's first model
and goes on as for any request, and what it writes is turned into LiteLLM's reply or error.
"""

import json
import os
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any
from urllib.parse import urlsplit

from litellm.integrations.custom_guardrail import CustomGuardrail
from litellm.proxy._types import ProxyException
from litellm.types.guardrails import GuardrailEventHooks
from pydantic import BaseModel

from router.api import work
from router.api.thread import Handle, RuntimeThread
from router.config.load import resolve_config
from router.config.schema import Api
from router.errors import ConfigError, ReplyError
from router.upstream.deployment import PATHS
from router.upstream.translation import Translated
from router.wire.body import read_reply_body, write_body, write_error
from router.wire.codec import Json
from router.wire.events import write_events
from router.wire.fields import dig
from router.wire.sse import read_frames, write_frame

# LiteLLM keeps its own state in the request. That must reach neither a review nor another model,
# and would make each repeat of a request look new.
_FIELDS: dict[Api, str] = {
    "chat": "messages tools tool_choice parallel_tool_calls functions function_call "
    "response_format temperature top_p max_tokens max_completion_tokens stop n seed "
    "presence_penalty frequency_penalty logit_bias logprobs top_logprobs reasoning_effort "
    "verbosity modalities audio web_search_options store stream stream_options user "
    "safety_identifier prompt_cache_key",
    "responses": "input instructions prompt previous_response_id conversation tools tool_choice "
    "parallel_tool_calls max_tool_calls text temperature top_p max_output_tokens reasoning include "
    "top_logprobs truncation context_management background store stream user safety_identifier "
    "prompt_cache_key",
    "messages": "messages system tools tool_choice mcp_servers container output_config "
    "output_format temperature top_p top_k max_tokens stop_sequences thinking context_management "
    "stream",
}
_HEADERS = ("x-demur-run", "x-demur-domain", "anthropic-version", "anthropic-beta", "traceparent")


@dataclass(frozen=True, slots=True, repr=False)
class _Written:
    """What the engine wrote, less any header that is not Demur's own."""

    status: int
    headers: dict[str, str]
    content: bytes


class _Stopped(ProxyException):
    """A refusal, or any other error, with Demur's own fields where LiteLLM lets them through."""

    def __init__(self, written: _Written) -> None:
        self.status_code = written.status
        self._error = _error_in(written)
        message, kind = self._error["message"], self._error.get("type", "invalid_request_error")
        super().__init__(message, kind, self._error.get("param"), written.status, written.headers)
        self.provider_specific_fields = {
            name: value
            for name, value in self._error.items()
            if name not in ("message", "type", "param")
        }

    def to_dict(self) -> Json:
        return self._error

    def as_frame(self) -> bytes:
        return write_frame(write_body({"error": super().to_dict()}))


class Guardrail(CustomGuardrail):
    """Judges the replies of each LiteLLM model that has the name of a route in `demur_config`."""

    def __init__(self, demur_config: str = "demur.yaml", **settings: Any) -> None:
        # At a ValueError of its own, LiteLLM would start without the guardrail.
        if settings.get("event_hook") not in ("post_call", ["post_call"]):
            raise ConfigError("Demur judges replies. Give its guardrail `mode: post_call`.")
        if settings.get("run_in_parallel"):
            raise ConfigError("Demur may replace a reply. Remove its guardrail's run_in_parallel.")
        super().__init__(supported_event_hooks=[GuardrailEventHooks.post_call], **settings)
        config = resolve_config(demur_config)
        self._routes = frozenset(config.routes)
        self._max_bytes = config.limits.reply_mib * 2**20
        self._gate = Handle(config, os.environ)
        self._gate.run(work.started)

    async def async_post_call_success_hook(
        self, data: Json, user_api_key_dict: Any, response: Any
    ) -> Any:
        if (route := self._route(data)) is None:
            return response
        api = _api(data, route)
        reply = _as_json(response)
        written = await self._judge(route, api, data, user_api_key_dict, reply)
        if written.status >= 400:
            raise _Stopped(written)
        hidden = _hidden_params(response)
        if written.content != reply:
            response = type(response)(**json.loads(written.content))
            _hidden_params(response).update(hidden)
        headers = {**(hidden.get("additional_headers") or {}), **written.headers}
        _hidden_params(response)["additional_headers"] = headers
        return response

    async def async_post_call_streaming_iterator_hook(
        self, user_api_key_dict: Any, response: Any, request_data: Json
    ) -> AsyncGenerator[Any, None]:
        if (route := self._route(request_data)) is None:
            async for chunk in response:
                yield chunk
            return
        api = _api(request_data, route)
        chunks, reply = [], bytearray()
        async for chunk in response:
            chunks.append(chunk)
            reply += _as_frames(api, chunk)
            if len(reply) > self._max_bytes:
                break  # The engine refuses it.
        if api == "chat":
            reply += write_frame(b"[DONE]")
        written = await self._judge(route, api, request_data, user_api_key_dict, bytes(reply))
        if written.status >= 400:
            error = _Stopped(written)
            if api == "responses":
                # LiteLLM would send 200 and `response.failed`, at which most clients do not raise.
                yield error.as_frame()
            raise error
        if written.content != reply:
            chunks = [frame.raw for frame in read_frames(written.content) if not frame.is_done]
        for chunk in chunks:
            yield chunk

    async def async_post_call_success_deployment_hook(self, *_: Any, **__: Any) -> None:
        """Judge nothing inside LiteLLM's router, where a fallback would follow a refusal."""

    def _route(self, data: Json) -> str | None:
        """The model that was asked for, or else the one that the request reached.

        It may do so by a fallback, an alias, a deployment's id or the provider's name for a model.
        """
        # LiteLLM writes one of these, and the other is the client's.
        is_chat = _path(data).endswith(PATHS["chat"])
        holders = ("metadata", "litellm_metadata") if is_chat else ("litellm_metadata", "metadata")
        keys = product(holders, ("model_group", "deployment_model_name"))
        names = (data.get("model"), *(dig(data, *each) for each in keys))
        return next((n for n in names if isinstance(n, str) and n in self._routes), None)

    async def _judge(self, route: str, api: Api, data: Json, key: Any, reply: bytes) -> _Written:
        body = {name: data[name] for name in _FIELDS[api].split() if data.get(name) is not None}
        if data.get("_litellm_strip_stream_usage"):
            body.pop("stream_options", None)  # LiteLLM asked for the usage, and not the client.
        sent: Mapping[str, str] = dig(data, "proxy_server_request", "headers") or {}
        headers = {name: sent[name] for name in _HEADERS if name in sent}
        headers["x-demur-stream"] = "hold"
        request = work.local_request(work.api_path(api), body | {"model": route}, headers=headers)
        given = Translated(200, (), reply)
        request = replace(request, given=given, credential=_credential(key, data))

        async def judge(thread: RuntimeThread) -> _Written:
            call = await thread.call(request)
            own = {
                name.decode(): value.decode("latin-1")
                for name, value in call.headers
                if name.startswith((b"x-demur-", b"x-should-retry"))
            }
            return _Written(call.status, own, await call.read_all())

        return await self._gate.arun(judge)


def _credential(key: Any, data: Json) -> bytes:
    """What tells a caller from others. One that LiteLLM admits by a JWT has no key."""
    caller = key.api_key or (key.org_id, key.team_id, key.user_id, key.end_user_id)
    # The engine is not given `metadata`, which is where Messages names the end user.
    end_user = dig(data, "metadata", "user_id")
    return str((caller, end_user) if end_user else caller).encode(errors="backslashreplace")


def _path(data: Json) -> str:
    return urlsplit(str(dig(data, "proxy_server_request", "url"))).path.rstrip("/")


def _api(data: Json, route: str) -> Api:
    path = _path(data)
    for api, ending in PATHS.items():
        if path.endswith(ending):
            return api
    message = f"Demur cannot judge this endpoint. Ask {route} on {', '.join(PATHS.values())}."
    raise _Stopped(_Written(400, {}, write_error(400, "unsupported_endpoint", message)))


def _error_in(written: _Written) -> Json:
    """A model that Demur called itself may have sent anything."""
    with suppress(ReplyError):
        body = read_reply_body(written.content, exact=False)
        if isinstance(dig(body, "error", "message"), str):
            return dict(body["error"])
    return {"code": "upstream_error", "message": f"The upstream answered {written.status}."}


def _as_json(reply: Any) -> bytes:
    if isinstance(reply, BaseModel):
        return reply.model_dump_json(exclude_none=True, by_alias=True, warnings=False).encode()
    return write_body({name: value for name, value in reply.items() if name != "_hidden_params"})


def _as_frames(api: Api, chunk: Any) -> bytes:
    if isinstance(chunk, bytes | str):
        return chunk if isinstance(chunk, bytes) else chunk.encode()
    event = _as_json(chunk)
    return write_frame(event) if api == "chat" else write_events([json.loads(event)])


def _hidden_params(reply: Any) -> Json:
    """Where LiteLLM keeps a reply's cost and headers."""
    hidden: Json = (
        reply.setdefault("_hidden_params", {}) if isinstance(reply, dict) else reply._hidden_params
    )
    return hidden
