"""Working through reviews, audits and captures in Chromium."""

import json
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.support import booking
from tests.support.calibrated import SURE, UNSURE
from tests.support.console import (
    TOOLS,
    admin,
    button,
    click,
    open_view,
    press,
    queued,
    send,
    settle,
)
from tests.support.upstream import Raw, says

PIXEL = (
    "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def calling(*calls):
    listed = [booking.call(*call, id=f"c{n}")["tool_calls"][0] for n, call in enumerate(calls)]
    message = {"role": "assistant", "content": None, "tool_calls": listed}
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls"}
    return Raw([json.dumps({"object": "chat.completion", "choices": [choice]}).encode()])


def with_reviews(rig, count, **fields):
    rig.upstream.script(None, says("Refunding.", tool="refund"))
    demur = rig.start(on_unknown="commit", tools={"refund": "escalate"})
    send(demur, count, tools=TOOLS, **fields)
    return demur, [item["id"] for item in queued(demur, "reviews", count)]


def with_two_answers(rig, profile):
    rig.upstream.script("small", says("Four", UNSURE))
    rig.upstream.script("large", says("Five", UNSURE))
    demur = rig.start(profile=profile, on_abstain="escalate")
    send(demur, 1)
    return demur


def with_captures(rig, count, **settings):
    rig.upstream.script(None, says("4"))
    demur = rig.start(mode="shadow", capture={"rate": 1}, background_calls_per_hour=100, **settings)
    send(demur, count)
    return demur, [item["id"] for item in queued(demur, "captures", count)]


def labels(demur, decision_id):
    return [label["correct"] for label in admin(demur, f"decisions/{decision_id}")["labels"]]


def statuses(demur, ids):
    return [admin(demur, f"reviews/{id}")["status"] for id in ids]


def stop_the_clock(page):
    """So that a slow machine cannot make the next press a late one."""
    page.clock.pause_at(datetime.now() + timedelta(seconds=10))
    settle(page)


def click_again(page, name, count):
    """With the mouse, since Playwright's own click waits for a button to be ready."""
    box = button(page, name).bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    page.mouse.down(click_count=count)
    page.mouse.up(click_count=count)


@pytest.mark.parametrize("second", ["click", "key", "slow double click"])
def test_a_second_approval_does_not_land_on_the_next_review(rig, visit, second):
    demur, ids = with_reviews(rig, 2)
    page = visit(demur, "Reviews")
    stop_the_clock(page)
    click(page, "Approve")
    expect(page.get_by_role("region", name="Item 2 of 2")).to_be_visible()
    if second == "slow double click":
        settle(page)
    if second == "key":
        page.keyboard.press("a")
    else:
        click_again(page, "Approve", 1 if second == "click" else 2)
    press(page, "r", "All done")
    assert statuses(demur, ids) == ["approved", "rejected"]


def test_a_second_right_does_not_land_on_the_next_answer(rig, profile, visit):
    rig.upstream.script("small", says("4", UNSURE))
    rig.upstream.script("large", says("5", SURE))
    demur = rig.start(profile=profile, audit_rate=1)
    send(demur, 1)
    (audit,) = queued(demur, "audits", 1)
    page = visit(demur, "Audits")
    stop_the_clock(page)
    click(page, "Right")
    expect(page.locator(".chosen h3")).to_have_text("large")
    click_again(page, "Right", 1)
    expect(page.locator("#toast")).to_contain_text("A press was ignored")
    press(page, "n", "large: wrong")
    assert labels(demur, audit["id"]) == [True, False]


def test_a_second_restore_does_not_land_on_the_next_alarm(rig, profile, visit):
    demur = rig.start(profile=profile)
    for model in ("small", "large"):
        admin(demur, "routes/assistant/trust", {"model": model, "trusted": False})
    page = visit(demur)
    expect(page.locator(".alarm")).to_have_count(2)
    stop_the_clock(page)
    button(page, "Restore trust").first.click()
    expect(page.locator(".alarm")).to_have_count(1)
    click_again(page, "Restore trust", 1)
    expect(page.locator("#toast")).to_contain_text("A press was ignored")
    assert len(admin(demur, "routes")["items"][0]["learning"]["distrusted"]) == 1


def test_a_long_review_opens_on_the_request_and_the_held_call(rig, visit):
    looks = [("get_reservation", f"R{n}") for n in range(3)]
    rig.upstream.script(None, calling(*looks[:2], ("cancel_reservation", "ZFA04Y"), looks[2]))
    rule = {"action": "escalate", "when": "args.reservation_id != ''"}
    demur = rig.start(on_unknown="commit", tools={"cancel_*": rule})
    found = '{"reservation_id":"ZFA04Y","ticket":12345678901234567890}'
    messages = booking.conversation(policy=booking.POLICY * 40, found=found)
    demur.post("", **booking.request(messages + messages[2:] * 14))
    page = visit(demur, "Reviews")

    expect(page.get_by_role("region").get_by_text("Please cancel")).to_be_in_viewport(ratio=1)
    held = page.locator(".held")
    expect(held).to_be_in_viewport(ratio=1)
    expect(held).to_contain_text("cancel_reservation held")
    expect(held).to_contain_text("\"cancel_*\" asks for a person when args.reservation_id != ''")
    expect(page.locator(".queue li code")).to_have_text("cancel_reservation")
    expect(page.locator("main")).not_to_contain_text("booking agent")
    page.get_by_text("Instructions (").click()
    expect(page.locator("main")).to_contain_text("booking agent")
    page.locator(".message.tool summary").click()
    assert page.locator(".message.tool pre").inner_text() == json.dumps(json.loads(found), indent=2)


def test_a_long_item_opens_at_its_start_and_shows_its_images(rig, visit):
    parts = [
        {"type": "text", "text": "It begins here.\n" + "And it goes on.\n" * 200},
        {"type": "image_url", "image_url": {"url": PIXEL}},
        {"type": "image_url", "image_url": {"url": rig.upstream.url + "/remote.png"}},
    ]
    demur, _ = with_reviews(rig, 2, prompt=parts)
    page = visit(demur, "Reviews")
    expect(page.locator("main img")).to_have_js_property("naturalWidth", 1)
    page.get_by_role("button", name="Show all").click()
    page.locator(".answer").scroll_into_view_if_needed()
    expect(page.locator(".detail .facts")).not_to_be_in_viewport()
    page.keyboard.press("j")
    expect(page.get_by_role("region", name="Item 2 of 2").locator(".facts")).to_be_in_viewport()


def test_each_answer_has_its_own_edit_and_a_finished_review_shows_what_was_sent(
    rig, profile, visit
):
    demur = with_two_answers(rig, profile)
    page = visit(demur, "Reviews")
    first = page.locator(".chosen h3").inner_text()
    other, said = {"small": ("large", "Five"), "large": ("small", "Four")}[first]
    press(page, "e", f"Editing {first}'s answer")
    page.keyboard.press("Escape")
    page.keyboard.press("l")
    press(page, "e", f"Editing {other}'s answer")
    expect(page.get_by_label("The answer to deliver")).to_have_value(said)
    page.get_by_label("The answer to deliver").fill("Six")
    press(page, "Control+Enter", "All done")
    expect(page.get_by_role("article")).to_have_text(f"Your edit of {other}'s answereditedSix")
    assert send(demur, 1)[0].json()["choices"][0]["message"]["content"] == "Six"
    page.reload()
    page.get_by_role("link", name="Finished").click()
    expect(page.get_by_role("article")).to_contain_text("editedSix")


def test_an_approved_review_outlines_the_answer_that_was_approved(rig, profile, visit):
    page = visit(with_two_answers(rig, profile), "Reviews")
    expect(button(page, "Next answer")).to_be_visible()
    page.keyboard.press("l")
    chosen = page.locator(".chosen h3").inner_text()
    press(page, "a", "All done")
    expect(page.locator(".answer h3")).to_have_text(chosen)
    expect(page.locator(".chosen .tag")).to_have_text("approved")


def test_emptied_arguments_are_not_sent_and_an_unsent_edit_is_not_lost(rig, visit):
    demur, ids = with_reviews(rig, 1)
    page = visit(demur, "Reviews")
    expect(button(page, "Next")).to_be_visible()
    expect(button(page, "Next answer")).to_have_count(0)
    press(page, "e", "Arguments of refund")
    page.get_by_label("Arguments of refund").fill("")
    press(page, "Control+Enter", "The arguments of refund are empty")
    page.get_by_label("Arguments of refund").fill('{"amount": 5}')
    page.keyboard.press("Escape")
    press(page, "r", "You have an unsent edit")
    open_view(page, "Overview")
    expect(page.locator("#banners")).to_contain_text("An edit of a review has not been sent")
    page.get_by_role("link", name="Go back to it").click()
    expect(page.get_by_label("Arguments of refund")).to_have_value('{"amount": 5}')
    assert statuses(demur, ids) == ["pending"]


def test_a_typed_domain_is_saved_with_the_label_and_domains_are_suggested(rig, profile, visit):
    demur, _ = with_captures(rig, 2, profile=profile)
    page = visit(demur, "Captures")
    suggested = "input => [...input.list.options].map(option => option.value)"
    assert {"legal", "math"} < set(page.get_by_label("Domain").evaluate(suggested))
    page.get_by_label("Domain").fill("sums")
    click(page, "Right")
    expect(page.locator("main")).to_contain_text("1 waiting")
    assert [each["domains"] for each in admin(demur, "captures?labelled=true")["items"]] == [
        ["sums"]
    ]
    assert "sums" in page.get_by_label("Domain").evaluate(suggested)


def test_the_queue_returns_to_skipped_items_and_no_key_overwrites_a_label(rig, visit):
    demur, (skipped, last) = with_captures(rig, 2)
    page = visit(demur, "Captures")
    page.keyboard.press("j")
    press(page, "y", "1 waiting")
    expect(page.get_by_role("region", name="Item 1 of 2")).to_be_focused()
    press(page, "n", "All done")
    press(page, "y", "This answer has a label")
    given = {
        each["id"]: each["attempts"][0]["label"]["correct"]
        for each in admin(demur, "captures?labelled=true")["items"]
    }
    assert given == {skipped: False, last: True}


@pytest.mark.parametrize("queue", ["audits", "captures"])
def test_a_finished_item_is_found_and_corrected_after_a_reload(rig, profile, visit, queue):
    rig.upstream.script(None, says("Four", SURE))
    settings = {"audit_rate": 1} if queue == "audits" else {"capture": {"rate": 1}}
    demur = rig.start(profile=profile, background_calls_per_hour=100, **settings)
    send(demur, 1)
    (item,) = queued(demur, queue, 1)
    page = visit(demur, queue.title())
    for attempt in item["attempts"] if queue == "audits" else item["attempts"][:1]:
        press(page, "y", f"{attempt['model']}: right")
    expect(page.locator("main")).to_contain_text("All done")
    page.reload()
    page.get_by_role("link", name="Finished").click()
    expect(page.locator(".chosen")).to_contain_text("rightFour")
    press(page, "c", "replace this label")
    press(page, "n", "small: wrong")
    (corrected,) = admin(demur, f"{queue}?labelled=true")["items"]
    assert corrected["attempts"][0]["label"]["correct"] is False


def test_an_item_that_is_gone_stops_waiting(rig, visit):
    demur, (first, second, _) = with_captures(rig, 3)
    page = visit(demur, "Captures", refusals=[404])
    stop_the_clock(page)
    admin(demur, f"captures/{first}", method="DELETE")
    press(page, "y", "This capture has expired or been deleted")
    expect(page.locator("aside h2")).to_have_text("2 waiting")
    admin(demur, f"captures/{second}", method="DELETE")
    page.clock.fast_forward(15_000)
    expect(page.locator("aside h2")).to_have_text("1 waiting")
