"""What a signal is given to read: an answer and its task, parsed once."""

from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple, cast

from router.policy.agreement import NormalizedAnswer, normalize_calls, normalize_text
from router.policy.answer import Answer, ToolCall
from router.policy.arrays import Hashes
from router.policy.classifier import Regression
from router.policy.conversation import Conversation
from router.policy.json_values import NOT_JSON, leaves, parse_json
from router.policy.schema_fit import fits
from router.policy.steps import Step
from router.policy.task import Task, Tool
from router.policy.terms import answer_terms, relevance
from router.policy.tool_names import resolve_calls
from router.value import cached_property

_MAX_VALUES = 50


class CallFacts(NamedTuple):
    """What one pass over an answer's tool calls finds."""

    violates_schema: bool
    ungrounded_share: float
    optional_arguments: int
    min_relevance: float


class Observation:
    """An answer and its task, with the parsing that several signals share done once."""

    def __init__(self, task: Task, answer: Answer, wording: Regression | None) -> None:
        self.task, self.answer, self.wording = task, answer, wording
        self.text, self.calls = answer.text or "", answer.tool_calls
        self.normalized: NormalizedAnswer | None = None
        self.terms: Hashes | None = None
        if self.calls:
            _, self.terms = answer_terms(" ".join(f"{c.name} {c.arguments}" for c in self.calls))
            self.normalized = normalize_calls(self.calls)
        elif answer.text is not None:
            tokens, self.terms = answer_terms(answer.text)
            self.normalized = normalize_text(task, answer.text, tokens)

    @property
    def canonical(self) -> str | None:
        return self.normalized.canonical if self.normalized else None

    @cached_property
    def call_facts(self) -> CallFacts:
        return _call_facts(self.task, self.calls)

    @cached_property
    def step(self) -> Step:
        """For the groups that need a conversation."""
        return Step(self.task, cast(Conversation, self.task.conversation), self.answer)


def _call_facts(task: Task, calls: tuple[ToolCall, ...]) -> CallFacts:
    asked = task.text.casefold()
    misfit, optional, least_relevant = False, 0, 1.0
    values: list[str] = []
    for resolved in resolve_calls(task, calls):
        # Most clients cannot run a call that is prefixed or wrapped.
        call, tool = resolved.call, resolved.tool if resolved.as_offered else None
        arguments = parse_json(call.arguments or "{}")
        if tool is None or (tool.parameters and not fits_schema(arguments, tool.parameters)):
            misfit = True
        if tool is not None and isinstance(arguments, dict):
            optional += len(arguments.keys() - _required(tool))
            least_relevant = min(least_relevant, relevance(tool, asked))
            values += [leaf for _, leaf in islice(leaves(arguments), _MAX_VALUES)]
    # A value that the person never gave was derived, looked up or made up.
    values = [value for value in values[:_MAX_VALUES] if value not in ("true", "false")]
    ungrounded = sum(value not in asked for value in values) / max(len(values), 1)
    return CallFacts(misfit, ungrounded, optional, least_relevant)


def fits_schema(value: Any, schema: Mapping[str, Any]) -> bool:
    return value is not NOT_JSON and fits(value, schema)


def _required(tool: Tool) -> set[str]:
    required = (tool.parameters or {}).get("required")
    return set(map(str, required)) if isinstance(required, list) else set()
