"""Each alert fires on one history, and stays quiet on its nearest harmless twin."""

import json
import re

import pytest

from tests.deploy.promtool import case, promtool, run_cases
from tests.deploy.stack import load_yaml
from tests.support.needs import ROOT

FOLDER = ROOT / "deploy" / "prometheus"
RULES = {
    rule["alert"]: rule
    for group in load_yaml(FOLDER / "alerts.yml")["groups"]
    for rule in group["rules"]
}
STEPS = 120


def series(name, *values, **labels):
    """One value for each replica: a level, "+n" for a rise at each step, or promtool's notation."""

    def history(value):
        if isinstance(value, str):
            return f"0{value}x{STEPS}" if value.startswith("+") else value
        return f"{value}+0x{STEPS}"

    pairs = "".join(f', {label}="{value}"' for label, value in labels.items())
    return {
        f'{name}{{job="demur", instance="{number}"{pairs}}}': history(value)
        for number, value in enumerate(values)
    }


def routed(name, *values, **labels):
    return series(f"demur_{name}", *values, route="r", **labels)


def in_mode(mode="enforce"):
    return routed("route_info", 1, 1, mode=mode) | routed("max_failure_rate", 0.05, 0.05)


def low(rate, domain="all", mode="enforce"):
    own = routed("domain_max_failure_rate", 0.01, 0.01, domain="medical")
    return in_mode(mode) | own | routed("confident_failure_rate_low", rate, rate, domain=domain)


def gated(delivered, withheld, mode="enforce"):
    name = "gated_requests_total"
    answered = routed(name, *delivered, mode=mode, delivered="true")
    return in_mode(mode) | answered | routed(name, *withheld, mode=mode, delivered="false")


def predicted(*failures, requests=("+90", "+10"), mode="enforce"):
    return gated(requests, [0], mode) | routed("expected_failures_total", *failures, mode=mode)


def only(loss, history):
    """The same history, on a route whose one budget is 5% on this loss."""
    return {name.replace("max_failure_rate", f"max_{loss}"): v for name, v in history.items()}


def over(loss, **labels):
    fires, quiet = (routed(f"{loss}_low", rate, rate, **labels) for rate in (0.06, 0.04))
    enforced, shadow = only(loss, in_mode()), only(loss, in_mode("shadow"))
    return [enforced | fires], [enforced | quiet, shadow | fires, in_mode() | fires]


def tool_low(rate, tool="refund", mode="enforce"):
    own = routed("tool_max_failure_rate", 0.01, 0.01, tool="refund")
    return in_mode(mode) | own | routed("tool_failure_rate_low", rate, rate, tool=tool)


def calls(ok, failed, outcome="timeout"):
    good = routed("upstream_calls_total", ok, model="m", outcome="ok")
    return good | routed("upstream_calls_total", failed, model="m", outcome=outcome)


def webhooks(delivered, failed):
    name = "demur_webhook_deliveries_total"
    return series(name, delivered, outcome="delivered") | series(name, failed, outcome="failed")


def added(quick):
    buckets = {"0.25": quick, "1.0": "+1000", "+Inf": "+1000"}
    name = "added_latency_seconds_bucket"
    return {k: v for le, n in buckets.items() for k, v in routed(name, n, le=le).items()}


def profiles(old, new):
    return routed("profile_info", *old, revision="a") | routed("profile_info", *new, revision="b")


# By alert: the histories on which it fires, and those on which it must not.
HISTORIES = {
    "DemurOverBudget": ([low(0.06)], [low(0.04), low(0.06, mode="shadow"), low(0.06, "maths")]),
    "DemurDomainOverBudget": (
        [low(0.02, "medical")],
        [low(0.008, "medical"), low(0.02, "maths"), low(0.02, "medical", "shadow")],
    ),
    "DemurToolOverBudget": (
        [tool_low(0.02)],
        [tool_low(0.008), tool_low(0.02, "cancel"), tool_low(0.02, mode="shadow")],
    ),
    "DemurErrorRateOverBudget": over("error_rate", domain="all"),
    "DemurRunsOverBudget": over("run_failure_rate"),
    "DemurPredictedOverBudget": (
        [predicted("+6", 0), only("error_rate", predicted("+6") | gated(["+100"], ["+900"]))],
        [
            only("error_rate", predicted("+4", 0)),
            only("run_failure_rate", predicted("+60", 0)),
            predicted("+2", "+2"),  # One replica is at 20%, and the route at 4%.
            predicted("+6", 0, mode="shadow"),
            predicted("+1", requests=["+1"]),
        ],
    ),
    "DemurFailureRateUnknown": (
        [
            gated(["+10"], [0]),
            only("error_rate", gated(["+10"], [0])),
            only("run_failure_rate", gated(["+10"], [0]))
            | routed("confident_failure_rate", 0, domain="all"),
        ],
        [
            only("run_failure_rate", gated(["+10"], [0])) | routed("run_failure_rate", 0),
            gated(["+10"], [0]) | routed("confident_failure_rate", 0, domain="all"),
            gated([0], ["+10"]),
            gated(["+10"], [0], "shadow"),
        ],
    ),
    "DemurCoverageDropped": (
        [gated(["0+8x70 563+3x50"], ["0+2x70 147+7x50"]), gated([0], ["+10"])],
        [
            gated(["+3"], ["+7"]),
            gated(["0+8x70 567+7x50"], ["0+2x70 143+3x50"]),
            gated([0], ["+1"]),
        ],
    ),
    "DemurModelDistrusted": (
        [routed("model_distrusted", 1, 1, model="m", domain="all")],
        [routed("model_distrusted", 0, 0, model="m", domain="all")],
    ),
    "DemurModelVersionChanged": (
        [routed("model_version_changes", "1+0x100 2+0x20", model="m")],
        [routed("model_version_changes", 2, "_x100 2+0x20", model="m")],  # A replica joins.
    ),
    "DemurReviewsWaiting": (
        [routed("review_oldest_age_seconds", "+60", "+60")],
        [routed("review_oldest_age_seconds", 3000, 3000)],
    ),
    "DemurReviewsRefused": (
        [routed("reviews_total", "+1", outcome="queue_full")],
        [
            routed("reviews_total", 7, outcome="queue_full"),
            routed("reviews_total", "+1", outcome="opened"),
        ],
    ),
    "DemurWebhookFailing": ([webhooks(5, "+1")], [webhooks("+1", "+1"), webhooks(5, 5)]),
    "DemurAuditsLost": (
        [routed("audits_total", "+1", outcome="queue_full")],
        [routed("audits_total", "+1", outcome="no_answer")],
    ),
    "DemurDown": ([series("up", 0, 0), {}], [series("up", 0, 1)]),
    "DemurReplicaDown": ([series("up", 0, 1)], [series("up", 1, 1), series("up", 0, 0)]),
    "DemurUpstreamFaults": (
        [calls("+8", "+2")],
        [calls("+19", "+1"), calls("+8", "+2", "rejected"), calls(0, "+1")],
    ),
    "DemurModelMisconfigured": (
        [
            calls("+99", "+1", "unauthorized"),
            routed("signal_calls_total", "+1", model="m", outcome="model_not_found"),
        ],
        [calls("+8", "+2", "rejected"), calls("+8", 5, "unauthorized")],
    ),
    "DemurSignalRefused": (
        [calls("+10", 0) | routed("signals_refused_total", "+2", model="m", signal="s")],
        [calls("+20", 0) | routed("signals_refused_total", "+1", model="m", signal="s")],
    ),
    "DemurStoreUnhealthy": (
        [series("demur_store_healthy", 1, 0)],
        [series("demur_store_healthy", 1, "1+0x119 0")],
    ),
    "DemurDecisionsDropped": (
        [series("demur_store_dropped_decisions_total", "+1")],
        [series("demur_store_dropped_decisions_total", 9)],
    ),
    "DemurRedisEvicting": (
        [series("demur_redis_evicting", 0, 1)],
        [series("demur_redis_evicting", 0, "0+0x119 1")],
    ),
    "DemurReloadFailed": (
        [series("demur_reloads_total", "0+0x110 1+0x10", outcome="needs_restart")],
        [series("demur_reloads_total", "+1", outcome="ok")],
    ),
    "DemurProfilesDiffer": (
        [profiles([1], [1])],
        [profiles([1, 1], []), profiles([1], ["_x110 1+0x10"])],
    ),
    "DemurOverloaded": (
        [series("demur_requests_turned_away_total", "+1", cause="in_flight")],
        [series("demur_requests_turned_away_total", "+1", cause="origin")],
    ),
    "DemurSlow": ([added("+950")], [added("+995")]),
}


@pytest.mark.parametrize("alert", RULES)
def test_it_fires_when_it_should_and_only_then(alert, tmp_path):
    step = 30 if RULES[alert].get("for") == "1d" else 1
    query, every = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}})', f"{step}m"
    cases = [
        case(history, query, f"{STEPS * step}m", samples, every)
        for histories, samples in zip(HISTORIES[alert], ({"{}": 1}, {}), strict=True)
        for history in histories
    ]
    # Alone, because promtool would evaluate every rule at every step.
    rules = tmp_path / "rules.json"
    rules.write_text(json.dumps({"groups": [{"name": alert, "rules": [RULES[alert]]}]}))
    run_cases(tmp_path, cases, [rules], every)


@pytest.mark.parametrize(
    ("alert", "history", "labels"),
    [
        ("DemurOverBudget", low(0.06) | routed("error_rate", 0.25, 0.25, domain="all"), {}),
        (
            "DemurDomainOverBudget",
            low(0.02, "medical") | routed("error_rate", 0.25, domain="medical"),
            {"domain": "medical"},
        ),
        (
            "DemurToolOverBudget",
            tool_low(0.02) | routed("tool_error_rate", 0.25, tool="refund"),
            {"tool": "refund"},
        ),
        ("DemurPredictedOverBudget", predicted("+10") | gated(["+30", "+10"], ["+60"]), {}),
    ],
)
def test_an_alert_on_a_cfr_gives_the_error_rate_too(alert, history, labels, tmp_path):
    rule = RULES[alert] | {"annotations": {"said": RULES[alert]["annotations"]["description"]}}
    rules = tmp_path / "rules.json"
    rules.write_text(json.dumps({"groups": [{"name": alert, "rules": [rule]}]}))
    kind = "predicted error rate" if "Predicted" in alert else "error rate"
    fired = {
        "exp_labels": {"route": "r", **labels, **rule["labels"]},
        "exp_annotations": {"said": f"Its {kind} is 25% of the answers delivered."},
    }
    others = routed("error_rate", 0.9, domain="maths") | routed("tool_error_rate", 0.9, tool="x")
    asked = {"alert_rule_test": [{"alertname": alert, "eval_time": "2h", "exp_alerts": [fired]}]}
    run_cases(tmp_path, [case(history | others, "up", "0m", {}) | asked], [rules])


def test_prometheus_accepts_the_configuration_and_its_rules():
    promtool("check", "config", FOLDER / "prometheus.yml")


def test_each_alert_links_to_its_own_section_of_the_runbook():
    runbook = (ROOT / "docs" / "runbook.md").read_text()
    assert re.findall(r"(?m)^### (\w+)$", runbook) == list(RULES)
    for alert, rule in RULES.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{alert.lower()}"
