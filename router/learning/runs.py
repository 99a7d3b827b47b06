"""A window of a route's latest runs, with the outcomes that feedback has given them.

Every gated run is in it, reported on or not, so that the outcomes have a known denominator.
"""

from collections import OrderedDict
from dataclasses import replace
from typing import Any

from router.learning.events import RUN_SEEN, RunLabelled, RunSeen
from router.learning.sample import WINDOW, counts_live
from router.policy.settings import Settings


class RunWindow:
    """The latest runs, and the outcomes that match none of them."""

    def __init__(self) -> None:
        self._runs: OrderedDict[str, RunSeen] = OrderedDict()
        self._outcomes: dict[str, RunLabelled] = {}
        self._unmatched: OrderedDict[str, RunLabelled] = OrderedDict()

    def see(self, run: RunSeen) -> None:
        """A run keeps the profile and the mode of its first event."""
        if before := self._runs.get(run.id):
            gated, withheld = before.gated or run.gated, before.withheld or run.withheld
            self._runs[run.id] = replace(before, gated=gated, withheld=withheld)
            return
        self._runs[run.id] = run
        if run.id in self._unmatched:
            self._outcomes[run.id] = self._unmatched.pop(run.id)
        if len(self._runs) > WINDOW:
            self._outcomes.pop(self._runs.popitem(last=False)[0], None)

    def label(self, label: RunLabelled, settings: Settings) -> None:
        if not counts_live(label.source, settings):
            return
        if label.id in self._runs:
            self._outcomes[label.id] = label
            return
        self._unmatched[label.id] = label
        if len(self._unmatched) > WINDOW:
            self._unmatched.popitem(last=False)

    def gated(self, revision: str | None, settings: Settings) -> list[tuple[RunSeen, bool | None]]:
        """Return the gated runs of this profile and the latest mode, each with its outcome."""
        runs = [run for run in self._runs.values() if run.gated and run.revision == revision]
        # The route may have stopped trusting a source since its outcome came.
        outcomes = {
            id: label.success
            for id, label in self._outcomes.items()
            if counts_live(label.source, settings)
        }
        return [(run, outcomes.get(run.id)) for run in runs if run.mode == runs[-1].mode]

    def to_json(self) -> dict[str, Any]:
        successes = {id: label.success for id, label in self._outcomes.items()}
        return {
            "runs": [[RUN_SEEN.dump(run), successes.get(id)] for id, run in self._runs.items()],
            "unmatched": [[id, label.success] for id, label in self._unmatched.items()],
            "sources": {id: e.source for id, e in (self._outcomes | self._unmatched).items()},
        }

    @classmethod
    def from_json(cls, form: dict[str, Any]) -> "RunWindow":
        def label(id: str, success: bool) -> RunLabelled:
            return RunLabelled(id, success, form.get("sources", {}).get(id, "outcome"))

        window = cls()
        for stored, success in form["runs"]:
            window.see(run := RUN_SEEN.load(stored))
            if success is not None:
                window._outcomes[run.id] = label(run.id, success)
        window._unmatched.update((id, label(id, success)) for id, success in form["unmatched"])
        return window
