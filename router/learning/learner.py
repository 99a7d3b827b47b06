"""Fold one route's events into the state that decisions and operators need."""

from collections import defaultdict, deque
from dataclasses import replace
from functools import partial
from typing import Any

from router.errors import StoreError
from router.learning.arbiter import TrainingWindow
from router.learning.estimates import (
    against_budget,
    failure_rate,
    judge_agreement,
    recent_record,
    run_failure_rate,
)
from router.learning.events import (
    Asked,
    Audited,
    CanaryGraded,
    Labelled,
    LearningEvent,
    Promoted,
    RunLabelled,
    RunSeen,
    Scored,
    TrustSet,
    VersionSeen,
)
from router.learning.runs import RunWindow
from router.learning.sample import WINDOW, Audit, Sample, SampledAttempt
from router.learning.trust import Scope, Trust, TrustTransition
from router.policy.context import FRESH, RuntimeState
from router.policy.policy import Policy

SNAPSHOT_FORMAT = 1

_PROFILES_KEPT = 4
_NOTICES_KEPT = 100
_STRONG = 0.75


class Learner:
    """A route's audit sample, runs, drift tests, arbiter labels, versions and canary results."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._sample = Sample()
        self._runs = RunWindow()
        self._training = TrainingWindow()
        self._trust: dict[str | None, Trust] = {}
        """By profile revision, the latest used last."""
        self._withdrawn: list[Scope] = []
        self._versions: dict[str, dict[str, Any]] = {}
        self._canaries: dict[str, dict[str, int]] = {}
        self._counted: dict[tuple[str, str, bool], None] = {}
        """The canary results seen since each model's trust or version last changed."""
        self._notices: deque[dict[str, Any]] = deque(maxlen=_NOTICES_KEPT)
        self._serial = 0
        self.live = FRESH
        """The distrusted models and the lifts, with nothing that is particular to a request."""

    def adopt(self, policy: Policy) -> None:
        """Switch to another policy, after a reload or a promotion."""
        self._policy = policy
        self._publish()

    def runtime_state(self, live: RuntimeState) -> RuntimeState:
        """Add the distrusted models, lifts and arms to a request's state."""
        if self._policy.arms:
            live = replace(live, arms=self._training.arms(self._policy))
        if self.live is FRESH:
            return live
        return replace(live, distrusted=self.live.distrusted, lifts=self.live.lifts)

    def version(self, model: str) -> str | None:
        """Return the version that the model last reported."""
        return self._versions[model]["version"] if model in self._versions else None

    def apply(self, event: LearningEvent) -> None:
        """Fold in one event. An audit, an attempt or a label that comes twice counts once."""
        match event:
            case Audited() if event.id not in self._sample.audits:
                audit = self._sample.add(event)
                for scored in event.attempts:
                    shown = event.mode == "shadow" or scored.model == event.delivered
                    self._add_attempt(audit, scored, shown, event.time)
                self._train(audit)
            case Asked() if event.id in self._sample.audits:
                self._add_attempt(self._sample.audits[event.id], event.attempt, False, event.time)
                self._train(self._sample.audits[event.id])
            case Labelled():
                self._label(event)
            case TrustSet():
                self._set_trust(event)
            case Promoted():
                self._trust_for(event.revision)
                self._notice("promoted", event.time, revision=event.revision)
            case VersionSeen():
                self._see_version(event.model, event.version, event.time)
            case CanaryGraded():
                self._canary(event)
            case RunSeen():
                self._runs.see(event)
            case RunLabelled():
                self._runs.label(event, self._policy.settings)

    def _train(self, audit: Audit) -> None:
        self._sample.tally(audit)
        self._training.take(audit, thorough=self._sample.is_thorough)

    def _add_attempt(self, audit: Audit, scored: Scored, shown: bool, time: float | None) -> None:
        if scored.model in audit.entries:
            return
        drawn = audit.drawn
        entry, trust = self._admit(scored, drawn.revision, drawn.domains, shown, time)
        entry.labels = self._sample.early_labels(drawn.id, scored.model)
        audit.entries[scored.model] = entry
        self._report_changes(
            trust.observe(entry, drawn.domains, audit.weight, None), drawn.revision, time
        )

    def _admit(
        self,
        scored: Scored,
        revision: str | None,
        domains: tuple[str, ...],
        shown: bool,
        time: float | None,
    ) -> tuple[SampledAttempt, Trust]:
        self._see_version(scored.model, scored.version, time)
        self._serial += 1
        entry, trust = SampledAttempt(scored, self._serial, shown), self._trust_for(revision)
        # No audit in the window has more attempts than there are models.
        trust.admit(entry, domains, self._serial - WINDOW * len(self._versions))
        return entry, trust

    def _label(self, label: Labelled) -> None:
        if found := self._sample.label(label, self._policy.settings):
            audit, entry, before = found
            self._train(audit)
            if trust := self._trust.get(audit.drawn.revision):
                changes = trust.observe(entry, audit.drawn.domains, audit.weight, before)
                self._report_changes(changes, audit.drawn.revision, label.time)

    def _canary(self, event: CanaryGraded) -> None:
        model = event.attempt.model
        tally = self._canaries.setdefault(model, {"right": 0, "wrong": 0})
        tally["right" if event.correct else "wrong"] += 1
        entry, trust = self._admit(event.attempt, event.revision, event.domains, False, event.time)
        result = (model, event.question, event.correct)
        repeated = result in self._counted
        self._counted[result] = None
        if len(self._counted) > WINDOW:
            del self._counted[next(iter(self._counted))]
        changes = trust.observe_canary(entry, event.domains, event.correct, repeated)
        self._report_changes(changes, event.revision, event.time)

    def _set_trust(self, event: TrustSet) -> None:
        model, domain = scope = (event.model, event.domain)
        if event.trusted:
            self._withdrawn = [
                each
                for each in self._withdrawn
                if each[0] != model or domain not in (None, each[1])
            ]
            for trust in self._trust.values():
                trust.restore(model, domain)
            self._recount_canaries(model)
        elif scope not in self._withdrawn:
            self._withdrawn.append(scope)
        what = "restored" if event.trusted else "withdrawn"
        self._notice(what, event.time, model=model, domain=domain)
        self._publish()

    def _see_version(self, model: str, version: str | None, time: float | None) -> None:
        seen = self._versions.setdefault(model, {"version": None, "previous": None, "changes": 0})
        previous = seen["version"]
        if version is None or version == previous:
            return
        seen["version"] = version
        if previous is not None:
            # Two deployments behind one name take turns, which is news only the first time.
            if version != seen["previous"]:
                self._notice("version", time, model=model, version=version, previous=previous)
                self._recount_canaries(model)
            seen.update(previous=previous, changes=seen["changes"] + 1)

    def _recount_canaries(self, model: str) -> None:
        self._counted = {result: None for result in self._counted if result[0] != model}

    def _trust_for(self, revision: str | None) -> Trust:
        trust = self._trust[revision] = self._trust.pop(revision, Trust())
        if len(self._trust) > _PROFILES_KEPT:
            del self._trust[next(iter(self._trust))]
            self._publish()
        return trust

    def _report_changes(
        self, changes: list[TrustTransition], revision: str | None, time: float | None
    ) -> None:
        for change in changes:
            model, domain = change.scope
            self._notice(change.what, time, model=model, domain=domain, revision=revision)
            if change.what != "lift_changed":
                self._recount_canaries(model)
        if changes:
            self._publish()

    def _notice(self, what: str, time: float | None, **details: object) -> None:
        self._notices.append({"what": what, "time": time, **details})

    def _publish(self) -> None:
        trust = self._trust.get(self._policy.revision) or Trust()
        distrusted = frozenset([*self._withdrawn, *trust.alarms])
        lifts = {at: lift for at, lift in trust.lifts.items() if not _is_strong(self._policy, *at)}
        self.live = (
            RuntimeState(distrusted=distrusted, lifts=lifts) if distrusted or lifts else FRESH
        )

    def audits(self) -> list[Audit]:
        """Return the window's audits, oldest first, whatever profile decided each."""
        return list(self._sample.audits.values())

    def status(self) -> dict[str, Any]:
        """Return `learning` of GET /demur/routes. It reads the whole window, so cache it."""
        revision, every = self._policy.revision, list(self._sample.audits.values())
        settings = self._policy.settings
        mode = every[-1].drawn.mode if every else None
        audits = [
            each for each in every if (each.drawn.revision, each.drawn.mode) == (revision, mode)
        ]
        by_domain, by_tool = defaultdict(list), defaultdict(list)
        for audit in audits:
            for domain in audit.drawn.domains:
                by_domain[domain].append(audit)
            for key in audit.drawn.tools:
                by_tool[key].append(audit)
        estimate = partial(failure_rate, settings=settings, predicts=self._policy.predicts_answers)
        rates = {
            **estimate(audits),
            "domains": {domain: estimate(by_domain[domain]) for domain in sorted(by_domain)},
            "tools": {key: estimate(by_tool[key]) for key in sorted(by_tool)},
            "runs": run_failure_rate(self._runs.gated(revision, settings)),
        }
        scopes = sorted(self.live.distrusted, key=lambda scope: (scope[0], scope[1] or ""))
        return {
            "revision": revision,
            "mode": mode,
            **rates,
            "budgets": [against_budget(each, rates, settings) for each in settings.budgets],
            "labels": dict(self._sample.counts),
            "judge": judge_agreement(every),
            "distrusted": [
                {"model": m, "domain": d, "by": "operator"}
                if (m, d) in self._withdrawn
                else {"model": m, "domain": d, "by": "drift", "recent": recent_record(audits, m, d)}
                for m, d in scopes
            ],
            "lifts": [
                {"model": model, "domain": domain, "log_odds": lift}
                for (model, domain), lift in sorted(self.live.lifts.items())
            ],
            "versions": {m: dict(seen) for m, seen in self._versions.items() if seen["version"]},
            "canaries": {model: dict(tally) for model, tally in self._canaries.items()},
            "notices": [dict(notice) for notice in reversed(self._notices)],
        }

    def snapshot(self) -> dict[str, Any]:
        """Return the state as JSON that later events do not change."""
        return {
            "format": SNAPSHOT_FORMAT,
            "serial": self._serial,
            "sample": self._sample.to_json(),
            "trust": [[revision, trust.to_json()] for revision, trust in self._trust.items()],
            "lessons": self._training.to_json(),
            "withdrawn": [list(scope) for scope in self._withdrawn],
            "versions": {model: dict(seen) for model, seen in self._versions.items()},
            "canaries": {model: dict(tally) for model, tally in self._canaries.items()},
            "counted": [list(result) for result in self._counted],
            "notices": list(self._notices),
            **({"runs": runs} if any((runs := self._runs.to_json()).values()) else {}),
        }

    @classmethod
    def from_snapshot(cls, policy: Policy, form: Any) -> "Learner":
        """Restore a learner from `snapshot`. Raises StoreError."""
        learner = cls(policy)
        try:
            if form["format"] != SNAPSHOT_FORMAT:
                raise ValueError(f"its format is {form['format']!r}, not {SNAPSHOT_FORMAT}")
            learner._serial = form["serial"]
            learner._sample = Sample.from_json(form["sample"])
            learner._trust = {revision: Trust.from_json(each) for revision, each in form["trust"]}
            learner._training = TrainingWindow.from_json(form["lessons"])
            learner._withdrawn = [(model, domain) for model, domain in form["withdrawn"]]
            learner._versions = {model: dict(seen) for model, seen in form["versions"].items()}
            learner._canaries = {model: dict(tally) for model, tally in form["canaries"].items()}
            learner._counted = dict.fromkeys(map(tuple, form["counted"]))
            learner._notices.extend(form["notices"])
            if "runs" in form:
                learner._runs = RunWindow.from_json(form["runs"])
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise StoreError(
                f"The learning snapshot in the store cannot be read ({error!r}). "
                "If a later release of Demur wrote it, upgrade this one."
            ) from None
        learner._publish()
        return learner


def _is_strong(policy: Policy, model: str, domain: str) -> bool:
    """Whether the profile rates a model so highly that a lift is not worth the certificate."""
    if policy.profile is None:
        return False
    if policy.profile.from_outcomes:
        return True  # Its scores are of runs, which labels on steps would always seem to beat.
    accuracy = policy.profile.accuracy.get(model, {}).get(domain)
    return accuracy is not None and accuracy.right >= _STRONG * accuracy.count
