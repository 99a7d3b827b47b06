"""Guards and their refusals, through a running Demur with one model and no profile."""

import json

import pytest

import demur as library
from router.config.load import load_config
from router.errors import ConfigError
from tests.support.demur import chat_body, told
from tests.support.polling import eventually
from tests.support.reviews import ADMIN, pending, rule
from tests.support.upstream import Raw, fails, says

PROMPT = "Refund order A-1042."
REFUND = {"name": "refund", "parameters": {"type": "object", "required": ["order_id"]}}
TOOLS = [{"type": "function", "function": REFUND}]
GUARDS = ["schema", "invented_values", "loops"]


def refunds(order_id):
    function = {"name": "refund", "arguments": json.dumps({"order_id": order_id})}
    message = {
        "role": "assistant",
        "tool_calls": [{"id": "c", "type": "function", "function": function}],
    }
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
    return Raw([json.dumps({"id": "r", "model": "m", "choices": [choice]}).encode()])


def start(rig, *replies, **route):
    rig.upstream.script(None, *replies)
    return rig.start(**{"guards": GUARDS, **route})


def refusal(demur, prompt=PROMPT):
    reply = demur.post(prompt, tools=TOOLS)
    assert reply.status_code == 400, reply.text
    return reply.json()["error"]


def test_what_passes_is_delivered_and_the_next_model_saves_what_does_not(rig):
    demur = start(rig, refunds("A-1042"), refunds("B-7731"), refunds("A-1042"))
    first, second = (demur.post(PROMPT, tools=TOOLS) for _ in range(2))
    assert told(first)[:3] == ("commit", "guards_passed", "small")
    assert told(second)[:3] == ("reroute", "guards_passed", "large")
    assert demur.count(standing="ungated", certified="false") == 2
    assert demur.count("demur_objections_total", guard="invented_values") == 1


def test_a_refusal_names_the_objection_and_the_log_keeps_no_value(rig):
    demur = start(rig, refunds("B-7731"))
    reply = demur.post(PROMPT, tools=TOOLS)
    error = reply.json()["error"]
    assert (error["code"], error["reason"]) == ("demur_abstain", "guard_failed")
    assert 'In the call to refund, order_id is "B-7731"' in error["message"]
    assert [each["attempt"] for each in error["objections"]] == [0, 1]
    assert refusal(demur) == error
    logged = demur.decision(reply)
    assert logged["objections"][0] == {
        "guard": "invented_values", "tool": "refund", "call": 0, "path": "order_id", "attempt": 0
    }  # fmt: skip
    assert "7731" not in json.dumps(logged)


def test_shadow_mode_counts_what_it_would_have_stopped(rig):
    demur = start(rig, refunds("B-7731"), refunds("A-1042"), mode="shadow")
    stopped, _ = (demur.post(PROMPT, tools=TOOLS).raise_for_status() for _ in range(2))
    eventually(lambda: demur.count() == 2)
    series = demur.http.get("/demur/series", headers=ADMIN).json()
    (place,) = series["objections"]["places"]
    assert (series["requests"], series["objections"]["requests"]) == (2, 1)
    assert (place["tool"], place["path"], place["count"]) == ("refund", "order_id", 1)
    assert place["decision_id"] == stopped.headers["x-demur-decision"]


@pytest.fixture
def checked(rig):
    check = rig.add_upstream()

    def checked(reply, **route):
        check.script(None, Raw([json.dumps(reply).encode()]) if isinstance(reply, dict) else reply)
        signals = {"check": {"url": check.url}}
        return start(rig, refunds("A-1042"), guards=["check"], signals=signals, **route)

    return checked


def test_a_check_stops_even_a_call_that_passes_by_rule_and_says_why(checked):
    demur = checked({"correct": False, "reason": "It is past 30 days"}, tools={"refund": "pass"})
    assert "A check rejected the call to refund: It is past 30 days." in refusal(demur)["message"]


def test_a_check_that_agrees_lets_the_answer_through(checked):
    assert told(checked({"score": 0.8}).post(PROMPT, tools=TOOLS))[1] == "guards_passed"


def test_a_check_that_is_down_is_an_outage_and_delivers_nothing(rig, checked):
    reply = checked(fails(500)).post(PROMPT, tools=TOOLS)
    assert (reply.status_code, told(reply)[:2]) == (502, (None, "upstream_fault"))
    assert "the guard check" in reply.text and "A-1042" not in reply.text
    assert rig.upstream.asked == ["small"]


def test_a_caller_that_makes_its_own_calls_must_run_the_check(checked):
    demur = checked({"correct": True})

    def decide(**fields):
        attempts = [{"model": name, "text": "Yes.", **fields} for name in ("small", "large")]
        question = {"route": "assistant", "request": chat_body("May I?"), "attempts": attempts}
        return demur.http.post("/demur/decide", json=question).json()

    assert decide()["error"]["param"] == "attempts[0].signals.check_score"
    verdict = decide(signals={"check_score": 0}, check_reason="No.")
    assert verdict["objections"][0]["message"] == "A check rejected the answer: No."


def test_on_abstain_escalate_shows_a_reviewer_the_objection_and_takes_their_word(rig):
    demur = start(rig, refunds("B-7731"), on_abstain="escalate")
    error = refusal(demur)
    assert (error["code"], error["reason"]) == ("demur_escalate", "guard_failed")
    (listed,) = pending(demur)["items"]
    review = demur.http.get(f"/demur/reviews/{listed['id']}", headers=ADMIN).json()
    assert "B-7731" in review["objections"][0]
    assert "refund" in refusal(demur)["message"]
    rule(demur, listed["id"], "approve").raise_for_status()
    assert told(demur.post(PROMPT, tools=TOOLS))[1] == "review_approved"


@pytest.mark.parametrize("action", ["escalate", "block"])
def test_a_rule_names_its_tool(rig, action):
    assert "refund" in refusal(start(rig, refunds("A-1042"), tools={"ref*": action}))["message"]


def test_the_operator_words_a_refusal(rig):
    messages = {"escalate": "A colleague must approve {tool} ({review_id}). {Braces} stay."}
    error = refusal(start(rig, refunds("A-1042"), tools={"refund": "escalate"}, messages=messages))
    assert (
        error["message"]
        == f"A colleague must approve refund ({error['review_id']}). {{Braces}} stay."
    )


@pytest.mark.parametrize("route", [{}, {"on_unknown": "abstain"}, {"on_abstain": "escalate"}])
def test_a_notice_shows_no_id_header_or_tool(rig, route):
    reply = start(rig, refunds("B-7731"), refusal="notice", **route).post(PROMPT, tools=TOOLS)
    text = reply.json()["choices"][0]["message"]["content"]
    assert text.startswith("Demur ")
    assert not [word for word in ("dec_", "rev_", "x-demur", "7731", "refund") if word in text]


def test_withheld_carries_the_objections(rig):
    rig.upstream.script(None, refunds("B-7731"), says("", tool="wire_money"))
    with (
        library.Gate(rig.configure(guards=GUARDS), environ={}) as gate,
        pytest.raises(library.Withheld) as caught,
    ):
        gate.chat(chat_body(PROMPT, tools=TOOLS))
    assert [each["guard"] for each in caught.value.objections] == ["invented_values", "schema"]


@pytest.mark.parametrize(
    ("route", "said"),
    [
        ({"guards": ["check"]}, "nothing to ask"),
        ({"guards": ["invented"]}, "invented_values"),
        ({"messages": {"block": "No {tools}."}}, "{tools} stands for nothing"),
        ({"messages": {"blocked": "No."}}, "block"),
    ],
)
def test_a_bad_setting_is_named(rig, route, said):
    with pytest.raises(ConfigError, match=said):
        load_config(rig.configure(**route))
