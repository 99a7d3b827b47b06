"""Store the labels of decisions and runs, and append to each route's learning stream."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import field
from typing import Any, Literal

from router.learning.events import Labelled, LearningEvent, RunLabelled, Source, to_json
from router.shapes import Shape
from router.store.decision import timestamp
from router.store.store import Document, Page, Store, Write
from router.value import value_object
from router.wire.codec import Json

Status = Literal["recorded", "corrected", "unchanged"]

_OF_DECISION, _OF_RUN = "labels", "run_labels"
_MAX_JUDGES = 32
_PAGE = 50


def learning_stream(route: str) -> str:
    return f"learning:{route}"


@value_object
class Label:
    """Whether an answer, or a run, was right, and who says so."""

    model: str | None
    """Whose attempt it is about. None for a run's label."""
    correct: bool
    source: Source = "human"
    judge: str | None = None
    """The model that gave a judge's label, if it was named."""
    time: float = field(default_factory=time.time, compare=False)

    @property
    def is_judged(self) -> bool:
        return self.source == "judge"

    def replaces(self, other: "Label") -> bool:
        mine = self.model, self.is_judged, self.judge
        return mine == (other.model, other.is_judged, other.judge)

    def to_json(self) -> dict[str, Any]:
        """As the admin API shows it."""
        return LABEL.dump(self) | {"time": timestamp(self.time)}


LABEL = Shape(Label, "model", "correct", "source", "judge", "time")


def effective_label(labels: Sequence[Label], model: str) -> Label | None:
    """Return the label that counts for this model's attempt. A judge's never does."""
    return next((each for each in labels if each.model == model and not each.is_judged), None)


class LabelStore:
    """Keeps one label for each attempt, and one from each judge. Methods raise StoreError."""

    def __init__(
        self, store: Store, ttl: float, observe: Callable[[str, Source, float | None], None]
    ) -> None:
        """`observe` is told of each new label: its route, its source and how late it came."""
        self._store = store
        self._ttl = ttl
        self._observe = observe

    async def record(
        self,
        route: str,
        decision_id: str,
        label: Label,
        *,
        decided: float | None = None,
        queued: bool = False,
    ) -> Status:
        """Store a label durably. It is safe to repeat. `decided` is the decision's time.

        `queued` says that the label came from the audit queue, and so is a random sample.
        """
        assert label.model is not None, "a decision's label is about one attempt"
        await self._store.flush_decision(decision_id)
        event = Labelled(decision_id, label.model, label.correct, label.source, queued, label.time)
        status = await self._write(_OF_DECISION, decision_id, label, route, [event])
        if status == "recorded":
            self._observe(route, label.source, None if decided is None else label.time - decided)
        return status

    async def record_run(
        self, run: str, route: str, label: Label, counted_by: Iterable[str] = ()
    ) -> Status:
        """Store a run's label, and tell the routes in `counted_by`. It is safe to repeat."""
        status = await self._write(_OF_RUN, run, label, route, [])
        for each in () if label.is_judged else counted_by:
            await self.append_events(each, RunLabelled(run, label.correct, label.source))
        return status

    async def labels(self, decision_id: str) -> list[Label]:
        return (await self.labels_of([decision_id]))[0]

    async def labels_of(self, decision_ids: Sequence[str]) -> list[list[Label]]:
        """Return the labels of each of these decisions, in one read."""
        found = await self._store.get_many([(_OF_DECISION, id) for id in decision_ids])
        return [_load(each.value) if each else [] for each in found]

    async def run_labels(self, run: str) -> list[Label]:
        found = await self._store.get(_OF_RUN, run)
        return _load(found.value) if found else []

    async def append_events(self, route: str, *events: LearningEvent) -> None:
        """Add to a route's learning stream what is not a label, such as a promotion."""
        await self._store.append(learning_stream(route), [to_json(event) for event in events])

    def append_event_later(self, route: str, event: LearningEvent) -> bool:
        """Buffer an event that may be written twice. Return False if there is no room."""
        return self._store.append_later(learning_stream(route), to_json(event))

    async def flush_events(self) -> None:
        await self._store.flush_events()

    async def scan(
        self, kind: str, after: str | None = None
    ) -> AsyncIterator[tuple[Document, list[Label]]]:
        """The documents of a kind that is keyed by decision, oldest first, with their labels."""
        while True:
            page = await self._store.list(kind, after=after, limit=_PAGE)
            labels = await self.labels_of([each.key for each in page.items])
            for pair in zip(page.items, labels, strict=True):
                yield pair
            if (after := page.next) is None:
                return

    async def queue_page(
        self,
        kind: str,
        after: str | None,
        limit: int,
        show: Callable[[Document, list[Label]], Awaitable[Json | None]],
    ) -> Page[Json]:
        """A page of a queue of answers to label. `show` gives None for one that needs no label."""
        items: list[Json] = []
        async for document, labels in self.scan(kind, after):
            if item := await show(document, labels):
                items.append(item)
                if len(items) == limit:
                    return Page(items, document.next)
        return Page(items, None)

    async def _write(
        self, kind: str, key: str, label: Label, route: str, events: Sequence[LearningEvent]
    ) -> Status:
        append = (learning_stream(route), [to_json(event) for event in events])

        def change(stored: Any) -> Write | None:
            labels = _load(stored)
            if label in labels:
                return None
            # The others stay as they were stored, with any key that a later release added.
            forms = zip(labels, stored["labels"] if stored else (), strict=True)
            others = [(each.is_judged, form) for each, form in forms if not label.replaces(each)]
            kept = [form for is_judged, form in others if not is_judged]
            kept += [form for is_judged, form in others if is_judged][-_MAX_JUDGES:]
            return Write({"labels": [*kept, LABEL.dump(label)]}, self._ttl, append=append)

        update = await self._store.update(kind, key, change)
        if update.outcome == "unchanged":
            return "unchanged"
        return "corrected" if any(map(label.replaces, _load(update.before))) else "recorded"


def _load(stored: Any) -> list[Label]:
    return [LABEL.load(each) for each in stored["labels"]] if stored else []
