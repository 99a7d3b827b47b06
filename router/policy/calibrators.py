"""The fitted models that turn evidence into log-odds of being right.

There are three stages. A *prior* knows the request alone. A *single-answer* score adds one
answer's signals. A *multi-answer* score adds what the other models answered. Beside them,
*forecasts* say how high a score could still plausibly go, which tells the cascade what is worth a
call.

Calibration fits on arrays of features. `single_row` and the methods of `Forecasts` do the same for
one request without arrays, and tests/policy/test_calibrators.py holds each to its counterpart.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import mul

import numpy as np

from router.policy.agreement import Relation
from router.policy.arrays import MAX_LOG_ODDS, Bools, Floats, Ints, Row
from router.policy.settings import Prefer
from router.policy.signals import MISFIT, Evidence
from router.value import cached_property, value_object

PRIOR_FEATURES = ("base", "ease", "ease_for_all")
SINGLE_FEATURES = (*PRIOR_FEATURES, "missing")
"""A single-answer calibrator's first features. Its `signals` follow them."""
MULTI_FEATURES = ("base", "own", "supported")
PEER_FEATURES = (
    *("answered", "agree", "disagree", "near", "neither_calls"),
    *("score", "score_if_agree", "score_if_disagree"),
)

# States with more answers than this share a calibrator, or a long route would need thousands.
MAX_PEERS = 3

# As arrays, which numpy would otherwise make of them at each call.
_LOWEST, _HIGHEST = np.array(-MAX_LOG_ODDS), np.array(MAX_LOG_ODDS)


@dataclass(frozen=True)
class Linear:
    """A linear score in log-odds, whose weights may differ by domain."""

    weights: Floats
    varying: Ints
    """The features whose weight depends on the domain."""
    by_domain: Floats
    """What each domain adds to those weights."""

    @cached_property
    def table(self) -> Floats:
        """Each domain's whole weights."""
        table = np.tile(self.weights, (len(self.by_domain), 1))
        table[:, self.varying] += self.by_domain
        return table

    def __call__(self, membership: Floats, features: Floats) -> Floats:
        return _bounded(np.vecdot(membership.dot(self.table), features))


def _bounded(scores: Floats) -> Floats:
    bounded: Floats = np.minimum(np.maximum(scores, _LOWEST), _HIGHEST)
    return bounded


@value_object
class SingleAnswerCalibrator:
    """Scores one model's answer from its own signals."""

    groups: frozenset[str]
    """The evidence that it reads. It was fitted with all other evidence masked."""
    signals: tuple[str, ...]
    """The names of its features after `SINGLE_FEATURES`, in the order of its weights."""
    linear: Linear
    low: Floats
    high: Floats
    """Features are held within these, so that an odd answer is not scored by extrapolation."""
    covered: bool
    """Whether the records often had just this evidence, so that the certificate covers it."""

    def __call__(self, membership: Floats, features: Floats) -> Floats:
        return self.linear(membership, np.minimum(np.maximum(features, self.low), self.high))

    def covers(self, evidence: Evidence, unseen_misfit: float) -> bool:
        """Whether the certificate counted answers like this one.

        It counted no schema violation if that weight is still at its prior, `unseen_misfit`.
        """
        if self.covered and evidence.signals.get(MISFIT):
            weight = self.linear.weights[len(SINGLE_FEATURES) + self.signals.index(MISFIT)]
            return bool(weight != unseen_misfit)
        return self.covered


@dataclass(frozen=True)
class ModelCalibrators:
    """One model's calibrators, for each of the three stages."""

    prior: Linear
    single: tuple[SingleAnswerCalibrator, ...]
    """From the most evidence to none."""
    multi: tuple[Linear, ...]
    """For one other answer, for two, and so on."""

    def for_evidence(self, groups: frozenset[str]) -> SingleAnswerCalibrator:
        return next(calibrator for calibrator in self.single if calibrator.groups <= groups)

    def uses(self, group: str) -> bool:
        return group in self._groups

    @cached_property
    def _groups(self) -> frozenset[str]:
        return frozenset(group for calibrator in self.single for group in calibrator.groups)


@dataclass(frozen=True)
class Forecasts:
    """Quantile regressions for the scores of answers that have not been asked for yet."""

    model_score_quantile: Floats
    """Features by models: how high each model's score may go without the last model's help."""
    best_score_quantile: Floats
    """By the number of answers so far: how high the best score may go once all have answered."""

    def model_quantiles_from(self, priors: Row) -> Row:
        """For one row of `model_quantile_features`."""
        features = (1.0, *priors)
        return [sum(map(mul, features, weights)) for weights in self._by_model]

    def best_quantile_from(
        self, priors: Row, single: Row, answered: frozenset[int], best: float
    ) -> float:
        """For one row of `best_quantile_features`."""
        weights, models = self._by_stage[min(len(answered), len(self._by_stage) - 1)], len(priors)
        best_score_quantile: float = sum(map(mul, (1.0, *priors), weights)) + best * weights[-1]
        for model in answered:
            best_score_quantile += (
                weights[1 + models + model] + single[model] * weights[1 + 2 * models + model]
            )
        return best_score_quantile

    @cached_property
    def _by_model(self) -> list[Row]:
        return list(self.model_score_quantile.T.tolist())

    @cached_property
    def _by_stage(self) -> list[Row]:
        return list(self.best_score_quantile.tolist())


@dataclass(frozen=True)
class Calibrators:
    """All of a route's calibrators and forecasts, for one source of domains."""

    models: tuple[ModelCalibrators, ...]
    forecasts: Mapping[Prefer, Forecasts]

    def priors(self, membership: Floats, accuracy_offsets: Floats) -> Floats:
        """Every model's prior at once: only its base differs between domains."""
        by_domain, by_offset = self._prior_weights
        return _bounded(membership.dot(by_domain) + accuracy_offsets.dot(by_offset))

    @cached_property
    def _prior_weights(self) -> tuple[Floats, Floats]:
        each_alone = np.eye(len(self.models))
        by_offset = [
            prior_features(each_alone, model)[:, 1:] @ each.prior.weights[1:]
            for model, each in enumerate(self.models)
        ]
        by_domain = [each.prior.table[:, 0] for each in self.models]
        return np.column_stack(by_domain), np.column_stack(by_offset)


def prior_features(
    accuracy_offsets: Floats, model: int, width: int = len(PRIOR_FEATURES)
) -> Floats:
    """Rows of `PRIOR_FEATURES` for one model, padded with ones to `width`."""
    features = np.empty((len(accuracy_offsets), width))
    features.fill(1)
    features[:, 1] = accuracy_offsets[:, model]
    features[:, 2] = np.add.reduce(accuracy_offsets, 1) / accuracy_offsets.shape[1]
    return features


def signal_row(evidence: Evidence, signals: Sequence[str]) -> list[float]:
    """The values of these features, with 0 for any that the answer lacks."""
    return list(map(evidence.signals.get, signals, repeat(0.0)))


def single_features(accuracy_offsets: Floats, model: int, signals: Floats) -> Floats:
    """`missing` is 1 where masked evidence is truly absent, which it always is when scoring."""
    features = prior_features(accuracy_offsets, model, len(SINGLE_FEATURES) + signals.shape[1])
    features[:, len(SINGLE_FEATURES) :] = signals
    return features


def single_row(
    accuracy_offsets: Row, model: int, evidence: Evidence, signals: Sequence[str]
) -> Floats:
    """One row of `single_features`."""
    return np.array(
        [
            1.0,
            accuracy_offsets[model],
            sum(accuracy_offsets) / len(accuracy_offsets),
            1.0,
            *signal_row(evidence, signals),
        ]
    )


def multi_features(model: int, single: Floats, relations: Ints, peers: Bools) -> Floats:
    """`relations` holds, for each row, how this model's answer relates to each model's."""
    share = peers / np.maximum(peers.sum(axis=1, keepdims=True), 1)
    related = (relations[:, :, None] == np.arange(len(Relation))) * share[:, :, None]
    # Each relation adds to the unknown one, so a relation that the records never showed adds 0.
    related[:, :, Relation.UNKNOWN] = share
    agree = related[:, :, Relation.AGREE]
    weighed = related[:, :, : Relation.DISAGREE + 1] * single[:, :, None]
    by_peer = np.concatenate([related, weighed], axis=2)
    by_peer = by_peer.reshape(len(single), single.shape[1] * len(PEER_FEATURES))
    supported = agree.any(axis=1, keepdims=True)
    return np.concatenate([_ones(single), single[:, model, None], supported, by_peer], axis=1)


def model_quantile_features(priors: Floats) -> Floats:
    """The features from which each model's score is forecast."""
    return np.concatenate([_ones(priors), priors], axis=1)


def best_quantile_features(priors: Floats, single: Floats, answered: Bools, best: Floats) -> Floats:
    """The features from which the best score is forecast."""
    return np.concatenate(
        [_ones(priors), priors, answered, single * answered, best[:, None]], axis=1
    )


def _ones(rows: Floats) -> Floats:
    column = np.empty((len(rows), 1))
    column.fill(1)
    return column


def multi_scores(
    models: Sequence[ModelCalibrators],
    membership: Floats,
    single: Floats,
    relations: Ints,
    answered: Bools,
) -> Floats:
    """Each answer's score given all the others, and the lowest there is where there is none."""
    scores = np.where(answered, single, -MAX_LOG_ODDS)
    stages = np.minimum(answered.sum(axis=1) - 1, len(models[0].multi))
    for stage in set(stages.tolist()) - {-1, 0}:
        for model, calibrators in enumerate(models):
            rows = np.flatnonzero(answered[:, model] & (stages == stage))
            if len(rows):
                peers = answered[rows]
                peers[:, model] = False
                features = multi_features(model, single[rows], relations[rows, model], peers)
                scores[rows, model] = calibrators.multi[stage - 1](membership[rows], features)
    return scores
