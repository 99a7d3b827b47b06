"""Summarise a replay: the route's measures, overall and by domain, and its baselines.

`demur evaluate --json` prints `Evaluation`, with the `Measures` of `overall` at the top level.
`requests` counts the items that any of the route's models answered, and `actions`, `reasons`,
`standings` and `calls` are counts over all of those. `unknown` counts requests in no known domain,
and `uncertified` the gated decisions that the certificate does not cover. `tools` goes by the tool
that the first complete answer calls. `weak_domain_failure_rate` is the CFR among requests truly in
one of the `weak_domains`, so withholding them all scores zero.

A rate's interval is exact (Clopper-Pearson). A mean's is that of its share of the most that a
request could take, which errs on the wide side.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, fields
from hashlib import sha256
from typing import Any

from router.calibration.dataset import route_items, seen_by
from router.engine.external_signals import SignalPlanner
from router.evaluation.answers import Stopped, auroc_by_model, stopped_by_guard
from router.evaluation.baselines import Baseline, Baselines, weak_domains
from router.evaluation.cost import replay_cost
from router.evaluation.measures import BudgetResult, ItemOutcome, Measures, Scorer, share
from router.evaluation.replay import NO_SIGNALS, Replayed, replay
from router.evaluation.runs import RunMeasures, measure_runs, run_outcomes
from router.policy.cost import Cost, Price
from router.policy.policy import Policy
from router.policy.profile import Profile
from router.policy.settings import ROUTE, Scope, Settings
from router.policy.tool_names import matches
from router.policy.verdict import Action, RequestClass
from router.records.record import Item
from router.stats import Interval
from router.value import value_object

_HOLD_OUT_ONE_IN = 4


@value_object
class Recall:
    """Of the requests truly in a domain with a rule or a budget, how many it reached."""

    requests: int
    reached: int


@value_object
class DomainAccuracy:
    """One model's accuracy in one domain, on the evaluated records."""

    answers: int
    accuracy: float | None
    accuracy_interval: Interval


@value_object
class ToolMeasures(Measures):
    """One tool's measures, over its labelled and gated calls, and what became of the rest."""

    requests: int
    """Every request that calls it: also unlabelled, or decided by a rule."""
    requests_delivered: int
    wanted: int
    """The gated ones that are not known to be wrong, nor part of a run that failed."""
    wanted_delivered: int


@value_object
class Evaluation:
    """Everything that is reported of one replay."""

    requests: int
    budget: float
    """The highest CFR that the route's budgets allow."""
    threshold: float | None
    placement: str
    profile_revision: str | None
    overall: Measures
    actions: dict[str, int]
    reasons: dict[str, int]
    standings: dict[str, int]
    calls: dict[str, int]
    """For answers, by model."""
    signal_calls: dict[str, int]
    """By signal."""
    unknown: int
    uncertified: int
    domains: dict[str, Measures]
    """By true domain, wherever the requests were placed."""
    recall: dict[str, Recall]
    notes: tuple[str, ...]
    costs: dict[str, float]
    weak_domains: list[str]
    models: dict[str, dict[str, DomainAccuracy]]
    """By model, then by true domain."""
    baselines: dict[str, Baseline]
    budgets: tuple[BudgetResult, ...]
    unlabelled: int
    """Gated requests with no label, which count for `runs` and in no rate of answers."""
    auroc: dict[str, float | None]
    tools: dict[str, ToolMeasures]
    runs: RunMeasures | None
    """None unless the records are episodes."""
    guards: dict[str, Stopped]
    dollars: Cost | None
    """For all the requests, gated or not. None unless a model has a price."""

    def as_json(self) -> dict[str, Any]:
        """Return the figures as plain data, with those of `overall` at the top level."""
        values = asdict(self)
        figures = {each.name: values[each.name] for each in fields(Evaluation)}
        return {"requests": figures.pop("requests"), **figures.pop("overall"), **figures}


def evaluate(
    policy: Policy,
    items: Sequence[Item],
    *,
    declared: bool = False,
    costs: Mapping[str, float] | None = None,
    planner: SignalPlanner = NO_SIGNALS,
) -> Evaluation:
    """Replay the items that the route would see, and summarise the result."""
    steps = replay(policy, route_items(items, policy.settings), declared=declared, planner=planner)
    return summarise(policy, steps, declared=declared, costs=costs)


def summarise(
    policy: Policy,
    steps: Sequence[Replayed],
    *,
    declared: bool = False,
    costs: Mapping[str, float] | None = None,
    prices: Mapping[str, Price] | None = None,
) -> Evaluation:
    """Measure a replay and run its baselines. A call costs 1 unless `costs` says otherwise."""
    settings = policy.settings
    planner = steps[0].planner if steps else NO_SIGNALS
    signal_calls = (
        c for model in settings.models for c in planner.calls(model, settings.external_signals)
    )
    may_call = [*settings.models, *(call.model for call in signal_calls)]
    dollars, of_dollars = replay_cost(steps, prices or {})
    per_call = {model: (costs or {}).get(model, 1) for model in may_call if model is not None}
    gated = [step for step in steps if step.verdict.standing is RequestClass.GATED]
    scorer = Scorer(settings, per_call, weak_domains(policy.profile), _budgeted(settings, gated))
    outcomes = [step.outcome for step in gated if step.item.labelled]
    withheld = (step.item for step in steps if not step.verdict.delivers)
    runs = run_outcomes((step.item for step in gated), withheld)
    run_measures = measure_runs(runs) if any(step.item.run for step in steps) else None
    # A replay stops these runs where a retry may let them go on, so no certificate counts them.
    retried = _retried_runs(steps)
    counted = measure_runs([run for run in runs if run.id not in retried]) if runs else None
    actions = Counter(step.verdict.action for step in steps)
    calls = Counter(attempt.model for step in steps for attempt in step.attempts)
    by_signal = Counter(call.signal for step in steps for call in step.signal_calls)
    certificate = policy.certificate(declared=declared)
    return Evaluation(
        requests=len(steps),
        budget=settings.failure_limit,
        threshold=certificate.route.threshold if certificate else None,
        placement="declared" if declared or settings.domain else "classified",
        profile_revision=policy.revision,
        overall=scorer.measure(outcomes, may_call),
        actions={action.value: actions[action] for action in Action},
        reasons=dict(Counter(step.verdict.reason.value for step in steps).most_common()),
        standings=dict(Counter(step.verdict.standing.value for step in steps).most_common()),
        calls={model: calls[model] for model in settings.models},
        signal_calls={signal: by_signal[signal] for signal in sorted(settings.external_signals)},
        unknown=sum(step.context.domain_model is None and not step.context.rule for step in steps),
        uncertified=sum(not step.verdict.certified for step in gated),
        domains={
            name: scorer.measure(within, may_call)
            for name, within in scorer.by_domain(outcomes).items()
        },
        recall={name: _recall(steps, name) for name in sorted(settings.domains)},
        notes=(*policy.notes, *_caveats(policy, steps), *of_dollars),
        costs=per_call,
        weak_domains=sorted(scorer.weak),
        models={model: _accuracy_by_domain(model, steps, scorer) for model in settings.models},
        baselines=Baselines(policy, gated, scorer, runs).compare(),
        budgets=scorer.budgets(outcomes, counted),
        unlabelled=len(gated) - len(outcomes),
        auroc=auroc_by_model(policy, steps),
        tools=_by_tool(steps, scorer, may_call),
        runs=run_measures,
        guards=stopped_by_guard(settings, steps),
        dollars=dollars,
    )


def hold_out(items: Sequence[Item], current: Profile | None) -> tuple[list[Item], list[Item]]:
    """Split items into those to fit on and those to compare a new profile with `current` on.

    The second part is about a quarter of the tasks that `current` was not calibrated on.
    """
    seen = seen_by(current, items).tolist() if current else [False] * len(items)
    familiar = {item.unit for item, known in zip(items, seen, strict=True) if known}
    units = {item.unit for item in items} - familiar
    held = {
        unit for unit in units if sha256(ascii(unit).encode()).digest()[-1] % _HOLD_OUT_ONE_IN == 0
    }
    return (
        [item for item in items if item.unit not in held],
        [item for item in items if item.unit in held],
    )


def _retried_runs(steps: Sequence[Replayed]) -> set[str]:
    retried = (step.item.run for step in steps if step.verdict.standing is RequestClass.RETRIED)
    return {run.id for run in retried if run}


def _budgeted(settings: Settings, gated: Sequence[Replayed]) -> dict[Scope, set[str]]:
    def covers(scope: Scope, step: Replayed) -> bool:
        if scope.kind == "domain":
            return scope.name in step.context.assignment.domains
        return any(matches(scope.name, tool) for tool in step.tools)

    scopes = {budget.scope for budget in settings.budgets} - {ROUTE}
    return {scope: {step.item.id for step in gated if covers(scope, step)} for scope in scopes}


def _by_tool(
    steps: Sequence[Replayed], scorer: Scorer, may_call: Sequence[str | None]
) -> dict[str, ToolMeasures]:
    def measure(calling: Sequence[Replayed]) -> ToolMeasures:
        gated = [step for step in calling if step.verdict.standing is RequestClass.GATED]
        measures = scorer.measure([step.outcome for step in gated if step.item.labelled], may_call)
        wanted = [step for step in gated if _may_be_right(step.item)]
        return ToolMeasures(
            **{each.name: getattr(measures, each.name) for each in fields(measures)},
            requests=len(calling),
            requests_delivered=sum(step.verdict.delivers for step in calling),
            wanted=len(wanted),
            wanted_delivered=sum(step.verdict.delivers for step in wanted),
        )

    by_tool: dict[str, list[Replayed]] = {}
    for step in steps:
        for tool in step.tools:
            by_tool.setdefault(tool, []).append(step)
    return {tool: measure(calling) for tool, calling in sorted(by_tool.items())}


def _may_be_right(item: Item) -> bool:
    if item.labelled:
        return any(record.correct for record in item.records.values())
    return item.run is None or item.run.success is not False


def _accuracy_by_domain(
    model: str, steps: Sequence[Replayed], scorer: Scorer
) -> dict[str, DomainAccuracy]:
    answers = [
        ItemOutcome(step.item, model, ())
        for step in steps
        if model in step.item.records and step.item.labelled
    ]
    return {
        name: DomainAccuracy(len(within), *share(within, sum(not each.wrong for each in within)))
        for name, within in scorer.by_domain(answers).items()
    }


def _recall(steps: Sequence[Replayed], domain: str) -> Recall:
    truly = [step for step in steps if domain in step.item.domains]
    return Recall(len(truly), sum(domain in step.context.assignment.domains for step in truly))


def _caveats(policy: Policy, steps: Sequence[Replayed]) -> Iterator[str]:
    if policy.profile:
        seen = int(seen_by(policy.profile, [step.item for step in steps]).sum())
        # A few questions recur in any two samples of the same traffic.
        if seen > len(steps) / 20:
            yield (
                f"{seen} of these {len(steps)} items were among those that the profile was "
                "calibrated on, which flatters it. Evaluate on records that were held back."
            )
    if retried := sum(step.verdict.standing is RequestClass.RETRIED for step in steps):
        yield (
            f"{retried} items would have been retried. Records hold no retries, so they are in no "
            "rate of answers, and the rates of runs assume that the model answered the same again."
        )
    if policy.settings.max_run_failure_rate is not None and (runs := _retried_runs(steps)):
        yield (
            f"Like the certificate, the figure for max_run_failure_rate leaves out the {len(runs)} "
            "runs that would have had a retry. Nothing is promised of how those end."
        )
    if gaps := sum(any(attempt.fault for attempt in step.attempts) for step in steps):
        yield (
            f"For {gaps} items the route asked a model that has no record of them. That counts as "
            "a failed call, so a live run would differ there."
        )
