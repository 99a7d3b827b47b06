"""Choose each answer's label, the items that a profile is fitted on, and those that certify it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from router.errors import RecordError
from router.labels.captures import AnswerLabel, propagate_labels
from router.policy.answer import Answer
from router.policy.decide import reply_rule
from router.policy.guards import is_stopped, objections
from router.policy.settings import Settings, ToolAction
from router.records.items import NOTHING_LABELLED
from router.records.record import Item, Record


def with_trusted_labels(item: Item, settings: Settings) -> Item:
    """Give each answer a trusted label where it, or an equal answer to the item, has one."""
    if settings.trusted_sources is None and not item.in_sample:
        return item
    records = dict(item.records)
    for model, record in item.records.items():
        for source, correct in record.other_labels:
            if settings.trusts(source) and not is_trusted(records[model], settings):
                records[model] = _relabelled(record, correct, source)
    known = [
        (each.answer, AnswerLabel(bool(each.correct), each.source or ""))
        for each in records.values()
        if is_trusted(each, settings) and has_content(each.answer)
    ]
    for model, record in records.items():
        is_open = known and has_content(record.answer) and not is_trusted(record, settings)
        if is_open and (label := propagate_labels(record.answer, known)):
            records[model] = _relabelled(record, label.correct, label.source)
    run = item.run
    for source, success in run.other_outcomes if run else ():
        if run and settings.trusts(source) and not settings.trusts(run.source):
            run = replace(run, success=success, source=source)
    return replace(item, records=records, run=run)


def _relabelled(record: Record, correct: bool, source: str | None) -> Record:
    """Keep the label that is replaced, to compare the two sources."""
    old = () if record.correct is None else ((record.source, record.correct),)
    return replace(record, correct=correct, source=source, other_labels=old + record.other_labels)


def is_trusted(record: Record, settings: Settings) -> bool:
    return record.correct is not None and settings.trusts(record.source)


def has_content(answer: Answer) -> bool:
    """Whether the record kept what was answered. Two that did not may have differed."""
    return bool(answer.tool_calls or (answer.text or "").strip())


def route_records(item: Item, settings: Settings) -> list[Record]:
    """An item's records of the route's own models."""
    return [item.records[model] for model in settings.models if model in item.records]


def is_labelled(item: Item, settings: Settings) -> bool:
    """Whether any answer of the route's own models has a label."""
    return any(record.correct is not None for record in route_records(item, settings))


def items_to_fit(items: Sequence[Item], settings: Settings) -> tuple[list[Item], list[bool]]:
    """Return the items with a label or in the sample, and whether a run's outcome labels each.

    With a budget on runs, a step that has no label and does not pass by rule takes its run's
    outcome, unless a step that is labelled wrong already explains the failure. Where that is the
    only budget, a labelled step takes it too: runs also fail on steps that are each right, so a
    score fitted on outcomes lets more successful runs finish.
    Raises RecordError if no item is left.
    """
    runs_alone = {budget.loss for budget in settings.budgets} == {"run_failure_rate"}
    borrows = [
        (runs_alone or not is_labelled(item, settings)) and _takes_outcome(settings, item)
        for item in items
    ]
    explained = {
        item.run.id
        for item, borrowed in zip(items, borrows, strict=True)
        if item.run and _is_wrong(item) and not (runs_alone and borrowed)
    }
    chosen: list[tuple[Item, bool]] = []
    for item, borrowed in zip(items, borrows, strict=True):
        if item.run and borrowed:
            chosen.append((_with_label(item, item.run.success or item.run.id in explained), True))
        elif item.in_sample or is_labelled(item, settings):
            chosen.append((item, False))
    if not chosen:
        raise RecordError(NOTHING_LABELLED)
    return [item for item, _ in chosen], [borrowed for _, borrowed in chosen]


def recorded_rule(settings: Settings, item: Item, answer: Answer) -> ToolAction | Literal["retry"]:
    """The rule that decides an answer. What a guard objects to is neither passed nor escalated.

    Records hold no retries, so a request that would have one is counted apart, as a rule's is.
    """
    if settings.retries and objections(settings, item.task, answer):
        return "retry"
    rule = reply_rule(settings, item.task, [answer])
    return (
        "gate" if rule in ("pass", "escalate") and is_stopped(settings, item.task, answer) else rule
    )


def _takes_outcome(settings: Settings, item: Item) -> bool:
    if settings.max_run_failure_rate is None or item.run is None or item.run.success is None:
        return False
    return any(
        recorded_rule(settings, item, r.answer) != "pass" for r in route_records(item, settings)
    )


def _is_wrong(item: Item) -> bool:
    return any(record.correct is False for record in item.records.values())


def _with_label(item: Item, correct: bool) -> Item:
    records = {model: replace(record, correct=correct) for model, record in item.records.items()}
    return replace(item, records=records)
