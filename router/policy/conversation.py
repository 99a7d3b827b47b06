"""What was said before an answer, the same from every protocol and from records.

Nothing is read until it is asked for, so a route that needs none of this pays next to nothing.
"""

import re
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from itertools import islice
from typing import Any

from router.policy.answer import ToolCall
from router.policy.json_values import NOT_JSON, leaves, parse_json
from router.policy.lookup import Passage, SearchText
from router.policy.words import fold
from router.value import cached_property, value_object

_OPENING = 240
"""How much of a result is read to tell how the call went."""
_MAX_ERROR_LENGTH = 4000
_MAX_ECHOES = 50
_FAILED = re.compile(
    r"""^[^\w{]*(?:\w*(?:error|exception)\b|traceback|fail(?:ed|ure)\b|fatal\b|invalid\b"""
    r"""|unable\ to|could\ not|cannot\b"""
    r"""|(?:fehler|erreur|erro|errore|fout|błąd|hata)\b|ошибка|错误|エラー|오류)"""
    r"""|^\W*tool\b[^\n]{0,60}\b(?:error|failed)\b|^\W*<tool_use_error>|^an\ error\ occurred"""
    r"""|^\[?\{[^{\[]*["'](?:errors?|is_?error)["']\s*:\s*(?!\s|null|none|false|0|""|''|\[\]|\{\})"""
    r"""|^\[?\{[^{\[]*["'](?:success|ok)["']\s*:\s*false"""
    r"""|^\[?\{[^{\[]*["']status["']\s*:\s*["']error"""
    r"""|^[^\n{\[]{0,80}\b(?:not\ (?:found|provided|valid|allowed)|does\ not\ exist|timed\ out"""
    r"""|(?:permission|access)\ denied|no\ such\ \w+)\b""",
    re.VERBOSE,
)
_EMPTY = re.compile(
    r"""(?:[\s\[\]{}"',:]|null|none|\b0\b|"\w+"\s*:)*\Z"""
    r"""|\W*(?:no|0)\ (?:\w+\ ){0,3}(?:found|results?|match\w*)\b|\W*nothing\ found""",
    re.VERBOSE,
)


class Role(StrEnum):
    """Who wrote a message. The values are the roles of Chat Completions."""

    INSTRUCTIONS = "system"
    PERSON = "user"
    MODEL = "assistant"
    RESULT = "tool"


CONTEXT = (Role.INSTRUCTIONS, Role.PERSON, Role.RESULT)
"""What a model is given, as against what it wrote itself."""


class ResultKind(StrEnum):
    """How a call went, as far as its result shows."""

    OK = "ok"
    EMPTY = "empty"
    FAILED = "failed"


@value_object
class Message:
    """One turn of a conversation."""

    role: Role
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_ids: tuple[str, ...] = ()
    """The id of each call, or for a result the id of the call that it answers. Any may be ""."""
    is_error: bool = False
    """The protocol marks this result as an error."""
    has_images: bool = False
    hosted: str = ""
    """In a model's turn, the results of tools that the provider ran itself."""


class AnsweredCall:
    """An earlier call and its result."""

    def __init__(self, call: ToolCall, position: int) -> None:
        self.call = call
        self.position = position
        """Of the message that made the call."""
        self.result: Message | None = None
        self.result_position = position

    @cached_property
    def outcome(self) -> ResultKind:
        return ResultKind.EMPTY if self.result is None else outcome_of(self.result)

    @cached_property
    def arguments(self) -> frozenset[tuple[str, str]]:
        return _arguments(self.call)


class Conversation:
    """The messages before an answer, one for each turn of the request."""

    __slots__ = ("_history", "_length")

    def __init__(self, read: Callable[[], Iterable[Message]]) -> None:
        """`read` is called once, when a message is first needed."""
        self._history = _History(read)
        self._length: int | None = None

    def prefix(self, length: int) -> "Conversation":
        """A view of the first messages, which shares this one's text and indexes.

        Read from Chat Completions, `prefix(n)` is the conversation of `messages[:n]`.
        """
        view = object.__new__(Conversation)
        view._history = self._history
        view._length = length if self._length is None else min(length, self._length)
        return view

    def __len__(self) -> int:
        whole = len(self._history.messages)
        return whole if self._length is None else min(whole, self._length)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Message]:
        return islice(self._history.messages, len(self))

    def __getitem__(self, position: int) -> Message:
        return self._history.messages[range(len(self))[position]]

    def written_by(self, role: Role) -> Passage:
        """All of one role's text, to search. What a failed call only echoes is left out."""
        return self._history.text_of(role).first(len(self))

    def exchanges(self) -> list[AnsweredCall]:
        """The calls that have had their results, in order."""
        length = len(self)
        return [each for each in self._history.exchanges if each.result_position < length]

    def repeats(self, call: ToolCall) -> list[AnsweredCall]:
        """The earlier calls of this tool with these arguments, however spaced or ordered."""
        same_tool = [each for each in self.exchanges() if each.call.name == call.name]
        arguments = _arguments(call) if same_tool else None
        alike = [each for each in same_tool if each.arguments == arguments]
        # To mend a value's case or type, as an error may ask, is to make another call.
        exact = parse_json(call.arguments or "{}") if alike else None
        return [each for each in alike if parse_json(each.call.arguments or "{}") == exact]

    def last_spoke(self, role: Role) -> int:
        """The position of a role's latest message that is not blank, or -1."""
        messages = self._history.messages
        for position in reversed(range(len(self))):
            if messages[position].role is role and messages[position].text.strip():
                return position
        return -1

    def messages(self) -> list[dict[str, Any]]:
        """The conversation in Chat Completions form, as text. An image reads `[image]`."""
        written: list[dict[str, Any]] = []
        for message in self:
            text = f"{message.text}\n[image]".lstrip() if message.has_images else message.text
            if message.role is Role.RESULT:
                written.append(_result(message, marked_text(text, is_error=message.is_error)))
                continue
            # Responses has an item for each call, where the others have one message.
            joins = message.calls and not text and written and written[-1]["role"] == "assistant"
            if not joins and (text or message.calls):
                written.append({"role": message.role.value, "content": text or None})
            for call, call_id in zip(message.calls, message.call_ids, strict=True):
                function = {"name": call.name, "arguments": call.arguments}
                entry = {"id": call_id, "type": "function", "function": function}
                written[-1].setdefault("tool_calls", []).append(entry)
            if message.hosted:
                written.append(_result(message, message.hosted))
        return written


def _result(message: Message, content: str) -> dict[str, Any]:
    return {"role": "tool", "tool_call_id": next(iter(message.call_ids), ""), "content": content}


def outcome_of(result: Message) -> ResultKind:
    """Tell a failure from how the result opens, unless the protocol marks it."""
    opening = result.text[:_OPENING].strip().lower()
    if result.is_error or _FAILED.match(opening):
        return ResultKind.FAILED
    is_short = len(result.text) <= _OPENING and not result.has_images
    return ResultKind.EMPTY if is_short and _EMPTY.match(opening) else ResultKind.OK


def marked_text(text: str, *, is_error: bool) -> str:
    """A result's text for Chat Completions, which has no other way to mark an error."""
    if is_error and outcome_of(Message(Role.RESULT, text)) is not ResultKind.FAILED:
        return f"Error: {text}"
    return text


class _History:
    """The messages and their indexes, which all of a conversation's prefixes share."""

    def __init__(self, read: Callable[[], Iterable[Message]]) -> None:
        self._read = read
        self._texts: dict[Role, SearchText] = {}

    @cached_property
    def messages(self) -> list[Message]:
        return list(self._read())

    @cached_property
    def exchanges(self) -> list[AnsweredCall]:
        answered: list[AnsweredCall] = []
        # By id. Ids may be missing or used again, and then order decides.
        waiting: OrderedDict[str, deque[AnsweredCall]] = OrderedDict()
        for position, message in enumerate(self.messages):
            if message.role is Role.RESULT:
                call_id = message.call_ids[0] if message.call_ids else ""
                if call_id not in waiting:
                    call_id = next(iter(waiting), call_id)
                if queue := waiting.get(call_id):
                    exchange = queue.popleft()
                    exchange.result, exchange.result_position = message, position
                    answered.append(exchange)
                    if not queue:
                        del waiting[call_id]
                continue
            if message.role is Role.PERSON and message.text:
                # A call that was left unanswered must not take a later one's result.
                waiting.clear()
            for call, call_id in zip(message.calls, message.call_ids, strict=True):
                waiting.setdefault(call_id, deque()).append(AnsweredCall(call, position))
        return answered

    def text_of(self, role: Role) -> SearchText:
        if role not in self._texts:
            texts = [each.text if each.role is role else "" for each in self.messages]
            self._texts[role] = SearchText(self._results(texts) if role is Role.RESULT else texts)
        return self._texts[role]

    def _results(self, texts: list[str]) -> list[str]:
        for exchange in self.exchanges:
            position = exchange.result_position
            if len(texts[position]) <= _MAX_ERROR_LENGTH and exchange.outcome is not ResultKind.OK:
                texts[position] = _without_echoes(texts[position], exchange)
        return [text or each.hosted for text, each in zip(texts, self.messages, strict=True)]


def _without_echoes(text: str, exchange: AnsweredCall) -> str:
    """An error such as "order X not found" is no source for X."""
    text = fold(text)
    for _, value in sorted(exchange.arguments)[:_MAX_ECHOES]:
        if len(value) > 2:
            text = text.replace(fold(value), " ")
    return text


def _arguments(call: ToolCall) -> frozenset[tuple[str, str]]:
    parsed = parse_json(call.arguments or "{}")
    return frozenset([("", call.arguments.strip())] if parsed is NOT_JSON else leaves(parsed))
