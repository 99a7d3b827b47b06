"""The LiteLLM guardrail's hook, called as the proxy calls it, on requests that meet a review."""

import asyncio
import json
from importlib import import_module

import pytest

from tests.support import dialects
from tests.support.demur import chat_body
from tests.support.reviews import RULED, TOOLS, rule


@pytest.fixture
def reviewer(rig):
    return rig.start(**RULED, retries=1)


@pytest.fixture
def judge(rig, reviewer):
    """Gives the tool that the client is told to call, or the refusal."""
    # Demur's own import comes first, so that litellm downloads nothing.
    litellm = import_module("router.upstream.litellm_isolation").litellm
    proxy, library = import_module("litellm.proxy._types"), import_module("demur.litellm")
    guardrail = library.Guardrail(str(rig.folder / "demur.yaml"), event_hook="post_call")
    sent = {"url": "http://127.0.0.1/v1/chat/completions", "headers": {}}

    def judge(auth=None, **fields):
        key = proxy.UserAPIKeyAuth(**auth or {"api_key": "sk-shop"})
        data = chat_body("Refund order 7", tools=TOOLS, proxy_server_request=sent, **fields)
        call = {"id": "c0", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
        choice = {"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        reply = litellm.ModelResponse(choices=[choice])
        hook = guardrail.async_post_call_success_hook(data, key, reply)
        try:
            return asyncio.run(hook).choices[0].message.tool_calls[0].function.name
        except proxy.ProxyException as refusal:
            return refusal.to_dict()

    yield judge
    guardrail._gate.thread.close()


def test_a_rejection_goes_back_to_the_model_with_its_note(rig, reviewer, judge):
    rig.upstream.script(None, dialects.reply("chat", "", [("look", "{}")]))
    rule(reviewer, judge()["review_id"], "reject", note="Look it up first.").raise_for_status()
    assert judge() == "look"
    assert rig.upstream.asked == ["small"]
    assert "Look it up first." in json.dumps(rig.upstream.calls[0].body)


@pytest.mark.parametrize(
    "caller",
    [
        lambda name: {"user": name},
        lambda name: {"prompt_cache_key": name},
        lambda name: {"metadata": {"user_id": name}},
        lambda name: {"auth": {"user_id": name}},
    ],
    ids=["user", "prompt_cache_key", "metadata", "a token and no key"],
)
def test_an_approval_reaches_no_other_user(reviewer, judge, caller):
    rule(reviewer, judge(**caller("ann"))["review_id"], "approve").raise_for_status()
    assert judge(**caller("bob"))["review_status"] == "pending"
    assert judge(**caller("ann")) == "refund"
