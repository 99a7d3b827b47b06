"""`demur label`: have a judge label captures, traces, episodes and records."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from router.cli.options import (
    DEFAULT_CONFIG,
    AsJson,
    Columns,
    ConfigFile,
    Outcomes,
    RecordFilesOrCaptures,
    RouteName,
)
from router.errors import ConfigError, DemurError

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Sequence

    from router.config.schema import Config
    from router.probes.label import Labelling
    from router.records.record import Record
    from router.upstream.deployment import Deployment

_SKIPPED = {
    "other_model": "their model is not on the route",
    "no_answer": "the answer was not recorded",
    "passes": "they pass by rule",
    "images": "the judge is not shown images",
    "own_answer": "they are the judge's own, with no reference answer. Add a second --judge",
}


def label(
    judge: Annotated[
        list[str],
        typer.Option(metavar="MODEL", help="A configured model. Add another for its own answers."),
    ],
    records: RecordFilesOrCaptures = None,
    config: ConfigFile = DEFAULT_CONFIG,
    route: RouteName = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="To write, or to resume. Default: labelled.jsonl."),
    ] = None,
    compare: Annotated[
        int,
        typer.Option(metavar="N", min=0, help="Also ask about N labelled answers, as a check."),
    ] = 200,
    concurrency: Annotated[
        int, typer.Option(metavar="N", min=1, max=1024, help="Calls at a time.")
    ] = 4,
    column: Columns = None,
    outcomes: Outcomes = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check everything and count the calls, but make none.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Have a judge label the answers that have no label, and compare it with people.

    The judge sees the conversation, cut to fit its context, with the tools, the answer and any
    expected one. An answer stays unlabelled if the judge is unsure, if it passes by rule, or if its
    request has images. A model judges its own answers only against an expected one, and only if no
    other judge is named. Run the command again to resume: no call is paid for twice.

    Agreement is measured on answers that people have labelled. Those of `demur sample` mostly look
    right, so agreement on them may differ from agreement overall.
    """
    from router.cli.inputs import check_records_out, read_given
    from router.config.load import choose_route, load_config

    loaded = load_config(config)
    name = choose_route(loaded, route)
    command = _Command(loaded, name, judge, compare, concurrency, dry_run=dry_run, as_json=as_json)
    if records:
        out = out or Path("labelled.jsonl")
        check_records_out(out, [config, *records])
        command.label_records(read_given(records, column, outcomes, need_labels=False), out)
    elif out or column or outcomes:
        raise DemurError(
            "--out, --column and --outcomes are for files. Name some, or leave these out to label "
            "the captures, whose labels are kept in the store."
        )
    else:
        command.label_captures()


class _Command:
    """One run of `demur label`, on a file or on the store."""

    def __init__(
        self,
        config: "Config",
        route: str,
        judges: list[str],
        compare: int,
        concurrency: int,
        *,
        dry_run: bool,
        as_json: bool,
    ) -> None:
        self._config, self._route = config, route
        self._judges = _deploy_judges(config, route, judges)
        self._compare, self._concurrency = compare, concurrency
        self._dry_run, self._as_json = dry_run, as_json

    def label_records(self, records: "Sequence[Record]", out: Path) -> None:
        from router.probes.record_file import RecordFile

        work = self._plan(records)
        file = RecordFile[bool | None](
            out,
            field="judged",
            command="demur label",
            run_name="labelling",
            check=lambda verdict: verdict is None or isinstance(verdict, bool),
        )
        work.verdicts = file.results

        async def save(key: str, verdict: bool | None) -> None:
            file.add(key, verdict)

        if self._dry_run:
            file.read()
            self._run(work, save)
            return
        with file.open(work.rows):
            self._run(work, save)
        self._report(work, f"Wrote {out}.")

    def label_captures(self) -> None:
        import asyncio
        from contextlib import closing

        from router.cli.serving import with_store
        from router.labels.export import capture_records, open_captures
        from router.store.open import open_store

        route = self._route
        found = with_store(self._config, lambda store: capture_records(store, route))
        if not found:
            raise DemurError(
                f"The route {route} has no capture. Set `capture` on it and send it requests, "
                "or name files of records, episodes or traces."
            )
        work = self._plan([record for record, _ in found])
        about: dict[str, list[tuple[Record, str]]] = {}
        for job, (record, judged) in zip(work.jobs, found, strict=True):
            if job and judged and judged.judge == job.judge.name:
                work.verdicts[job.key] = judged.correct
            elif job:
                about.setdefault(job.key, []).append((record, job.judge.name))

        with closing(open_store(self._config)) as store:
            captures = open_captures(store).captures

            async def save(key: str, verdict: bool | None) -> None:
                for record, judge in about[key]:
                    await captures.judge(route, record.id, record.model, verdict, judge)

            async def reuse() -> None:
                """A request that has come again, with the same answer, takes no second call."""
                for key in about.keys() & work.verdicts.keys():
                    await save(key, work.verdicts[key])

            if not self._dry_run:
                asyncio.run(reuse())
            self._run(work, save)
        if not self._dry_run:
            self._report(work, "The labels are in the store.")

    def _plan(self, records: "Sequence[Record]") -> "Labelling":
        from router.engine.external_signals import upstream_names
        from router.probes.label import Labelling

        settings = self._config.routes[self._route].settings()
        if not any(record.model in settings.models for record in records):
            raise DemurError(
                f"no record has a model of the route {self._route}. A model's key in the "
                f"configuration must be the `model` of its records, such as {records[0].model}."
            )
        names = upstream_names(self._config)
        work = Labelling(records, settings, names, self._judges, compare=self._compare)
        if work.skipped["own_answer"] and not any(work.jobs):
            raise ConfigError(
                f"--judge: {self._judges[0].model} gave these answers itself, and they have no "
                "reference answer to grade against. Name another model, or add `expected`."
            )
        return work

    def _run(
        self, work: "Labelling", save: "Callable[[str, bool | None], Awaitable[None]]"
    ) -> None:
        from router.cli.display import listed, print_json, run_calls, say, tell
        from router.probes.runner import Runner

        to_do = work.to_do
        calls = Counter(job.judge.model for job in to_do)
        lines = [f"Calls to make: {len(to_do):,}" + (f" ({listed(calls)})" if calls else "")]
        if checks := sum(job.record.correct is not None for job in to_do):
            lines.append(f"Of those, on labelled answers, to check the judge: {checks:,}")
        if self._dry_run and self._as_json:
            print_json({"calls": calls, "left_out": work.skipped})
        else:
            (say if self._dry_run else tell)("\n".join([*lines, *_left_out(work)]))
        if not self._dry_run:
            judges = {judge.model: judge for judge in self._judges}
            runner = Runner(judges, concurrency=self._concurrency)
            run_calls("Labelling", len(to_do), runner, lambda step: work.run(runner, save, step))

    def _report(self, work: "Labelling", where: str) -> None:
        from router.cli.display import describe_agreement, print_json, say, tell
        from router.cli.inputs import note
        from router.labels.judge_agreement import compare_labels

        found, agreement = work.outcomes, compare_labels(work.pairs())
        if self._as_json:
            counts = {"right": found[True], "wrong": found[False], "unsure": found[None]}
            print_json(counts | {"left_out": work.skipped, "judge": agreement})
        else:
            say(
                f"The judge found {found[True]:,} answers right and {found[False]:,} wrong, "
                f"and could not tell of {found[None]:,}. {where}"
            )
            say(describe_agreement(agreement))
        if self._config.routes[self._route].settings().trusted_sources is None:
            note(
                f"Set trusted_sources: [human] on the route {self._route}. Then the judge's labels "
                "help to fit, and its mistakes cannot reach the certificate."
            )
        for each in work.failures:
            detail = f": {each.detail}" if each.detail else ""
            tell(f"{each.count:,} not labelled: {each.cause}. First at {each.origin}{detail}")
        if work.failures:
            raise DemurError(
                f"Calls that failed: {sum(each.count for each in work.failures):,}, the first as "
                f"{work.failures[0].cause}. Run the same command again to retry those alone."
            )


def _left_out(work: "Labelling") -> list[str]:
    return [f"Left out: {n:,}, as {_SKIPPED[why]}." for why, n in work.skipped.items()]


def _deploy_judges(config: "Config", route: str, names: list[str]) -> "list[Deployment]":
    import os

    from router.config.values import shown, suggest
    from router.engine.external_signals import SignalPlanner
    from router.records.record import JUDGE
    from router.upstream.deployment import deploy

    for name in names:
        if name not in config.models:
            raise ConfigError(
                f"--judge: {shown(name)} is not under models. {suggest(name, config.models)}"
            )
    both = SignalPlanner.of(config, route).same_as_judge.intersection(names)
    if both and config.routes[route].settings().trusts(JUDGE):
        raise ConfigError(
            f"--judge: {min(both)} is also the model in routes.{route}.signals.judge, so the "
            "signal would certify itself. Name another, or set trusted_sources: [human]."
        )
    return [deploy(name, config.models[name], os.environ) for name in names]
