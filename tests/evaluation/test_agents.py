"""Runs, tools, guards and AUROC, on episodes small enough to count by hand."""

import json
import random
from dataclasses import replace

import pytest
from sklearn.metrics import roc_auc_score

import demur
from router.cli.summaries import print_evaluation
from router.config.load import load_policy, resolve_config
from router.evaluation import curves
from router.evaluation.evaluate import evaluate
from router.evaluation.replay import replay
from router.policy.policy import Policy
from router.records.items import group_items
from router.records.read import read_records
from router.report.agents import agent_tables
from router.report.findings import findings
from tests.support.synthetic import GIBBERISH, make_policy, make_records

ORDER = {"type": "object", "properties": {"order_id": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": ORDER}}
    for name in ("get_order", "cancel_order")
]


def episode(number, *, success, looks=1, cancels=None):
    """Look-ups, which are right, and then a cancellation, which is right if the run succeeded."""
    order = f"W{1000 + number}"
    messages = [{"role": "user", "content": f"Please cancel my order {order}, it came too late."}]
    steps = []
    for at, name in enumerate(["get_order"] * looks + ["cancel_order"]):
        arguments = json.dumps({"order_id": (name == "cancel_order" and cancels) or order})
        function = {"name": name, "arguments": arguments}
        steps.append({"index": len(messages), "correct": name == "get_order" or success})
        call = {"id": f"c{at}", "type": "function", "function": function}
        messages.append({"role": "assistant", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{at}", "content": f"status {at}"})
    fields = {"model": "agent", "domain": "shop", "tools": TOOLS, "success": success}
    return {"id": f"run{number}", "messages": messages, "steps": steps, **fields}


def configure(folder, **route):
    route = {"models": ["agent"], "profile": str(folder / "agent.json"), "domain": "shop", **route}
    models = {"agent": {"url": "http://127.0.0.1:9/v1"}}
    return {"store": str(folder / "demur.db"), "models": models, "routes": {"agent": route}}


def coin_flips(first, count, looks):
    rng = random.Random(first)
    return [episode(first + n, success=rng.random() < 0.5, looks=looks) for n in range(count)]


def test_a_route_that_can_cancel_nothing_is_not_called_better(tmp_path, capsys):
    config, test = configure(tmp_path), coin_flips(500, 30, looks=4)
    demur.calibrate(coin_flips(0, 90, looks=4), config)

    result = demur.evaluate(test, config, report=tmp_path / "report.html")

    assert result.tools["cancel_order"].coverage == 0
    assert result.tools["get_order"].coverage == 1
    assert result.coverage == 0.8
    assert (result.runs.gated, result.runs.coverage, result.runs.successes_finished) == (30, 0, 0)
    *_, work, comparison = findings(result)
    assert work.answer == "No: 0% of its successful runs finish."
    assert f"cancel_order (0 of {sum(each['success'] for each in test)})" in work.detail
    assert comparison.answer == "No."
    print_evaluation(result)
    said, page = capsys.readouterr().out, (tmp_path / "report.html").read_text()
    assert max(map(len, said.splitlines())) <= 100
    for part in ("Successes finished", "cancel_order", "AUROC"):
        assert part in said
        assert part in page


def test_the_tables_have_no_column_that_the_labels_cannot_fill(tmp_path):
    config = configure(tmp_path, max_failure_rate="45%", guards=["invented_values"])
    demur.calibrate([episode(n, success=n % 10 > 0) for n in range(60)], config)
    test = [episode(500, success=True), episode(501, success=False, cancels="W7777")]

    def first_rows(episodes):
        _, *tables = agent_tables(demur.evaluate(episodes, config))
        return [dict(zip(each.header[1:], each.rows[0][1], strict=True)) for each in tables]

    tools, guards = first_rows(test)
    assert list(tools) == ["Delivered", "Labelled", "Coverage", "CFR", "Error rate"]
    assert guards == {"Wrong answers": "1 of 1 (100.0%)", "Right answers": "0 of 3 (0.0%)"}
    tools, guards = first_rows([each | {"steps": []} for each in test])
    assert list(tools) == ["Delivered"]
    assert guards == {"Unlabelled": "1 of 4 (25.0%)"}


def test_runs_and_guards_are_counted_as_defined(tmp_path):
    config = configure(tmp_path, max_failure_rate="45%", guards=["invented_values"])
    demur.calibrate([episode(n, success=n % 10 > 0) for n in range(60)], config)
    test = [
        *(episode(500 + n, success=True) for n in range(4)),
        episode(510, success=True, cancels="W7777"),
        *(episode(520 + n, success=False) for n in range(2)),
        *(episode(530 + n, success=False, cancels="W8888") for n in range(3)),
    ]
    del test[0]["steps"]

    result = demur.evaluate(test, config).as_json()

    names = ("gated", "coverage", "failure_rate", "successes_finished")
    assert [result["runs"][name] for name in names] == [10, 0.6, 0.2, 0.8]
    assert result["baselines"]["no_gate"]["runs"]["failure_rate"] == 0.5
    assert result["guards"]["invented_values"] == {
        **{"wrong": 3, "right": 1, "unlabelled": 0},
        **{"of_wrong": 5, "of_right": 13, "of_unlabelled": 2},
    }
    cancel = result["tools"]["cancel_order"]
    assert (cancel["requests"], cancel["gated"], cancel["error_rate"]) == (10, 9, 0.4)
    assert (result["unlabelled"], result["error_rate"]) == (2, 2 / 14)


def test_dollars_come_from_the_usage_that_was_recorded(tmp_path, capsys):
    config = configure(tmp_path, max_failure_rate="45%", guards=["invented_values"])
    demur.calibrate([episode(n, success=n % 10 > 0) for n in range(60)], config)
    test = [episode(500, success=True), episode(501, success=False, cancels="W8888")]
    assert demur.evaluate(test, config).dollars is None
    config["models"]["agent"]["price"] = {"input": 2, "output": 10}
    assert "Unknown." in [each.answer for each in findings(demur.evaluate(test, config))]

    for step in (*test[0]["steps"], test[1]["steps"][1]):
        step["usage"] = {"prompt_tokens": 1000, "completion_tokens": 200}
    result = demur.evaluate(test, config, report=tmp_path / "report.html")

    dollars = result.as_json()["dollars"]
    assert [dollars[key] for key in ("delivered", "other", "unknown_calls")] == [0.008, 0.004, 1]
    assert "The dollars leave out 1 of 4 calls: 1 whose records have no `usage`." in result.notes
    print_evaluation(result)
    for shown in (capsys.readouterr().out, (tmp_path / "report.html").read_text()):
        assert "At least $3.00 for 1,000 requests" in shown


def test_a_curve_over_run_budgets_is_what_a_replay_gives(tmp_path, monkeypatch):
    def episodes(first, count):
        rng = random.Random(first)
        for number in range(first, first + count):
            looks = rng.randrange(1, 4)
            success, cancels = rng.random() < 1.2 - looks / 4, rng.choice([None] * 9 + ["W7777"])
            yield episode(number, success=success, looks=looks, cancels=cancels)

    monkeypatch.setattr(curves, "BUDGETS", (0.1, 0.5))
    tools = {"get_*": "pass", "cancel_order": {"max_failure_rate": "30%"}}
    config = configure(
        tmp_path, max_run_failure_rate="20%", tools=tools, guards=["invented_values"]
    )
    demur.calibrate(episodes(0, 120), config)
    policy = load_policy(resolve_config(config), "agent")
    items = group_items(read_records(episodes(500, 30)))

    (points,) = curves.trace_curves(policy, replay(policy, items)).budgets.values()

    assert len({point.runs.coverage for point in points}) > 1
    for point in points:
        other = Policy(replace(policy.settings, max_run_failure_rate=point.budget), policy.profile)
        real = evaluate(other, items)
        assert (point.runs, point.coverage) == (real.runs, real.overall.coverage)
    assert [(each.loss, each.name) for each in real.budgets] == [
        ("run_failure_rate", ""),
        ("failure_rate", "cancel_order"),
    ]
    assert real.budgets[1].measured == real.tools["cancel_order"].confident_failure_rate


def test_outcomes_alone_are_evaluated_by_their_runs(tmp_path):
    def episodes(first, count):
        return [{**episode(first + n, success=n % 8 > 0), "steps": []} for n in range(count)]

    config = configure(tmp_path, max_run_failure_rate="30%", tools={"get_*": "pass"})
    demur.calibrate(episodes(0, 64), config)

    result = demur.evaluate(episodes(500, 16), config, report=tmp_path / "report.html")

    assert (result.coverage, result.runs.coverage, result.runs.failure_rate) == (None, 1, 0.125)
    assert "The run failure rate is 12.5%" in findings(result)[0].detail
    assert "Run coverage against run failure rate" in (tmp_path / "report.html").read_text()


def test_auroc_ranks_every_labelled_answer_by_its_own_probability():
    policy = make_policy(make_records(("small",), 300), ("small",), max_failure_rate=0.45)
    items = group_items(make_records(("small",), 100, seed=1))
    result = evaluate(policy, items)
    scored = [each for each in replay(policy, items) if each.verdict.scores]
    labels = [each.item.records["small"].correct for each in scored]
    scores = [each.verdict.scores["small"].own_probability for each in scored]

    asked = evaluate(policy, [each.item for each in scored])

    assert asked.auroc["small"] == pytest.approx(roc_auc_score(labels, scores))
    assert result.auroc["small"] > 0.85


def test_auroc_scores_answers_that_the_route_never_asks_for():
    policy = make_policy(make_records(count=200))
    records = make_records(count=80, seed=1)
    for record in records:
        record.request["messages"][0]["content"] = f"{GIBBERISH} {record.id}"

    result = evaluate(policy, group_items(records))

    assert result.unknown == 80
    assert min(result.auroc.values()) > 0.8


def test_a_run_that_would_be_retried_does_not_dilute_the_budget_on_runs(tmp_path):
    route = {"guards": ["invented_values"], "retries": 1, "tools": {"get_*": "pass"}}
    config = configure(tmp_path, max_run_failure_rate=0.2, **route)
    demur.calibrate([episode(n, success=True) for n in range(40)], config)
    plain = [episode(100 + n, success=n < 2) for n in range(4)]
    retried = [episode(200 + n, success=False) for n in range(16)]
    for each in retried:
        each["messages"] += episode(0, success=False, cancels="Z99887")["messages"][-2:]

    result = demur.evaluate(plain + retried, config)

    assert (result.runs.gated, result.runs.failure_rate) == (20, 0.1)
    (budget,) = result.budgets
    assert (budget.measured, budget.coverage) == (0.5, 1)
    assert any("leaves out the 16 runs" in note for note in result.notes)


def test_an_unlabelled_answer_of_another_model_takes_no_item_out_of_the_rates():
    records = make_records(count=40, seed=1)
    others = {each.id: replace(each, model="retired", correct=None) for each in records}
    policy = make_policy(make_records(count=100))
    expected = evaluate(policy, group_items(records))
    found = evaluate(policy, group_items([*records, *others.values()]))
    assert (found.overall, found.unlabelled) == (expected.overall, 0)


def test_calibration_says_when_it_counts_only_the_steps_and_runs_that_were_labelled(tmp_path):
    episodes = coin_flips(0, 30, looks=1)
    for each in episodes[:10]:
        each |= {"steps": [], "success": None}
    budgets = {"max_failure_rate": 0.2, "max_run_failure_rate": 0.2}
    notes = demur.calibrate(episodes, configure(tmp_path, tools={"get_*": "pass"}, **budgets)).notes
    assert any(note.startswith("10 of 30 gated requests have no label") for note in notes)
    assert any(note.startswith("10 of 30 gated runs have no outcome") for note in notes)
