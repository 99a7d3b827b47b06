"""JSON bodies, read and written so that no value changes on the way through.

orjson is fast, but it rounds integers beyond 64 bits, refuses lone surrogates and says nothing of
a repeated key. jiter or the standard library steps in wherever one of those could matter.
"""

import gc
import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import jiter
import orjson

from router.errors import LimitExceeded, ReplyError, RequestError
from router.json_size import has_too_many_values, may_be_huge
from router.policy.answer import ToolCall
from router.wire.codec import Json

MAX_DEPTH = 254  # As deep as orjson writes.
_PIECE = 2**16
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_LARGE_BYTES = 2**20
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789-", b"0000000000")
_LONG_NUMBER = b"0" * 20
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def read_request_body(raw: bytes) -> Json:
    """Raises RequestError, also for JSON that an upstream might read otherwise than Demur does."""
    try:
        body = jiter.from_json(
            raw, allow_inf_nan=False, cache_mode="keys", catch_duplicate_keys=True
        )
        if _has_infinity(body):  # jiter takes 1e999 for a number.
            raise ValueError
    except ValueError:
        body = _read_unusual(raw)
    if not isinstance(body, dict):
        raise RequestError("The request body must be a JSON object.", code="invalid_json")
    return body


def _read_unusual(raw: bytes) -> Any:
    """Parse a body with a BOM, a lone surrogate or over 200 levels, or say what is wrong."""
    try:
        body = _STRICT.decode(raw.decode("utf-8-sig"))
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise RequestError(
            f"The request body is not valid JSON: {error}. Send one JSON object, in UTF-8.",
            code="invalid_json",
        ) from None
    if _depth(body) > MAX_DEPTH:
        raise _too_deep()
    return body


def check_nesting(raw: bytes, limit: int) -> None:
    """Raise LimitExceeded if JSON is nested too deeply. Invalid JSON is left to its reader."""
    if raw.count(b"{") + raw.count(b"[") <= limit:
        return
    try:
        too_deep = _depth(json.loads(raw)) > limit
    except RecursionError:
        too_deep = True
    except ValueError:
        too_deep = False
    if too_deep:
        raise _too_deep(limit)


def read_reply_body(text: str | bytes, *, exact: bool) -> Json:
    """Raises ReplyError. Pass `exact` for a body that may be written out again."""
    try:
        body = _load(text, exact)
    except (ValueError, RecursionError):
        raise ReplyError("The upstream's reply is not valid JSON.") from None
    if not isinstance(body, dict):
        raise ReplyError("The upstream's reply is not a JSON object.")
    return body


def read_arguments(call: ToolCall) -> Json:
    """Parse a call's arguments, for a protocol that needs an object. Raises RequestError."""
    try:
        if has_too_many_values(call.arguments):
            raise ReplyError
        return read_reply_body(call.arguments or "{}", exact=True)
    except ReplyError:
        raise RequestError(
            f"The arguments of the call to {call.name[:80]!r} must be a JSON object."
        ) from None


def has_long_number(raw: bytes) -> bool:
    """Whether these bytes might hold an integer that orjson would round."""
    digits = raw.translate(_DIGITS_TO_ZERO)
    return _LONG_NUMBER in digits and digits.count(_LONG_NUMBER) > digits.count(b"." + _LONG_NUMBER)


def write_body(body: object, *, sort_keys: bool = False) -> bytes:
    try:
        prepared = _with_fragments(body) if may_be_huge.get() else body
        written = orjson.dumps(prepared, option=orjson.OPT_SORT_KEYS if sort_keys else None)
    except orjson.JSONEncodeError:
        return json.dumps(body, separators=(",", ":"), sort_keys=sort_keys).encode()
    # orjson keeps all that it set aside, which for a long string is 8 times as much or more.
    return bytes(memoryview(written)) if len(written) > _PIECE else written


def _with_fragments(value: Any) -> Any:
    """Escape each huge string in pieces, since orjson crashes if it cannot get 8 times its size."""
    if isinstance(value, dict):
        return {key: _with_fragments(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_fragments(each) for each in value]
    if not isinstance(value, str) or len(value) < _LARGE_BYTES:
        return value
    pieces = (orjson.dumps(value[at : at + _PIECE])[1:-1] for at in range(0, len(value), _PIECE))
    return orjson.Fragment(b"".join([b'"', *pieces, b'"']))


def digest(body: Json, ignoring: Collection[str] = ()) -> bytes:
    """Equal for bodies that differ only in spacing, escapes, key order and the ignored fields."""
    kept = {key: value for key, value in body.items() if key not in ignoring}
    return hashlib.sha256(write_body(kept, sort_keys=True)).digest()


def synthetic_id(prefix: str, reply_id: str, n: int) -> str:
    """An id for a part of Demur's own reply, short and plain enough for any provider's history."""
    return f"{prefix}_{hashlib.sha256(write_body([reply_id, n])).hexdigest()[:24]}"


def well_formed(text: str) -> str:
    """Text that can be encoded, hashed and stored: a lone surrogate becomes U+FFFD."""
    if text.isascii():
        return text
    # Looking a piece at a time spares a huge text two copies, and other requests the wait.
    pieces = (text[start : start + _PIECE] for start in range(0, len(text), _PIECE))
    if not any(map(_SURROGATE.search, pieces)):
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


class _NonFinite(float):
    """An infinite or NaN number. orjson writes null for such a float, but refuses a subclass."""


def _load(text: str | bytes, exact: bool) -> Any:
    if not exact and len(text) < _LARGE_BYTES:  # orjson sets aside 12 times the text's size.
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError:
            pass  # Clients in Python and JavaScript accept more than orjson does.
    body = json.loads(text, parse_constant=_NonFinite)
    if _depth(body) > MAX_DEPTH:
        raise RecursionError
    return body


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise RequestError(
            f"The request body repeats the key {key[:80]!r} in one object. Send it once.",
            code="invalid_json",
        )
    return fields


def _finite(literal: str) -> float:
    number = float(literal)
    if not math.isfinite(number):
        raise ValueError(f"{literal[:40]} is not a finite number")
    return number


_STRICT = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite)


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [node for node in level if isinstance(node, dict | list)]:
        level = [x for node in level for x in (node.values() if isinstance(node, dict) else node)]
        depth += 1
    return depth


def _has_infinity(value: Any) -> bool:
    level = [value]
    while level:
        if float in map(type, level) and (math.inf in level or -math.inf in level):
            return True
        # The members of these lists and objects, many times as fast as a comprehension.
        level = gc.get_referents(*level)
    return False


def _too_deep(limit: int = MAX_DEPTH) -> LimitExceeded:
    return LimitExceeded(
        "nesting",
        f"The request body is nested more than {limit} levels deep. Flatten it.",
        code="invalid_json",
    )


def error_fields(status: int, code: str, message: str, details: Mapping[str, object]) -> Json:
    kind = "server_error" if status >= 500 else _ERROR_TYPES.get(status, "invalid_request_error")
    error: Json = {"type": kind, "code": code, "param": None, "message": well_formed(message)}
    for key, value in details.items():
        if value is not None:
            error[key] = well_formed(value) if isinstance(value, str) else value
    return error


def write_error(status: int, code: str, message: str, **details: object) -> bytes:
    """An error in OpenAI's envelope."""
    return write_body({"error": error_fields(status, code, message, details)})
