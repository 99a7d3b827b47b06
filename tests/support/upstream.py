"""A loopback upstream that answers from a script, and records the calls that it gets."""

import asyncio
import json
import math
import threading
from dataclasses import dataclass, field

from aiohttp import web

SSE = {"content-type": "text/event-stream"}
JSON = {"content-type": "application/json"}


@dataclass
class Call:
    method: str
    target: str
    headers: dict
    raw: bytes
    cancelled: threading.Event = field(default_factory=threading.Event)

    @property
    def body(self):
        try:
            return json.loads(self.raw)
        except ValueError:
            return {}


class Pause(threading.Event):
    """A place in a reply at which the upstream waits until the test sets it."""

    def __init__(self):
        super().__init__()
        self.reached = threading.Event()


CUT = object()
"""A place in a reply at which the upstream drops the connection."""


@dataclass
class Raw:
    """A reply given as its chunks: bytes, a Pause or CUT."""

    chunks: list
    status: int = 200
    headers: dict = field(default_factory=lambda: JSON)

    def __call__(self, call):
        return self


def fails(status, message="It went wrong.", **headers):
    body = json.dumps({"error": {"message": message}}).encode()
    return Raw([body], status, JSON | {k.replace("_", "-"): v for k, v in headers.items()})


def says(text, *sureness, tool=None, finish=None, usage=None, **headers):
    """A model's reply, streamed if asked, with a choice for each figure of `sureness`.

    The figure is given as logprobs and as a confidence line, each only when asked for.
    """

    def reply(call):
        body = call.body
        choices = [_choice(body, text, sure, tool, finish) for sure in sureness or [0.99]]
        head = {"id": "chatcmpl-1", "created": 1, "model": f"{body['model']}-2025"}
        extra = {name.replace("_", "-"): value for name, value in headers.items()}
        if not body.get("stream"):
            listed = [{"index": index, **choice} for index, choice in enumerate(choices)]
            whole = {**head, "object": "chat.completion", "choices": listed}
            whole |= {"usage": usage} if usage else {}
            return Raw([json.dumps(whole).encode()], headers=JSON | extra)
        frames = [
            {**head, "object": "chat.completion.chunk", "choices": [{"index": index, **part}]}
            for index, choice in enumerate(choices)
            for part in (
                {"delta": choice["message"], "logprobs": choice["logprobs"]},
                {"delta": {}, "finish_reason": choice["finish_reason"]},
            )
        ]
        if usage:
            frames.append({**frames[0], "choices": [], "usage": usage})
        chunks = [f"data: {json.dumps(frame)}\n\n".encode() for frame in frames]
        return Raw([*chunks, b"data: [DONE]\n\n"], headers=SSE | extra)

    return reply


def interrupted(reply, interruption, after=1):
    """`reply`, with a Pause or CUT after so many chunks."""

    def changed(call):
        raw = reply(call)
        return Raw(
            [*raw.chunks[:after], interruption, *raw.chunks[after:]], raw.status, raw.headers
        )

    return changed


def _choice(body, text, sure, tool, finish):
    if text and "Confidence:" in str(body["messages"][0]["content"]):
        text += f"\nConfidence: {sure:.0%}"
    message = {"role": "assistant", "content": text}
    if tool:
        function = {"name": tool, "arguments": "{}"}
        message["tool_calls"] = [{"index": 0, "id": "c1", "type": "function", "function": function}]
    logprobs = None
    if text and body.get("logprobs"):
        token = {"logprob": math.log(sure), "bytes": None, "top_logprobs": []}
        logprobs = {"content": [{"token": line, **token} for line in text.splitlines(True)]}
    finish = finish or ("tool_calls" if tool else "stop")
    return {"message": message, "logprobs": logprobs, "finish_reason": finish}


class Upstream:
    def __init__(self):
        self.calls = []
        self.is_polled = False
        """Whether a gateway lists its models in the background. That is then no call."""
        self._scripts = {}

    def script(self, model, *replies):
        """The replies for a model, in order. The last is repeated. None stands for any other."""
        self._scripts[model] = list(replies)

    @property
    def asked(self):
        return [call.body.get("model") for call in self.calls]

    async def start(self):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def stop(self):
        await self._runner.cleanup()

    async def _handle(self, request):
        if self.is_polled and request.method == "GET":
            return web.Response(status=404)
        headers = {name.lower(): value for name, value in request.headers.items()}
        call = Call(request.method, request.raw_path, headers, await request.content.read())
        self.calls.append(call)
        script = self._scripts.get(call.body.get("model")) or self._scripts.get(None)
        script = script or [fails(500, "This call was not in the script.")]
        raw = (script.pop(0) if len(script) > 1 else script[0])(call)
        try:
            return await self._send(request, raw)
        except asyncio.CancelledError:
            call.cancelled.set()
            raise

    async def _send(self, request, raw):
        response = web.StreamResponse(status=raw.status, headers=raw.headers)
        for chunk in raw.chunks:
            if chunk is CUT:
                request.transport.close()
                break
            if isinstance(chunk, Pause):
                chunk.reached.set()
                while not chunk.is_set():  # noqa: ASYNC110 - it is set from another thread
                    await asyncio.sleep(0.01)
            else:
                await response.prepare(request)
                await response.write(chunk)
        return response
