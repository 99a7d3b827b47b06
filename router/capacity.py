"""Share one process's memory and its event loop among the requests in flight.

The server gives each request a `Reservation` on its `MemoryBudget`. Code that keeps bytes for the
request calls `hold`, and code whose work grows with them runs through `compute`, which moves a
large request's work off the event loop. Without a reservation, as in a Gate or a replay, `hold`
does nothing and `compute` is a plain call.

An audit or a capture keeps its request's reservation until it is stored. JSON inside an answer or a
call's arguments is judged as text once it has over 100,000 values.
"""

import asyncio
import gc
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar, Token
from functools import partial
from typing import ParamSpec, Self, TypeVar

from router.errors import LimitExceeded
from router.json_size import may_be_huge, measure

P = ParamSpec("P")
T = TypeVar("T")

MIB = 2**20

COPIES = 4
"""JSON is kept as it came, as it was parsed, as it is written out again, and on its way out."""
BYTES_A_VALUE = 64
_BYTES_A_CALL = 16 * 1024

# Below these, each piece of a request's work takes a few milliseconds at most, and sending it to a
# thread would double its cost. An agent's request of 200 KB is within them.
_INLINE_BYTES = 2 * MIB
_INLINE_REPLY_BYTES = 2**16
_INLINE_ANSWER_LENGTH = 16_000
_INLINE_CALLS = 16

_LARGE_BYTES = 8 * MIB
_SHARE_FOR_LARGE = 7 / 8

_current: ContextVar["Reservation | None"] = ContextVar("reservation", default=None)

# Python runs one thread at a time, so more would only take more turns from the event loop. The
# second keeps an ordinary long conversation from waiting behind a huge request.
_MEDIUM = ThreadPoolExecutor(1, "demur-medium")
_LARGE = ThreadPoolExecutor(1, "demur-large")


class MemoryBudget:
    """The memory that requests in flight may take. The last eighth is kept for small ones."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self.lock = threading.Lock()

    def check(self, held: int, more: int) -> None:
        """Raise LimitExceeded unless a request that has `held` bytes may have `more`."""
        total = held + more
        limit = self.limit * (_SHARE_FOR_LARGE if total > _LARGE_BYTES else 1)
        if total > limit:
            raise LimitExceeded(
                "memory",
                f"This request would take over {limit / MIB:.4g} MiB of memory. "
                "Send or ask for less, or have the operator raise limits.memory_mib.",
                code="request_too_large",
                status=413,
            )
        if self.used + more > limit:
            raise LimitExceeded(
                "memory",
                f"Demur is at its limit of {self.limit / MIB:.4g} MiB for requests in flight. "
                "Try again, or have the operator raise limits.memory_mib.",
                code="overloaded",
                status=503,
            )


class Reservation:
    """One request's part of the budget. It is the current one inside `with`.

    It is returned when the block, and all work that `keep` was called for, have ended.
    """

    __slots__ = ("_budget", "_token", "_users", "is_slow", "size")
    _token: Token["Reservation | None"]

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self._users = 1
        self.size = 0
        self.is_slow = False

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _current.reset(self._token)
        self._release()

    def expect(self, size: int) -> None:
        if self._users:
            self._budget.check(self.size, size)

    def add(self, size: int) -> None:
        """Take more bytes, or give some back. Raises LimitExceeded."""
        with self._budget.lock:
            if self._users:
                if size > 0:
                    self._budget.check(self.size, size)
                self.size += size
                self._budget.used += size

    def keep(self) -> Callable[[object], None]:
        """Keep it for work that may outlast the request. Returns that work's done callback."""
        with self._budget.lock:
            self._users += 1
        return self._release

    def _release(self, _: object = None) -> None:
        with self._budget.lock:
            self._users -= 1
            if not self._users:
                self._budget.used -= self.size
                self.size = 0


def hold(size: int) -> None:
    """Count bytes that the current request keeps until it ends. Raises LimitExceeded."""
    if reservation := _current.get():
        reservation.add(size)


def expect(size: int) -> None:
    """Raise LimitExceeded if `hold` would, but count nothing."""
    if reservation := _current.get():
        reservation.expect(size)


def try_hold(size: int) -> bool:
    """Like `hold`, for a copy that the request can do without."""
    try:
        hold(size)
    except LimitExceeded:
        return False
    return True


def hold_answer(length: int, calls: int) -> None:
    """Count an answer of so many characters and tool calls. Raises LimitExceeded.

    Judging a long one is slow however little memory it takes, so the request moves to a thread.
    """
    if reservation := _current.get():
        reservation.add(2 * length + _BYTES_A_CALL * (calls or 1))
        reservation.is_slow |= length > _INLINE_ANSWER_LENGTH or calls > _INLINE_CALLS


def keep_for(task: asyncio.Task[None]) -> None:
    """Count the current request's memory until a task that refers to it has ended."""
    if reservation := _current.get():
        task.add_done_callback(reservation.keep())


async def compute(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Call a pure function for the current request, in a thread if that request is large."""
    reservation = _current.get()
    if reservation is None or (reservation.size < _INLINE_BYTES and not reservation.is_slow):
        return function(*args, **kwargs)
    call = partial(function, *args, **kwargs)
    if reservation.size > _LARGE_BYTES:
        future = _LARGE.submit(_as_large, call)
    else:
        future = _MEDIUM.submit(call)
    future.add_done_callback(reservation.keep())
    return await asyncio.wrap_future(future)


async def parse(read: Callable[..., T], content: bytes, **kwargs: object) -> T:
    """Compute `read(content)`, and count the memory that its JSON takes meanwhile."""
    reservation = _current.get()
    if reservation is None or len(content) < _INLINE_REPLY_BYTES:
        return await compute(read, content, **kwargs)

    def counted() -> T:
        size = BYTES_A_VALUE * measure(content).values
        reservation.add(size)
        try:
            return read(content, **kwargs)
        finally:
            reservation.add(-size)

    reservation.is_slow = True
    # Taken before the wait for a thread, so that a reply with no room is refused at once.
    copies = (COPIES - 1) * len(content)
    reservation.add(copies)
    try:
        return await compute(counted)
    finally:
        reservation.add(-copies)


def _as_large(call: Callable[[], T]) -> T:
    may_be_huge.set(True)
    # A collection stops every thread, and would walk all that was parsed, many times over.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return call()
    finally:
        if was_enabled:
            gc.enable()
