"""Fit a route's profile to its records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches

import numpy as np
from threadpoolctl import threadpool_limits

from router.calibration.agent_setup import fit_setup
from router.calibration.classifier import fit_classifier, fit_wording
from router.calibration.dataset import (
    Dataset,
    build_dataset,
    checksums,
    describe_ratings,
    route_items,
)
from router.calibration.domains import assign_domains, choose_supported_models, describe_gaps
from router.calibration.label_notes import describe_sources, describe_unlabelled
from router.calibration.raw_confidence import count_raw_confidence
from router.calibration.risk_counts import cross_validate
from router.calibration.scoring import fit_arm_priors
from router.policy.agent_setup import KnownSetup, with_small_talk
from router.policy.calibrators import Calibrators
from router.policy.cascade import RULE, RUN_RULE, Rule
from router.policy.classifier import Classification, Classifier, Regression
from router.policy.profile import DOMAIN_SOURCES, Accuracy, Profile
from router.policy.settings import Settings
from router.policy.signals import IN_CONTEXT, SIGNALS
from router.records.record import Item
from router.stats import exact_interval
from router.value import value_object


@value_object
class Calibration:
    """A fitted profile, with notes on what its records lack."""

    profile: Profile
    notes: tuple[str, ...]


@value_object
class TextModels:
    """What was fitted on the words of the requests and the answers."""

    classifier: Classifier
    setup: KnownSetup
    classifications: Sequence[Classification]
    """Each item's, by a classifier that never saw it."""
    wordings: tuple[Regression | None, ...]


def calibrate(
    items: Sequence[Item], settings: Settings, costs: Mapping[str, float] | None = None
) -> Calibration:
    """Fit a profile. `costs` holds the price of a call to each model, and defaults to 1 each."""
    data = build_dataset(items, settings, costs or {})
    supported = choose_supported_models(data)
    rule = choose_rule(data)
    calibrators, whole, partial = {}, {}, {}
    # One thread sums in one order, so the same records give the same bytes on any number of cores.
    with threadpool_limits(1):
        text = fit_text(data)
        for source in DOMAIN_SOURCES:
            assigned = assign_domains(
                data, text.classifier, text.classifications, supported, source
            )
            calibrators[source], whole[source], partial[source] = cross_validate(
                data, assigned, settings, rule
            )
            if source == ("declared" if settings.domain else "classified"):
                arm_priors = fit_arm_priors(data, assigned, calibrators[source])
    # The certificate cannot count a check of which the records know nothing.
    unrecorded = set() if data.groups["check_score"].any() else settings.guards & {"check"}
    profile = Profile(
        models=data.models,
        domains=data.domains,
        accuracy={name: _accuracy(data, model) for model, name in enumerate(data.models)},
        supported_models=supported,
        tool_rules=settings.tool_summaries if data.groups["tool_calls"].any() else None,
        rule=rule,
        signals=_signals_to_read(calibrators.values()),
        classifier=text.classifier,
        wordings=text.wordings,
        calibrators=calibrators,
        risk_counts=whole,
        partial_risk_counts=partial,
        raw_confidence=count_raw_confidence(data),
        arm_priors=arm_priors,
        item_checksums=np.unique(checksums(data.items)),
        text=settings.text,
        guards=frozenset(settings.guards - unrecorded),
        retries=bool(settings.retries),
        show=settings.show,
        setup=text.setup,
        trusted_sources=settings.trusted_sources or frozenset(),
    )
    of_route = route_items(items, settings)
    notes = [
        *describe_gaps(data, supported),
        *describe_sources(of_route, settings),
        *describe_unlabelled(of_route, settings),
        *_describe_sample(data),
        *_describe_rules(of_route, settings),
        *describe_ratings(items, settings),
    ]
    if unrecorded:
        notes.append(
            "No record has a check_score, so the certificate leaves out the guard check, and a "
            "route that has it is uncertified. Add the scores, with `demur score`."
        )
    return Calibration(profile, tuple(notes))


def fit_text(data: Dataset) -> TextModels:
    """Fit the models that read text. This also fills in the wording signal in `data`."""
    classifier, unseen = fit_classifier(data)
    setup = fit_setup(data.items)
    classifications = [
        with_small_talk(classifier, setup, item.task, each)
        for item, each in zip(data.items, unseen, strict=True)
    ]
    wordings = tuple(fit_wording(data, model) for model in range(len(data.models)))
    return TextModels(classifier, setup, classifications, wordings)


def choose_rule(data: Dataset) -> Rule:
    return RUN_RULE if data.from_outcomes.mean() > 0.5 else RULE


def _describe_sample(data: Dataset) -> Iterator[str]:
    answers = data.complete & data.certifies[:, None]
    if unknown := int((answers & ~data.trusted).sum()):
        yield (
            f"{unknown:,} of the sample's {int(answers.sum()):,} answers have no trusted label, "
            "and count as wrong where they would be delivered. `demur sample` says if any matter."
        )
    if not data.judge.is_informative:
        yield (
            "The labels that are not trusted pass wrong answers about as often as right ones, so "
            "nothing is fitted on them."
        )


def _describe_rules(items: Sequence[Item], settings: Settings) -> Iterator[str]:
    if settings.retries:
        yield (
            "With retries, the certificate leaves out each request that meets an objection, and "
            "its run. Records do not show what a retry would have answered."
        )
    # A misspelt rule would hold nothing back, and nothing else would say so.
    names = {tool.name for item in items for tool in item.task.tools}
    names.update(c.name for i in items for r in i.records.values() for c in r.answer.tool_calls)
    for key, rule in settings.tools.items() if names else ():
        if not any(rule.covers(key, name) for name in names):
            near = ", ".join(get_close_matches(key, sorted(names), 3, 0.0))
            yield f"The rule for {key} matches no tool in the records. The nearest: {near}."


def _signals_to_read(calibrators: Iterable[Calibrators]) -> frozenset[str]:
    """Leave out those that read the conversation, if no calibrator weighs them."""
    models = [model for each in calibrators for model in each.models]
    unused = {group for group in IN_CONTEXT if not any(model.uses(group) for model in models)}
    return frozenset(name for name, each in SIGNALS.items() if not unused.issuperset(each.groups))


def _accuracy(data: Dataset, model: int) -> dict[str, Accuracy]:
    trusted = data.trusted[:, model]
    if (data.certifies & data.recorded[:, model] & ~trusted).any():
        # In a sample that is labelled in part, people saw the answers that were likely to be right.
        trusted = trusted & ~np.array([item.in_sample for item in data.items])
    table = {}
    for name, within in zip(data.domains, data.within.T, strict=True):
        rows = within & trusted
        if count := int(rows.sum()):
            right = int(data.correct[rows, model].sum())
            independent = len(set(data.clusters[rows].tolist()))
            low, high = exact_interval(right * independent / count, independent)
            table[name] = Accuracy(right, count, round(low, 4), round(high, 4))
    return table
