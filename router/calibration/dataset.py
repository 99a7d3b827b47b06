"""A route's records as arrays of items by models."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from hashlib import sha256
from zlib import crc32

import numpy as np
from scipy.stats import mannwhitneyu

from router.calibration.judge_errors import PassRates, estimate_pass_rates
from router.calibration.labels import is_trusted, items_to_fit, with_trusted_labels
from router.errors import RecordError
from router.policy.agreement import NormalizedAnswer
from router.policy.answer import Show
from router.policy.arrays import Bools, Floats, Hashes, Ints
from router.policy.calibrators import signal_row
from router.policy.cascade import relation_table
from router.policy.guards import is_stopped
from router.policy.profile import Profile
from router.policy.settings import EXTERNAL_SIGNALS, RATINGS, Settings
from router.policy.signals import (
    GROUPS,
    MISFIT,
    SIGNALS,
    is_complete,
    read_evidence,
    signal_name,
    weight_prior,
)
from router.policy.task import Task
from router.records.record import Item
from router.value import value_object

FOLDS = 5
GENERAL = "general"
"""The domain of records that name none."""
MAX_DOMAINS = 200
MAX_FITTED = 10_000
"""More items than this add little to a fit. All of them still count towards the certificate."""
MIN_KEYED_ANSWERS = 5
MAX_KEYED_FEATURES = 64
"""A feature that the data names needs this many answers, and a signal keeps its commonest."""
_USEFUL_AUROC = 0.65

# By feature: the item, the model and the value of each answer that has it.
_Keyed = dict[str, list[tuple[int, int, float]]]


@value_object
class Dataset:
    """A route's items with their labels, signals and folds. Most arrays are items by models."""

    items: Sequence[Item]
    models: tuple[str, ...]
    costs: tuple[float, ...]
    domains: tuple[str, ...]
    within: Bools
    """Items by domains."""
    clusters: Ints
    """The number of each item's cluster. Items in one cluster are not independent."""
    folds: Ints
    from_outcomes: Bools
    """By item: it has no label, and its run's outcome stands for one."""
    certifies: Bools
    """By item: it is counted for a budget on answers, as it is in the sample or has a trusted
    label. Every label is fitted on."""
    recorded: Bools
    labelled: Bools
    trusted: Bools
    """The answer has a label that may certify."""
    judge: PassRates
    """How the other labels err."""
    stopped: Bools
    """A guard objects to the answer."""
    complete: Bools
    """The answer could be delivered: it is whole, and not stopped."""
    correct: Bools
    groups: dict[str, Bools]
    """Which answers have each group of signals."""
    features: tuple[str, ...]
    signals: Floats
    """Items by models by `features`."""
    relations: Ints
    answer_terms: Sequence[dict[int, Hashes]]
    """By model, then by item."""

    @property
    def known_right(self) -> Bools:
        """The answers that a certificate counts as right. Any other counts as wrong."""
        return self.correct & self.trusted

    def pass_rates(self, items: Ints, model: int) -> Floats | None:
        """Each label's chance of saying right, of a wrong and of a right answer. None if exact."""
        judged = ~(self.trusted[items, model] | self.from_outcomes[items])
        if not judged.any():
            return None
        return np.where(judged, [[self.judge.wrong], [self.judge.right]], [[0.0], [1.0]])

    def having(self, model: int, groups: Iterable[str]) -> Bools:
        """Mark the items whose answer from this model is complete and has these signal groups."""
        columns = [self.complete[:, model], *(self.groups[group][:, model] for group in groups)]
        having: Bools = np.logical_and.reduce(columns)
        return having

    def features_of(self, groups: frozenset[str]) -> tuple[str, ...]:
        """Return the features of these groups. Every calibrator weighs a schema violation."""
        return tuple(
            feature
            for feature in self.features
            if feature == MISFIT or not groups.isdisjoint(SIGNALS[signal_name(feature)].groups)
        )

    def separates(self, model: int, group: str) -> bool:
        """Say whether a signal, or a group's at their prior weights, runs higher for right answers.

        A confidence or a rating is presumed to, until there are enough labels to show otherwise.
        """
        having = self.having(model, [group]) & self.labelled[:, model]
        if group in SIGNALS:
            values = self.signals[having, model, self.features.index(group)]
        else:
            names = self.features_of(frozenset([group]))
            signals = self.signals[having, model][:, list(map(self.features.index, names))]
            values = signals @ [weight_prior(name).centre * (name != MISFIT) for name in names]
        correct = self.correct[having, model]
        if correct.all() or not correct.any() or np.ptp(values) == 0:
            return False
        test = mannwhitneyu(values[correct], values[~correct], alternative="greater")
        pairs = correct.sum() * (~correct).sum()
        highest_auroc = test.statistic / pairs + 2 * np.sqrt((len(correct) + 1) / (12 * pairs))
        return bool(test.pvalue < 0.025 or (group in SIGNALS and highest_auroc >= _USEFUL_AUROC))

    def to_fit_on(self, rows: Ints) -> Ints:
        """Keep at most `MAX_FITTED` rows, taken from each domain in turn to keep rare ones."""
        if len(rows) <= MAX_FITTED:
            return rows
        rows = np.random.default_rng(0).permutation(rows)
        within = self.within[rows]
        turn = within.cumsum(axis=0)[range(len(rows)), within.argmax(axis=1)]
        return np.sort(rows[np.argsort(turn, kind="stable")[:MAX_FITTED]])


def route_items(items: Sequence[Item], settings: Settings) -> list[Item]:
    """Select the items that a route would see, and that any of its models answered."""
    models = settings.models
    if any(settings.domain in item.domains for item in items):
        items = [item for item in items if not item.domains or settings.domain in item.domains]
    seen = sorted({model for item in items for model in item.records})
    for model in models:
        if model not in seen:
            near = get_close_matches(model, seen, 5, 0.0)
            raise RecordError(
                f"no record has the model {model}. A model's key in the configuration must be the "
                f"`model` of its records. The nearest in them: {', '.join(near) or 'none'}."
            )
    answered = (item for item in items if not item.records.keys().isdisjoint(models))
    rated = (_without_other_ratings(item, settings.show) for item in answered)
    return [_without_open_others(with_trusted_labels(item, settings), models) for item in rated]


def _without_open_others(item: Item, models: Sequence[str]) -> Item:
    """Drop the unlabelled answers of models off the route, which would make the item unlabelled."""
    kept = {m: each for m, each in item.records.items() if m in models or each.correct is not None}
    if len(kept) == len(item.records):
        return item
    return replace(item, records={m: replace(r, in_sample=item.in_sample) for m, r in kept.items()})


def _without_other_ratings(item: Item, show: Show) -> Item:
    """Drop the scores of a judge or a check that was shown something else."""
    others = {
        model: replace(record, answer=replace(record.answer, judge_score=None, check_score=None))
        for model, record in item.records.items()
        if record.answer.shown not in (None, show)
    }
    return replace(item, records={**item.records, **others}) if others else item


def describe_ratings(items: Sequence[Item], settings: Settings) -> Iterator[str]:
    """Say where the records' judge or check was not shown, or may not have been, what it is now."""
    used = RATINGS & settings.external_signals
    counts = Counter(
        record.answer.shown
        for item in items
        for model, record in item.records.items()
        if model in settings.models and any(getattr(record.answer, s) is not None for s in used)
    )
    if other := counts.total() - counts[None] - counts[settings.show]:
        yield (
            f"The judge's and check's scores of {other} answers are left out: they were not made "
            f"with signals.show: {settings.show}. Run `demur score` on these records."
        )
    if counts[None] and settings.show != "request":
        yield (
            f"{counts[None]} answers do not say what their judge or check was shown, and it is "
            "taken to be the conversation. If it was not, run `demur score` on these records."
        )


def checksums(items: Sequence[Item], *, earlier_turns: bool = True) -> Hashes:
    """Hash each item's request, so that it can be recognised without being stored."""

    def checksum(task: Task) -> int:
        earlier = (task.earlier,) if earlier_turns and task.earlier else ()
        return crc32(ascii((task.text, [tool.name for tool in task.tools], *earlier)).encode())

    return np.array([checksum(item.task) for item in items], np.uint32)


def seen_by(profile: Profile, items: Sequence[Item]) -> Bools:
    """Mark the items whose request a profile was calibrated on."""
    # A profile with no setup is of format 1, which hashed the last turn alone.
    hashes = checksums(items, earlier_turns=profile.setup is not None)
    return np.isin(hashes, profile.item_checksums)


def item_domains(item: Item, settings: Settings) -> tuple[str, ...]:
    """Return an item's true domains, as this route counts them."""
    return (settings.domain,) if settings.domain else item.domains or (GENERAL,)


def build_dataset(items: Sequence[Item], settings: Settings, costs: Mapping[str, float]) -> Dataset:
    """Read every answer's signals into arrays. Raises RecordError if the items cannot be fitted."""
    models = settings.models
    items, from_outcomes = items_to_fit(route_items(items, settings), settings)
    named = [item_domains(item, settings) for item in items]
    domains = tuple(sorted({name for names in named for name in names}))
    if len(domains) > MAX_DOMAINS:
        raise RecordError(
            f"the records name {len(domains)} domains, and a profile holds at most {MAX_DOMAINS}. "
            "Check that `domain` is the right field, or merge domains."
        )
    shape = (len(items), len(models))
    fixed = tuple(name for name, signal in SIGNALS.items() if not signal.keyed)
    data = Dataset(
        items,
        models,
        tuple(costs.get(model, 1) for model in models),
        domains,
        np.array([[name in names for name in domains] for names in named]),
        *assign_folds(items, named),
        from_outcomes=np.array(from_outcomes, np.bool_),
        certifies=np.zeros(len(items), np.bool_),
        judge=PassRates(),
        recorded=np.zeros(shape, np.bool_),
        labelled=np.zeros(shape, np.bool_),
        trusted=np.zeros(shape, np.bool_),
        stopped=np.zeros(shape, np.bool_),
        complete=np.zeros(shape, np.bool_),
        correct=np.zeros(shape, np.bool_),
        groups={group: np.zeros(shape, np.bool_) for group in GROUPS},
        features=fixed,
        signals=np.zeros((*shape, len(fixed))),
        relations=np.zeros((*shape, len(models)), np.int64),
        answer_terms=[{} for _ in models],
    )
    keyed = _read_answers(data, settings)
    for signal in set(EXTERNAL_SIGNALS) - settings.external_signals:
        data.groups[signal][:] = False
    return with_labels(_with_keyed(data, keyed), items, settings)


def with_labels(data: Dataset, items: Sequence[Item], settings: Settings) -> Dataset:
    """Take the labels, and the sample, from `items`, which hold the same answers as the data's."""
    labelled, trusted, correct = np.zeros((3, *data.recorded.shape), np.bool_)
    own = []
    for row, model in np.argwhere(data.recorded).tolist():
        record = items[row].records[data.models[model]]
        labelled[row, model], correct[row, model] = record.correct is not None, bool(record.correct)
        if not data.from_outcomes[row]:
            trusted[row, model] = is_trusted(record, settings)
            own.append(record)
    judge = estimate_pass_rates(own, settings)
    if not judge.is_informative:
        labelled &= trusted | data.from_outcomes[:, None]
    return replace(
        data,
        items=items,
        certifies=np.array([item.in_sample for item in items]) | trusted.any(axis=1),
        labelled=labelled,
        trusted=trusted,
        judge=judge,
        correct=correct & labelled,
    )


def _with_keyed(data: Dataset, keyed: _Keyed) -> Dataset:
    """Add a column for each feature that the data names, if enough answers have it."""
    taken: Counter[str] = Counter()
    kept = []
    for feature in sorted(keyed, key=lambda name: (-len(keyed[name]), name)):
        taken[signal := signal_name(feature)] += 1
        if len(keyed[feature]) >= MIN_KEYED_ANSWERS and taken[signal] <= MAX_KEYED_FEATURES:
            kept.append(feature)
    signals = np.pad(data.signals, ((0, 0), (0, 0), (0, len(kept))))
    for column, feature in enumerate(kept, len(data.features)):
        for row, model, value in keyed[feature]:
            signals[row, model, column] = value
    return replace(data, features=(*data.features, *kept), signals=signals)


def _read_answers(data: Dataset, settings: Settings) -> _Keyed:
    """Fill in the data's arrays, and return the features that have no column yet.

    Comparing a text with its context is most of the work. Beyond `MAX_FITTED` items, that goes on
    only if it has told some model's right answers from its wrong ones.
    """
    keyed: _Keyed = {}
    first = data.to_fit_on(rows := np.arange(len(data.items)))
    for row in first.tolist():
        _fill(data, keyed, row, settings, compares_text=True)
    if rest := np.setdiff1d(rows, first).tolist():
        so_far = with_labels(data, data.items, settings)
        helps = any(so_far.separates(m, "text_in_context") for m in range(len(data.models)))
        data.groups["text_in_context"] &= helps
        for row in rest:
            _fill(data, keyed, row, settings, compares_text=helps)
    return keyed


def _fill(
    data: Dataset, keyed: _Keyed, row: int, settings: Settings, *, compares_text: bool
) -> None:
    item = data.items[row]
    task_of_text = item.task if compares_text else replace(item.task, conversation=None)
    normalized: list[NormalizedAnswer | None] = []
    for model, name in enumerate(data.models):
        if (record := item.records.get(name)) is None:
            normalized.append(None)
            continue
        task = item.task if record.answer.tool_calls else task_of_text
        evidence = read_evidence(task, record.answer)
        normalized.append(evidence.normalized)
        data.recorded[row, model] = True
        data.stopped[row, model] = stopped = is_stopped(settings, item.task, record.answer)
        data.complete[row, model] = is_complete(record.answer) and not stopped
        data.signals[row, model] = signal_row(evidence, data.features)
        for feature in evidence.signals.keys() - SIGNALS.keys():
            keyed.setdefault(feature, []).append((row, model, evidence.signals[feature]))
        if evidence.terms is not None:
            data.answer_terms[model][row] = evidence.terms
        for group in evidence.groups:
            data.groups[group][row, model] = True
    data.relations[row] = relation_table(normalized)


def assign_folds(items: Sequence[Item], named: Sequence[tuple[str, ...]]) -> tuple[Ints, Ints]:
    """Return each item's cluster number and fold, spreading every domain evenly over the folds."""
    domains = {item.unit: names for item, names in zip(items, named, strict=True)}
    if len(domains) < FOLDS:
        raise RecordError(
            f"the records hold {len(domains)} independent items or tasks. Calibrating "
            f"takes at least {FOLDS}, and certifying a 5% budget at least 59."
        )
    order = sorted(
        domains, key=lambda cluster: (domains[cluster], sha256(ascii(cluster).encode()).digest())
    )
    numbers = {cluster: number for number, cluster in enumerate(order)}
    clusters = np.array([numbers[item.unit] for item in items])
    return clusters, clusters % FOLDS
