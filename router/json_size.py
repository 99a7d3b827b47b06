"""Measure JSON without parsing it, since its cost depends more on its shape than on its length.

Each `[],` takes 3 bytes as text and about 70 once parsed, and one emoji makes Python keep every
character of its string in 4 bytes.
"""

from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

MAX_EMBEDDED_VALUES = 100_000
"""JSON inside a string, such as an answer or a call's arguments, is read as text above this."""

may_be_huge: ContextVar[bool] = ContextVar("may_be_huge", default=False)
"""Set while a large request is worked on, so that writing JSON looks out for huge strings."""

# One step holds the interpreter for well under a millisecond, so a thread can do this.
_STEP = 2**16
# Long numbers are slow to parse, so they count as several values.
_BYTES_A_VALUE = 24
_QUICK_BYTES = 2**18
# From this length, numpy searches several times as fast as `bytes` does.
_ARRAY_BYTES = 2**13


class JsonSize(NamedTuple):
    """What a JSON text, or a stream of them, will come to."""

    values: int
    """Its elements and members. An empty list or object counts twice."""
    wide_bytes: int
    """The length of its strings that are not ASCII."""


def most_values(raw: bytes) -> int:
    """A quick upper bound on the values, which counts the punctuation inside strings too."""
    if len(raw) < _ARRAY_BYTES:
        return raw.count(b",") + raw.count(b"[") + raw.count(b"{")
    codes = np.frombuffer(raw, np.uint8)
    return sum([int(np.count_nonzero(codes == mark)) for mark in b",[{"])


def estimate(raw: bytes, stop_above: int) -> JsonSize:
    """As `measure`, but for short JSON that is mostly text it counts inside strings too."""
    most = len(raw) // _BYTES_A_VALUE
    if len(raw) <= _QUICK_BYTES and most <= stop_above and (values := most_values(raw)) <= most:
        return JsonSize(values, len(raw) if _is_wide(raw) else 0)
    return measure(raw, stop_above)


def measure(raw: bytes, stop_above: float = float("inf")) -> JsonSize:
    """Measure in linear time and constant memory, or until there are too many values."""
    values = wide_bytes = 0
    in_string = escaped = False
    # Of a string that goes on into the next step.
    length, is_wide = 0, False
    for start in range(0, len(raw), _STEP):
        piece = (b"\\" if escaped else b"") + raw[start : start + _STEP]
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        escaped = piece.endswith(b"\\")
        parts = piece.split(b'"')
        outside = b"".join(parts[in_string::2])
        spelt = len(outside.translate(None, b" \t\r\n"))
        values += max(most_values(outside), spelt // _BYTES_A_VALUE)
        if values > stop_above:
            break

        strings = parts[not in_string :: 2]
        if in_string:
            length, is_wide = length + len(parts[0]), is_wide or _is_wide(parts[0])
            if len(parts) == 1:
                continue
            wide_bytes += length if is_wide else 0
            del strings[0]
        if in_string := in_string == (len(parts) % 2 == 1):
            length, is_wide = len(parts[-1]), _is_wide(strings.pop())
        if _is_wide(piece):
            wide_bytes += sum(map(len, filter(_is_wide, strings)))
    return JsonSize(values, wide_bytes)


def has_too_many_values(text: str) -> bool:
    """Whether JSON from inside a string is over `MAX_EMBEDDED_VALUES`."""
    if len(text) <= MAX_EMBEDDED_VALUES:
        return False
    size = measure(text.encode(errors="replace"), MAX_EMBEDDED_VALUES)
    return size.values > MAX_EMBEDDED_VALUES


def _is_wide(text: bytes) -> bool:
    if not text.isascii():
        return True
    if len(text) < _ARRAY_BYTES:
        return b"\\u" in text
    codes = np.frombuffer(text, np.uint8)
    return bool(((codes[:-1] == ord("\\")) & (codes[1:] == ord("u"))).any())
