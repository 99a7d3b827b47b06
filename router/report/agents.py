"""The parts of an evaluation that concern an agent, as tables for the terminal and the page."""

from collections.abc import Iterator

from router.evaluation.evaluate import Evaluation
from router.evaluation.runs import RunMeasures
from router.report.figures import rate
from router.report.findings import TITLES
from router.stats import Interval
from router.value import value_object

MAX_TOOLS = 30

Cell = str | tuple[float | None, Interval]
"""Text, or a rate with its interval."""


@value_object
class Table:
    """A titled table. The first cell of each row names it."""

    title: str
    lead: str
    header: list[str]
    rows: list[tuple[str, list[Cell]]]


def agent_tables(evaluation: Evaluation) -> Iterator[Table]:
    """The runs, tools and guards of an evaluation, where it has any."""
    if evaluation.runs and evaluation.runs.gated:
        yield _runs(evaluation, evaluation.runs)
    if evaluation.tools:
        yield _tools(evaluation)
    if evaluation.guards:
        yield _guards(evaluation)


def _runs(evaluation: Evaluation, ours: RunMeasures) -> Table:
    def cells(each: RunMeasures) -> list[Cell]:
        return [
            (each.coverage, each.coverage_interval),
            (each.failure_rate, each.failure_rate_interval),
            (each.successes_finished, each.successes_finished_interval),
        ]

    others = [(TITLES[key], cells(b.runs)) for key, b in evaluation.baselines.items() if b.runs]
    return Table(
        "Runs",
        f"Of {ours.gated:,} gated runs, {ours.successes:,} succeeded and {ours.failures:,} failed "
        "when they were recorded. A run finishes if no step of it is withheld. Steps delivered "
        "before a run was stopped did happen, and a replay cannot know what it would have done "
        "next.",
        ["", "Run coverage", "Run failure rate", "Successes finished"],
        [("Demur", cells(ours)), *others],
    )


def _tools(evaluation: Evaluation) -> Table:
    tools = sorted(evaluation.tools.items(), key=lambda e: (-e[1].wanted, -e[1].requests))
    rows: list[tuple[str, list[Cell]]] = [
        (
            name,
            [
                f"{each.requests_delivered:,} of {each.requests:,}",
                f"{each.gated:,}",
                rate(each.coverage),
                (each.confident_failure_rate, each.confident_failure_rate_interval),
                (each.error_rate, each.error_rate_interval),
            ],
        )
        for name, each in tools[:MAX_TOOLS]
    ]
    header = ["Tool", "Delivered", "Labelled", "Coverage", "CFR", "Error rate"]
    lead = "By the tool that the first answer calls. "
    if any(each.gated for _, each in tools):
        lead += (
            "Labelled counts the gated calls with a label of their own, and the rates cover only "
            "those."
        )
    else:
        lead += "No gated call has a label of its own, so there are no rates."
        header, rows = header[:2], [(name, cells[:1]) for name, cells in rows]
    if len(tools) > MAX_TOOLS:
        lead += f" These are {MAX_TOOLS} of {len(tools):,}; --json has them all."
    return Table("Tools", lead, header, rows)


def _guards(evaluation: Evaluation) -> Table:
    def part(stopped: int, total: int) -> Cell:
        return f"{stopped:,} of {total:,} ({stopped / total:.1%})" if total else "n/a"

    guards = evaluation.guards.values()
    counts = {
        "Wrong answers": [(each.wrong, each.of_wrong) for each in guards],
        "Right answers": [(each.right, each.of_right) for each in guards],
        "Unlabelled": [(each.unlabelled, each.of_unlabelled) for each in guards],
    }
    columns = {title: cells for title, cells in counts.items() if any(of for _, of in cells)}
    return Table(
        "Guards",
        "The recorded answers that each guard stops. Two may stop the same one.",
        ["Guard", *columns],
        [
            (name, [part(*cells[row]) for cells in columns.values()])
            for row, name in enumerate(evaluation.guards)
        ],
    )
