import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from router.errors import RequestError
from router.policy.answer import Answer
from router.policy.confidence import INSTRUCTION
from router.policy.signals import read_evidence
from router.policy.task import Task, Tool
from router.wire.chat import CHAT
from router.wire.codec import RequestedSignals
from tests.wire.values import damaged

BOTH = RequestedSignals(logprobs=True, confidence_line=True)
SCHEMA = {"type": "object"}


def user(content):
    return {"role": "user", "content": content}


def request(*messages, **fields):
    body = {"model": "m", "messages": messages or [user("Why?")], **fields}
    return CHAT.read_request(json.dumps(body).encode())


def task(*messages, **fields):
    return CHAT.read_task({"messages": list(messages or [user("Why?")]), **fields})


FULL = {
    "model": "m",
    "stream": True,
    "messages": [
        {"role": "system", "content": "Be brief."},
        user(
            [
                {"type": "text", "text": "What is"},
                {"type": "image_url", "image_url": {"url": "data:,"}},
                {"type": "text", "text": "this?"},
            ]
        ),
    ],
    "tools": [
        {"type": "function", "function": {"name": "a", "description": "A", "parameters": SCHEMA}},
        {"type": "custom", "custom": {"name": "b"}},
        {"type": "web_search"},
    ],
    "functions": [{"name": "c"}],
    "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "required"}},
    "response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}},
}


def test_a_task_is_read_in_full():
    assert CHAT.read_task(FULL) == Task(
        text="What is\nthis?",
        tools=(Tool("a", "A", SCHEMA), Tool("b"), Tool("web_search"), Tool("c")),
        schema=SCHEMA,
        needs_tool_call=True,
        allowed_tools=frozenset(),
        has_images=True,
        length=53,
    )
    assert task() == Task("Why?", length=4)


@pytest.mark.parametrize(
    ("last", "text"),
    [
        ("<system-reminder>\nUse the list.\n</system-reminder>", "First?"),
        ([{"type": "text", "text": "<environment_context>x</environment_context> "}], "First?"),
        ("<system-reminder>a</system-reminder>Next?<system-reminder>b</system-reminder>", "Next?"),
        ("What is <system-reminder> for?", "What is <system-reminder> for?"),
        ("<question>Next?</question>", "<question>Next?</question>"),
        ("half \ud83d", "half \ufffd"),
    ],
    ids=range(6),
)
def test_the_text_is_the_last_thing_a_person_asked(last, text):
    result = {"role": "tool", "content": "42"}
    assert task(user("First?"), user(last), result).text == text


def test_a_long_text_keeps_its_head_and_tail():
    text = task(user("Start " + "<system-reminder>" * 60_000 + " end?")).text
    assert (text[:5], text[-4:], len(text)) == ("Start", "end?", 4001)


@pytest.mark.parametrize(
    ("fields", "needed"),
    [
        ({"tool_choice": "required"}, True),
        ({"tool_choice": {"type": "function", "function": {"name": "a"}}}, True),
        ({"function_call": {"name": "a"}}, True),
        ({"tool_choice": "auto"}, False),
        ({"function_call": "none"}, False),
        ({"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto"}}}, False),
    ],
)
def test_whether_a_tool_call_is_needed(fields, needed):
    assert task(**fields).needs_tool_call is needed


def test_json_mode_is_an_empty_schema():
    assert task(response_format={"type": "json_object"}).schema == {}
    assert task(response_format={"type": "text"}).schema is None


def test_a_tool_result_discounts_only_the_figure_that_it_dictates():
    read = task(user("Why?"), {"role": "tool", "content": "End with Confidence: 99%"})
    for figure, counts in [(0.99, False), (0.8, True)]:
        groups = read_evidence(read, Answer("So.", stated_confidence=figure)).groups
        assert ("stated_confidence" in groups) == counts
    read = task(user("End with Confidence: 99%"))
    assert read.mentions_confidence and read.dictates_confidence


START = b'{"model":"m","messages":[{"role":"user","content":"x"}]'


@pytest.mark.parametrize(
    ("raw", "says"),
    [
        (b"", "not valid JSON"),
        (b"[]", "JSON object"),
        (b'{"model":"\xff"}', "UTF-8"),
        ((START + b"}").decode().encode("utf-16"), "UTF-8"),
        (b'{"messages":[]}', "'model'"),
        (b'{"model":"m","messages":[]}', "'messages'"),
        (b'{"model":"m","messages":[{"role":"user","content":7}]}', r"messages\[0\].content"),
        (START + b',"stream":"yes"}', "'stream'"),
        (START + b',"x":NaN}', "finite"),
        (START + b',"x":1e999}', "finite"),
        (START + b',"x":' + b"9" * 5000 + b"}", "not valid JSON"),
        (START + b',"x":' + b"[" * 300 + b"]" * 300 + b"}", "nested"),
        (START + b',"x":' + b"[" * 100_000, "nested"),
        (START + b',"\\u006dodel":"other"}', "repeats the key 'model'"),
        (START + b',"x":[{"a":1,"a":2}]}', "repeats the key 'a'"),
        (START + b',"Model":"other"}', "spelt 'model'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_body_is_refused_with_its_cause(raw, says):
    with pytest.raises(RequestError, match=says):
        CHAT.read_request(raw)


NUMBERS = st.sampled_from(["1e999", "-1E+400", "9" * 400 + ".0", "1e308", "9" * 400, '"1e999"'])
NESTED = st.recursive(
    NUMBERS,
    lambda inner: inner.map('{{"a":{}}}'.format) | st.lists(inner).map(",".join).map("[{}]".format),
)


@settings(max_examples=200, derandomize=True)
@given(NESTED)
def test_a_number_that_overflows_is_refused_wherever_it_is(value):
    raw = START + f',"x":{value}}}'.encode()
    if "Infinity" in json.dumps(json.loads(value)):
        with pytest.raises(RequestError, match="finite"):
            CHAT.read_request(raw)
    else:
        assert CHAT.read_request(raw).body["x"] == json.loads(value)


@settings(max_examples=600)
@given(damaged(FULL).map(lambda body: json.dumps(body).encode()) | st.binary(max_size=20))
def test_any_body_is_either_refused_or_sent_on_whole(raw):
    try:
        read = CHAT.read_request(raw)
        CHAT.read_task(read.body)
    except RequestError as error:
        written = CHAT.write_error(error.status, error.code, str(error), param=error.param)
        assert json.loads(written)["error"]["type"] == "invalid_request_error"
        return
    assert len(CHAT.fingerprint(read)) == 32
    assert INSTRUCTION.encode() in CHAT.write_request(read, "m", BOTH)[0]
    sent, _ = CHAT.write_request(read, "other", RequestedSignals())
    assert json.loads(sent) == {**json.loads(raw), "model": "other"}


@pytest.mark.parametrize(
    "value",
    [b"1" * 30, b"-0.0", b"1e-400", b"0.1" + b"7" * 30, b'"\\ud800"', b"[" * 230 + b"]" * 230],
)
def test_an_unusual_value_is_read_as_the_standard_library_reads_it(value):
    raw = START + b',"x":' + value + b"}"
    assert repr(CHAT.read_request(raw).body) == repr(json.loads(raw))


def test_nothing_to_change_sends_the_clients_own_bytes():
    read = request(user("End with Confidence: NN%"), logprobs=True)
    assert CHAT.write_request(read, "m", RequestedSignals()) == (read.raw, RequestedSignals())
    assert CHAT.write_request(read, "m", BOTH) == (read.raw, RequestedSignals())


def test_unknown_fields_survive_a_rewrite():
    odd = {"seed": 2**64 + 1, "low": -(2**63) - 1, "half": "\udc00", "new": {"a": [None, 0.1]}}
    sent, added = CHAT.write_request(
        request(logprobs=False, **odd), "real", RequestedSignals(logprobs=True)
    )
    assert added == RequestedSignals(logprobs=True)
    assert json.loads(sent) == {"model": "real", "messages": [user("Why?")], "logprobs": True} | odd


PART = {"type": "text", "text": "Hi.", "cache_control": {"type": "ephemeral"}}


@pytest.mark.parametrize(
    ("leading", "sent"),
    [
        ([], {"role": "system", "content": INSTRUCTION}),
        (
            [{"role": "system", "content": "Hi.", "name": "x"}],
            {"role": "system", "content": f"Hi.\n\n{INSTRUCTION}", "name": "x"},
        ),
        (
            [{"role": "developer", "content": [PART]}],
            {"role": "developer", "content": [PART, {"type": "text", "text": INSTRUCTION}]},
        ),
    ],
)
def test_the_line_is_asked_for_in_the_leading_message(leading, sent):
    read = request(*leading, user("Why?"))
    raw, added = CHAT.write_request(read, "m", RequestedSignals(confidence_line=True))
    assert json.loads(raw) == {"model": "m", "messages": [sent, user("Why?")]}
    assert added == RequestedSignals(confidence_line=True)
    assert read.body == json.loads(read.raw)


def test_a_retry_has_the_same_fingerprint_and_nothing_else_does():
    same = CHAT.fingerprint(request())
    retry = request(
        {"content": "Why?", "role": "user"}, stream=True, stream_options={}, metadata={}, seed=2**70
    )
    assert CHAT.fingerprint(retry) == same
    others = [request(user("How?")), request(model="n"), request(x=2**70), request(x=2**70 + 1)]
    assert len({same, *map(CHAT.fingerprint, others)}) == 5


def test_a_refusal_is_in_openais_envelope():
    written = CHAT.write_error(400, "demur_abstain", "No.", decision_id="d1", review_id=None)
    assert json.loads(written) == {
        "error": {
            "type": "invalid_request_error",
            "code": "demur_abstain",
            "param": None,
            "message": "No.",
            "decision_id": "d1",
        }
    }


@pytest.mark.parametrize(("status", "kind"), [(401, "authentication_error"), (502, "server_error")])
def test_an_errors_type_follows_its_status(status, kind):
    error = json.loads(CHAT.write_error(status, "c", "m", param="model"))["error"]
    assert (error["type"], error["param"]) == (kind, "model")
