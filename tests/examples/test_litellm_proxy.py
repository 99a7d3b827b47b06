"""The three set-ups of examples/litellm, in one real LiteLLM proxy, since it is slow to start."""

import json
from contextlib import closing
from itertools import count
from types import SimpleNamespace

import pytest
from ruamel.yaml import YAML

from router.config.load import load_config
from tests.examples.scene import FOLDER, answers, both_ways, every_client, load
from tests.support.apis import EACH_API, SDK_ERRORS, answer_of
from tests.support.calibrated import MATH, NATIVE, SURE, UNSURE, profile  # noqa: F401
from tests.support.demur import CLIENT_KEY, Demur, Rig
from tests.support.litellm_proxy import litellm_program, litellm_proxy
from tests.support.needs import ROOT
from tests.support.polling import eventually
from tests.support.reviews import ADMIN, rule
from tests.support.upstream import Raw, fails, says

ANSWER = "It is packed."
LOOK_UP, CANCEL = answers(tool="get_order"), answers(tool="cancel_order")
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}
NAMES = ("get_order", "cancel_order")
TOOLS = {
    "chat": [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in NAMES],
    "responses": [{"type": "function", "name": n, "parameters": SCHEMA} for n in NAMES],
    "messages": [{"name": n, "input_schema": SCHEMA} for n in NAMES],
}
_TICKETS = count()


def shipped(name):
    return YAML(typ="safe").load(FOLDER / "litellm" / name)


def routes(profile):  # noqa: F811
    """The guardrail's: its example's, and that with other settings."""
    example = shipped("guardrail-demur.yaml")["routes"]["assistant"] | {"models": ["small"]}
    return {
        "guarded": example,
        "known": example,
        "chatty": example | {"text": "pass"},
        "polite": example | {"refusal": "notice"},
        "shadowed": example | {"mode": "shadow"},
        "annotated": example | {"mode": "annotate"},
        "retrying": example | {"retries": 1},
        "two": example | {"models": ["small", "large"]},
        "translated": example | {"models": ["small", "plain"]},
        "calibrated": {"models": ["small", "large"], "profile": profile},
    }


@pytest.fixture(scope="module")
def stack(server_loop, tmp_path_factory, profile):  # noqa: F811
    """The proxy, the Demur behind it, and a Demur on its guardrail's store for the console."""
    litellm_program()
    inner, front = (Rig(server_loop, tmp_path_factory.mktemp(name)) for name in ("inner", "front"))
    model = front.upstream = inner.upstream
    model.is_polled = True
    rules = {"on_unknown": "commit", "tools": {"cancel_*": "escalate"}}
    behind_proxy = front.start(models=NATIVE, heartbeat=1e-6, text="pass", **rules)
    console = inner.start(models=NATIVE | {"plain": {}}, top={"routes": routes(profile)})

    config, guardrail = shipped("in-front.yaml"), shipped("guardrail.yaml")
    config["model_list"][0]["litellm_params"]["api_base"] = f"{behind_proxy.url}/v1"
    for each in shipped("behind.yaml")["model_list"]:
        params = each["litellm_params"]
        params["api_base"] = model.url.removesuffix("/v1" * params["model"].startswith("anthropic"))
        config["model_list"].append(each)
    for name in [*routes(profile), "ungated"]:
        upstream = {"ungated": "ungated", "known": "second"}.get(name, "small")
        params = {"model": f"openai/{upstream}", "api_base": model.url, "api_key": "provider-key"}
        params |= {"logprobs": True} if name == "calibrated" else {}
        params |= {"guardrails": ["demur"]} if name == "guarded" else {}
        info = {"id": f"id-of-{name}"}
        config["model_list"].append(
            {"model_name": name, "litellm_params": params, "model_info": info}
        )
    config["router_settings"]["default_fallbacks"] = ["ungated"]
    config["router_settings"]["fallbacks"] += [{"small": []}, {"large": []}]  # As in behind.yaml.
    config["router_settings"]["disable_cooldowns"] = True  # One test's outage is not the next's.
    config["guardrails"] = guardrail["guardrails"]
    config["guardrails"][0]["litellm_params"]["demur_config"] = str(inner.folder / "demur.yaml")

    keys = dict.fromkeys(("DEMUR_API_KEY", "OPENAI_API_KEY", "ANTHROPIC_API_KEY"), "provider-key")
    with litellm_proxy(config, inner.folder, **keys) as url:
        proxy = Demur(url)
        proxy.http.timeout = 120  # LiteLLM imports much of itself during its first requests.
        with closing(proxy.http):
            yield SimpleNamespace(proxy=proxy, model=model, demur=behind_proxy, console=console)
    for each in (inner, front):
        server_loop.start(each.close())


@pytest.fixture
def model(stack):
    """The scripted provider. LiteLLM's default fallback would carry out any cancellation."""
    stack.model.calls.clear()
    stack.model.script("ungated", answers("It is cancelled."))
    return stack.model


def unique(prompt):
    """Demur gives a request that it has refused the same refusal again."""
    return f"{prompt} (Ticket {next(_TICKETS)}.)"


def ask(client, api, route, prompt, stream=False, **options):
    return answer_of(client, api, prompt, stream, model=route, tools=TOOLS[api], **options)


def refusal(client, api, route, prompt, stream=False, **options):
    with pytest.raises(SDK_ERRORS) as caught:
        ask(client, api, route, prompt, stream, **options)
    found = load("refusal").refusal_in(caught.value)
    assert found, caught.value.body
    return found


def logged(demur, path):
    """The guardrail writes its store in the background."""

    def read():
        reply = demur.http.get(f"/demur/{path}", headers=ADMIN)
        return reply.is_success and reply.json()

    return eventually(read, what=path)


# In front of Demur, and with Demur as its guardrail

either_way = pytest.mark.parametrize("route", ["assistant", "guarded"], ids=["front", "guardrail"])


@either_way
@EACH_API
@both_ways
def test_an_answer_comes_through_as_a_step_of_its_run(stack, model, route, api, stream):
    model.script("small", answers(ANSWER))
    run, demur = f"run-{next(_TICKETS)}", stack.demur if route == "assistant" else stack.console
    text, _ = ask(stack.proxy, api, route, "Hello", stream, extra_headers={"x-demur-run": run})
    assert (text, model.asked) == (ANSWER, ["small"])
    assert logged(demur, f"runs/{run}")["requests"] == 1


@either_way
@EACH_API
@both_ways
def test_a_refusal_keeps_its_fields_and_no_fallback_follows(stack, model, route, api, stream):
    model.script("small", CANCEL)
    demur = stack.demur if route == "assistant" else stack.console
    found = refusal(stack.proxy, api, route, unique("Cancel order A1."), stream)
    assert (*found[:2], model.asked) == ("demur_escalate", "tool_rule", ["small"])
    assert logged(demur, f"decisions/{found.decision_id}")["action"] == "escalate"
    assert logged(demur, f"reviews/{found.review_id}")["status"] == "pending"


@either_way
@every_client
@both_ways
def test_no_example_steps_round_a_refusal(stack, model, orders, monkeypatch, route, client, stream):
    model.script("small", LOOK_UP, CANCEL)
    settings = {"URL": stack.proxy.url, "ROUTE": route, "API_KEY": CLIENT_KEY}
    for name, value in settings.items():
        monkeypatch.setenv(f"DEMUR_{name}", value)
    monkeypatch.setenv("FALLBACK_MODEL", "ungated")
    assert load(client).run("Cancel order A1.", stream)[:2] == ("demur_escalate", "tool_rule")
    assert (orders, model.asked) == ({"A1": "packed"}, ["small", "small"])


@EACH_API
def test_in_front_a_refusal_never_comes_inside_an_open_stream(stack, model, api):
    """Left to itself, this route would send a heartbeat at once, and then the text."""
    model.script("small", answers("I will cancel it.", tool="cancel_order"))
    found = refusal(stack.proxy, api, "assistant", unique("Cancel A1."), stream=True)
    assert (found.code, model.asked) == ("demur_escalate", ["small"])


# Behind Demur


@EACH_API
@both_ways
def test_behind_an_outage_reroutes_and_a_rule_holds(stack, model, rig, api, stream):
    config = shipped("demur.yaml")
    for each in config["models"].values():
        each["url"] = f"{stack.proxy.url}/v1"
    demur = rig.start(top=config, environ={"LITELLM_API_KEY": CLIENT_KEY})
    demur.http.timeout = 120
    model.script("gpt-5.4-nano", answers(ANSWER), CANCEL, fails(401))
    model.script("claude-sonnet-4-5", answers("It has shipped."))

    assert ask(demur, api, "assistant", "Where is order A1?", stream)[0] == ANSWER
    assert refusal(demur, api, "assistant", "Cancel order A1.", stream).code == "demur_escalate"
    text, reply = ask(demur, api, "assistant", "And now?", stream)
    assert (text, reply.headers["x-demur-model"]) == ("It has shipped.", "large")
    assert "ungated" not in model.asked


# The guardrail alone


def test_a_plain_reply_names_its_decision(stack, model):
    model.script("small", answers(ANSWER))
    for api in TOOLS:
        headers = ask(stack.proxy, api, "guarded", "Hello")[1].headers
        decision = logged(stack.console, f"decisions/{headers['x-demur-decision']}")
        assert (decision["route"], decision["reason"]) == ("guarded", "guards_passed")


@EACH_API
@both_ways
def test_a_guard_reads_the_conversation(stack, model, api, stream):
    model.script("small", answers("Let me look.", tool="get_order"))
    found = refusal(stack.proxy, api, "chatty", unique("Where is my order?"), stream)
    assert found[:2] == ("demur_abstain", "guard_failed")
    (objection,) = logged(stack.console, f"decisions/{found.decision_id}")["objections"]
    assert (objection["guard"], objection["path"]) == ("invented_values", "order_id")


@EACH_API
@both_ways
@pytest.mark.parametrize(("route", "second"), [("retrying", "small"), ("two", "large")])
def test_demur_makes_any_further_call_itself(stack, model, route, second, api, stream):
    model.script("small", LOOK_UP, answers("Which order?"))
    model.script("large", answers("Which order?"))
    assert ask(stack.proxy, api, route, "Where is my order?", stream)[0] == "Which order?"
    assert model.asked == ["small", second]
    sent = model.calls[1]
    assert sent.body.keys() <= {"model", "messages", "input", "tools", "stream", "max_tokens"}
    assert not {"authorization", "x-api-key"} & sent.headers.keys()


@pytest.mark.parametrize("is_asked", [True, False])
def test_a_retry_asks_for_usage_only_if_the_client_did(stack, model, is_asked):
    model.script("small", LOOK_UP, answers("Which order?"))
    stack.proxy.openai.chat.completions.create(
        model="retrying",
        messages=[{"role": "user", "content": "Where is my order?"}],
        tools=TOOLS["chat"],
        stream=True,
        **{"stream_options": {"include_usage": True}} if is_asked else {},
    ).response.read()
    assert ("stream_options" in model.calls[1].body) == is_asked


@both_ways
def test_demur_translates_with_the_proxys_litellm_and_leaves_it_working(stack, model, stream):
    model.script("small", LOOK_UP)
    model.script("plain", answers("Which order?"))
    assert ask(stack.proxy, "responses", "translated", "My order?", stream)[0] == "Which order?"
    assert ask(stack.proxy, "chat", "ungated", "Cancel A1.", stream)[0] == "It is cancelled."
    assert model.asked == ["small", "plain", "ungated"]
    assert model.calls[1].target == "/v1/chat/completions"


@both_ways
def test_a_profile_weighs_the_logprobs_that_litellm_asks_for(stack, model, stream):
    for sure, asked in ((SURE, ["small"]), (UNSURE, ["small", "large"])):
        model.calls.clear()
        model.script("small", says("small", sure))
        model.script("large", says("large", SURE))
        text, _ = answer_of(stack.proxy, "chat", MATH, stream, model="calibrated")
        assert (text, model.asked) == (asked[-1], asked)


@EACH_API
@both_ways
def test_the_same_request_collects_a_reviewers_verdict(stack, model, api, stream):
    model.script("small", CANCEL)
    prompt = unique("Cancel order A1.")
    review = refusal(stack.proxy, api, "guarded", prompt, stream).review_id
    assert refusal(stack.proxy, api, "guarded", prompt, stream).review_id == review
    rule(stack.console, review, "edit", text="It has already shipped.").raise_for_status()
    text, _ = eventually(
        lambda: ask(stack.proxy, api, "guarded", prompt, stream), ignoring=SDK_ERRORS, pause=0.3
    )
    assert text == "It has already shipped."


@EACH_API
@both_ways
def test_a_notice_takes_the_place_of_the_reply(stack, model, api, stream):
    model.script("small", CANCEL)
    text, _ = ask(stack.proxy, api, "polite", unique("Cancel order A1."), stream)
    assert text.startswith("Demur held this request for a person")


@both_ways
@pytest.mark.parametrize("route", ["shadowed", "annotated"])
def test_a_route_that_does_not_enforce_delivers_and_logs(stack, model, route, stream):
    model.script("small", answers("Cancelling.", tool="cancel_order"))
    run = f"run-{next(_TICKETS)}"
    options = {"extra_headers": {"x-demur-run": run}}
    assert ask(stack.proxy, "chat", route, "Cancel A1.", stream, **options)[0] == "Cancelling."
    assert (logged(stack.console, f"runs/{run}")["requests"], model.asked) == (1, ["small"])


@both_ways
def test_a_model_that_is_no_route_is_left_alone(stack, model, stream):
    text, reply = ask(stack.proxy, "chat", "ungated", "Cancel order A1.", stream)
    assert (text, "x-demur-decision" in reply.headers) == ("It is cancelled.", False)


@EACH_API
@both_ways
@pytest.mark.parametrize("name", ["openai/second", "id-of-known"])
def test_a_routes_model_is_judged_under_its_other_names(stack, model, name, api, stream):
    model.script("second", CANCEL)
    found = refusal(stack.proxy, api, name, unique("Cancel order A1."), stream)
    assert (found.code, model.asked) == ("demur_escalate", ["second"])


def test_a_client_cannot_name_a_laxer_route_in_its_metadata(stack, model):
    model.script("second", CANCEL)
    forged = {"litellm_metadata": {"model_group": "shadowed"}}
    found = refusal(stack.proxy, "chat", "id-of-known", unique("Cancel A1."), extra_body=forged)
    assert found.code == "demur_escalate"


def test_a_fallbacks_reply_is_judged_too(stack, model):
    model.script("small", fails(400))
    model.script("ungated", CANCEL)
    found = refusal(stack.proxy, "chat", "guarded", unique("Cancel order A1."))
    assert (found.code, model.asked) == ("demur_escalate", ["small", "ungated"])


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_route_is_not_served_on_an_endpoint_that_cannot_be_judged(stack, model):
    choice = {"index": 0, "text": "Unjudged.", "finish_reason": "stop"}
    head = {"id": "cmpl-1", "object": "text_completion", "created": 1, "model": "small"}
    model.script("small", Raw([json.dumps({**head, "choices": [choice]}).encode()]))
    with pytest.raises(SDK_ERRORS, match="cannot judge this endpoint"):
        stack.proxy.openai.completions.create(model="guarded", prompt="Cancel order A1.")


def test_the_guardrails_own_example_loads():
    config = shipped("guardrail.yaml")
    path = ROOT / config["guardrails"][0]["litellm_params"]["demur_config"]
    assert list(load_config(path).routes) == [each["model_name"] for each in config["model_list"]]
