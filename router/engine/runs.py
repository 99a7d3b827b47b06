"""Which run a request belongs to, and what the run had come to.

This is a soft pin: losing it costs a prompt cache or a follow-up's domain, and fails no request.

A name has at most 256 bytes. A request without one takes the run of the reply that it is tied to. A
first turn begins a new run, whose id can be sent back as a name. Any other joins the caller's run
that opened with the same instructions and first user turn, and has heard the same last words from
the person. State is separate for each caller and route, and lasts 24 hours from its last change. A
later turn that memory does not know waits at most 250 ms for the store, and then begins a new run.
"""

import asyncio
import hashlib
import re
import secrets
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from router.engine.affinity import Affinity
from router.engine.exchange import Exchange
from router.errors import RequestError, StoreError
from router.policy.context import DecisionContext, PlacedBy
from router.policy.decide import run_takes_line
from router.policy.task import Task
from router.policy.verdict import RequestClass, Verdict
from router.shapes import TUPLE, Key, Shape
from router.store.cached import CachedDocuments
from router.store.store import Store
from router.upstream.headers import header
from router.value import value_object
from router.wire.codec import History

SECONDS = 86_400
MAX_NAME_BYTES = 256
_KIND = "run"
_READ_SECONDS = 0.25
# A derived id begins with its opening's digest, so a client may send it back as a name.
_DERIVED = re.compile(r"(run_[0-9a-f]{16})[0-9a-f]{12}")


class Run(NamedTuple):
    """What a run has come to: its domains, its model, and whether a step was withheld."""

    id: str
    domains: tuple[str, ...] = ()
    model: str | None = None
    interrupted: bool = False
    opening: str = ""
    """A short digest of its latest conversation's opening. A named run may hold several."""
    takes_line: bool | None = None
    """Whether that conversation's first turn could be asked for a confidence line."""
    has_retried: bool = False


RUN = Shape(
    Run,
    "id",
    Key("domains", TUPLE),
    "model",
    "interrupted",
    Key("opening", added=True),
    Key("takes_line", added=True),
    Key("has_retried", added=True),
)


@value_object
class CurrentRun:
    """The run that a request belongs to."""

    before: Run
    """What it had come to before this request."""
    is_new: bool
    key: str

    def resuming(self, run_id: str | None) -> "CurrentRun":
        """The run that was escalated. Sent again, an unnamed first turn would begin another."""
        run = self.before._replace(id=run_id or self.before.id, interrupted=True)
        return CurrentRun(run, is_new=False, key=self.key)


class RunPosition(NamedTuple):
    """Where a decision stands in its run."""

    run: str
    begins: bool = False
    interrupts: bool = False


class Runs:
    """A run is kept under its key, and again under that and the last thing that the person said.

    The second tells apart conversations that open alike. And since it is new whenever the person
    speaks, a replica that missed a turn reads the store rather than trusting an older memory.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._documents = CachedDocuments(store, _KIND, SECONDS, RUN)
        store.set_limit(_KIND, per_decision=2)

    async def find(
        self,
        route: str,
        exchange: Exchange,
        task: Task,
        history: History,
        affinity: Affinity | None,
    ) -> CurrentRun:
        """Raises RequestError for a name that is too long."""
        if affinity and affinity.caller != exchange.caller:
            affinity = None
        name = run_name(exchange) or (affinity and affinity.run)
        if name:
            stem = derived[1] if (derived := _DERIVED.fullmatch(name)) else name
        else:
            stem = f"run_{_digest(exchange.caller, history.opening.hex())[:16]}"
        key = _digest(route, exchange.caller, stem)

        run = None
        if history.is_first:
            run = self._documents.recall(key) if name else None
        elif name or not history.is_stored:
            keys = _keys(key, task.text if task.continues else task.earlier)
            # An opening alone is too little to go by: requests with the same examples share it.
            run = await self._read(keys if name else keys[:1])
        if run and name and run.id != name:
            run = None
        is_new = run is None and not (affinity and affinity.run == name and affinity.route == route)
        if run is None:
            run = Run(name or stem + secrets.token_hex(6))
        if affinity and affinity.route == route and (history.is_stored or not run.domains):
            run = run._replace(domains=affinity.domains)
        opening = history.opening.hex()[:8]
        if history.is_first or not (history.is_stored or run.opening == opening):
            run = run._replace(opening=opening, takes_line=None)
        return CurrentRun(run, is_new, key)

    def update(
        self, current: CurrentRun, context: DecisionContext, verdict: Verdict, *, enforced: bool
    ) -> RunPosition:
        """Remember what the run has come to."""
        before = current.before
        if verdict.action is None:
            return RunPosition(before.id)  # The client will try again, and that is not another run.
        latest = self._documents.recall(current.key)
        was_interrupted = before.interrupted or bool(
            latest and latest.id == before.id and latest.interrupted
        )
        withheld = not verdict.action.delivers
        model = verdict.model if enforced else None
        run = Run(
            before.id,
            inherited_domains(context),
            model or before.model,
            was_interrupted or withheld,
            before.opening,
            run_takes_line(context),
            before.has_retried or verdict.standing is RequestClass.RETRIED,
        )
        keys = _keys(current.key, context.task.text)
        self._documents.put_later([k for k in keys if self._documents.recall(k) != run], run)
        return RunPosition(run.id, current.is_new, withheld and not was_interrupted)

    async def _read(self, keys: list[str]) -> Run | None:
        if self._documents.recall(keys[0]) is None and self._store.healthy:
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(_READ_SECONDS):
                    await self._documents.fetch(keys)
        return self._documents.recall(keys[0]) or self._documents.recall(keys[-1])


def inherited_domains(context: DecisionContext) -> tuple[str, ...]:
    """The domains that a follow-up inherits. A mere suspicion carries only if it is a rule's."""
    is_placed = context.assignment.by is not PlacedBy.UNKNOWN
    return context.assignment.domains if is_placed or context.rule else ()


def run_name(exchange: Exchange) -> str:
    value = header(exchange.message.headers, b"x-demur-run")
    if len(value) > MAX_NAME_BYTES:
        raise RequestError(f"x-demur-run is longer than {MAX_NAME_BYTES} bytes. Send a shorter id.")
    return unquote(value.decode(errors="replace")).strip()


def _keys(key: str, said: str) -> list[str]:
    # Only the last line can be told from the turns before it, which `Task.earlier` joins.
    last = said.rpartition("\n")[2][-200:]
    return [_digest(key, last), key] if last else [key]


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="replace")).hexdigest()[:32]
