"""The budgets on the error rate, on runs and on a tool, from episodes to decisions."""

import json
import random
from dataclasses import replace

import pytest

from router.config.profile_file import read_profile
from router.errors import ConfigError, RecordError
from router.offline import calibrate, evaluate
from router.policy.answer import Answer, Attempt, ToolCall
from router.policy.context import prepare
from router.policy.decide import decide
from router.policy.policy import Policy
from router.policy.settings import Settings, ToolRule
from router.policy.task import Task, Tool
from tests.released.harness import FROZEN, unpack
from tests.support.command import run_here

NAMES = ("look", "refund", "update", "wipe")
CHANCE_WRONG = {"refund": 0.08, "update": 0.08, "wipe": 0.9}
ASKED = "Please see to my order"
TASK = Task(ASKED, tuple(map(Tool, NAMES)), declared=("general",))


def episode(number, labels):
    """A look-up, one call that changes something, and a closing text."""
    rng = random.Random(number)
    tool = rng.choice(list(CHANCE_WRONG))
    success = rng.random() > CHANCE_WRONG[tool]
    messages = [{"role": "user", "content": ASKED}]
    for name in ("look", tool):
        call = {"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": name, "content": "ok"})
    return {
        "id": f"run {number}",
        "task": f"task {number // 2}",
        "model": "agent",
        "messages": [*messages, {"role": "assistant", "content": "Done."}],
        "tools": [{"type": "function", "function": {"name": name}} for name in NAMES],
        "success": success,
        "steps": [{"index": 3, "correct": success}] if labels else [],
    }


def config(folder, tools=(), **route):
    rules = {"text": "pass", "tools": {"look": "pass", **dict(tools)}}
    route = {"models": ["agent"], "profile": str(folder / "profile.json"), **rules, **route}
    return {"models": {"agent": {"url": "http://127.0.0.1:9000/v1"}}, "routes": {"shop": route}}


def episodes(*, labels, count=300):
    return [episode(number, labels) for number in range(count)]


def verdicts(profile, tools=(), **budgets):
    """The reason for the verdict on a call of each tool."""
    rules = {"look": ToolRule("pass"), **dict(tools)}
    policy = Policy(Settings(("agent",), text="pass", tools=rules, **budgets), profile)
    answers = (Answer("", (ToolCall(name, "{}"),)) for name in NAMES)
    return [decide(prepare(policy, TASK), [Attempt("agent", (each,))]).reason for each in answers]


def test_outcomes_alone_fit_and_certify_a_budget_on_runs_and_no_other(tmp_path):
    result = calibrate(episodes(labels=False), config(tmp_path, max_run_failure_rate="15%"))
    bound, profile = result.certificates["declared"].route, read_profile(result.path)
    assert (bound.loss, bound.sample_size) == ("run_failure_rate", 150)
    assert bound.failure_rate < 0.15 < 0.6 < bound.coverage
    assert result.accuracy == {"agent": {}}
    assert profile.from_outcomes
    assert any("300 of 300 steps were fitted on the outcomes" in note for note in result.notes)
    reasons = verdicts(profile, max_run_failure_rate=0.15)
    assert reasons == ["tool_passed", "good_enough", "good_enough", "below_threshold"]
    reasons = verdicts(profile, max_run_failure_rate=0.15, max_error_rate=0.5)
    assert reasons == ["tool_passed", *["too_few_labels"] * 3]


def test_a_budget_on_runs_alone_is_evaluated_beside_a_raw_confidence(tmp_path):
    records = episodes(labels=True, count=120)
    for record in records:
        record["steps"].append({"index": 5, "correct": True, "token_probability": 0.9})
    route = config(tmp_path, max_run_failure_rate="30%")
    assert read_profile(calibrate(records, route).path).raw_confidence
    runs = evaluate(records, route, report=tmp_path / "report.html").as_json()["runs"]
    assert runs["gated"] == 120
    assert runs["failure_rate"] < 0.3 < runs["coverage"]


def test_step_labels_are_fitted_on_only_where_a_budget_counts_answers(tmp_path):
    def fitted(labels, **budgets):
        route = config(tmp_path, max_run_failure_rate="30%", **budgets)
        return calibrate(episodes(labels=labels, count=60), route).path.read_bytes()

    assert fitted(True) == fitted(False) != fitted(True, max_error_rate="30%")


def test_outcomes_alone_are_refused_without_a_budget_on_runs(tmp_path):
    with pytest.raises(RecordError, match="give the route a max_run_failure_rate"):
        calibrate(episodes(labels=False, count=10), config(tmp_path))


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    rules = {"refund": {"max_failure_rate": "2%"}}
    folder = tmp_path_factory.mktemp("labelled")
    return calibrate(episodes(labels=True, count=700), config(folder, rules, max_error_rate="20%"))


def test_a_tools_budget_holds_back_that_tool_alone_and_can_be_eased(labelled):
    profile = read_profile(labelled.path)
    for limit, reason in (
        (0.01, "too_few_labels"),
        (0.02, "below_threshold"),
        (0.3, "good_enough"),
    ):
        rules = {"refund": ToolRule(max_failure_rate=limit)}
        reasons = verdicts(profile, rules, max_error_rate=0.25)
        assert reasons == ["tool_passed", reason, "good_enough", "below_threshold"]


def test_a_tool_that_was_not_counted_is_withheld_until_the_next_calibration(labelled):
    rules = dict.fromkeys(["refund", "upd*"], ToolRule(max_failure_rate=0.3))
    reasons = verdicts(read_profile(labelled.path), rules, max_failure_rate=0.3)
    assert reasons[1:3] == ["good_enough", "too_few_labels"]


def test_a_budget_that_cannot_be_met_gets_the_best_that_can(labelled):
    (advice,) = [note for note in labelled.notes if note.startswith("The tightest")]
    assert "max_failure_rate for the tool refund" in advice
    assert "More labels alone would not reach 2%" in advice
    percent = int(advice.split(" is ")[1].split("%")[0])
    profile = read_profile(labelled.path)
    for limit, is_useful in ((percent, True), (percent - 1, False)):
        rules = {"look": ToolRule("pass"), "refund": ToolRule(max_failure_rate=limit / 100)}
        policy = Policy(Settings(("agent",), max_error_rate=0.2, text="pass", tools=rules), profile)
        assert (policy.certificate().tools["refund"].coverage >= 0.1) == is_useful


def test_a_rule_that_matches_no_tool_is_noted_and_so_are_retries(tmp_path):
    tools = {"refunds": "escalate", "wip*": "block"}
    route = config(tmp_path, tools, max_run_failure_rate="15%", retries=1)
    notes = calibrate(episodes(labels=False, count=60), route).notes
    (unmatched,) = [note for note in notes if "matches no tool" in note]
    assert unmatched.startswith("The rule for refunds matches no tool")
    assert "The nearest: refund, " in unmatched
    assert any(note.startswith("With retries") for note in notes)


def test_the_command_tries_a_budget_and_says_what_more_labels_would_buy(tmp_path):
    (tmp_path / "demur.yaml").write_text(json.dumps(config(tmp_path)))
    lines = map(json.dumps, episodes(labels=False, count=60))
    (tmp_path / "runs.jsonl").write_text("\n".join(lines))
    result = run_here("calibrate", "runs.jsonl", "--max-run-failure-rate", "9%", cwd=tmp_path)
    said = " ".join((result.stdout + result.stderr).split())
    assert "Run coverage Run failure rate" in said
    assert "9% of runs" in said
    assert "at least 32 independent runs with an outcome, and there are 30" in said
    assert "times the labels" in said
    assert "These budgets are only a trial" in said
    assert "The steps that were delivered before it did happen" in said

    result = run_here("evaluate", "runs.jsonl", "--max-run-failure-rate", "9%", cwd=tmp_path)
    assert "times the labels" in " ".join(result.stdout.split())


def test_a_budget_that_is_no_rate_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="max_error_rate: 5 is not between 0 and 1"):
        calibrate(episodes(labels=True, count=10), config(tmp_path), max_error_rate=5)


def test_a_released_profile_certifies_an_error_rate_and_says_what_it_cannot(tmp_path):
    paths = sorted(unpack(FROZEN / "profiles", tmp_path).glob("*.json"))
    profile = read_profile(next(path for path in paths if '"rehearsals"' in path.read_text()))
    settings = Settings(profile.models, max_error_rate=0.3)
    assert Policy(settings, profile).threshold is not None

    policy = Policy(replace(settings, max_run_failure_rate=0.2), profile)
    assert policy.threshold is None
    assert policy.notes[0] == (
        "The profile was calibrated without a max_run_failure_rate of 20% for the route, and "
        "cannot certify one. Run `demur calibrate` again; until then it abstains."
    )


def test_a_reply_such_as_yes_does_not_make_another_conversation_familiar(tmp_path):
    def confirmed(numbers):
        runs = [episode(number, labels=True) for number in numbers]
        for number, run in zip(numbers, runs, strict=True):
            run["messages"][:1] = [
                {"role": "user", "content": f"{ASKED} {number}"},
                {"role": "user", "content": "Yes"},
            ]
            run["steps"][0]["index"] += 1
        return runs

    route = config(tmp_path, max_failure_rate="30%")
    calibrate(confirmed(range(30)), route)
    same, fresh = (evaluate(confirmed(range(n, n + 30)), route).as_json() for n in (0, 30))
    assert ["flatter" in str(each["notes"]) for each in (same, fresh)] == [True, False]
