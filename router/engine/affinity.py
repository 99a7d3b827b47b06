"""Which deployment holds each piece of state that a client can send back.

An affinity is a hard pin, so it is durable before the client sees it, and is never guessed at.

If it cannot be written, the client gets a 503, or a cut connection if the reply was not held. The
first model's replies are still delivered, since an unknown affinity leads to that model.
"""

from collections.abc import Sequence
from typing import NamedTuple

from router.engine.exchange import Exchange
from router.errors import RequestError, StoreError
from router.shapes import TUPLE, Key, Shape
from router.store.cached import CachedDocuments
from router.store.store import Store
from router.wire.codec import History
from router.wire.conversation import stored_tie

# As long as OpenAI keeps a stored response.
SECONDS = 30 * 86_400
_MAX_READ = 16


class Affinity(NamedTuple):
    """The route and the model that hold a piece of state, and the caller that it was given to."""

    caller: str
    route: str | None
    """None for a reply that was passed through."""
    model: str | None
    """None for a notice that builds on nothing."""
    run: str | None = None
    domains: tuple[str, ...] = ()
    withheld: bool = False
    stands_for: str | None = None
    """For an id of Demur's own: the upstream's response to build on in its place, or ""."""
    is_notice: bool = False
    logprobs: bool = False
    confidence_line: bool = False
    """These two say what Demur added to the request, which the upstream's copy still shows."""


AFFINITY = Shape(
    Affinity,
    "caller",
    "route",
    "model",
    "run",
    Key("domains", TUPLE),
    "withheld",
    "stands_for",
    "is_notice",
    "logprobs",
    "confidence_line",
)


class Affinities:
    """Affinities by their keys, which are the `ties` of a reply or a history."""

    def __init__(self, store: Store, *, per_caller: bool = False) -> None:
        """`per_caller` is for those that callers report, which must not displace Demur's own."""
        self._store = store
        self._per_caller = per_caller
        self._documents = CachedDocuments(
            store, "reported_tie" if per_caller else "tie", SECONDS, AFFINITY
        )

    async def of_history(self, exchange: Exchange, history: History) -> Affinity | None:
        """The latest affinity that is known. Raises RequestError."""
        found = await self._find(exchange.caller, history.ties[:_MAX_READ])
        if history.is_stored and found[0] and not _is_for(exchange, found[0]):
            raise RequestError(
                "The response that this request builds on was not delivered to this caller, or is "
                "a reviewer's edit. Build on another, or send the whole conversation.",
                code="previous_response_not_found",
            )
        return next((affinity for affinity in found if affinity and not affinity.withheld), None)

    async def of_response(self, exchange: Exchange, response_id: str) -> Affinity | None:
        """None unless it was delivered to this caller. Raises RequestError."""
        (affinity,) = await self._find(exchange.caller, [stored_tie(response_id)])
        return affinity if affinity and _is_for(exchange, affinity) else None

    def note(self, keys: Sequence[str], affinity: Affinity) -> None:
        """Without waiting for the store."""
        for key in self._stored_keys(affinity.caller, keys):
            # Some upstreams give every reply the same id.
            if not (affinity.withheld and self._documents.recall(key)):
                self._documents.put_later([key], affinity)

    async def keep(self, keys: Sequence[str], affinity: Affinity, *, is_default: bool) -> None:
        """Raises RequestError, unless an unknown affinity would lead to the same model anyway."""
        if not keys or (is_default and not self._store.healthy):
            self.note(keys, affinity)
            return
        try:
            await self._documents.put(self._stored_keys(affinity.caller, keys), affinity)
        except StoreError:
            if not is_default:
                raise _store_down("record which model made this reply") from None

    async def _find(self, caller: str, keys: Sequence[str]) -> list[Affinity | None]:
        keys = self._stored_keys(caller, keys)
        # What was withheld or refused may since have been approved, on another replica.
        latest = self._documents.recall(keys[0])
        if latest and not latest.withheld and not (latest.is_notice and self._store.healthy):
            return [latest]
        try:
            return await self._documents.fetch(keys)
        except StoreError:
            raise _store_down("tell which model holds this conversation") from None

    def _stored_keys(self, caller: str, keys: Sequence[str]) -> Sequence[str]:
        return [f"{caller}:{key}" for key in keys] if self._per_caller else keys


def _is_for(exchange: Exchange, affinity: Affinity) -> bool:
    return affinity.caller == exchange.caller and not affinity.withheld


def _store_down(task: str) -> RequestError:
    return RequestError(
        f"Demur's store is not answering, so it cannot {task}. Try again shortly.",
        code="store_unavailable",
        status=503,
    )
