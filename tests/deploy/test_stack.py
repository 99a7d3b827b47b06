"""A real Prometheus scrapes two real replicas on one Redis, under the demo's traffic."""

import math
import re
import time
import uuid
from types import SimpleNamespace

import pytest

from router.demo.split import BUILT_IN, split_folder
from tests.deploy import expected
from tests.deploy.dashboard import BOARD, PANELS, queries
from tests.deploy.expected import CONFIG, Between, Sent
from tests.deploy.stack import REPLICAS, SCRAPE_SECONDS, SERVICES, Stack, until
from tests.support.needs import ROOT

SMALL, _ = CONFIG["models"]
ITEMS = {item.id: item for item in split_folder(BUILT_IN)[1]}
# The stack sets none of these. tests/labels/test_budgets.py scrapes routes that do.
NEEDS_ANOTHER_BUDGET = re.compile(r"demur_(max_error_rate|(max_)?run_failure_rate\w*|tool_\w+)")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack")) as stack:
        stack.up()
        began, events = stack.scraped(), []
        # The panels need one scrape before the window, and one inside it before any traffic.
        stack.scraped()

        def ask(domain=None):
            """Of one replica alone, so that a mean of the replicas' own ratios would be wrong."""
            item = next(ITEMS[e["item"]] for e in events if e.get("action") == "reroute")
            key = SERVICES["traffic"]["environment"]["OPENAI_API_KEY"]
            reply = stack.http.post(
                f"{stack.url(REPLICAS[1])}/v1/chat/completions",
                json={"model": "assistant", **item.request},
                headers={
                    "authorization": f"Bearer {key}",
                    "x-demur-run": uuid.uuid4().hex,
                    **({"x-demur-domain": domain} if domain else {}),
                },
            )
            id, action = reply.headers["x-demur-decision"], reply.headers.get("x-demur-action")
            events.append({"event": "request", "id": id, "item": item.id, "action": action})

        def settle():
            """Until each request is counted, and each gated one's audit has made its calls."""
            requests = sum(event["event"] == "request" for event in events)
            until(lambda: stack.count("demur_decisions_total") >= requests, "the decisions")
            gated = stack.count("demur_decisions_total", standing="gated")
            until(lambda: stack.count("demur_audits_total") >= gated, "the audits")

        def sent():
            settle()
            stack.catch_up()
            at, kinds = stack.scraped(), expected.grouped(events, lambda event: [event["event"]])
            decisions = [stack.admin("GET", f"decisions/{e['id']}") for e in kinds["request"]]
            for request, decision in zip(kinds["request"], decisions, strict=True):
                assert request["action"] == decision["action"] or decision["mode"] == "shadow"
            escalated = {e["id"] for e in kinds["request"] if e["action"] == "escalate"}
            return Sent(
                decisions=decisions,
                labels={(e["id"], e["model"]): e["correct"] for e in kinds["label"]},
                unreviewed=escalated - {e["id"] for e in kinds["verdict"]},
                calls=list(stack.meter.calls),
                usage=list(stack.meter.usage),
                distrusted=("factual", SMALL, "assistant"),
                at=at,
                seconds=round(at - began, 3),
            )

        events += stack.traffic("--requests", 30, "--pause", 0, "--lag", 3600)
        unlabelled = sent()
        events += stack.traffic("--requests", 150, "--pause", 0, "--lag", 0)
        for _ in range(20):
            ask(expected.STRANGE)
        ask("social")
        settle()
        stack.meter.failing = True
        ask()
        stack.meter.failing, stack.meter.version = False, "-next"
        ask()
        distrust = {"model": SMALL, "domain": "factual", "trusted": False}
        stack.admin("POST", "routes/assistant/trust", json=distrust)
        yield SimpleNamespace(stack=stack, events=events, unlabelled=unlabelled, sent=sent())


def result(world, query, at):
    """Each series under its labels' values, in the order of the labels' names."""
    found = world.stack.prometheus("query", query=query, time=at)["result"]
    return {
        " ".join(value for _, value in sorted(each["metric"].items())): float(each["value"][1])
        for each in found
    }


def check(world, sent, panels, **variables):
    shown, wanted = {}, {}
    for title, answers in panels.items():
        asked = queries(title, f"{sent.seconds * 1000:.0f}ms", **variables)
        for number, (query, answer) in enumerate(zip(asked, answers, strict=True)):
            shown[title, number] = result(world, query, sent.at)
            # Prometheus stretches an increase from its first and last samples to the window's ends.
            is_stretched = re.search(r"\b(increase|rate)\(", query) and "NaN" not in query
            slack = 3 * SCRAPE_SECONDS / sent.seconds if is_stretched else 1e-5
            wanted[title, number] = {
                key: value
                if isinstance(value, Between)
                else pytest.approx(value, slack, nan_ok=True)
                for key, value in answer.items()
            }
    wrong = [f"{k}: {shown[k]}, not {wanted[k]}" for k in wanted if wanted[k] != shown[k]]
    assert not wrong, "\n".join(wrong)


def test_every_panel_shows_what_was_sent(world):
    panels = expected.first_screen(world.sent, "assistant") | expected.the_rest(world.sent)
    assert panels.keys() == PANELS.keys()
    # No comparison is between two empty results.
    assert not [title for title, answers in panels.items() if not all(answers)]
    assert panels["Measured CFR"][0]["assistant"] > 0
    check(world, world.sent, panels)


def test_without_labels_the_measured_rate_is_unknown(world):
    panels = expected.first_screen(world.unlabelled, "assistant")
    assert math.isnan(panels["Measured CFR"][0]["assistant"])
    check(world, world.unlabelled, panels)


def test_shadow_is_shown_apart(world):
    check(world, world.sent, expected.first_screen(world.sent, "trial"), mode="shadow")


def test_the_route_filter_reaches_every_panel_that_has_routes(world):
    nothing = {title: [{}] * len(PANELS[title]["targets"]) for title in PANELS.keys() - {"Store"}}
    check(world, world.sent, nothing, route="none")


def test_the_variables_offer_each_route_and_mode(world):
    offered = {}
    for variable in BOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        match = {"match[]": series.replace("$route", ".*")}
        offered[label] = world.stack.prometheus(f"label/{label}/values", **match)
    assert offered == {"route": ["assistant", "trial"], "mode": ["enforce", "shadow"]}


def test_the_manuals_queries_give_coverage_and_predicted_cfr(world):
    manual, sent = (ROOT / "docs" / "metrics.md").read_text(), world.sent
    window = f"{sent.seconds * 1000:.0f}ms"
    found = re.findall(r"```promql\n(.*?)```", manual.replace("1h", window), re.S)
    table = expected.first_screen(sent, "assistant")["CFR by route"]
    for query, answer in zip(found, (table[6], table[4]), strict=True):
        shown = result(world, query, sent.at)["assistant"]
        assert shown == pytest.approx(answer["assistant"], rel=0.03)


def test_the_traffic_labels_from_the_records_and_gives_verdicts(world):
    events = expected.grouped(world.events, lambda event: [event["event"]])
    items = {event["id"]: ITEMS[event["item"]] for event in events["request"]}
    assert len(events["label"]) > 100
    for (id, model), correct in world.sent.labels.items():
        assert correct == items[id].records[model].correct
    assert events["verdict"]


def test_alerts_read_only_what_is_served_and_fire_on_it(world):
    def rules():
        groups = world.stack.prometheus("rules")["groups"]
        return {rule["name"]: rule for group in groups for rule in group["rules"]}

    assert {rule["health"] for rule in rules().values()} == {"ok"}
    served = world.stack.http.get(f"{world.stack.url(REPLICAS[0])}/metrics").text
    for rule in rules().values():
        for selector in re.findall(r"\b(?:demur_\w+|up\b)(?:\{.*?\})?", rule["query"]):
            if NEEDS_ANOTHER_BUDGET.fullmatch(selector):
                assert f"# TYPE {selector} gauge" in served, (rule["name"], selector)
            elif selector.startswith("demur_signal_calls_total"):  # The stack has no judge.
                assert "# TYPE demur_signal_calls_total counter" in served
            else:
                assert result(world, selector, world.sent.at), (rule["name"], selector)
    until(lambda: rules()["DemurModelDistrusted"]["alerts"], "the alert on the distrusted model")

    assert not rules()["DemurStoreUnhealthy"]["alerts"]
    world.stack.redis.kill()
    until(lambda: len(rules()["DemurStoreUnhealthy"]["alerts"]) == 2, "both replicas' alerts")
    unwritable = queries("Store", "1m")[1]
    until(lambda: result(world, unwritable, time.time()) == {"": 2}, "the panel to show it")
