"""The live rate of each kind of budget, from requests and feedback to the API and the metrics."""

import pytest

from router.offline import calibrate
from tests.calibration.test_budgets import ASKED, NAMES, config, episodes
from tests.support.labels import Operator, id_of
from tests.support.polling import eventually
from tests.support.upstream import says

TOOLS = [{"type": "function", "function": {"name": name}} for name in NAMES]


def start(rig, *, labels, tools=(), sources=None, **budgets):
    given = config(rig.folder, tools, **budgets)
    calibrate(episodes(labels=labels), given)
    route = given["routes"]["shop"] | {"audit_rate": 1, "trusted_sources": sources}
    demur = rig.start(models={"agent": {}}, top={"routes": {"assistant": route}})
    return demur, Operator(demur)


def step(rig, demur, run, tool):
    rig.upstream.script("agent", says("", tool=tool))
    headers = {"x-demur-run": run, "x-demur-domain": "general"}
    return demur.post(f"{ASKED} {run} {tool}", tools=TOOLS, headers=headers)


def budgets(operator):
    return {(each["loss"], each["name"]): each for each in operator.learning()["budgets"]}


def test_a_budget_on_runs_is_measured_from_their_outcomes_and_shows_no_cfr(rig):
    demur, operator = start(rig, labels=False, max_run_failure_rate="15%")
    runs = {"a": "refund", "b": "update", "c": "refund", "d": "wipe", "e": "look"}
    for run, tool in runs.items():
        step(rig, demur, run, "look")
        assert step(rig, demur, run, tool).is_success == (tool != "wipe")
    eventually(lambda: operator.learning()["runs"]["gated"] == 4)
    assert budgets(operator)["run_failure_rate", ""]["measured"] is None

    for run, success in [("a", True), ("a", False), ("b", True), ("d", False), ("e", False)]:
        operator.feedback(run, success, source="outcome").raise_for_status()
    operator.feedback("c", False, source="judge").raise_for_status()
    (budget,) = budgets(operator).values()
    assert budget["measured"]["estimate"] == demur.count("demur_run_failure_rate") == 0.25
    assert (budget["coverage"], budget["labelled"], budget["unlabelled"]) == (0.75, 2, 1)
    assert demur.count("demur_budget_coverage", loss="run_failure_rate") == 0.75
    assert demur.count("demur_max_run_failure_rate") == 0.15

    scrape = demur.http.get("/metrics").text
    assert "\ndemur_max_failure_rate" not in scrape
    assert "\ndemur_expected_failures_total" not in scrape
    assert operator.get("routes").json()["items"][0]["budget"] is None
    assert operator.learning()["predicted_failure_rate"] is None
    assert operator.get("series").json()["predicted_failure_rate"] is None


def test_an_outcome_from_a_source_that_is_not_trusted_moves_no_rate(rig):
    demur, operator = start(rig, labels=False, sources=["human"], max_run_failure_rate="15%")
    for run in "ab":
        step(rig, demur, run, "look")
        step(rig, demur, run, "refund").raise_for_status()
    eventually(lambda: operator.learning()["runs"]["gated"] == 2)
    operator.feedback("a", False, source="human").raise_for_status()
    for run in "ab":
        operator.feedback(run, True, source="outcome").raise_for_status()
    (budget,) = budgets(operator).values()
    assert (budget["measured"]["estimate"], budget["labelled"], budget["unlabelled"]) == (0.5, 1, 1)


def test_the_error_rate_and_a_tools_budget_are_measured_from_audits(rig):
    own = {"refund": {"max_failure_rate": "35%"}}
    demur, operator = start(rig, labels=True, tools=own, max_error_rate="30%")
    steps = [("refund", False), ("refund", True), ("update", True), ("update", True)]
    for number, (tool, correct) in enumerate(steps):
        reply = step(rig, demur, str(number), tool).raise_for_status()
        operator.feedback(id_of(reply), correct).raise_for_status()
    assert step(rig, demur, "last", "wipe").is_error
    eventually(lambda: operator.learning()["audits"] == 5)

    found = budgets(operator)
    assert {key: (e["measured"]["estimate"], e["coverage"]) for key, e in found.items()} == {
        ("error_rate", ""): (0.25, 0.8),
        ("failure_rate", "refund"): (0.5, 1),
    }
    assert demur.count("demur_confident_failure_rate", domain="all") == pytest.approx(0.2)
    assert demur.count("demur_error_rate", domain="all") == 0.25
    assert demur.count("demur_max_error_rate") == 0.3
    assert demur.count("demur_tool_failure_rate", tool="refund") == 0.5
    assert demur.count("demur_tool_error_rate", tool="refund") == 0.5
    assert demur.count("demur_tool_max_failure_rate", tool="refund") == 0.35
    assert operator.learning()["runs"]["gated"] == 0
