"""Read the task, the history and the ties from a conversation's turns.

Each codec's `read_turns` is the only reader of its protocol's conversation. Everything else works
from the turns, so that the three protocols give the same task for the same conversation.

A tie is an affinity key: a digest of state, such as a signature or a stored response's id, that
only the deployment which made it can use. Ties are stored, so their form must not change. A tie
does not name its protocol, so it survives a gateway's translation.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import takewhile

from router.policy.answer import ToolCall
from router.policy.confidence import Mention, QuotedFigures, find_mention
from router.policy.conversation import Conversation, Message, Role
from router.policy.task import Task, Tool, clip
from router.wire.body import well_formed, write_body
from router.wire.codec import History, Json, RequestedSignals, Speaker, Turn, text_field
from router.wire.fields import allowed_by, dig, forces_call, objects_in

SPEAKERS: dict[str, Speaker] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "model",
}
_ROLES: dict[Speaker, Role] = {
    "system": Role.INSTRUCTIONS,
    "user": Role.PERSON,
    "model": Role.MODEL,
    "tool": Role.RESULT,
}
_REQUESTERS = ("system", "user")
_DOCUMENTS = ("document", "search_result")
HELD_TURNS = Turn("system", placeholder="The provider holds the earlier turns")
"""Stands where a request leaves out the turns of a stored response."""
STORED_HISTORY: Json = {"role": "system", "name": "stored_history", "content": ""}
"""Opens the messages of a record whose request left out turns that the provider held."""
# What an agent's harness adds to a user's turn.
_INJECTED_TAGS = (
    "system-reminder",
    "system_reminder",
    "environment_context",
    "environment_details",
    "ide_opened_file",
    "local-command-caveat",
    "local-command-stdout",
)
_INJECTED = re.compile(f"<({'|'.join(_INJECTED_TAGS)})>")


def mention_in(turns: Sequence[Turn]) -> Mention:
    """What the instructions and the person say of a confidence line. A tool's result has no say."""
    return find_mention([turn.text for turn in turns if turn.speaker in _REQUESTERS])


def signals_to_add(
    read_turns: Callable[[], Sequence[Turn]], *, logprobs: bool, confidence_line: bool
) -> RequestedSignals:
    """Only a conversation's opening can keep the instruction out, so every turn has it or none."""
    if not confidence_line:
        return RequestedSignals(logprobs)
    turns = read_turns()
    if not mention_in(turns).asks:
        return RequestedSignals(logprobs, confidence_line=True)
    opening = list(takewhile(lambda turn: turn.speaker in _REQUESTERS, turns))
    if mention_in(opening).asks:
        return RequestedSignals(logprobs)
    *earlier, latest = [turn.text for turn in turns if turn.speaker in _REQUESTERS]
    is_clients = find_mention([latest]).asks or find_mention(earlier, questions=False).asks
    return RequestedSignals(logprobs, not is_clients, is_clients)


def task_of(
    turns: Sequence[Turn],
    tools: Iterable[Tool],
    schema: Json | None,
    choice: object,
    *,
    is_stored: bool = False,
) -> Task:
    """`choice` is `tool_choice`. Pass `is_stored` where the provider holds further turns."""
    said, continues, length, any_images = [], False, 0, False
    for turn in turns:
        speaker, text, has_images = turn.speaker, turn.text, turn.has_images
        length += len(text) + turn.other_length
        any_images |= has_images
        if speaker == "user":
            if words := own_words(text):
                said.append(clip(words))
            continues = continues and not (words or has_images)
        elif speaker != "system":
            continues = True
    offered = tuple(tools)
    mention = mention_in(turns)
    return Task(
        text=well_formed(said.pop()) if said else "",
        tools=offered,
        schema=schema,
        needs_tool_call=forces_call(choice),
        allowed_tools=allowed_by(choice),
        has_images=any_images,
        mentions_confidence=mention.asks,
        dictates_confidence=mention.dictates,
        quoted_confidences=QuotedFigures([t.text for t in turns if t.speaker == "tool"]),
        earlier=well_formed(clip("\n".join(said))),
        continues=continues,
        length=length + _tools_length(offered),
        conversation=None if is_stored else Conversation(lambda: map(_message, turns)),
    )


def extend_task(task: Task, later: Task) -> Task:
    """The task once more turns are added. `later` is theirs alone, and opens with the model's."""
    said = [text for text in (task.earlier, task.text, later.earlier) if text]
    return replace(
        task,
        text=later.text or task.text,
        earlier=clip("\n".join(said)) if later.text else task.earlier,
        continues=later.continues,
        length=task.length + later.length,
        has_images=task.has_images or later.has_images,
        mentions_confidence=task.mentions_confidence or later.mentions_confidence,
        dictates_confidence=task.dictates_confidence or later.dictates_confidence,
        quoted_confidences=task.quoted_confidences.followed_by(later.quoted_confidences),
    )


def _message(turn: Turn) -> Message:
    role, text, hosted = _ROLES[turn.speaker], turn.text, turn.hosted
    if role is not Role.MODEL:
        if isinstance(turn.content, list):
            text = "\n".join(_texts_in(turn.content)) or text
        answers = (_as_id(turn.call_id),) if role is Role.RESULT else ()
        return Message(role, well_formed(text), (), answers, turn.is_error, turn.has_images)
    if isinstance(turn.content, list):
        hosted = [part for part in objects_in(turn.content) if "tool_use_id" in part]
    calls = [ToolCall(_as_id(c.name), well_formed(as_text(c.arguments))) for c in turn.calls]
    ids = [_as_id(call.id) for call in turn.calls]
    results = well_formed("\n".join(_texts_in(hosted))) if hosted else ""
    return Message(role, well_formed(text), tuple(calls), tuple(ids), hosted=results)


def _texts_in(parts: object, depth: int = 3) -> Iterator[str]:
    """The text of content parts, with that of the documents and search results among them."""
    if isinstance(parts, str):
        yield parts
    for part in objects_in(parts) if depth else ():
        if text := text_field(part, "text"):
            yield text
        elif dig(part, "source", "type") == "text":
            yield text_field(part["source"], "data") or ""
        else:
            yield from _texts_in(part.get("content") or dig(part, "source", "content"), depth - 1)


def parts_with_documents(content: object) -> list[Json]:
    """Content as text parts and plain documents, which read back alike. Empty if it has none.

    A document is context for an answer, but no part of what the person asked.
    """
    parts: list[Json] = []
    for part in objects_in(content):
        if text := text_field(part, "text"):
            parts.append({"type": "text", "text": text})
        elif text := document_text(part):
            source = {"type": "text", "media_type": "text/plain", "data": text}
            parts.append({"type": "document", "source": source})
    return parts if any(part["type"] == "document" for part in parts) else []


def document_text(part: Json) -> str:
    """The text of a document or a search result. Empty for any other part, and for a PDF."""
    return "\n".join(_texts_in([part])) if part.get("type") in _DOCUMENTS else ""


def _as_id(value: object) -> str:
    return well_formed(value) if isinstance(value, str) else ""


def as_text(arguments: object) -> str:
    """A call's arguments as text, whether they come as text or as JSON."""
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else write_body(arguments).decode()


def history_of(turns: Iterable[Turn], ties: tuple[str, ...], *, is_stored: bool = False) -> History:
    """Identify the run by its opening. It reads no further than the model's first turn."""
    opening, is_open, has_spoken = hashlib.sha256(), True, is_stored
    for turn in turns:
        speaker, text = turn.speaker, turn.text
        if speaker not in ("system", "user"):
            has_spoken = True
            break
        # A harness may open every run with the same turn, and rewrite its own text as it goes.
        if is_open and (words := own_words(text) if speaker == "user" else text):
            opening.update(f"{speaker} {len(words)} ".encode())
            for start in range(0, len(words), 2**20):  # So that a huge text is never copied whole.
                opening.update(words[start : start + 2**20].encode(errors="replace"))
            is_open = speaker != "user"
    return History(opening.digest(), not has_spoken, is_stored, ties)


def length_of(value: object) -> int:
    """The characters in a call's arguments, whether they come as text or as JSON."""
    if isinstance(value, str):
        return len(value)
    return 0 if value is None else len(write_body(value))


def _tools_length(tools: Sequence[Tool]) -> int:
    schemas = [tool.parameters for tool in tools if tool.parameters is not None]
    # Written as one list, which is far quicker, less its brackets and commas.
    written = length_of(schemas) - len(schemas) - 1 if schemas else 0
    return written + sum([len(tool.name) + len(tool.description) for tool in tools])


def own_words(text: str) -> str:
    """What the person wrote in a user's turn, which may be nothing."""
    if "<" not in text:  # Many times quicker than the pattern.
        return text.strip()
    kept, start = [], 0
    # Looking only once for a closing tag that is not there keeps this linear.
    unclosed = set()
    for opening in _INJECTED.finditer(text):
        tag = opening[1]
        if opening.start() < start or tag in unclosed:
            continue
        closing = f"</{tag}>"
        end = text.find(closing, opening.end())
        if end < 0:
            unclosed.add(tag)
        else:
            kept.append(text[start : opening.start()])
            start = end + len(closing)
    return " ".join([*kept, text[start:]]).strip()


def stored_tie(state_id: str) -> str:
    """The tie for the id of a response, item, conversation or container that an upstream keeps."""
    return _tie("stored", state_id)


def stored_ties(*ids: object) -> list[str]:
    """The ties for those of these values that are ids."""
    return [stored_tie(value) for value in ids if value and isinstance(value, str)]


def signature_ties(*signatures: object) -> list[str]:
    """The ties for those of these values that are signatures or ciphertext."""
    return [_tie("sealed", each) for each in signatures if each and isinstance(each, str)]


def is_signature(tie: str) -> bool:
    return tie.startswith("sealed:")


def latest_first(ties: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(reversed(list(ties))))


def _tie(kind: str, value: str) -> str:
    return f"{kind}:{hashlib.sha256(value.encode(errors='replace')).hexdigest()[:32]}"
