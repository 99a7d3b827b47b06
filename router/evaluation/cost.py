"""What a replayed route's calls cost, from the usage in its records and its models' prices."""

from collections.abc import Iterator, Mapping, Sequence

from router.evaluation.replay import Replayed
from router.policy.cost import Charge, Cost, Price, dollars, purposes


def replay_cost(
    steps: Sequence[Replayed], prices: Mapping[str, Price]
) -> tuple[Cost | None, list[str]]:
    """Return the cost of all the requests, and a note on any calls that it leaves out.

    It is None if no model that was called has a price.
    """
    charges = [charge for step in steps for charge in _charges(step, prices)]
    if prices.keys().isdisjoint(charge.model for charge in charges):
        return None, []
    unknown = [charge for charge in charges if charge.dollars is None]
    unpriced = sum(charge.model not in prices for charge in unknown)
    further = sum(c.model in prices and c.purpose in ("retry", "signal") for c in unknown)
    causes = {
        "whose records have no `usage`": len(unknown) - unpriced - further,
        "to a model with no `price`": unpriced,
        "for signals or retries, whose usage no record holds": further,
    }
    told = "; ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
    note = f"The dollars leave out {len(unknown):,} of {len(charges):,} calls: {told}."
    return Cost.of(charges), [note] if unknown else []


def _charges(step: Replayed, prices: Mapping[str, Price]) -> Iterator[Charge]:
    models = [attempt.model for attempt in step.attempts if attempt.fault is None]
    for model, purpose in zip(models, purposes(models, step.verdict.model), strict=True):
        usage = None if purpose == "retry" else step.item.records[model].answer.usage
        yield Charge(model, purpose, dollars(prices.get(model), usage))
    for call in step.signal_calls:
        if call.model is not None:
            yield Charge(call.model, "signal", None)
