"""`demur sample`: draw a random sample, and list the answers in it that people should label."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from router.cli.options import (
    DEFAULT_CONFIG,
    AsJson,
    Columns,
    ConfigFile,
    Outcomes,
    RecordFilesOrCaptures,
    RouteName,
    Sheets,
)
from router.errors import ConfigError, DemurError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from router.calibration.label_plan import WantedLabels
    from router.config.schema import Config
    from router.records.label_sheet import SheetRow
    from router.records.record import Item, Record

_DAY = 86_400


def sample(
    records: RecordFilesOrCaptures = None,
    config: ConfigFile = DEFAULT_CONFIG,
    route: RouteName = None,
    size: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Tasks in the sample. Default: 295 for 5%."),
    ] = None,
    labels: Sheets = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="Default: to-label.csv.")
    ] = None,
    column: Columns = None,
    outcomes: Outcomes = None,
    as_json: AsJson = False,
) -> None:
    """List the few answers that people must label for the certificate, and what that should buy.

    The default size is five times the least that the budget needs. A larger sample buys more
    coverage, and keeps the labels of a smaller one. The table hides the model's name and the
    judge's verdict. The forecast is an estimate, and only the certificate is a promise.
    """
    from router.cli.display import print_json, say
    from router.cli.inputs import read_given
    from router.config.load import choose_route, load_config

    loaded = load_config(config)
    name = choose_route(loaded, route)
    if not loaded.routes[name].settings().trusts("human"):
        raise ConfigError(
            f"{config}: routes.{name}.trusted_sources: people's labels would certify nothing. "
            "Add human."
        )
    written = None
    if records:
        path = _sheet_path(out)
        given = read_given(records, column, outcomes, labels, need_labels=False)
        found, written = _sample_records(loaded, name, given, size, path)
        options = ["--config", config] if config != DEFAULT_CONFIG else []
        options += ["--route", route] if route else []
        options += [word for each in column or () for word in ("--column", each)]
        options += ["--outcomes", outcomes] if outcomes else []
        sheets = [*(labels or ()), *([written] if written else [])]
        options += [word for each in sheets for word in ("--labels", each)]
        advice = _next_for_files(found, written, [*records, *options])
    elif out or column or outcomes or labels:
        raise DemurError(
            "--out, --labels, --column and --outcomes are for files. Name some, or leave these out "
            "to draw from the captures, which are labelled in the console."
        )
    else:
        found = _sample_captures(loaded, name, size)
        advice = "Label them under Certify in the console." if found.wanted else ""
        advice = advice or ("Run `demur refit` next." if found.coverage_now else "")
    if as_json:
        print_json(_as_json(found) | {"file": written and str(written)})
    else:
        say(f"{_describe(found)}\n{advice}".rstrip())


def _plan(
    config: "Config", route: str, records: "Sequence[Record]", size: int | None
) -> "tuple[dict[str, Item], WantedLabels]":
    from router.calibration.dataset import route_items
    from router.calibration.label_plan import plan_labels
    from router.cli.display import describe_agreement, tell
    from router.encoder.encoder import load_encoder
    from router.labels.judge_agreement import compare_labels, label_pairs
    from router.records.items import group_items

    settings = config.routes[route].settings()
    items = route_items(group_items(records), settings)
    if pairs := list(label_pairs(items)):
        tell(describe_agreement(compare_labels(pairs)))
    if encoder := load_encoder(config, route):
        items = encoder.embed_items(items)
    costs = {key: model.cost for key, model in config.models.items()}
    return {item.id: item for item in items}, plan_labels(items, settings, costs, size)


def _sample_records(
    config: "Config", route: str, records: "Sequence[Record]", size: int | None, out: Path
) -> "tuple[WantedLabels, Path | None]":
    """Write the table, unless it would add nothing to those that were given."""
    from router.files import write_whole
    from router.records.label_sheet import write_sheet
    from router.records.record import is_judged

    is_open = config.routes[route].settings().trusted_sources is None
    if is_open and any(each.correct is not None and is_judged(each.source) for each in records):
        raise ConfigError(
            f"routes.{route}: with no trusted_sources, the judge's labels would certify as if "
            "people had given them. Set trusted_sources: [human]."
        )
    items, found = _plan(config, route, records, size)
    if not found.wanted and all(items[id].in_sample for id in found.sample):
        return found, None
    needed = [_sheet_row(items[id].records[model]) for id, model in found.wanted]
    asked = {id for id, _ in found.wanted}
    others = [next(iter(items[id].records.values())) for id in found.sample if id not in asked]
    write_whole(out, write_sheet(needed, others))
    return found, out


def _sample_captures(config: "Config", route: str, size: int | None) -> "WantedLabels":
    """Keep the plan in the store, where the console and `demur refit` find it."""
    import time

    from router.cli.inputs import note
    from router.cli.serving import with_store
    from router.labels.export import gather_pool
    from router.labels.plan import LabelPlan, read_plan, write_plan

    own = config.routes[route]
    earlier = with_store(config, lambda store: read_plan(store, route))
    pool = with_store(config, lambda store: gather_pool(store, route, own.settings()))
    if own.capture is None or not pool.items:
        raise DemurError(
            f"The route {route} has no capture. Set `capture` on it and send it requests, "
            "or name files of records, episodes or traces."
        )
    for each in (*pool.notes, *pool.warnings):
        note(each)
    _, found = _plan(config, route, pool.records(), size or (earlier.size if earlier else None))
    wanted: dict[str, tuple[str, ...]] = {}
    for id, model in found.wanted:
        wanted[id] = (*wanted.get(id, ()), model)
    # An audit certifies as it is, and a capture under the same id has other answers.
    audits = {item.id for item in pool.items if item.is_audit}
    drawn = tuple(id for id in found.sample if id not in audits)
    due = {item.id: item.expires for item in pool.items}
    expires = {**pool.deleted, **{id: due[id] for id in drawn}}
    plan = LabelPlan(time.time(), found.size, drawn, wanted, _as_json(found)["coverage"], expires)
    seconds = own.capture.days * _DAY
    with_store(config, lambda store: write_plan(store, route, plan, seconds))
    return found


def _sheet_path(out: Path | None) -> Path:
    """A table may hold hours of work, so none is ever replaced."""
    from itertools import count

    if out is None:
        names = (Path(f"to-label{f'-{n}' if n > 1 else ''}.csv") for n in count(1))
        return next(name for name in names if not name.exists())
    if out.suffix.casefold() != ".csv":
        raise DemurError(f"--out {out}: the table is written as CSV. End the name in .csv.")
    if out.exists():
        raise DemurError(
            f"--out {out}: this file exists, and may hold labels. Choose another name."
        )
    return out


def _sheet_row(record: "Record") -> "SheetRow":
    from router.records.label_sheet import SheetRow
    from router.wire.chat import CHAT
    from router.wire.codec import Request
    from router.wire.content import request_content
    from router.wire.conversation import as_text

    request = Request(b"", dict(record.request), record.model, stream=False)
    messages = request_content(CHAT, request)["messages"]
    said = (f"{each['role']}: {each['text']}" for each in messages)
    calls = (f"{call.name}({call.arguments})" for call in record.answer.tool_calls)
    answer = "\n".join(filter(None, [record.answer.text, *calls]))
    expected = "" if record.expected is None else as_text(record.expected)
    return SheetRow(record, "\n\n".join(said), answer, expected)


def _as_json(found: "WantedLabels") -> dict[str, Any]:
    low, high = found.coverage_range or (None, None)
    now, expected = found.coverage_now, found.coverage_expected
    return {
        "size": found.size,
        "sampled": len(found.sample),
        "needed": len(found.wanted),
        "coverage": {"now": now, "expected": expected, "low": low, "high": high},
    }


def _describe(found: "WantedLabels") -> str:
    from router.cli.display import percent

    drawn = f"The sample has {len(found.sample):,} items."
    if not (found.wanted or found.coverage_now):
        return (
            f"{drawn} It certifies no coverage, and more labels on it would not change that. "
            "Raise --size, add items, or loosen the budget."
        )
    if not found.wanted:
        coverage = percent(found.coverage_now)
        return f"{drawn} It needs no more labels, and certifies about {coverage} coverage."
    needed = f"{drawn} Answers in it that need a person's label: {len(found.wanted):,}."
    if found.coverage_expected is None:
        return f"{needed}\nThere are too few labels yet to say what these will buy."
    return (
        f"{needed}\nThey should take certified coverage from {percent(found.coverage_now)} "
        f"to about {percent(found.coverage_expected, found.coverage_range)}."
    )


def _next_for_files(found: "WantedLabels", written: Path | None, words: "Sequence[object]") -> str:
    import shlex

    arguments = shlex.join(map(str, words))
    if not found.wanted:
        wrote = f"Wrote {written}, which lists the sample. " if written else ""
        return f"{wrote}Next:\n\n    demur calibrate {arguments}"
    return (
        f"Wrote {written}. Where `needed` is yes, put yes or no under `correct`, and keep every "
        "row.\nLabels move the fit, so then see whether it needs a few more:"
        f"\n\n    demur sample {arguments}"
    )
