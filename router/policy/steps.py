"""Measure a step against its conversation: how the run has gone, and what backs its calls.

A profile reads these signals if its records have more than one message. An error that echoes a
value is no source for it.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from router.policy.answer import Answer
from router.policy.conversation import AnsweredCall, Conversation, ResultKind, Role
from router.policy.lookup import SearchText
from router.policy.provenance import MAX_VALUES, Argument, Kind, Source, Sources
from router.policy.schema_fit import declared_path
from router.policy.support import NEGATIONS, Support, read_support
from router.policy.task import Task, Tool, clip
from router.policy.tool_names import ResolvedCall, resolve_calls
from router.policy.words import STEM, fold
from router.value import cached_property

_MAX_CALLS = 16
_MAX_EXCHANGES = 50
"""How far back a run's calls are read."""
_MAX_NAME_LENGTH = 100
_MAX_TOOLS = 256
_MAX_MENTIONS = 20

_NAME_WORD = re.compile(r"[A-Z]?[^\W\dA-Z_]{3,}|[A-Z]{3,}(?![a-z])")
_PATH_INDEX = re.compile(r"\[\d+]")
_CLAUSE_END = re.compile(r"[.!?;\n]")
_FORBIDS = re.compile(
    rf"(?<!will )(?<!does )\b(?:{NEGATIONS.replace(' ', '|')}|forbidden|prohibited)\b"
    r"(?: (?:ever|be|to|from|allowed|permitted|call|use|the|any|a)\b)* \W?\Z"
)
_IS_FORBIDDEN = re.compile(
    r"\w*(?: \w+){0,2} (?:is|are) (?:\w+ )?(?:forbidden|prohibited|not allowed|not permitted)\b"
)
_CONDITION = re.compile(r"\b(?:if|unless|without|before|after|until|when|except|that|which)\b")


class Step:
    """An answer in its conversation. Each measure is computed when it is first read."""

    def __init__(self, task: Task, conversation: Conversation, answer: Answer) -> None:
        self._task, self._conversation, self._answer = task, conversation, answer
        self._sources = Sources(task)

    @cached_property
    def support(self) -> Support:
        return read_support(self._answer.text or "", self._conversation, self._sources)

    @cached_property
    def exchanges(self) -> list[AnsweredCall]:
        """The run's latest calls, with their results."""
        return self._conversation.exchanges()[-_MAX_EXCHANGES:]

    def person_turns(self) -> int:
        return sum(each.role is Role.PERSON and bool(each.text) for each in self._conversation)

    def share_of_results(self, outcome: ResultKind) -> float:
        return _share([each.outcome is outcome for each in self.exchanges])

    def last_result_was(self, outcome: ResultKind) -> bool:
        """Of calls that were made together, any one counts."""
        later = None
        for each in reversed(self.exchanges):
            if later and later.position > each.result_position:
                break
            if each.outcome is outcome:
                return True
            later = each
        return False

    def past_repeats(self) -> int:
        return len(self.exchanges) - len({each.call for each in self.exchanges})

    def tools(self) -> dict[str, float]:
        """The offered tools that the answer calls."""
        return {call.name[:_MAX_NAME_LENGTH]: 1 for call in self._calls if call.tool}

    def previous_tool(self) -> dict[str, float]:
        last = resolve_calls(self._task, [each.call for each in self.exchanges[-1:]])
        return {call.name[:_MAX_NAME_LENGTH]: 1 for call in last if call.tool}

    def share_from(self, source: Source) -> float:
        return _share([each.source is source for each in self._copied])

    def has_id_from(self, *sources: Source) -> bool:
        return any(each.kind is Kind.ID and each.source in sources for each in self._copied)

    def kinds_not_found(self) -> dict[str, float]:
        """Ids aside, which have a signal of their own."""
        lacking = (each for _, each in self._arguments if each.source is Source.NOWHERE)
        return {each.kind.value: 1 for each in lacking if each.kind is not Kind.ID}

    def arguments_not_found(self) -> dict[str, float]:
        """As `tool.path`. A key that the tool does not declare may be content, and reads `*`."""
        return {
            f"{call.name}.{_declared(each.path, call.tool)}"[: 2 * _MAX_NAME_LENGTH]: 1
            for call, each in self._arguments
            if call.tool and each.source is Source.NOWHERE and each.kind is not Kind.PROSE
        }

    def share_just_said(self) -> float:
        """Of the values, those in the last thing that the person or the model said."""
        position = self._conversation.last_spoke(Role.MODEL)
        proposal = clip(self._conversation[position].text) if position >= 0 else ""
        said = SearchText([proposal, self._task.text]).whole()
        return _share([said.has(fold(each.value)) for each in self._copied], empty=1)

    def repeats_call(self) -> bool:
        return any(self._conversation.repeats(each.call) for each in self._calls)

    def tool_failed_before(self) -> bool:
        names = {each.call.name for each in self._calls}
        return any(e.call.name in names and e.outcome is ResultKind.FAILED for e in self.exchanges)

    def repeats_target(self) -> bool:
        """Whether a tool is called again on the same ids, whatever its other arguments."""
        for call in self._calls:
            ids = {
                a.value.casefold() for c, a in self._arguments if c is call and a.kind is Kind.ID
            }
            earlier = (each for each in self.exchanges if each.call.name == call.call.name)
            if ids and any(ids <= {value for _, value in each.arguments} for each in earlier):
                return True
        return False

    def asked_for(self) -> float:
        """The least share of a called tool's name that the person used.

        A word counts for less the more tools have it, so "delete" says more than "calendar".
        """
        person = self._conversation.written_by(Role.PERSON)
        uses = Counter(stem for tool in self._task.tools[:_MAX_TOOLS] for stem in _stems(tool.name))
        shares = []
        for call in self._calls:
            weights = {stem: 1 / max(uses[stem], 1) for stem in _stems(call.name)}
            used = sum(weight for stem, weight in weights.items() if person.has_stem(stem))
            shares.append(used / sum(weights.values()) if weights else 0.0)
        return min(shares)

    def is_forbidden(self) -> bool:
        """Whether the instructions rule a called tool out in so many words, with no condition."""
        instructions = self._conversation.written_by(Role.INSTRUCTIONS)
        for name in {call.name for call in self._calls}:
            for verb in _stems(name)[:1]:
                for start in islice(instructions.word_starts(verb), _MAX_MENTIONS):
                    before = _CLAUSE_END.split(instructions.around(start, 120, 0))[-1]
                    after = _CLAUSE_END.split(instructions.around(start, 0, 120))[0]
                    forbids = _FORBIDS.search(before) or _IS_FORBIDDEN.match(after)
                    if forbids and not _CONDITION.search(before + after):
                        return True
        return False

    @cached_property
    def _calls(self) -> Sequence[ResolvedCall]:
        return resolve_calls(self._task, self._answer.tool_calls[:_MAX_CALLS])[:_MAX_CALLS]

    @cached_property
    def _arguments(self) -> list[tuple[ResolvedCall, Argument]]:
        every = ((c, each) for c in self._calls for each in self._sources.arguments(c.call))
        return list(islice(every, MAX_VALUES))

    @cached_property
    def _copied(self) -> list[Argument]:
        """The values that a model should take from somewhere, rather than compose."""
        return [each for _, each in self._arguments if each.kind is not Kind.PROSE]


def _share(marks: Sequence[bool], empty: float = 0.0) -> float:
    return sum(marks) / len(marks) if marks else empty


def _stems(name: str) -> list[str]:
    """Of the words in a tool's name, less any server's prefix as in `mcp__shop__refund`."""
    words = _NAME_WORD.findall(name[:_MAX_NAME_LENGTH].rpartition("__")[2])
    return [word.casefold()[:STEM] for word in words]


def _declared(path: str, tool: Tool) -> str:
    return declared_path(_PATH_INDEX.sub("", path), tool.parameters or {}) or "*"
