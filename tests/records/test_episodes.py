"""Episodes, outcomes joined from a table, and `--column` paths and constants."""

import csv
import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from router.errors import RecordError
from router.policy.answer import ToolCall
from router.records.items import group_items, labelled_items
from router.records.read import read_records
from router.records.record import RecordedRun, request_digest
from router.records.write import from_line, to_line, to_lines
from router.wire.chat import CHAT

CALL = {"id": "c", "type": "function", "function": {"name": "cancel", "arguments": '{"id": 7}'}}
TOOLS = [{"type": "function", "function": {"name": "cancel"}}]
MESSAGES = [
    {"role": "system", "content": "Help."},
    {"role": "user", "content": "Cancel 7."},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": "done"},
    {"role": "assistant", "content": "Cancelled."},
]
CANCEL = ToolCall("cancel", '{"id": 7}')


def episode(**fields):
    return {"model": "agent", "messages": MESSAGES, "tools": TOOLS} | fields


def saved(path, *rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def table(folder, text):
    (folder / "outcomes.csv").write_text(text)
    return folder / "outcomes.csv"


def outcomes(records):
    return {each.run.id: each.run.success for each in records}


def test_each_assistant_turn_is_a_step_and_one_without_a_label_is_unknown():
    steps = [{"index": 2, "correct": False, "judge_score": 0.2, "source": "human"}]
    call, reply = read_records([episode(id="r", success=True, steps=steps, domain="Air")])
    assert (call.id, call.correct, call.source, call.domains) == ("r:2", False, "human", ("air",))
    assert (call.answer.tool_calls, call.answer.judge_score) == ((CANCEL,), 0.2)
    assert call.request == {"messages": MESSAGES[:2], "tools": TOOLS}
    assert (reply.correct, reply.answer.text) == (None, "Cancelled.")
    assert reply.run == RecordedRun("r", True, 1)
    items = group_items([call, reply])
    assert [item.unit for item in items] == ["run:r"] * 2
    assert [item.id for item in labelled_items(items)] == ["r:2"]


def test_an_index_may_be_text_and_a_role_untidy():
    messages = [MESSAGES[1], {"role": " Assistant ", "content": "No."}]
    (record,) = read_records([episode(messages=messages, steps=[{"index": "1", "correct": "no"}])])
    assert (record.answer.text, record.correct) == ("No.", False)


def test_the_manuals_episode():
    manual = (Path(__file__).parents[2] / "docs" / "records.md").read_text(encoding="utf-8")
    (step,) = read_records([json.loads(manual.partition("```json\n")[2].partition("\n")[0])])
    assert (step.answer.tool_calls, step.correct) == ((ToolCall("cancel", '{"id": "B2"}'),), False)


def test_an_outcome_labels_no_step():
    with pytest.raises(RecordError, match="no step of these episodes is labelled"):
        labelled_items(group_items(read_records([episode(success=True)])))


def test_a_table_holds_episodes_too(tmp_path):
    row = episode(id="r", success=False, steps=[{"index": 4, "correct": True}])
    with (tmp_path / "runs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([row, row.values()])
    found = [replace(each, origin="") for each in read_records([tmp_path / "runs.csv"])]
    assert found == [replace(each, origin="") for each in read_records([row])]


def test_episodes_that_share_an_id_are_attempts_at_one_task_and_a_copy_counts_once():
    rows = [episode(id="t", success=True), episode(id="t", success=False)]
    items = group_items(read_records([*rows, rows[0]]))
    assert len(items) == 4
    assert sorted(outcomes(items).values()) == [False, True]
    assert {item.unit for item in items} == {"t"}


def test_anthropic_blocks_are_calls_and_results_and_indexes_count_as_written():
    uses = [{"type": "tool_use", "id": n, "name": "cancel", "input": {"id": 7}} for n in "ab"]
    results = [{"type": "tool_result", "tool_use_id": n, "content": "done"} for n in "ab"]
    messages = [MESSAGES[1], {"role": "assistant", "content": uses}]
    messages += [{"role": "user", "content": results}, MESSAGES[-1]]
    call, reply = read_records([episode(messages=messages, steps=[{"index": 3, "correct": True}])])
    assert (call.answer.tool_calls, reply.correct) == ((CANCEL, CANCEL), True)
    assert [m["role"] for m in reply.request["messages"]] == ["user", "assistant", "tool", "tool"]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"steps": [{"index": 3, "correct": True}]}, r"not that of an assistant turn.*\[2, 4\]"),
        ({"steps": [{"index": [2], "correct": True}]}, "not that of an assistant turn"),
        ({"steps": [{"index": 2, "label": True}]}, 'has no "correct"'),
        ({"steps": [{"index": 2, "correct": c} for c in (0, 1)]}, "index 2 is there twice"),
        ({"steps": [{"index": 2, "correct": 0.5}]}, "neither true nor false"),
        ({"success": True, "messages": MESSAGES[:2]}, "has no assistant turn"),
        ({"sucess": True}, "looks like success"),
        ({}, "nothing here says whether an answer was right"),
    ],
)
def test_what_cannot_be_understood_is_refused(fields, problem):
    with pytest.raises(RecordError, match=f"^records:1: .*{problem}"):
        read_records([episode(**fields)])


@pytest.mark.parametrize("fields", [{}, {"answer": "Cancelled."}, {"answer": None}])
def test_a_labelled_conversation_that_ends_in_the_answer_is_a_record_of_that_answer(fields):
    (record,) = read_records([episode(correct=True, **fields)])
    assert (record.answer.text, record.correct, record.run) == ("Cancelled.", True, None)
    assert record.request["messages"] == MESSAGES[:-1]


def test_a_label_on_a_conversation_that_ends_in_no_answer_may_be_the_runs():
    rows, notes = [episode(id="r", correct=False, messages=[*MESSAGES, MESSAGES[1]])], []
    read_records(rows, notify=notes.append)
    assert "pass --column success=correct --column correct=" in notes[0]
    records = read_records(rows, columns={"success": "correct", "correct": ""})
    assert outcomes(records) == {"r": False}


def test_a_start_given_to_the_model_stays_in_the_request():
    (record,) = read_records([episode(correct=True, answer=" Goodbye.")])
    assert (record.request["messages"], record.answer.text) == (MESSAGES, " Goodbye.")


def test_columns_named_like_an_episodes_do_not_disturb_records():
    row = {"model": "m", "prompt": "Q", "correct": 1, "step": 3, "success": "ok", "steps": 9}
    assert read_records([row])[0].run is None


def test_a_fine_tuning_file_needs_a_model_and_outcomes(tmp_path):
    legacy = {"role": "assistant", "function_call": CALL["function"], "weight": 1}
    path = saved(
        tmp_path / "tuning.jsonl",
        {"messages": MESSAGES, "tools": TOOLS, "parallel_tool_calls": False},
        {"messages": [MESSAGES[1], legacy], "functions": [TOOLS[0]["function"]]},
    )
    with pytest.raises(RecordError, match="--column model==NAME"):
        read_records([path])
    columns = {"model": "=agent"}
    with pytest.raises(RecordError, match=r"tuning.jsonl:1: nothing here says.*--outcomes"):
        read_records([path], columns=columns)
    by_line = table(tmp_path, "line,success\n1,true\n2,false\n")
    records = read_records([path], columns=columns, outcomes=by_line)
    assert [each.run.success for each in records] == [True, True, False]
    assert (records[2].answer.tool_calls, records[2].request["tools"]) == ((CANCEL,), TOOLS)


def test_a_file_of_preferences_is_refused(tmp_path):
    row = {"input": {"messages": MESSAGES[:2]}, "preferred_output": [], "non_preferred_output": []}
    with pytest.raises(RecordError, match="file of preferences"):
        read_records([saved(tmp_path / "pairs.jsonl", row)])


def test_outcomes_are_joined_by_id_and_those_left_over_are_counted(tmp_path):
    rows, notes = [episode(id=1), episode(id="b", success=True), episode(id="c")], []
    path = table(tmp_path, "Ticket,Resolved\n1,yes\nb,no\nc,\nz,yes\n")
    columns = {"outcomes.id": "ticket", "outcomes.success": "resolved"}
    records = read_records(rows, columns=columns, outcomes=path, notify=notes.append)
    assert outcomes(records) == {"1": True, "b": False, "c": None}
    assert notes == [f"{path}: 1 of 3 outcomes match no episode or trace, such as 'z'."]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("id,success\nx,1\n", "Its own are like 'x', and theirs are like 'r'"),
        ("id,success\nr,1\nr,0\n", r"outcomes.csv:3: id: 'r' has the other outcome at .*:2"),
        ("id,resolved\nr,1\n", "--column outcomes.success=NAME"),
        ("id,success\nr,\n", "every outcome is empty"),
        ("id,success\nr,0.7\n", "neither true nor false"),
    ],
)
def test_a_table_that_cannot_be_joined_says_why(tmp_path, text, problem):
    with pytest.raises(RecordError, match=problem):
        read_records([episode(id="r")], outcomes=table(tmp_path, text))


def test_the_source_of_an_outcome_is_not_that_of_the_steps_labels(tmp_path):
    row = episode(id="r", source="judge", steps=[{"index": 2, "correct": True}])
    call, _ = read_records([row], outcomes=table(tmp_path, "id,success,source\nr,1,human\n"))
    assert (call.source, call.run.source) == ("judge", "human")


def test_labels_may_be_left_out_altogether():
    rows = [episode(), {"model": "agent", "prompt": "Q", "answer": "A"}]
    assert [each.correct for each in read_records(rows, need_labels=False)] == [None] * 3


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_a_column_may_be_a_path_or_a_constant(tmp_path, suffix):
    row = {
        "request": {"messages": MESSAGES[:2]},
        "response": {"choices": [{"message": {"content": "A"}}]},
        "meta.data": {"eval.passed": True},
    }
    path = saved(tmp_path / f"calls{suffix}", row)
    if suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([row, map(json.dumps, row.values())])
    columns = {"model": "=m", "domain": "=Air", "messages": "request.messages"}
    columns |= {"answer": "response.choices[-1].message.content"}
    (found,) = read_records([path], columns=columns | {"correct": "meta.data.eval.passed"})
    assert (found.model, found.domains, found.correct) == ("m", ("air",), True)
    assert (found.request["messages"], found.answer.text) == (MESSAGES[:2], "A")
    with pytest.raises(RecordError, match=r"no row has a value at 'request\.tols'"):
        read_records([path], columns=columns | {"correct": "=1", "tools": "request.tols"})


TEXTS = st.sampled_from(["", "Hi", "é" * 2500, "<system-reminder>x</system-reminder>"])
TEXTS |= st.sampled_from(["State your confidence.", "End with Confidence: 90%"]) | st.text("ab \n")
QUOTES = {"Confidence: 80%": 0.8, "Confidence: 70%": 0.7}
TURNS = st.one_of(
    st.builds(dict, role=st.sampled_from(["system", "user", "assistant", "tool"]), content=TEXTS),
    st.just(MESSAGES[2]),
    st.builds(dict, role=st.just("tool"), content=st.sampled_from(list(QUOTES))),
    st.just({"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}),
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(TURNS, min_size=1, max_size=10))
def test_a_step_is_read_as_its_request_would_be_live(turns):
    records = read_records([episode(messages=[*turns, MESSAGES[-1]], success=True)])
    for item in group_items(records):
        request = dict(item.request)
        live = CHAT.read_task(request)
        assert replace(item.task, conversation=None) == replace(live, conversation=None)
        for figure in QUOTES.values():
            assert (figure in item.task.quoted_confidences) == (figure in live.quoted_confidences)
        assert list(item.task.conversation) == list(live.conversation)
        assert request_digest(item.request) == request_digest(request)


def test_steps_can_be_written_as_records_or_as_their_episode():
    steps = [{"index": 2, "correct": False, "source": "judge"}]
    records = read_records([episode(id="r", task="t", domain="air", success=True, steps=steps)])
    assert [replace(from_line(to_line(e)), origin=e.origin) for e in records] == records
    (line,) = to_lines(records)
    again = read_records([json.loads(line)])
    assert [replace(each, id="") for each in again] == [replace(each, id="") for each in records]


def test_a_label_with_no_source_does_not_take_the_outcomes_when_it_is_written_again(tmp_path):
    row = episode(id="r", steps=[{"index": 2, "correct": True}])
    records = read_records([row], outcomes=table(tmp_path, "id,success,source\nr,1,human\n"))
    (tmp_path / "again.jsonl").write_bytes(b"".join(to_lines(records)))
    call, _ = read_records([tmp_path / "again.jsonl"])
    assert (call.correct, call.source, call.run.source) == (True, None, "human")


def test_every_step_of_a_sampled_episode_is_in_the_sample():
    records = read_records([episode(in_sample=True, steps=[{"index": 2, "correct": True}])])
    assert [each.in_sample for each in records] == [True, True]


@pytest.mark.parametrize(
    "attempts",
    [
        [episode(id="t"), episode(id="t", messages=MESSAGES[:3])],
        [{"id": "t", "model": "agent", "prompt": "Q", "answer": each} for each in "AB"],
    ],
)
def test_one_outcome_is_not_given_to_several_attempts_but_a_copy_takes_it(tmp_path, attempts):
    path = table(tmp_path, "id,success\nt,true\n")
    with pytest.raises(RecordError, match="records:2: id: 't' is shared by several"):
        read_records(attempts, outcomes=path)
    assert read_records([attempts[0]] * 2, outcomes=path)


@pytest.mark.parametrize(
    ("opening", "closing", "first"), [("", "", 0), ("\n", "", 1), ("[\n", "]\n", 1)]
)
def test_outcomes_that_are_a_line_off_are_refused(tmp_path, opening, closing, first):
    lines = [json.dumps(episode(messages=MESSAGES[:length])) for length in (3, 4, 5)]
    path = tmp_path / "runs.json"
    path.write_text(opening + (",\n" if closing else "\n").join(lines) + "\n" + closing)
    rows = "".join(f"{first + n},{n == 1}\n" for n in range(3))
    with pytest.raises(RecordError, match=f"no conversation starts on line '{first}'"):
        read_records([path], outcomes=table(tmp_path, f"line,success\n{rows}"))


def test_a_whole_number_that_pandas_wrote_with_a_point_is_the_same_id(tmp_path):
    path = table(tmp_path, "id,success\n7.0,1.0\n,\n")
    assert outcomes(read_records([episode(id=7)], outcomes=path)) == {"7": True}
