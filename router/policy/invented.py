"""Find the ids and addresses in a call that the model can only have made up.

A model rightly composes much that the conversation does not hold: paths, names, dates, sums, text,
and ids for what it creates. So a value is suspect only if it must refer to something that exists.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from router.policy.conversation import Conversation, ResultKind, Role
from router.policy.lookup import Passage, SearchText
from router.policy.provenance import Argument, Kind, Source, Sources
from router.policy.task import Task
from router.policy.tool_names import ResolvedCall, name_words
from router.policy.words import fold
from router.value import cached_property

# By the last word of an argument's name, without a plural's "s".
_ID_NAMES = frozenset(["id", "uid", "uuid", "guid", "sku", "iban", "phone", "zip"])
_NUMBERED_NAMES = frozenset(["number", "no", "account", "reference"])
_COMPOSED_NAMES = re.compile(
    r"name|title|label|slug|tag|branch|path|file|filename|dir|directory|folder|url|uri|host|key"
    r"|query|pattern|regex|command|cmd|arg|script|content|text|body|message|subject|string|str"
    r"|description|summary|comment|note|format|encoding|version|model|color|colour|password"
)
# By any word of it.
_CHOSEN_NAMES = re.compile(r"idempotency|correlation|trace|nonce|session|shell|model|version")
_CREATING_VERBS = frozenset(["create", "new", "register", "insert", "write", "define"])

_EMAIL = re.compile(r"(?<![\w.+'/-])\w[\w.+'-]{0,63}@(?:[\w-]{1,63}\.){1,6}[^\W\d_]{2,}(?![\w:/])")
_PHONE = re.compile(r"\+?[\d ().-]{9,22}")
_TOKEN = re.compile(r"#?[^\W_]+(?:[-_.:][^\W_]+)*")
_SERIAL = re.compile(
    r"#?[A-Z]{1,6}[-_]?(?!(?:19|20)\d\d\Z)\d{4,}[A-Z\d-]*"  # ORD-58213, but not FY2024.
    r"|[a-z]+(?:_[a-z]+)?_(?!20\d{4})\d{5,}"  # credit_card_5634230
    r"|[A-Z]{2}\d\d[A-Z\d]{11,30}"  # An IBAN.
)
_PLACEHOLDER = re.compile(r"[<{]|(?:^|[_-])(?:id|your|unknown|placeholder)(?:[_-]|\Z)", re.I)
_DIGITS = re.compile(r"\d+")
_MIN_SERIAL_DIGITS = 5


class InventedValues:
    """Looks at the calls that answer one task."""

    def __init__(self, task: Task, conversation: Conversation) -> None:
        self._conversation = conversation
        self._sources = Sources(task)

    def in_call(self, call: ResolvedCall) -> Iterator[Argument]:
        for argument in self._sources.arguments(call.call):
            if argument.source is not Source.NOWHERE or argument.kind is Kind.PROSE:
                continue
            name = name_words(_own_name(argument.path)) or [""]
            if _COMPOSED_NAMES.fullmatch(name[-1].removesuffix("s")):
                continue
            if addresses := _EMAIL.findall(argument.value):
                unknown = (each for each in addresses if self._sources.of(each) is Source.NOWHERE)
                yield from (replace(argument, value=a) for a in unknown if not self._was_told(a))
            elif (
                _is_reference(argument, name)
                and not _is_minted(argument, name, call.name)
                and not self._is_derived(argument.value)
            ):
                yield argument

    def _is_derived(self, value: str) -> bool:
        """Whether it dresses up a number that the person gave, or has been used with success."""
        runs = [run.lstrip("0") for run in _DIGITS.findall(value)]
        number = runs[0] if len(runs) == 1 else ""
        return (
            (len(number) > 1 and self._sources.of(number, Kind.NUMBER) is Source.PERSON)
            or self._was_told(value)
            or self._accepted.has(fold(value))
        )

    def _was_told(self, value: str) -> bool:
        """Some clients drop old tool results, and keep only what the model said of them."""
        exchanges, end = self._conversation.exchanges(), self._conversation.last_spoke(Role.PERSON)
        before = self._conversation.prefix(min(exchanges[0].position, end) if exchanges else end)
        return end > 0 and before.written_by(Role.MODEL).has(fold(value))

    @cached_property
    def _accepted(self) -> Passage:
        """The arguments of the earlier calls that went well."""
        exchanges = self._conversation.exchanges()
        return SearchText(
            [e.call.arguments for e in exchanges if e.outcome is ResultKind.OK]
        ).whole()


def _own_name(path: str) -> str:
    """`ids` for `order.ids[2]`."""
    return path.rpartition(".")[2].partition("[")[0]


def _is_reference(argument: Argument, name: list[str]) -> bool:
    """Whether its form and its name say that it picks out one thing, as "primary" does not."""
    value, last = argument.value, name[-1].removesuffix("s")
    digits = sum(map(str.isdigit, value))
    if argument.kind is Kind.NUMBER:
        is_numbered = last in _NUMBERED_NAMES and name[0] not in ("number", "numbers", "line")
        return is_numbered and value.isdigit() and digits >= _MIN_SERIAL_DIGITS
    if argument.kind is not Kind.ID:
        return False
    if _PHONE.fullmatch(value) and not _TOKEN.fullmatch(value):
        return True
    if last not in _ID_NAMES and last not in _NUMBERED_NAMES:
        return bool(_SERIAL.fullmatch(value))
    is_code = digits > 0 or (len(value) > 5 and value.isalpha() and value.isupper())
    return bool(_PLACEHOLDER.search(value) or (is_code and _TOKEN.fullmatch(value)))


def _is_minted(argument: Argument, name: list[str], tool: str) -> bool:
    """Whether it is the model's to choose: the id of what it creates, or of an item in its list."""
    if any(map(_CHOSEN_NAMES.fullmatch, name)):
        return True
    if argument.path.endswith("].id") and sum(map(str.isdigit, argument.value)) <= 2:
        return True
    words = name_words(tool)
    is_its_own = name in (["id"], ["uuid"], [*words[-1:], "id"], [*words[-1:], "number"])
    return is_its_own and not _CREATING_VERBS.isdisjoint(words)
