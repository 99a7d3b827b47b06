"""The events that a learner consumes, their stored form, and how they are built from decisions.

They hold no prompt or answer. Each `time` is seconds since the epoch, and is only for display: the
stream gives the order.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

from router.errors import StoreError
from router.policy.answer import Attempt
from router.policy.context import DecisionContext
from router.policy.scoring import ScoredAttempts
from router.policy.settings import Mode
from router.policy.verdict import Score, Verdict
from router.shapes import TUPLE, Key, Shape, tuple_of
from router.value import value_object

FORMAT = 1

Source = Literal["human", "test", "outcome", "judge"]
SOURCES: tuple[Source, ...] = get_args(Source)


@value_object
class Scored:
    """The scores of one model's answer. A failed call has none."""

    model: str
    probability: float | None = None
    own_probability: float | None = None
    """Both as in `Score`. None if the profile could not score the answer."""
    confidence: float | None = None
    """The model's own, stated or from its tokens."""
    version: str | None = None
    """The model's name as its upstream reported it."""

    def __post_init__(self) -> None:
        for chance in (self.probability, self.own_probability):
            if chance is not None and not 0 <= chance <= 1:
                raise ValueError(f"a probability is from 0 to 1, and {chance} is not")


@value_object
class Audited:
    """A gated decision was drawn for audit."""

    id: str
    route: str
    mode: Mode
    revision: str | None
    domains: tuple[str, ...]
    sampling_probability: float
    delivered: str | None
    """The model whose answer was delivered or, in shadow mode, would have been."""
    attempts: tuple[Scored, ...]
    time: float | None = None
    tools: tuple[str, ...] = ()
    """The keys of `tools` whose own budgets covered the request."""

    def __post_init__(self) -> None:
        if not 0 < self.sampling_probability <= 1:
            raise ValueError("a sampling probability is above 0, and at most 1")


@value_object
class Asked:
    """A model that an audited decision skipped has answered in the background."""

    id: str
    attempt: Scored
    time: float | None = None


@value_object
class Labelled:
    """An attempt was labelled. It replaces an earlier label, but a judge's only a judge's."""

    id: str
    model: str
    correct: bool
    source: Source
    queued: bool = False
    """It was given from the audit queue, so it is a random sample and not a complaint."""
    time: float | None = None

    def __post_init__(self) -> None:
        if self.source not in SOURCES:
            raise ValueError(f"a label's source is one of {', '.join(SOURCES)}")


@value_object
class TrustSet:
    """An operator restored or withdrew trust in a model: in a domain, or with None, everywhere."""

    model: str
    domain: str | None
    trusted: bool
    time: float | None = None


@value_object
class Promoted:
    """A profile was promoted, or rolled back to."""

    revision: str
    time: float | None = None


@value_object
class VersionSeen:
    """A model's upstream reported another version name."""

    model: str
    version: str
    time: float | None = None


@value_object
class CanaryGraded:
    """A model answered a canary question, and the answer was graded."""

    question: str
    """A name that is the same each time that this question is sent. Not its text."""
    revision: str | None
    domains: tuple[str, ...]
    attempt: Scored
    correct: bool
    time: float | None = None


@value_object
class RunSeen:
    """A step of a run was gated or withheld. Only a route with a budget on runs writes it."""

    id: str
    mode: Mode
    revision: str | None
    gated: bool
    withheld: bool


@value_object
class RunLabelled:
    """Feedback gave a run's outcome, from any source but a judge. It replaces an earlier one."""

    id: str
    success: bool
    source: Source = "outcome"


LearningEvent = (
    Audited
    | Asked
    | Labelled
    | TrustSet
    | Promoted
    | VersionSeen
    | CanaryGraded
    | RunSeen
    | RunLabelled
)

SCORED = Shape(Scored, "model", "probability", "own_probability", "confidence", "version")
RUN_SEEN = Shape(RunSeen, "id", "mode", "revision", "gated", "withheld")
_DOMAINS, _ATTEMPT = Key("domains", TUPLE), Key("attempt", SCORED)
_SHAPES: dict[str, Shape[Any]] = {
    "audited": Shape(
        Audited,
        "id",
        "route",
        "mode",
        "revision",
        _DOMAINS,
        "sampling_probability",
        "delivered",
        Key("attempts", tuple_of(SCORED)),
        "time",
        Key("tools", TUPLE, added=True),
    ),
    "asked": Shape(Asked, "id", _ATTEMPT, "time"),
    "labelled": Shape(Labelled, "id", "model", "correct", "source", "queued", "time"),
    "trust_set": Shape(TrustSet, "model", "domain", "trusted", "time"),
    "promoted": Shape(Promoted, "revision", "time"),
    "version_seen": Shape(VersionSeen, "model", "version", "time"),
    "canary_graded": Shape(
        CanaryGraded, "question", "revision", _DOMAINS, _ATTEMPT, "correct", "time"
    ),
    "run_seen": RUN_SEEN,
    "run_labelled": Shape(RunLabelled, "id", "success", Key("source", added=True)),
}
_KINDS = {shape.cls: kind for kind, shape in _SHAPES.items()}


def to_json(event: LearningEvent) -> dict[str, Any]:
    """Return an event's stored form."""
    kind = _KINDS[type(event)]
    return {"format": FORMAT, "kind": kind, **_SHAPES[kind].dump(event)}


def from_json(form: Any) -> LearningEvent:
    """Read a stored event, ignoring keys that a later release added. Raises StoreError."""
    try:
        if form["format"] != FORMAT:
            raise ValueError(f"its format is {form['format']!r}, and this release reads {FORMAT}")
        event: LearningEvent = _SHAPES[form["kind"]].load(form)
    except (KeyError, TypeError, ValueError) as error:
        raise StoreError(
            f"A learning event in the store cannot be read ({error!r}). "
            "If a later release of Demur wrote it, upgrade this one."
        ) from None
    return event


def audited(
    id: str,
    context: DecisionContext,
    attempts: Sequence[Attempt],
    verdict: Verdict,
    *,
    route: str,
    mode: Mode,
    sampling_probability: float,
    versions: Mapping[str, str | None] | None = None,
    time: float | None = None,
) -> Audited:
    """Build the event for an audited decision. `versions` holds the upstreams' model names."""
    versions = versions or {}
    # In shadow mode a model answers even where the gate would not have asked it.
    scored = tuple(
        _scored(attempt, verdict.scores[attempt.model], versions.get(attempt.model))
        if attempt.model in verdict.scores
        else scored_alone(context, attempt, versions.get(attempt.model))
        for attempt in attempts
        if attempt.fault is None
    )
    revision, domains = context.policy.revision, context.assignment.domains
    model, tools = verdict.model, verdict.budgeted_tools
    return Audited(
        id, route, mode, revision, domains, sampling_probability, model, scored, time, tools
    )


def scored_alone(context: DecisionContext, attempt: Attempt, version: str | None = None) -> Scored:
    """Score an answer that the decision did not ask for, such as an audit's or a canary's."""
    scores = (
        ScoredAttempts(context, context.domain_model, (attempt,)).scores()
        if context.domain_model
        else {}
    )
    return _scored(attempt, scores.get(attempt.model), version)


def _scored(attempt: Attempt, score: Score | None, version: str | None) -> Scored:
    signals = [(each.stated_confidence, each.token_probability) for each in attempt.answers[:1]]
    confidence = next((value for pair in signals for value in pair if value is not None), None)
    if score is None:
        return Scored(attempt.model, confidence=confidence, version=version)
    return Scored(attempt.model, score.probability, score.own_probability, confidence, version)
