"""Fit the models that read text: the domain classifier, its topics, and the wording signal."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.sparse import csr_array
from scipy.special import log_softmax
from sklearn.cluster import KMeans
from sklearn.linear_model import ridge_regression
from sklearn.preprocessing import normalize

from router.calibration.dataset import FOLDS, Dataset
from router.policy.arrays import Bools, Floats, Hashes, Ints, find
from router.policy.classifier import (
    UNIT,
    Classification,
    Classifier,
    Regression,
    Topics,
    Vocabulary,
    conversation,
)
from router.policy.terms import LONG_WORD, Terms, read_terms

UNKNOWN_SHARE = 0.01
"""Of requests like the records, at most about this many are called unknown."""
OFF_TOPIC_SHARE = 0.005
"""And this many more by an encoder. Easing the test of words instead lets other languages in."""

_MIN_CLOSENESS_MARGIN = 0.25
_DOMAIN_RIDGE = 1.5
LABEL_RIDGE = 3.0
"""Stronger, since being right is a much noisier target than a domain."""
_MAX_WEIGHTS = 1_500_000
_MAX_TERMS = 60_000
_MAX_WORDS = 100_000

MIN_CLUSTER_SIZE = 5
"""A centre is kept only if it blends at least this many different texts."""

_TOPIC_RIDGE = 1.0
_USUAL_CLUSTER_SIZE = 10
_MAX_CLUSTERS = 500

_MIN_WORDING_ANSWERS = 100
_MIN_WORDING_TERMS = 12
_MAX_WORDING_TERMS = 20_000
_STANDARD_ERRORS = 3

# By a word's length: the chance that a foreign text's word is in the vocabulary by accident.
_BY_ACCIDENT = np.array([1, 1, 0.5, 0.2, 0.1, 0.05, 0.05, 0.05, 0.05]).clip(max=0.5)


def fit_classifier(data: Dataset) -> tuple[Classifier, list[Classification]]:
    """Fit the classifier, and classify each item with one that was fitted on the other folds."""
    # A record's domain is that of its whole conversation, which the last turn may not show.
    tasks = [item.task for item in data.items]
    terms = [read_terms(conversation(task) if task.earlier else task) for task in tasks]
    classifications: dict[int, Classification] = {}
    for fold in range(FOLDS):
        classifier = _fit(data, terms, np.flatnonzero(data.folds != fold))
        for row in np.flatnonzero(data.folds == fold).tolist():
            task = tasks[row]
            classifications[row] = classifier.read_task(task, None if task.earlier else terms[row])
    unseen = [classifications[row] for row in range(len(terms))]

    classifier = replace(
        _fit(data, terms, np.arange(len(terms))),
        sharpness=_sharpness(np.array([classification.margins for classification in unseen]), data),
    )
    return _with_limits(classifier, unseen), unseen


def _with_limits(classifier: Classifier, classifications: Sequence[Classification]) -> Classifier:
    """Set the limits beyond which a request is unknown.

    Each limit keeps its distance from the usual record. Records from a template are all so alike
    that a new word or two would otherwise be remarkable.
    """
    if topics := classifier.topics:
        closeness = [classification.closeness for classification in classifications]
        rare, usual = np.quantile(closeness, [OFF_TOPIC_SHARE, 0.5], method="lower")
        topics = replace(topics, min_closeness=float(min(rare, usual - _MIN_CLOSENESS_MARGIN)))
    scores = [classification.in_distribution_score for classification in classifications]
    rare, usual = np.quantile(scores, [UNKNOWN_SHARE, 0.5], method="lower")
    return replace(classifier, min_in_distribution_score=float(min(rare, usual / 2)), topics=topics)


def _fit(data: Dataset, all_terms: Sequence[Terms], rows: Ints) -> Classifier:
    vocabulary = _vocabulary([all_terms[row] for row in rows])
    rows = data.to_fit_on(rows)
    labelled, correct = data.labelled[rows], data.correct[rows]
    accuracy = correct.sum(axis=0) / np.maximum(labelled.sum(axis=0), 1)
    accuracy_offsets = (correct - accuracy) * labelled
    targets = np.hstack([data.within[rows], accuracy_offsets])
    max_terms = min(_MAX_TERMS, _MAX_WEIGHTS // targets.shape[1])
    ridges = [_DOMAIN_RIDGE] * len(data.domains) + [LABEL_RIDGE] * len(data.models)
    regression = fit_regression([all_terms[row].hashes for row in rows], targets, ridges, max_terms)
    topics = None
    if embeddings := [each for row in rows if (each := data.items[row].task.embedding)]:
        vectors = np.array([each.in_context for each in embeddings])
        topics = fit_topics(embeddings[0].encoder, vectors, data.within[rows])
    return Classifier(vocabulary, regression, len(data.domains), topics=topics)


def _most_common(counts: Ints, limit: int) -> Ints:
    return np.sort(np.argsort(-counts, kind="stable")[:limit])


def fit_regression(
    terms: Sequence[Hashes], targets: Floats, ridges: Sequence[float], max_terms: int
) -> Regression:
    """Fit a ridge regression on the commonest terms, of those that occur more than once."""
    hashes, counts = np.unique(np.concatenate(terms), return_counts=True)
    kept = _most_common(counts, max(min(max_terms, int(np.count_nonzero(counts > 1))), 1))
    hashes = hashes[kept]
    idf = (1 + np.log(len(terms) / counts[kept])).clip(min=1).astype(np.float16)

    columns, row_ends = [], [0]
    for each in terms:
        places, known = find(hashes, each)
        columns.append(places[known].astype(np.int32))
        row_ends.append(row_ends[-1] + len(columns[-1]))
    indices = np.concatenate(columns)
    matrix = csr_array(
        (idf[indices].astype(np.float64), indices, np.array(row_ends, np.int32)),
        shape=(len(terms), len(hashes)),
    )
    intercept = targets.mean(axis=0)
    weights = ridge_regression(
        normalize(matrix, copy=False),
        targets - intercept,
        np.array(ridges),
        solver="lsqr",
        tol=3e-3,
    ).reshape(targets.shape[1], -1)
    scale = np.maximum(np.abs(weights).max(axis=1), 1e-9) / 127
    quantised = np.ascontiguousarray(np.rint(weights.T / scale), np.int8)
    return Regression(hashes, idf, quantised, scale, intercept)


def _vocabulary(terms: Sequence[Terms]) -> Vocabulary:
    words, first, counts = np.unique(
        np.concatenate([each.words for each in terms]), return_index=True, return_counts=True
    )
    lengths = np.concatenate([each.lengths for each in terms])[first]

    def by_length(weights: Ints) -> Floats:
        return np.bincount(lengths, weights, LONG_WORD + 1).astype(np.float64)

    uses = by_length(counts)
    # Good and Turing: words are new about as often as the records show a word just once.
    new = (by_length(counts == 1) + 1) / (uses + 2)
    commonness = counts * (by_length(np.ones_like(counts)) / np.maximum(uses, 1))[lengths]
    seen = np.log(((1 - new) / _BY_ACCIDENT)[lengths] * np.minimum(commonness, 4))
    unseen = np.maximum(np.log(new / (1 - _BY_ACCIDENT)), -4)
    kept = _most_common(counts, _MAX_WORDS)
    return Vocabulary(words[kept], seen[kept].astype(np.float16), unseen)


def _sharpness(margins: Floats, data: Dataset) -> float:
    truth = data.within / data.within.sum(axis=1, keepdims=True)

    def loss(sharpness: float) -> float:
        return float(-(log_softmax(margins * sharpness, axis=1) * truth).sum())

    return float(minimize_scalar(loss, bounds=(1, 40), options={"xatol": 0.01}).x)


def fit_topics(encoder: str, vectors: Floats, within: Bools) -> Topics:
    """Fit the part of the classifier that reads embeddings."""
    mean = vectors.mean(axis=0)
    weights = ridge_regression(vectors - mean, within - within.mean(axis=0), _TOPIC_RIDGE)
    weights = np.ascontiguousarray(weights.reshape(within.shape[1], -1).T, np.float16)
    centres = _centres(np.unique(vectors, axis=0))
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    return Topics(encoder, mean, weights, np.rint(centres * UNIT).astype(np.int8))


def _centres(vectors: Floats) -> Floats:
    count = min(max(len(vectors) // _USUAL_CLUSTER_SIZE, 1), _MAX_CLUSTERS)
    clusters = KMeans(count, init="random", n_init=1, max_iter=10, random_state=0)
    labels = clusters.fit_predict(vectors.astype(np.float32))
    kept = np.flatnonzero(np.bincount(labels) >= MIN_CLUSTER_SIZE)
    centres = np.array([vectors[labels == label].mean(axis=0) for label in kept])
    return centres.reshape(len(kept), vectors.shape[1])


def fit_wording(data: Dataset, model: int) -> Regression | None:
    """Learn which words in a model's answers go with being right, or None if none do.

    This also fills in each answer's wording signal in `data`, out of fold.
    """
    terms = data.answer_terms[model]
    answered = np.array([row for row in sorted(terms) if data.complete[row, model]], np.int64)
    rows = answered[data.labelled[answered, model]]
    if len(rows) < _MIN_WORDING_ANSWERS or len(set(data.folds[rows].tolist())) < FOLDS:
        return None
    # An answer of a word or two has no manner to learn from, only its content to memorise.
    if np.median([len(terms[row]) for row in rows]) < _MIN_WORDING_TERMS:
        return None

    def fit(rows: Ints) -> Regression:
        rows = data.to_fit_on(rows)
        targets = data.correct[rows, model, None].astype(np.float64)
        return fit_regression(
            [terms[row] for row in rows], targets, [LABEL_RIDGE], _MAX_WORDING_TERMS
        )

    every = np.zeros(len(data.items))
    for fold in range(FOLDS):
        held_out = answered[data.folds[answered] == fold]
        regression = fit(rows[data.folds[rows] != fold])
        every[held_out] = [regression.departure(terms[row])[0] for row in held_out]
    scores, correct = every[rows], data.correct[rows, model]
    covariance = (scores - scores.mean()) @ (correct - correct.mean())
    if covariance <= _STANDARD_ERRORS * scores.std() * correct.std() * np.sqrt(len(rows)):
        return None
    data.signals[answered, model, data.features.index("wording")] = every[answered]
    return fit(rows)
