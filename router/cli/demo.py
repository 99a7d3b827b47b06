"""`demur demo`: replay an agent through guards, then recorded answers through a budget."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from router.errors import ConfigError, RecordError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from router.demo.agent import AgentReplay, Line
    from router.demo.server import Comparison, DemoServer

_USUAL_PORT = 8080
_WIDTH = 79


def demo(
    records: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Your own records. Files named test* are held back, else a third."
        ),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(help="A model of the route, in order. Default: weak, middling and strong."),
    ] = None,
    budget: Annotated[
        str | None,
        typer.Option(help="The route's max_failure_rate. Default: 10%, or 5% with --records."),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, help="Default: 8080, or a free one if that is taken."),
    ] = None,
    exit_when_done: Annotated[
        bool, typer.Option("--exit", help="Do not keep serving. Implied by --records.")
    ] = False,
) -> None:
    """Replay a recorded agent and recorded answers through the proxy, and compare."""
    import asyncio
    import random
    from collections.abc import AsyncIterator
    from contextlib import asynccontextmanager
    from tempfile import TemporaryDirectory

    from router.calibration.calibrate import calibrate
    from router.cli.display import tell
    from router.cli.inputs import note
    from router.config import values
    from router.config.profile_file import write_profile
    from router.config.schema import RouteConfig
    from router.demo.agent import AgentReplay
    from router.demo.server import (
        compare,
        demo_server,
        port_if_free,
        replay_agent,
        seed_console,
        with_audits,
    )
    from router.demo.split import BUILT_IN, default_models, split_folder
    from router.server.logs import start_logging
    from router.server.process import run_until_stopped

    if budget is None:
        budget = "5%" if records else "10%"
    try:
        rate = values.budget(budget)
    except ValueError as error:
        raise ConfigError(f"--budget: {error}") from None
    train, held_back = split_folder(records or BUILT_IN, note)
    models = tuple(dict.fromkeys(model or default_models(train)))
    helpdesk = None if records else AgentReplay()

    with TemporaryDirectory(prefix="demur-demo-") as scratch:
        folder = Path(scratch)
        route = RouteConfig(models=models, profile=folder / "profile.json", max_failure_rate=rate)
        tell(f"Calibrating on {len(train)} items: {', '.join(models)}")
        calibration = calibrate(train, route.settings())
        write_profile(calibration.profile, folder / "profile.json")
        items = [item for item in held_back if item.records.keys() >= set(models)]
        if not items:
            raise RecordError("no held-back item was answered by every model. Choose others.")
        # Records come grouped by kind, which the console would show as a change over time.
        random.Random(0).shuffle(items)

        async def replay(server: "DemoServer", *, audits: bool = False) -> "Comparison":
            if helpdesk:
                _print_agent(helpdesk, await replay_agent(server, helpdesk))
            tell(f"Sending {len(items)} held-back items to {server.demur}/v1")
            result = await compare(server, items, audited=audits)
            _print_comparison(result, rate, calibration.notes, built_in=records is None)
            return result

        async def once() -> None:
            async with demo_server(items, route, folder, port or 0, helpdesk) as server:
                await replay(server)

        @asynccontextmanager
        async def serving() -> AsyncIterator[str]:
            chosen = port_if_free(_USUAL_PORT) if port is None else port
            audited = with_audits(route, items)
            async with demo_server(items, audited, folder, chosen, helpdesk) as server:
                result = await replay(server, audits=True)
                tell("Labelling the replay's audits, for the console")
                await seed_console(server, result)
                _print_examples(server, result)
                yield server.demur

        if exit_when_done or records:
            asyncio.run(once())
        else:
            start_logging(as_json=False)
            run_until_stopped(serving())


def _print_agent(helpdesk: "AgentReplay", example: "Sequence[Line]") -> None:
    from router.cli.display import print_table, say
    from router.demo.agent import REFUND_LIMIT

    say("\n1. An agent behind guards, with no labels\n")
    _paragraph(
        f"This is a replay of a help-desk agent on {helpdesk.model}. The model's replies and the "
        "tools' results were recorded, and Demur decides afresh. A call that a guard stops goes "
        f"back to the model once, and a refund over ${REFUND_LIMIT} needs a person. This run was "
        "picked to show both:"
    )
    say()
    for speaker, text in example:
        _paragraph(text, label=f"  {speaker:<10}")
    say()
    _paragraph(
        f"The agent never saw the stopped call. These are all {len(helpdesk.runs)} tasks as they "
        "were recorded, without the rule on refunds:"
    )
    say()
    plain, guarded = helpdesk.outcomes["plain"], helpdesk.outcomes["guarded"]
    print_table(
        ["", *map(str.capitalize, plain)],
        [["No guards", *plain.values()], ["Guards and one retry", *guarded.values()]],
    )
    say("2. Answers within a failure budget, learned from labels\n")


def _print_comparison(
    result: "Comparison", budget: float, notes: "Sequence[str]", *, built_in: bool
) -> None:
    from router.cli.display import listed, print_table, say
    from router.cli.summaries import rate_cells

    gated = result.gated
    say()
    _paragraph(
        "This is a replay of recorded answers: no model was called."
        + (" They are two tiny models' real answers to the built-in questions." if built_in else "")
        + f" Of {gated.gated} requests that calibration never saw, coverage is the share answered,"
        " and the confident-failure rate the share answered wrongly. Intervals are 95%."
    )
    say()
    print_table(
        ["", "Coverage", "Confident-failure rate"],
        [
            *([f"Before: {name}", *rate_cells(each)[1:3]] for name, each in result.alone.items()),
            [f"After: Demur, budget {budget * 100:g}%", *rate_cells(gated)[1:3]],
        ],
    )
    say(f"Actions: {listed(result.actions)}")
    if gated.delivered:
        _paragraph(
            f"Of the {gated.delivered} answers delivered, {gated.wrong} were wrong: an error rate "
            f"of {rate_cells(gated)[3]}. To bound that instead, set max_error_rate."
        )
    if (gated.confident_failure_rate or 0) > budget:
        _paragraph(
            "Note: this sample is over the budget. The budget bounds the long-run rate, with 95% "
            + (
                "confidence, and this sample's interval includes the budget."
                if gated.confident_failure_rate_interval[0] <= budget
                else "confidence. Check that the held-back items are like the others."
            )
        )
    for each in notes:
        _paragraph(f"Note: {each}")


def _print_examples(server: "DemoServer", result: "Comparison") -> None:
    from router.cli.display import say
    from router.demo.agent import ROUTE
    from router.demo.server import console_link, example_commands

    say("\nTry it from another terminal. The replay knows only the held-back questions.\n")
    for caption, command in example_commands(server, result):
        _paragraph(caption)
        say(f"\n{command}\n")
    _paragraph(
        "The console, filled by this replay. Every request was audited, and all but a few were "
        "labelled from the records. On a second route, drill, a model's trust was withdrawn so "
        "that some requests wait for your review:"
    )
    say(f"\n  {console_link(server)}\n")
    _paragraph("The agent's route, with what the guards stopped. Its refunds wait under Reviews:")
    say(f"\n  {console_link(server, ROUTE)}\n")
    say("Ctrl-C stops the demo.")


def _paragraph(text: str, label: str = "") -> None:
    import textwrap

    from router.cli.display import say

    wrapper = textwrap.TextWrapper(
        _WIDTH, label, " " * len(label), break_on_hyphens=False, break_long_words=False
    )
    say(wrapper.fill(text))
