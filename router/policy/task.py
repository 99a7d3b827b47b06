"""A request as the policy sees it, whichever protocol or record it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

from router.policy.arrays import Floats
from router.policy.confidence import QuotedFigures
from router.value import value_object

if TYPE_CHECKING:
    from router.policy.conversation import Conversation

HEAD = 2000
TAIL = 2000
_NO_QUOTES = QuotedFigures()


@value_object
class Tool:
    """A tool that a request offers."""

    name: str
    description: str = ""
    parameters: Mapping[str, Any] | None = None


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Embedding:
    """A request's vectors from a sentence encoder."""

    encoder: str
    """A digest of the files of the encoder that made it."""
    alone: Floats
    in_context: Floats
    """Of the last turn with those before it, where it may be a follow-up. Otherwise `alone`."""


@value_object
class Task:
    """What the policy reads of one request."""

    text: str
    """The last thing that a person asked, clipped."""
    tools: tuple[Tool, ...] = ()
    schema: Mapping[str, Any] | None = None
    """The JSON Schema that the answer must fit. Empty when any JSON object will do."""
    needs_tool_call: bool = False
    has_images: bool = False
    mentions_confidence: bool = False
    """The request asks for a confidence line itself, so the line is the client's to keep."""
    dictates_confidence: bool = False
    """The request supplies the figure too, so the line is evidence of nothing."""
    quoted_confidences: QuotedFigures = field(default=_NO_QUOTES, compare=False, repr=False)
    """Figures that tools' results give as a confidence. A line that repeats one is no evidence."""
    declared: tuple[str, ...] = ()
    """The domains named in `x-demur-domain`."""
    earlier: str = ""
    """What the person said before that, in order and clipped."""
    continues: bool = False
    """No person has spoken since the model last did, as after a tool's result."""
    length: int = 0
    """The characters of text in the request's messages, tool calls and results, and tools."""
    embedding: Embedding | None = None
    """Where the route has a sentence encoder."""
    has_unlisted_tools: bool = False
    """The model may call tools that the request does not name, such as an MCP server's."""
    allowed_tools: frozenset[str] | None = None
    """The only tools that `tool_choice` lets the model call. None if it may call any."""
    conversation: "Conversation | None" = field(default=None, compare=False, repr=False)
    """All that was said so far. None where the provider holds earlier turns."""


def clip(text: str) -> str:
    """Bound the work on a long text. What is being asked tends to open it or to close it."""
    if len(text) <= HEAD + TAIL + 1:
        return text
    return f"{text[:HEAD]}\n{text[-TAIL:]}"


def domain_name(text: str) -> str:
    """The one spelling of a domain that records, settings and headers share."""
    return normalize("NFC", " ".join(text.split()).casefold())
