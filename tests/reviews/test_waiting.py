"""Requests that are held until their review has a verdict."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import demur as library
from router.reviews.queue import ReviewQueue
from tests.reviews.test_referral import REFUNDS, said, whole
from tests.support import dialects
from tests.support.apis import EACH_API, user
from tests.support.demur import chat_body, told
from tests.support.polling import PATIENCE, eventually
from tests.support.protocols import responds
from tests.support.reviews import RULED, TOOLS, again, escalate, pending, rule, show
from tests.support.upstream import says

PROMPT = "Refund order 7"
WAITING = RULED | {"review_wait": 2 * PATIENCE, "heartbeat": 0.02}
BRIEFLY = RULED | {"review_wait": 0.05}
CONTINUED = [user(PROMPT), user("continue")]
STREAMED = {
    api: dialects.request(api, "assistant", PROMPT, ("refund", "look"), stream=True)
    for api in dialects.PATHS
}


@pytest.fixture
def pool():
    with ThreadPoolExecutor(2) as threads:
        yield threads


def opened(demur):
    (review,) = eventually(lambda: pending(demur)["items"])
    return review["id"]


def held_stream(demur, api="chat"):
    return demur.http.stream("POST", dialects.PATHS[api], json=STREAMED[api])


def post(demur, messages, **headers):
    body = {"model": "assistant", "messages": messages, "tools": TOOLS}
    return demur.http.post("/v1/chat/completions", json=body, headers=headers)


@EACH_API
@pytest.mark.parametrize(("stream", "text"), [(False, "gate"), (True, "gate"), (True, "pass")])
def test_an_approval_on_another_replica_releases_the_request(rig, pool, api, stream, text):
    rig.upstream.script("small", REFUNDS[api])
    demur, replica = rig.start(**WAITING, text=text), rig.start(**WAITING, text=text)
    reply = pool.submit(whole, demur, api, stream)
    review_id = opened(replica)
    assert not reply.done()
    rule(replica, review_id, "approve").raise_for_status()
    words, _, name, _ = said(api, reply.result(PATIENCE))
    assert (words, name, len(rig.upstream.calls)) == ("On it.", "refund", 1)
    assert demur.count(action="escalate") == demur.count(standing="reviewed") == 1


@EACH_API
def test_an_edit_follows_the_heartbeats(rig, api):
    rig.upstream.script("small", REFUNDS[api])
    demur = rig.start(**WAITING)
    with held_stream(demur, api) as reply:
        rule(demur, opened(demur), "edit", tool_calls=[{"name": "look", "arguments": {"n": 808}}])
        frames = reply.read().decode()
    assert '"name":"look"' in frames and "808" in frames and "On it" not in frames


def test_the_next_turn_builds_on_the_id_that_the_heartbeats_gave(rig):
    rig.upstream.script("small", REFUNDS["responses"], responds("Done.", id="resp_next"))
    demur, replica = (rig.start(**each, refusal="notice") for each in (BRIEFLY, WAITING))
    with held_stream(demur, "responses") as reply:
        assert b"Demur held" in reply.read()
    review_id = opened(replica)
    with held_stream(replica, "responses") as reply:
        rule(replica, review_id, "approve")
        events = [json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:")]
    (known_as,) = {each["response"]["id"] for each in events if "response" in each}
    following = {"model": "assistant", "input": "And?", "previous_response_id": known_as}
    demur.http.post("/v1/responses", json=following).raise_for_status()
    assert rig.upstream.calls[1].body["previous_response_id"] == "resp_large"


def test_a_replica_that_stalls_does_not_put_a_notice_in_an_approvals_place(rig, pool, monkeypatch):
    rig.upstream.script("small", REFUNDS["responses"], responds("Done.", id="resp_next"))
    demur, replica = (rig.start(**each, refusal="notice") for each in (BRIEFLY, WAITING))
    file, collected = ReviewQueue.file, threading.Event()

    async def file_and_stall(queue, review):
        filed = await file(queue, review)
        await asyncio.to_thread(collected.wait, PATIENCE)
        return filed

    monkeypatch.setattr(ReviewQueue, "file", file_and_stall)
    stalled = pool.submit(demur.http.post, "/v1/responses", json=STREAMED["responses"])
    review_id = opened(replica)
    with held_stream(replica, "responses") as reply:
        rule(replica, review_id, "approve")
        events = [json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:")]
    collected.set()
    assert "Demur held" in stalled.result(PATIENCE).text
    (known_as,) = {each["response"]["id"] for each in events if "response" in each}
    following = {"model": "assistant", "input": "And?", "previous_response_id": known_as}
    demur.http.post("/v1/responses", json=following).raise_for_status()
    assert rig.upstream.calls[1].body["previous_response_id"] == "resp_large"


def test_an_approval_with_no_answer_asks_the_model_inside_the_open_stream(rig):
    rig.upstream.script("small", says("Hello."))
    demur = rig.start(**WAITING | {"on_unknown": "escalate", "tools": {}})
    with held_stream(demur) as reply:
        rule(demur, opened(demur), "approve")
        frames = reply.read().decode()
    assert "Hello" in frames and frames.endswith("[DONE]\n\n")


@pytest.mark.parametrize("retries", [0, 1])
def test_a_rejection_ends_the_wait_or_goes_back_to_the_model(rig, pool, retries):
    rig.upstream.script("small", REFUNDS["chat"], says("It is too late for a refund."))
    demur = rig.start(**WAITING, retries=retries)
    reply = pool.submit(again, demur)
    rule(demur, opened(demur), "reject", note="Past 30 days.")
    assert told(reply.result(PATIENCE))[0] == ("commit" if retries else "block")
    heard = rig.upstream.calls[1].raw.decode() if retries else reply.result().text
    assert "Past 30 days." in heard


def test_a_hang_up_loses_neither_the_review_nor_the_approval(rig):
    rig.upstream.script("small", REFUNDS["chat"])
    demur = rig.start(**WAITING)
    with held_stream(demur):
        review_id = opened(demur)
    eventually(lambda: demur.count("demur_requests_in_flight") == 0)
    rule(demur, review_id, "approve")
    assert show(demur, review_id).json()["used"] is False
    with held_stream(demur) as reply:
        assert b"tool_calls" in reply.read()
    assert len(rig.upstream.calls) == 1


def test_a_timeout_refuses_and_keeps_the_review(rig):
    rig.upstream.script("small", REFUNDS["chat"])
    demur = rig.start(**BRIEFLY)
    error = escalate(demur)
    assert (error["review_status"], escalate(demur)) == ("pending", error)
    rule(demur, error["review_id"], "approve")
    assert (again(demur).status_code, len(rig.upstream.calls)) == (200, 1)


def test_of_two_held_copies_the_later_gets_the_call_and_neither_opens_a_review(rig):
    rig.upstream.script("small", REFUNDS["chat"])
    demur, replica = rig.start(**WAITING), rig.start(**WAITING)
    with held_stream(demur) as abandoned:
        review_id = opened(replica)
        with held_stream(replica) as later:
            rule(replica, review_id, "approve")
            assert b"tool_calls" in later.read()
        frames = abandoned.read().decode()
    assert "tool_calls" not in frames and '"review_status":"collected"' in frames
    assert (pending(demur)["items"], len(rig.upstream.calls)) == ([], 1)


@pytest.mark.parametrize(
    "messages",
    [
        CONTINUED,
        [user(PROMPT), {"role": "assistant", "content": "Demur held this."}, user("Go on")],
        [user([{"type": "text", "text": each} for each in (PROMPT, "continue")])],
    ],
    ids=["a new turn", "after a notice", "in the same turn"],
)
def test_a_conversation_that_goes_on_uses_its_approval_once(rig, messages):
    rig.upstream.script("small", REFUNDS["chat"], says("Trying again.", tool="refund"))
    demur = rig.start(**BRIEFLY)
    review_id = escalate(demur)["review_id"]
    rule(demur, review_id, "approve")
    reply = post(demur, messages)
    assert told(reply)[:2] == ("commit", "review_approved")
    assert "Trying again." in reply.text and not pending(demur)["items"]
    assert post(demur, messages).json()["error"]["review_id"] != review_id


def test_a_named_run_keeps_its_approval_though_its_history_is_rewritten(rig):
    rig.upstream.script("small", REFUNDS["chat"])
    demur, run = rig.start(**BRIEFLY), {"x-demur-run": "one"}
    rule(demur, escalate(demur, headers=run)["review_id"], "approve")
    assert post(demur, [user("In short: a refund is due.")], **run).status_code == 200


def test_a_conversation_that_goes_on_waits_for_its_pending_review(rig, pool):
    rig.upstream.script("small", REFUNDS["chat"], says("Trying again.", tool="refund"))
    review_id = escalate(rig.start(**BRIEFLY))["review_id"]
    demur = rig.start(**WAITING)
    reply = pool.submit(post, demur, CONTINUED)
    eventually(lambda: demur.count(action="escalate") == 1)
    assert opened(demur) == review_id
    rule(demur, review_id, "approve")
    assert "Trying again." in reply.result(PATIENCE).text


def test_an_approval_reaches_no_other_caller_run_conversation_or_call(rig):
    rig.upstream.script("small", REFUNDS["chat"])
    demur = rig.start(**BRIEFLY)
    review_id = escalate(demur)["review_id"]
    rule(demur, review_id, "approve")
    others = [
        post(demur, CONTINUED, authorization="Bearer theirs"),
        post(demur, CONTINUED, **{"x-demur-run": "another"}),
        post(demur, [user(f"{PROMPT}8")]),
        post(demur, [{"role": "system", "content": "The customer is 12."}, *CONTINUED]),
    ]
    rig.upstream.script("small", dialects.reply("chat", "", [("refund", '{"amount": 900}')]))
    others.append(post(demur, CONTINUED))
    assert [each.status_code for each in others] == [400] * 5
    assert show(demur, review_id).json()["used"] is False


@pytest.mark.parametrize(("settings", "verdict"), [(RULED, "approve"), (BRIEFLY, "reject")])
def test_a_later_turn_has_its_own_review_after_a_rejection_or_with_no_wait(rig, settings, verdict):
    rig.upstream.script("small", REFUNDS["chat"])
    demur = rig.start(**settings)
    rule(demur, escalate(demur)["review_id"], verdict)
    assert post(demur, CONTINUED).json()["error"]["review_status"] == "pending"


def test_a_gate_waits(rig, pool):
    rig.upstream.script("small", REFUNDS["chat"])
    reviewer = rig.start(**WAITING)
    with library.Gate(rig.configure(**WAITING)) as gate:
        reply = pool.submit(gate.chat, chat_body(PROMPT, tools=TOOLS))
        rule(reviewer, opened(reviewer), "approve")
        assert reply.result(PATIENCE)["choices"][0]["message"]["tool_calls"]


@pytest.mark.parametrize(
    "naming",
    [
        lambda name: {"user": name},
        lambda name: {"safety_identifier": name},
        lambda name: {"prompt_cache_key": name},
        lambda name: {"metadata": {"user_id": name}},
    ],
    ids=["user", "safety_identifier", "prompt_cache_key", "metadata"],
)
def test_an_approval_reaches_no_other_user_of_the_same_key(rig, naming):
    rig.upstream.script("small", REFUNDS["chat"])
    demur = rig.start(**BRIEFLY)
    rule(demur, escalate(demur, **naming("ann"))["review_id"], "approve")
    assert again(demur, messages=[user(PROMPT), user("go on")], **naming("bob")).status_code == 400
    assert again(demur, messages=CONTINUED, **naming("ann")).status_code == 200


@EACH_API
def test_a_gate_raises_withheld_for_a_rejection_that_follows_streamed_text(rig, api):
    rig.upstream.script("small", dialects.reply(api, "On it.", [("refund", "{}")]))
    reviewer = rig.start(**WAITING)
    with library.Gate(rig.configure(**WAITING, text="pass")) as gate:
        events = gate.stream(STREAMED[api], api)
        rule(reviewer, opened(reviewer), "reject", note="Past 30 days.")
        with pytest.raises(library.Withheld) as caught:
            list(events)
    assert (caught.value.reason, caught.value.note) == ("review_rejected", "Past 30 days.")
    assert events.decision_id == caught.value.decision_id
