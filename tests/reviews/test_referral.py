"""What the caller gets when it sends an escalated request again."""

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from router.store import write_buffer
from tests.support.apis import BOTH_WAYS, EACH_API, SDK_ERRORS, answer_of, error_of, user
from tests.support.calibrated import MATH, NATIVE, UNSURE
from tests.support.demur import told
from tests.support.polling import PATIENCE, eventually
from tests.support.protocols import responds, writes
from tests.support.reviews import RULED, TOOLS, again, escalate, labels, pending, rule
from tests.support.upstream import says

SCHEMA = {"type": "object"}
OFFERED = {
    "chat": TOOLS,
    "responses": [{"type": "function", "name": "refund", "parameters": SCHEMA}],
    "messages": [{"name": "refund", "input_schema": SCHEMA}],
}
CALLS = {"calls": [("refund", {"order": 7})], "thinking": "sealed"}
REFUNDS = {
    "chat": says("On it.", tool="refund"),
    "responses": responds("On it.", id="resp_large", **CALLS),
    "messages": writes("On it.", **CALLS),
}


def whole(demur, api, stream, prompt="Refund order 7", **options):
    """The reply as the SDK puts it together."""
    options = {"model": "assistant", "tools": OFFERED[api], **options}
    if api == "chat":
        chat, options = demur.openai.chat.completions, {"messages": [user(prompt)], **options}
        if not stream:
            return chat.create(**options)
        # The SDK's own `stream` takes strict tools only.
        state = ChatCompletionStreamState()
        for chunk in chat.create(stream=True, **options):
            state.handle_chunk(chunk)
        return state.get_final_completion()
    if api == "responses":
        endpoint, options = demur.openai.responses, {"input": prompt, **options}
    else:
        endpoint = demur.anthropic.messages
        options = {"messages": [user(prompt)], "max_tokens": 100, **options}
    if not stream:
        return endpoint.create(**options)
    with endpoint.stream(**options) as events:
        return events.get_final_response() if api == "responses" else events.get_final_message()


def refusal(*given, **options):
    with pytest.raises(SDK_ERRORS) as caught:
        whole(*given, **options)
    return caught.value.body.get("error", caught.value.body)


def said(api, reply):
    """Its text, and its one call's id, name and arguments."""
    if api == "chat":
        message = reply.choices[0].message
        (call,) = message.tool_calls
        return message.content, call.id, call.function.name, call.function.arguments
    if api == "responses":
        call = reply.output[-1]
        return reply.output_text, call.call_id, call.name, call.arguments
    text, call = reply.content[-2:]
    return text.text, call.id, call.name, call.input


@EACH_API
@BOTH_WAYS
def test_pending_then_approved_once_in_either_form(rig, api, stream):
    expected = {
        "chat": ("c1", "refund", "{}"),
        "responses": ("call_resp_large_0", "refund", '{"order":7}'),
        "messages": ("toolu_msg_1_0", "refund", {"order": 7}),
    }
    rig.upstream.script("small", REFUNDS[api])
    demur, seen = rig.start(**RULED), set()
    for turn, collect_streamed in enumerate((False, True), 1):
        first = refusal(demur, api, stream)
        assert (first["code"], first["review_status"]) == ("demur_escalate", "pending")
        assert first["review_id"] not in seen
        seen.add(first["review_id"])
        assert refusal(demur, api, not stream) == first
        assert rule(demur, first["review_id"], "approve").json()["status"] == "approved"
        reply = whole(demur, api, collect_streamed)
        assert said(api, reply) == ("On it.", *expected[api])
        if api == "responses":
            assert (reply.id, reply.output[0].encrypted_content) == ("resp_large", "sealed")
        elif api == "messages":
            assert (reply.content[0].thinking, reply.content[0].signature) == (
                "Let me see.",
                "sealed",
            )
        assert len(rig.upstream.calls) == turn
    assert demur.count(standing="reviewed", reason="review_approved", action="commit") == 2
    assert demur.count(standing="repeated") == 2
    assert demur.count("demur_gated_requests_total") == 0


@EACH_API
def test_an_edit_and_a_rejection_come_in_the_callers_protocol(rig, api):
    rig.upstream.script("small", REFUNDS[api])
    demur = rig.start(**RULED)
    for stream in (False, True):
        first = refusal(demur, api, False)
        calls = [{"name": "refund", "arguments": {"order": 8}}]
        rule(demur, first["review_id"], "edit", text="Order 8.", tool_calls=calls)
        text, _, name, arguments = said(api, whole(demur, api, stream))
        assert (text, name) == ("Order 8.", "refund")
        assert arguments in ({"order": 8}, '{"order":8}')
        assert labels(demur, first["decision_id"]) == {"small": False}

    first = refusal(demur, api, False)
    rule(demur, first["review_id"], "reject", note="Past 30 days.")
    for stream in (False, True):
        error = refusal(demur, api, stream)
        assert (error["code"], error["reason"]) == ("demur_block", "review_rejected")
        assert (error["review_id"], error["note"]) == (first["review_id"], "Past 30 days.")
    assert labels(demur, first["decision_id"]) == {}
    assert len(rig.upstream.calls) == 3


@pytest.mark.parametrize("api", ["responses", "messages"])
@BOTH_WAYS
def test_the_turn_after_an_approval_goes_to_its_model_on_any_replica(rig, profile, api, stream):
    reply = {"responses": responds, "messages": writes}[api]
    rig.upstream.script("small", reply("B", UNSURE, id="resp_small"))
    rig.upstream.script("large", REFUNDS[api], reply("A", id="resp_next"))
    settings = {"profile": profile, "models": NATIVE, "tools": RULED["tools"]}
    demur, replica = rig.start(**settings), rig.start(**settings)
    first = refusal(demur, api, stream, MATH)
    following = {"previous_response_id": "resp_large"}
    if api == "responses":
        assert error_of(demur, api, MATH, **following)["code"] == "previous_response_not_found"
    rule(replica, first["review_id"], "approve")
    approved = whole(replica, api, not stream, MATH)
    assert rig.upstream.asked == ["small", "large"]
    assert labels(demur, first["decision_id"]) == {"large": True}

    if api == "messages":
        turn = {"role": "assistant", "content": [approved.content[0].to_dict()]}
        following = {"messages": [user(MATH), turn, user(MATH)]}
    text, second = answer_of(demur, api, MATH, **following)
    assert (text, told(second)[2], rig.upstream.asked[2:]) == ("A", "large", ["large"])
    run = second.headers["x-demur-run"]
    reasons = lambda: [each["reason"] for each in demur.run(run).json()["decisions"]]  # noqa: E731
    eventually(lambda: reasons() == ["tool_rule", "review_approved", "good_enough"])


def test_a_replica_that_writes_late_does_not_undo_anothers_approval(rig, monkeypatch):
    rig.upstream.script("small", REFUNDS["responses"], responds("A", id="resp_next"))
    demur, replica = rig.start(**RULED), rig.start(**RULED)
    # As if each buffer's own thread were stalled.
    monkeypatch.setattr(write_buffer.WriteBuffer, "_round", lambda self, everything: True)
    monkeypatch.setattr(write_buffer, "_SILENT_SECONDS", PATIENCE)
    rule(replica, refusal(demur, "responses", False)["review_id"], "approve")
    approved = whole(replica, "responses", False)
    for each in (demur, replica):
        assert answer_of(each, "responses", "Why?", previous_response_id=approved.id)[0] == "A"


def test_a_turn_cannot_build_on_an_edit_that_no_provider_holds(rig):
    rig.upstream.script("small", REFUNDS["responses"])
    demur = rig.start(**RULED)
    rule(demur, refusal(demur, "responses", False)["review_id"], "edit", text="No.")
    edited = whole(demur, "responses", False)
    error = error_of(demur, "responses", "Why?", previous_response_id=edited.id)
    assert (edited.output_text, error["code"]) == ("No.", "previous_response_not_found")


def test_an_edit_takes_its_text_by_any_usual_name_and_is_told_of_another(rig):
    rig.upstream.script("small", REFUNDS["chat"])
    demur = rig.start(**RULED)
    for name in ("text", "answer", "content"):
        review_id = escalate(demur)["review_id"]
        refused = rule(demur, review_id, "edit", reply="No.")
        assert "Use verdict, model, text" in refused.json()["error"]["message"]
        assert rule(demur, review_id, "approve", **{name: "No."}).status_code == 400
        rule(demur, review_id, "edit", **{name: name}).raise_for_status()
        assert again(demur).json()["choices"][0]["message"]["content"] == name


def test_an_approval_is_for_one_credential_run_and_request(rig):
    rig.upstream.script("small", REFUNDS["chat"])
    demur = rig.start(**RULED)
    mine = {"authorization": "Bearer mine", "x-demur-run": "one"}
    review_id = escalate(demur, headers=mine)["review_id"]
    rule(demur, review_id, "approve")
    others = [
        escalate(demur, headers=mine | {"authorization": "Bearer theirs"}),
        escalate(demur, headers=mine | {"x-demur-run": "two"}),
        escalate(demur, "Refund order 8", headers=mine),
        escalate(demur, headers=mine, temperature=0),
    ]
    assert len({review_id, *(each["review_id"] for each in others)}) == 5
    assert again(demur, headers=mine).status_code == 200


def test_only_the_choice_that_the_reviewer_saw_is_delivered(rig):
    rig.upstream.script("small", says("On it.", 0.9, 0.9, tool="refund"))
    demur = rig.start(**RULED)
    rule(demur, escalate(demur, n=2)["review_id"], "approve")
    assert len(again(demur, n=2).json()["choices"]) == 1


def test_with_no_answer_an_approval_lets_the_request_through_once(rig):
    rig.upstream.script("small", says("Hello."), says("", tool="refund"))
    demur = rig.start(**RULED | {"on_unknown": "escalate"})
    first = escalate(demur)
    assert (pending(demur)["items"][0]["attempts"], rig.upstream.calls) == ([], [])
    rule(demur, first["review_id"], "approve")
    reply = again(demur)
    assert reply.json()["choices"][0]["message"]["content"] == "Hello."
    assert demur.decision(reply)["standing"] == "reviewed"
    assert labels(demur, first["decision_id"]) == {}

    rule(demur, escalate(demur)["review_id"], "approve")
    assert escalate(demur)["reason"] == "tool_rule"
    assert rig.upstream.asked == ["small", "small"]


def test_a_block_that_comes_after_an_approval_still_holds(rig):
    rig.upstream.script("small", REFUNDS["chat"])
    demur = rig.start(**RULED)
    rule(demur, escalate(demur)["review_id"], "approve")
    error = escalate(rig.start(**RULED | {"tools": {"refund": "block"}}))
    assert (error["code"], error["reason"]) == ("demur_block", "tool_rule")
    assert len(rig.upstream.calls) == 1


def test_a_notice_keeps_the_review_to_a_header_and_then_gives_the_note(rig):
    demur = rig.start(on_unknown="escalate", refusal="notice")
    text, reply = answer_of(demur, "responses", "Hello")
    (review,) = pending(demur)["items"]
    assert review["id"] == reply.headers["x-demur-review"]
    assert review["id"] not in text
    rule(demur, review["id"], "reject", note="Ask in person.")
    assert "Ask in person." in answer_of(demur, "responses", "Hello")[0]


def decide(demur, attempts=()):
    request = {"messages": [user("Refund order 7")], "tools": TOOLS}
    question = {"route": "assistant", "request": request, "attempts": list(attempts)}
    return demur.http.post("/demur/decide", json=question).json()


REPORTED = [{"model": "small", "tool_calls": [{"name": "refund", "arguments": '{"order":7}'}]}]


def test_the_decision_alone_takes_part(rig):
    demur = rig.start(**RULED)
    first = decide(demur, REPORTED)
    assert (first["action"], first["review_status"]) == ("escalate", "pending")
    assert decide(demur) == first
    rule(demur, first["review_id"], "approve")
    approved = decide(demur)
    assert (approved["action"], approved["model"]) == ("commit", "small")
    assert (approved["tool_calls"], approved["run"]) == (REPORTED[0]["tool_calls"], first["run"])
    assert decide(demur)["action"] == "ask"

    rule(demur, decide(demur, REPORTED)["review_id"], "edit", text="No.")
    edited = decide(demur, REPORTED)
    assert (edited["reason"], edited["text"], edited["tool_calls"]) == ("review_edited", "No.", [])


def test_advice_spends_an_approval_with_no_answer_only_at_its_verdict(rig):
    demur = rig.start(on_unknown="escalate")
    rule(demur, decide(demur)["review_id"], "approve")
    assert decide(demur)["action"] == "ask"
    reported = [{"model": "small", "text": "Done."}]
    assert decide(demur, reported)["text"] == "Done."
    assert decide(demur, reported)["action"] == "escalate"


def test_shadow_mode_opens_no_review(rig):
    rig.upstream.script("small", REFUNDS["chat"])
    demur = rig.start(mode="shadow", **RULED)
    assert again(demur).status_code == 200
    advice = decide(demur, REPORTED)
    assert (advice["action"], advice.get("review_id")) == ("escalate", None)
    eventually(lambda: demur.count(action="escalate") == 2)
    assert pending(demur)["items"] == []
