"""Fit a route's calibrators, and the forecasts that say which calls are worth making."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from router.calibration.dataset import Dataset
from router.calibration.domains import AssignedItems, thin_domains
from router.calibration.regressions import Logistic, upper_quantile
from router.calibration.scoring import answer_features, single_scores
from router.policy.arrays import MAX_LOG_ODDS, Bools, Floats, Ints
from router.policy.calibrators import (
    MAX_PEERS,
    MULTI_FEATURES,
    PEER_FEATURES,
    PRIOR_FEATURES,
    SINGLE_FEATURES,
    Calibrators,
    Forecasts,
    Linear,
    ModelCalibrators,
    SingleAnswerCalibrator,
    best_quantile_features,
    model_quantile_features,
    multi_features,
    multi_scores,
    prior_features,
)
from router.policy.settings import EXTERNAL_SIGNALS, Prefer
from router.policy.signals import (
    CALLS_IN_CONTEXT,
    GROUPS,
    IN_CONTEXT,
    MISFIT,
    TEXT_IN_CONTEXT,
    WeightPrior,
    weight_prior,
)
from router.value import value_object

# A model is skipped when its chance of ending the search is below this.
MIN_MODEL_CHANCE = 0.05
# The search is given up when the chance that any further answer will do is below this.
MIN_SEARCH_CHANCE: dict[Prefer, float] = {"cost": 0.1, "coverage": 0.03}

_MIN_ROWS = 20
_USUAL_SHARE = 0.2
_MAX_FORECAST_ROWS = 2_000
_UNBOUNDED = 1e6
# The groups that cost something, and are used only where they tell right from wrong.
_OPTIONAL = ("token_probability", "stated_confidence", *EXTERNAL_SIGNALS, *TEXT_IN_CONTEXT)
# Of the features that are not signals. policy/signals.py has the priors of those that are.
_PRIORS = {
    "base": WeightPrior(variance=9, varies=True),
    "ease": WeightPrior(sign=1),
    "ease_for_all": WeightPrior(sign=1),
    "missing": WeightPrior(sign=-1),
    # A model that is always right has an all but constant score, which still shifts between folds.
    "own": WeightPrior(centre=1, least_spread=0.2),
    **dict.fromkeys(
        ("score", "score_if_agree", "score_if_disagree"), WeightPrior(least_spread=0.2)
    ),
    "supported": WeightPrior(variance=0.25, varies=True),
}
# For fewer labelled items than `_SMALL_SAMPLE`, which leave these weights to chance otherwise.
_SMALL_SAMPLE = 300
_SMALL_SAMPLE_PRIORS = {
    "own": WeightPrior(centre=0.8, variance=0.01, least_spread=0.2),
    "agree": WeightPrior(centre=1),
    "disagree": WeightPrior(centre=-1),
}


@value_object
class _Mask:
    """A set of signal groups that gets a calibrator of its own."""

    groups: frozenset[str]
    fitted_on: Bools
    """The items whose answer has at least this evidence."""
    scores: Bools
    """Those of them that no fuller calibrator scores."""

    @property
    def is_usual(self) -> bool:
        """Whether it was common for an answer to have no more evidence than this."""
        return bool(self.scores.sum() > _USUAL_SHARE * self.fitted_on.sum())


class CalibratorFitter:
    """Fits calibrators on subsets of the items. The first fit must be on all of them."""

    def __init__(self, data: Dataset, assigned: AssignedItems) -> None:
        self._data, self._assigned = data, assigned
        self._masks = [list(_masks(data, model)) for model in range(len(data.models))]
        self._regressions: dict[object, Logistic] = {}

    def fit(self, items: Bools) -> Calibrators:
        data, assigned = self._data, self._assigned
        rows = np.flatnonzero(np.isin(assigned.item, data.to_fit_on(np.flatnonzero(items))))
        count = len(data.models)
        models = [
            ModelCalibrators(self._prior(model, rows), self._single(model, rows), ())
            for model in range(count)
        ]
        single = single_scores(data, assigned, models, rows)
        for model, each in enumerate(models):
            stages = range(1, min(count - 1, MAX_PEERS) + 1)
            multi = tuple(self._multi(model, stage, rows, single) for stage in stages)
            models[model] = ModelCalibrators(each.prior, each.single, multi)
        # Lowered only now, or the multi-answer fits would learn to undo it.
        if (thin := thin_domains(data)).any():
            models = [self._lowered(model, each, thin) for model, each in enumerate(models)]
            single = single_scores(data, assigned, models, rows)
        whole = np.flatnonzero(assigned.covered[assigned.item[rows]])
        whole = np.random.default_rng(0).permutation(whole)[:_MAX_FORECAST_ROWS]
        return Calibrators(tuple(models), self._forecasts(models, rows[whole], single[whole]))

    def _lowered(self, model: int, fitted: ModelCalibrators, thin: Bools) -> ModelCalibrators:
        """Take a thin domain to be harder than it looks, by as much as domains usually differ."""

        def lower(linear: Linear, key: object) -> Linear:
            by_domain = linear.by_domain.copy()
            by_domain[thin, 0] -= self._regressions[model, key].domain_deviation
            return replace(linear, by_domain=by_domain)

        single = (replace(each, linear=lower(each.linear, each.groups)) for each in fitted.single)
        return ModelCalibrators(lower(fitted.prior, "prior"), tuple(single), fitted.multi)

    def _regress(
        self,
        key: tuple[int, object],
        priors: Sequence[WeightPrior],
        rows: Ints,
        features: Floats,
        weight: float = 1.0,
    ) -> Linear:
        if key not in self._regressions:
            self._regressions[key] = Logistic(priors)
        labelled = self._data.labelled[self._assigned.item[rows], key[0]]
        rows, features = rows[labelled], features[labelled]
        items, model = self._assigned.item[rows], key[0]
        correct, pass_rates = self._data.correct[items, model], self._data.pass_rates(items, model)
        return self._regressions[key].fit(
            self._assigned.membership[rows], features, correct, weight, pass_rates
        )

    def _prior(self, model: int, rows: Ints) -> Linear:
        features = prior_features(self._assigned.accuracy_offsets[rows], model)
        return self._regress((model, "prior"), _priors(PRIOR_FEATURES), rows, features)

    def _single(self, model: int, all_rows: Ints) -> tuple[SingleAnswerCalibrator, ...]:
        calibrators = []
        for mask in self._masks[model]:
            rows = all_rows[mask.fitted_on[self._assigned.item[all_rows]]]
            signals = self._data.features_of(mask.groups)
            priors = [*_priors(SINGLE_FEATURES), *map(weight_prior, signals)]
            features = answer_features(self._data, self._assigned, model, rows, signals)
            features[:, SINGLE_FEATURES.index("missing")] = mask.scores[self._assigned.item[rows]]
            low, high = _ranges((*SINGLE_FEATURES, *signals), priors, features)
            linear = self._regress((model, mask.groups), priors, rows, features)
            calibrators.append(
                SingleAnswerCalibrator(mask.groups, signals, linear, low, high, mask.is_usual)
            )
        return tuple(calibrators)

    def _multi(self, model: int, stage: int, rows: Ints, single: Floats) -> Linear:
        items = self._assigned.item[rows]
        others = self._data.complete[items] & self._data.complete[items, model][:, None]
        others[:, model] = False
        draws = _subsets(others, stage)
        chosen = np.concatenate([np.flatnonzero(peers.any(axis=1)) for peers in draws])
        peers = np.concatenate([peers[peers.any(axis=1)] for peers in draws])
        relations = self._data.relations[items[chosen], model]
        features = multi_features(model, single[chosen], relations, peers)
        names = MULTI_FEATURES + PEER_FEATURES * len(self._data.models)
        priors = _priors(names)
        if self._data.labelled.any(axis=1).sum() < _SMALL_SAMPLE:
            # A relation that the records never showed must add nothing.
            for index in np.flatnonzero(features.any(axis=0)).tolist():
                priors[index] = _SMALL_SAMPLE_PRIORS.get(names[index], priors[index])
        return self._regress((model, stage), priors, rows[chosen], features, 1 / len(draws))

    def _forecasts(
        self, models: list[ModelCalibrators], rows: Ints, single: Floats
    ) -> dict[Prefer, Forecasts]:
        """Fit the quantile forecasts, whose targets are scores rather than labels."""
        items, membership = self._assigned.item[rows], self._assigned.membership[rows]
        priors = Calibrators(tuple(models), {}).priors(
            membership, self._assigned.accuracy_offsets[rows]
        )
        allowed = self._assigned.supported_models[items]
        complete = allowed & self._data.complete[items]

        def scores(answered: Bools) -> Floats:
            return multi_scores(models, membership, single, self._data.relations[items], answered)

        final = scores(complete).max(axis=1)
        not_last = allowed.cumsum(axis=1) < allowed.sum(axis=1, keepdims=True)
        model_scores = np.maximum(
            scores(complete & not_last), np.where(complete, single, -MAX_LOG_ODDS)
        )
        stages = []
        for stage in range(min(len(models), MAX_PEERS) + 1):
            in_order = complete & (complete.cumsum(axis=1) <= stage)
            features, targets = [], []
            for answered in [in_order, *_subsets(complete, stage)]:
                best = scores(answered).max(axis=1)
                pending = (answered.sum(axis=1) >= stage) & (allowed & ~answered).any(axis=1)
                features.append(best_quantile_features(priors, single, answered, best)[pending])
                targets.append(final[pending])
            stages.append((np.concatenate(features), np.concatenate(targets)))
        forecasts = {}
        for prefer, min_chance in MIN_SEARCH_CHANCE.items():
            chances = _min_chances(self._data.costs, prefer)
            by_model = [
                upper_quantile(model_quantile_features(priors)[asked], target[asked], 1 - chance)
                for asked, target, chance in zip(not_last.T, model_scores.T, chances, strict=True)
            ]
            by_stage = [upper_quantile(*stage, 1 - min_chance) for stage in stages]
            forecasts[prefer] = Forecasts(np.column_stack(by_model), np.array(by_stage))
        return forecasts


def _min_chances(costs: Sequence[float], prefer: Prefer) -> list[float]:
    """Return, for each model, the chance of ending the search below which it is skipped.

    A cheap model's call pays when its chance of saving the last one's exceeds their price ratio.
    Prices that are alike were probably never set, so there the route's order is taken to mean
    that earlier is much cheaper.
    """
    return [
        min(max(cost / costs[-1], MIN_MODEL_CHANCE), 0.5)
        if prefer == "cost" and cost < costs[-1]
        else MIN_MODEL_CHANCE
        for cost in costs
    ]


def _priors(features: Sequence[str]) -> list[WeightPrior]:
    return [_PRIORS.get(name, WeightPrior()) for name in features]


def _ranges(
    names: Sequence[str], priors: Sequence[WeightPrior], features: Floats
) -> tuple[Floats, Floats]:
    """Return the range that each feature is held within: that of the records.

    Where a weight's sign is known, the range is open on the side that lowers the score.
    """
    low, high = features.min(axis=0, initial=_UNBOUNDED), features.max(axis=0, initial=-_UNBOUNDED)
    for index, (name, prior) in enumerate(zip(names, priors, strict=True)):
        if name in ("missing", MISFIT, "base"):
            low[index], high[index] = 0, 1
        elif prior.sign > 0:
            low[index] = -_UNBOUNDED
        elif prior.sign < 0 and len(features):
            high[index] = _UNBOUNDED
    return low, np.maximum(high, low.clip(max=0))


def _subsets(available: Bools, size: int) -> list[Bools]:
    """Draw `size` of each row's available models, or none if it has too few. Draws are seeded."""
    random = np.random.default_rng(size)
    counts = available.sum(axis=1, keepdims=True)
    sizes = np.full_like(counts, size)
    if size == MAX_PEERS:
        sizes = random.integers(size, np.maximum(counts, size), endpoint=True)
    ranks = np.where(available, random.random(available.shape), 2).argsort(axis=1).argsort(axis=1)
    enough = available & (counts >= size)
    first, last = enough & (ranks < sizes), enough & (ranks >= counts - sizes)
    return [first] if np.array_equal(first, last) else [first, last]


def _masks(data: Dataset, model: int) -> Iterator[_Mask]:
    """Yield every set of signal groups that enough of a model's answers have, fullest first."""
    groups = [group for group in GROUPS if _is_useful(data, model, group)]
    unscored = data.complete[:, model].copy()
    for size in range(len(groups), -1, -1):
        for chosen in combinations(groups, size):
            if any(IN_CONTEXT.get(group, group) not in chosen for group in chosen):
                continue
            having = data.having(model, chosen)
            if not chosen or (having & data.labelled[:, model]).sum() >= _MIN_ROWS:
                yield _Mask(frozenset(chosen), having, having & unscored)
                unscored &= ~having


def _is_useful(data: Dataset, model: int, group: str) -> bool:
    if group in CALLS_IN_CONTEXT:
        # Where a request is one message, the signals of `tool_calls` have read all of it.
        rows = np.flatnonzero(data.having(model, [group])).tolist()
        return any(len(data.items[row].task.conversation or ()) > 1 for row in rows)
    return group not in _OPTIONAL or data.separates(model, group)
