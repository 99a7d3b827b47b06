"""Make one HTTP call to an upstream, and turn aiohttp's errors into `CallFailed`."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import field
from functools import lru_cache
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.connector import Connection
from yarl import URL

from router.capacity import hold
from router.policy.answer import Fault
from router.policy.cost import Usage
from router.upstream.deployment import Deployment
from router.upstream.headers import Headers, for_client, for_upstream, without_credentials
from router.value import value_object

log = logging.getLogger(__name__)

MAX_HELD_BYTES = 64 * 2**20
CONNECT_SECONDS = 10
# Servers built on uvicorn or Node drop an idle connection at 5 s.
IDLE_SECONDS = 4
# Some, such as llama.cpp after a stream, close one unannounced. A kept connection that fails this
# soon, with no reply begun, was closed before the request came, so that is sent once more.
STALE_SECONDS = 1.0

_reused: ContextVar[bool] = ContextVar("reused", default=False)


@value_object
class Message:
    """A client's HTTP request, unpacked."""

    method: str
    path: str
    """Below the base URL, and still percent-encoded."""
    query: str = field(repr=False)
    headers: Headers = field(repr=False)
    body: bytes = field(repr=False)


class CallFailed(Exception):
    """No whole reply came. It carries no text, since an upstream's may quote the request."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault


class Response(ABC):
    """A reply whose headers have come. Closing it before its end cancels the call."""

    status: int
    headers: Headers
    max_held_bytes: int = MAX_HELD_BYTES

    @property
    def fault(self) -> Fault | None:
        if self.status < 300:
            return None
        if self.status == 408:
            return Fault.TIMEOUT
        if self.status == 429:
            return Fault.RATE_LIMITED
        return Fault.REJECTED if 400 <= self.status < 500 else Fault.SERVER_ERROR

    @property
    def length(self) -> int | None:
        """Of the unpacked body, where that is known."""
        return None

    def reported_usage(self, in_body: Usage | None) -> Usage | None:
        """What the upstream itself reported, once the body has been read and its usage found."""
        return in_body

    @abstractmethod
    async def next_chunk(self) -> bytes:
        """Whatever has arrived. Empty at the end. Raises CallFailed."""

    async def read(self, watch: Callable[[bytes], Awaitable[None]] | None = None) -> bytes:
        """The whole body. Raises CallFailed, or LimitExceeded if Demur has no room for it."""
        chunks, size = [], 0
        while chunk := await self.next_chunk():
            size += len(chunk)
            if size > self.max_held_bytes:
                raise CallFailed(Fault.REPLY_TOO_LARGE)
            hold(len(chunk))
            chunks.append(chunk)
            if watch:
                await watch(chunk)
        return b"".join(chunks)

    @abstractmethod
    def close(self) -> None: ...


class _Received(Response):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self.status = response.status
        self.headers = for_client(response.raw_headers)

    @property
    def length(self) -> int | None:
        packed = "content-encoding" in self._response.headers
        return None if packed or self.status in (204, 304) else self._response.content_length

    async def next_chunk(self) -> bytes:
        try:
            return await self._response.content.readany()
        except TimeoutError:
            raise CallFailed(Fault.TIMEOUT) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            raise CallFailed(Fault.BROKEN_REPLY) from None

    def close(self) -> None:
        # A connection whose reply was read to the end is already back in the pool.
        if not self._response.closed:
            self._response.close()


class _Connector(aiohttp.TCPConnector):
    """Tells the calling task whether its connection has carried a request before."""

    def __init__(self) -> None:
        # Each held stream keeps a connection, so a cap would queue requests behind others.
        super().__init__(limit=0, keepalive_timeout=IDLE_SECONDS)
        self._used: WeakSet[object] = WeakSet()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        _reused.set(False)
        connection = await super().connect(*args, **kwargs)
        if connection.protocol in self._used:
            _reused.set(True)
        else:
            self._used.add(connection.protocol)
        return connection


@lru_cache
def _time_limits(total: float, to_connect: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(total, sock_connect=to_connect)


class Pool:
    """One pool of connections for every upstream. Make it inside the event loop."""

    def __init__(self, max_held_bytes: int = MAX_HELD_BYTES) -> None:
        self.max_held_bytes = max_held_bytes
        self._session = aiohttp.ClientSession(
            connector=_Connector(),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Content-Type"),
        )
        self._unreachable: set[str] = set()

    def forward(
        self, deployment: Deployment, message: Message, *, intended: bool
    ) -> Awaitable[Response]:
        """Send a message as it is, but for its credentials."""
        query = message.query
        if query and (not intended or deployment.api_key is not None):
            query = without_credentials(query)
        url = deployment.base_url + message.path + (f"?{query}" if query else "")
        headers = for_upstream(
            message.headers,
            intended=intended,
            key=deployment.api_key,
            apis=deployment.apis_at(message.path),
        )
        return self.send(deployment, message.method, url, headers, message.body)

    async def send(
        self,
        deployment: Deployment,
        method: str,
        url: str,
        headers: Sequence[tuple[str, str]],
        body: bytes,
        *,
        again: bool = False,
    ) -> Response:
        began = time.monotonic()
        try:
            response = await self._session.request(
                method,
                URL(url, encoded=True),
                data=body or None,
                headers=headers,
                allow_redirects=False,
                timeout=_time_limits(deployment.timeout, CONNECT_SECONDS),
            )
        except TimeoutError:
            raise CallFailed(Fault.TIMEOUT) from None
        except (aiohttp.ClientError, OSError) as error:
            closed = isinstance(error, aiohttp.ClientConnectionError | ConnectionError)
            if closed and not again and _reused.get() and time.monotonic() - began < STALE_SECONDS:
                return await self.send(deployment, method, url, headers, body, again=True)
            self._explain_outage(deployment, error)
            raise CallFailed(Fault.UNREACHABLE) from None
        self._unreachable.discard(deployment.model)
        if not 200 <= response.status < 600:
            response.close()
            raise CallFailed(Fault.BROKEN_REPLY)
        return _Received(response)

    async def close(self) -> None:
        await self._session.close()

    def _explain_outage(self, deployment: Deployment, error: Exception) -> None:
        """Once an outage, since only the log can tell a bad certificate from a wrong port."""
        if deployment.model not in self._unreachable:
            self._unreachable.add(deployment.model)
            # Any other error's text may quote the query string or the reply.
            connecting = isinstance(error, aiohttp.ClientConnectorError)
            cause = str(error) if connecting else type(error).__name__
            log.warning(
                "%s cannot be reached at %s: %s", deployment.model, deployment.base_url, cause
            )
