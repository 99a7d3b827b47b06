"""Calibrate and evaluate a route from labelled records. No model is called and nothing is printed.

These are `demur.calibrate` and `demur.evaluate`. The commands of the same names call them.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from router.calibration.calibrate import calibrate as fit_profile
from router.calibration.dataset import describe_ratings, route_items
from router.calibration.label_notes import describe_sources
from router.calibration.shortfall import describe_shortfalls
from router.config import values
from router.config.load import ConfigSource, choose_route, load_config, load_policy, resolve_config
from router.config.profile_file import write_profile
from router.config.schema import Config
from router.encoder.encoder import load_encoder
from router.engine.external_signals import SignalPlanner
from router.errors import ConfigError, RecordError
from router.evaluation.curves import trace_curves
from router.evaluation.evaluate import Evaluation, summarise
from router.evaluation.replay import replay, run_blocking
from router.files import write_whole
from router.policy.certificate import Bound, Certificate
from router.policy.policy import Policy
from router.policy.profile import Accuracy, DomainSource
from router.policy.settings import Loss
from router.records.items import group_items
from router.records.read import read_records
from router.records.record import Item
from router.report.evaluation import evaluation_page
from router.runtime.promotions import look_up
from router.stats import Interval
from router.value import value_object

FilePath = str | PathLike[str]
Source = FilePath | Mapping[str, Any]
"""A file of records, episodes or traces, a folder of logs, or one record or episode."""
Rate = float | str | None
"""A budget, such as 0.05 or "5%"."""
Progress = Callable[[str], None]


@value_object
class CalibrationResult:
    """The profile that `calibrate` wrote, and what it certifies."""

    route: str
    path: Path
    revision: str
    items: int
    """How many distinct requests the records held."""
    threshold: float | None
    """The least probability of being right at which an answer is delivered, if any is."""
    domains: tuple[str, ...]
    accuracy: dict[str, dict[str, Accuracy]]
    """By model, then by domain."""
    certificates: dict[DomainSource, Certificate]
    """For requests that declare their domain, and for those that are classified, if any are."""
    notes: tuple[str, ...]
    """What the records lack, and where the route falls short of its settings."""
    warnings: tuple[str, ...]
    """What was left out of the input, and whether a server will use another profile."""

    def as_json(self) -> dict[str, Any]:
        """Return the result as data that `json.dumps` accepts."""
        return {
            "route": self.route,
            "path": str(self.path),
            "revision": self.revision,
            "items": self.items,
            "threshold": self.threshold,
            "domains": list(self.domains),
            "accuracy": {
                model: {domain: asdict(cell) for domain, cell in cells.items()}
                for model, cells in self.accuracy.items()
            },
            "certificates": {
                source: {
                    "route": _bound_json(each.route),
                    "domains": {name: _bound_json(bound) for name, bound in each.domains.items()},
                    "budgets": each.as_json(),
                }
                for source, each in self.certificates.items()
            },
            "notes": list(self.notes),
            "warnings": list(self.warnings),
        }


@value_object
class EvaluationResult(Evaluation):
    """What `evaluate` measured. `as_json()` returns what `demur evaluate --json` prints.

    `overall` holds all the measures of the route as a whole, including those repeated here.
    """

    route: str
    warnings: tuple[str, ...]
    """What was left out of the input, and whether a promoted profile was evaluated."""

    @property
    def coverage(self) -> float | None:
        """Answers delivered, as a share of the gated requests. None if none was gated."""
        return self.overall.coverage

    @property
    def coverage_interval(self) -> Interval:
        return self.overall.coverage_interval

    @property
    def confident_failure_rate(self) -> float | None:
        """Wrong answers delivered, as a share of the gated requests. None if none was gated."""
        return self.overall.confident_failure_rate

    @property
    def confident_failure_rate_interval(self) -> Interval:
        return self.overall.confident_failure_rate_interval


def calibrate(
    records: Source | Iterable[Source],
    config: ConfigSource = "demur.yaml",
    *,
    route: str | None = None,
    columns: Mapping[str, str] | None = None,
    outcomes: FilePath | None = None,
    labels: FilePath | Iterable[FilePath] = (),
    max_failure_rate: Rate = None,
    max_error_rate: Rate = None,
    max_run_failure_rate: Rate = None,
    progress: Progress | None = None,
) -> CalibrationResult:
    """Learn a route's profile from labelled records, and write it to the route's `profile` file.

    `records` holds paths, records as dicts, or both. `route` may be left out if there is only one.
    `columns` gives your name for a field, as in `{"correct": "Score"}`. `outcomes` is a table of
    runs' outcomes, to be joined by id. `labels` names tables from `demur sample` that people have
    filled in. `progress` is called with each line that the command writes to stderr. If any of the
    three budgets is given, they replace the route's own for this call.

    Raises ConfigError, RecordError or ProfileError.
    """
    sources, messages = _sources(records), _Messages(progress)
    loaded = _load(config)
    file = Path(config) if isinstance(config, str | PathLike) else None
    origin = file or "config"
    name = choose_route(loaded, route)
    limits = (max_failure_rate, max_error_rate, max_run_failure_rate)
    loaded = _with_budgets(loaded, name, limits, messages)
    path = loaded.routes[name].profile
    if path is None:
        raise ConfigError(
            f"{origin}: routes.{name}.profile: there is nowhere to write the profile. "
            f"Add `profile: {name}.json` to the route."
        )
    table = outcomes and Path(outcomes)
    sheets = list(map(Path, [labels] if isinstance(labels, str | PathLike) else labels))
    inputs = [each for each in (file, table, *sheets, *sources) if isinstance(each, Path)]
    if any(path.resolve() == each.resolve() for each in inputs):
        raise ConfigError(
            f"{origin}: routes.{name}.profile: writing {path} would destroy an input. "
            "Give the profile a name of its own."
        )
    encoder = load_encoder(loaded, name)
    items = _read_items(sources, columns, outcomes, messages, sheets)
    messages.tell(f"Calibrating the route {name} on {len(items):,} items")
    if encoder:
        items = encoder.embed_items(items)
    calibration = fit_profile(items, loaded.routes[name].settings(), _costs(loaded))
    write_profile(calibration.profile, path)

    # Read back, because the file's weights are rounded and the file is what serves.
    policy = load_policy(loaded, name)
    assert policy.revision is not None, "the route has a profile"
    _serving_policy(loaded, name, policy, messages)
    return CalibrationResult(
        route=name,
        path=path,
        revision=policy.revision,
        items=len(items),
        threshold=policy.threshold,
        domains=tuple(calibration.profile.domains),
        accuracy={model: dict(cells) for model, cells in calibration.profile.accuracy.items()},
        certificates=policy.certificates_in_use,
        notes=(*calibration.notes, *policy.notes, *describe_shortfalls(policy)),
        warnings=tuple(messages.warnings),
    )


def evaluate(
    records: Source | Iterable[Source],
    config: ConfigSource = "demur.yaml",
    *,
    route: str | None = None,
    declared_domains: bool = False,
    report: FilePath | None = None,
    columns: Mapping[str, str] | None = None,
    outcomes: FilePath | None = None,
    max_failure_rate: Rate = None,
    max_error_rate: Rate = None,
    max_run_failure_rate: Rate = None,
    progress: Progress | None = None,
) -> EvaluationResult:
    """Replay held-out records through a route, and compare it with the simple alternatives.

    With `declared_domains`, each record's domain is taken as declared instead of being classified.
    `report` names an HTML page to write, with charts. The other arguments are as for `calibrate`.

    Raises ConfigError, RecordError or ProfileError.
    """
    # `--report *.jsonl`, with the page's name forgotten, must not destroy the first of them.
    if report is not None and Path(report).suffix.lower() not in (".html", ".htm"):
        raise ConfigError(
            f"--report {report}: the report is a web page. Give it a name that ends in .html."
        )
    sources, messages = _sources(records), _Messages(progress)
    loaded = _load(config)
    name = choose_route(loaded, route)
    limits = (max_failure_rate, max_error_rate, max_run_failure_rate)
    loaded = _with_budgets(loaded, name, limits, messages)
    policy = _serving_policy(loaded, name, load_policy(loaded, name), messages)
    encoder = load_encoder(loaded, name, policy.profile)
    items = _read_items(sources, columns, outcomes, messages)
    for note in describe_ratings(items, policy.settings):
        messages.warn(note)
    items = route_items(items, policy.settings)
    for note in describe_sources(items, policy.settings):
        messages.warn(f"{note} The figures below take them at their word.")
    if encoder:
        items = encoder.embed_items(items)
    runs = replay(policy, items, declared=declared_domains, planner=SignalPlanner.of(loaded, name))
    for part, count in sorted(Counter(p for run in runs for p in run.context.changed).items()):
        messages.warn(
            f"The {part} of {count:,} of {len(runs):,} requests differ from those that the profile "
            "was calibrated on, so their decisions are uncertified. Calibrate on such records."
        )
    prices = {key: model.price.price() for key, model in loaded.models.items() if model.price}
    evaluation = summarise(
        policy, runs, declared=declared_domains, costs=_costs(loaded), prices=prices
    )
    evaluation = replace(evaluation, notes=(*evaluation.notes, *describe_shortfalls(policy)))
    if report is not None:
        curves = trace_curves(policy, runs)
        write_whole(Path(report), evaluation_page(name, policy.settings, evaluation, curves))
        messages.tell(f"Wrote {report}.")
    measured = {each.name: getattr(evaluation, each.name) for each in fields(evaluation)}
    return EvaluationResult(**measured, route=name, warnings=tuple(messages.warnings))


class _Messages:
    """Passes messages to the caller's `progress`, and keeps the warnings for the result."""

    def __init__(self, progress: Progress | None) -> None:
        self.tell: Progress = progress or (lambda _: None)
        self.warnings: list[str] = []

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        self.tell(f"Note: {text}")


def _load(config: ConfigSource) -> Config:
    """Keep a file's paths as they were typed, since messages and results show them."""
    if isinstance(config, str | PathLike):
        return load_config(Path(config))
    return resolve_config(config)


def _with_budgets(
    config: Config, route: str, limits: Sequence[Rate], messages: _Messages
) -> Config:
    """Replace a route's budgets, if any limit is given. They come in the order of `Loss`."""
    if all(limit is None for limit in limits):
        return config
    budgets = {}
    for loss, limit in zip(get_args(Loss), limits, strict=True):
        try:
            budgets[f"max_{loss}"] = None if limit is None else values.budget(limit)
        except ValueError as error:
            raise ConfigError(f"max_{loss}: {error}") from None
    changed = config.routes[route].model_copy(update=budgets)
    if changed.settings().budgets != config.routes[route].settings().budgets:
        messages.warn(
            f"These budgets are only a trial. To serve them, set them on the route {route} in the "
            "configuration."
        )
    return config.model_copy(update={"routes": {**config.routes, route: changed}})


def _sources(records: Source | Iterable[Source]) -> list[Path | Mapping[str, Any]]:
    given = [records] if isinstance(records, str | PathLike | Mapping) else list(records)
    if not given:
        raise RecordError("records: there are none. Pass paths of files, or records as dicts.")
    return [Path(each) if isinstance(each, str | PathLike) else each for each in given]


def _read_items(
    sources: Iterable[Path | Mapping[str, Any]],
    columns: Mapping[str, str] | None,
    outcomes: FilePath | None,
    messages: _Messages,
    labels: Sequence[Path] = (),
) -> list[Item]:
    table = None if outcomes is None else Path(outcomes)
    records = read_records(
        sources, columns=columns, outcomes=table, labels=labels, notify=messages.warn
    )
    return group_items(records)


def _serving_policy(config: Config, route: str, from_file: Policy, messages: _Messages) -> Policy:
    """Return the policy that a server would use, with a warning if it is not the file's."""
    serving = run_blocking(look_up(config, route, from_file))
    for note in serving.notes:
        messages.warn(note)
    return serving.policy


def _costs(config: Config) -> dict[str, float]:
    return {key: model.cost for key, model in config.models.items()}


def _bound_json(bound: Bound) -> dict[str, Any]:
    names = ("budget", "threshold", "sample_size", "labels_needed", "coverage", "failure_rate")
    return {name: getattr(bound, name) for name in names}
