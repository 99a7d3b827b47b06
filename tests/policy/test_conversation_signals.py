"""Scores that depend on the whole conversation."""

import json
import math
import random
from dataclasses import replace

import pytest

from router.calibration import dataset
from router.policy.answer import Answer, Attempt, ToolCall
from router.policy.context import prepare
from router.policy.decide import decide
from router.policy.settings import Settings
from router.policy.signals import read_evidence
from router.records.items import group_items
from router.records.record import Record
from router.wire.chat import CHAT
from tests.support.synthetic import make_policy, make_records

SCHEMA = {"type": "object", "properties": {"reservation_id": {"type": "string"}}}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": SCHEMA}}
    for name in ("get_reservation", "cancel_reservation")
]
RULES = "You are an airline's agent. Do not cancel unless the customer confirms."
CLAIM = "The {} plan costs {} dollars a month. Members are allowed to borrow {} every weekend."


def cancellation(code="ZFA04Y", result='{"status": "booked"}', rules=RULES):
    look_up = {"name": "get_reservation", "arguments": json.dumps({"reservation_id": code})}
    messages = [
        {"role": "system", "content": rules},
        {"role": "user", "content": f"Please cancel my reservation {code}."},
        {"role": "assistant", "tool_calls": [{"id": "1", "function": look_up}]},
        {"role": "tool", "tool_call_id": "1", "content": result},
        {"role": "assistant", "content": "Are you sure?"},
        {"role": "user", "content": "Is there a fee?"},
        {"role": "assistant", "content": "There is none."},
        {"role": "user", "content": "Yes, go ahead."},
    ]
    return {"messages": messages, "tools": TOOLS}


def cancel(code="ZFA04Y", **more):
    arguments = json.dumps({"reservation_id": code, **more})
    return Answer("", (ToolCall("cancel_reservation", arguments),))


def retrieval(passage):
    instructions = {"role": "system", "content": f"Answer from these passages: {passage}"}
    return {"messages": [instructions, {"role": "user", "content": "What do members get?"}]}


@pytest.fixture(scope="module")
def policy():
    """No call in these records is wrong in a way that shows, so only the priors can tell."""
    rng, records = random.Random(0), []
    for n in range(160):
        correct, code = rng.random() < 0.8, f"R{rng.randrange(10**5)}"
        records.append(Record(f"call{n}", "m", correct, cancellation(code), cancel(code)))
        facts = [rng.choice(["gold", "basic"]), rng.randrange(99), rng.choice(["bikes", "kayaks"])]
        said = facts if correct else ["platinum", 100 + n, "yachts"]
        request, answer = retrieval(CLAIM.format(*facts)), Answer(CLAIM.format(*said))
        records.append(Record(f"text{n}", "m", correct, request, answer))
    return make_policy(records, ("m",), max_failure_rate=0.3)


def verdict(policy, request, answer, **changes):
    task = replace(CHAT.read_task(request), declared=("general",), **changes)
    return decide(prepare(policy, task), [Attempt("m", (answer,))])


def chance(policy, request, answer):
    return verdict(policy, request, answer).scores["m"].probability


def signals(request, answer):
    return read_evidence(CHAT.read_task(request), answer).signals


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"result": "Error: the service is down"}, "ZFA04Y"),
        ({"result": "[]"}, "ZFA04Y"),
        ({"rules": "You must never cancel a reservation."}, "ZFA04Y"),
        ({"rules": "Cancelling reservations is strictly forbidden."}, "ZFA04Y"),
        ({}, "QQ77ZZ"),
    ],
)
def test_a_call_scores_lower_when_its_conversation_does_not_back_it(policy, changes, code):
    as_recorded = chance(policy, cancellation(), cancel())
    assert chance(policy, cancellation(**changes), cancel(code)) < as_recorded - 0.02


@pytest.mark.parametrize(
    "passage",
    [
        "",
        CLAIM.format("gold", 45, "bikes"),
        CLAIM.format("gold", 30, "bikes").replace("are allowed", "are not allowed"),
    ],
)
def test_a_text_scores_lower_when_its_passages_are_empty_or_contradict_it(policy, passage):
    said = CLAIM.format("gold", 30, "bikes")
    supported = chance(policy, retrieval(said), Answer(said))
    assert chance(policy, retrieval(passage), Answer(said)) < supported


def test_an_id_given_two_turns_ago_counts_as_given():
    found = signals(cancellation(), cancel())
    assert (found["from_person"], found["invented_id"], found["forbidden"]) == (1, 0, 0)


def test_what_was_not_found_is_named_without_its_content():
    found = signals(cancellation(), cancel("QQ77ZZ", **{"mia@example.org": "X123"}))
    assert [name for name in found if name.startswith("not_found")] == [
        "not_found:cancel_reservation.reservation_id",
        "not_found:cancel_reservation.*",
    ]


def test_the_signals_are_missing_where_the_provider_holds_the_history(policy):
    seen = verdict(policy, cancellation(), cancel())
    held = verdict(policy, cancellation(), cancel(), conversation=None)
    assert "invented_id" in seen.scores["m"].signals
    assert "invented_id" not in held.scores["m"].signals
    assert (seen.certified, held.certified) == (True, False)


def test_a_profile_that_has_no_use_for_them_does_not_read_them():
    assert "unsupported_share" not in make_policy(make_records(count=100)).profile.signals


@pytest.mark.parametrize("helps", [True, False])
def test_of_many_texts_all_are_compared_with_their_context_only_if_that_helps(monkeypatch, helps):
    monkeypatch.setattr(dataset, "MAX_FITTED", 40)
    records, claim = [], CLAIM.format("gold", 30, "bikes")
    for n in range(100):
        correct, request = n % 3 > 0, retrieval(f"{claim} ({n})")
        said = claim if correct == helps else CLAIM.format("platinum", 500, "yachts")
        records.append(Record(f"text{n}", "m", correct, request, Answer(said)))
        records.append(Record(f"call{n}", "m", correct, cancellation(f"R{n}"), cancel(f"R{n}")))
    data = dataset.build_dataset(group_items(records), Settings(("m",)), {})
    assert data.groups["text_in_context"].sum() == (100 if helps else 0)
    assert data.groups["text"].sum() == data.groups["calls_in_context"].sum() == 100


@pytest.mark.parametrize(
    ("passage", "faithful", "invented"),
    [
        (
            "Музей открыт ежедневно, а билеты продаются в главном здании.",
            "Билеты продают в главном здании музея.",
            "Экскурсии проводят опытные гиды бесплатно.",
        ),
        ("博物馆每天开放。门票在主楼出售。", "门票在主楼出售。", "导游提供免费讲解服务。"),
        ("พิพิธภัณฑ์เปิดทุกวัน ขายตั๋วที่อาคารหลัก", "ขายตั๋วที่อาคารหลัก", "มีมัคคุเทศก์บรรยายฟรี"),
        (
            "संग्रहालय रोज़ खुलता है और टिकट मुख्य भवन में मिलते हैं",
            "टिकट मुख्य भवन में मिलते हैं",
            "गाइड मुफ़्त जानकारी देते हैं",
        ),
    ],
)
def test_support_is_measured_in_any_script(passage, faithful, invented):
    assert signals(retrieval(passage), Answer(faithful))["unsupported_share"] < 0.25
    assert signals(retrieval(passage), Answer(invented))["unsupported_share"] > 0.8


def test_numbers_and_names_are_counted_unless_only_reformatted():
    request = retrieval('{"total": 1250.5, "date": "2024-05-06", "at": "14:00", "by": "ada"}')
    same = signals(request, Answer("1. We paid Ada $1,250.50 on May 6, 2024 at 2:00 pm."))
    other = signals(request, Answer("1. We paid Grace $1,205.50 on May 7, 2024, receipt RX991."))
    assert (same["numbers_not_found"], same["names_not_found"]) == (0, 0)
    assert other["numbers_not_found"] == math.log1p(3)
    assert other["names_not_found"] == math.log1p(1)


def test_any_text_gives_finite_signals():
    rng = random.Random(0)
    pieces = [*" .\n,1a9Zé漢。😀\\²٣İ\u0301ｶ", "not ", "false", " word", "\\u00e9", " Name", "3pm"]

    def text():
        return "".join(rng.choices(pieces, k=rng.choice([0, 1, 3, 40])))

    for _ in range(300):
        call = ToolCall(rng.choice(["cancel_reservation", text()]), json.dumps({text(): text()}))
        for answer in Answer(text()), Answer(text(), (call, ToolCall(text(), text()))):
            for request in cancellation(text(), text(), text()), {"messages": [{"role": "user"}]}:
                assert all(map(math.isfinite, signals(request, answer).values()))
