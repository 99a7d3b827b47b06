"""Tell the user which of their labels a certificate cannot rest on, and which it lacks."""

from collections import Counter
from collections.abc import Iterator, Sequence

from router.calibration.labels import is_labelled, route_records
from router.policy.decide import reply_rule
from router.policy.settings import Settings
from router.records.record import Item


def describe_sources(items: Sequence[Item], settings: Settings) -> Iterator[str]:
    """Say which labels of a route's items are not trusted."""
    labels = [
        record.source
        for item in items
        for model, record in item.records.items()
        if model in settings.models and record.correct is not None
    ]
    runs = {item.run.id: item.run for item in items if item.run and item.run.success is not None}
    outcomes = [run.source for run in runs.values() if settings.max_run_failure_rate is not None]
    for sources, what in ((labels, "labels"), (outcomes, "outcomes of runs")):
        if others := Counter(each or "no source" for each in sources if not settings.trusts(each)):
            named = ", ".join(name for name, _ in others.most_common(5))
            yield (
                f"{others.total():,} of {len(sources):,} {what} are not from trusted_sources, "
                f"so they certify nothing. Their sources: {named}."
            )


def describe_unlabelled(items: Sequence[Item], settings: Settings) -> Iterator[str]:
    """Say how much of what a budget decides has no label, and so is in no certificate."""
    if all(item.labelled and not item.run for item in items):
        return
    gated = [
        item
        for item in items
        if any(
            reply_rule(settings, item.task, [record.answer]) == "gate"
            for record in route_records(item, settings)
        )
    ]
    losses = {budget.loss for budget in settings.budgets}
    unknown = sum(not is_labelled(item, settings) for item in gated)
    if unknown and losses != {"run_failure_rate"} and not any(item.in_sample for item in items):
        yield (
            f"{unknown:,} of {len(gated):,} gated requests have no label, so the certificate holds "
            "only if those that have one are a random draw. `demur sample` makes one."
        )
    outcomes = {item.run.id: item.run.success for item in gated if item.run}
    if "run_failure_rate" in losses and (unknown := list(outcomes.values()).count(None)):
        yield (
            f"{unknown:,} of {len(outcomes):,} gated runs have no outcome, so the certificate "
            "holds only if they fail no more often than the rest."
        )
