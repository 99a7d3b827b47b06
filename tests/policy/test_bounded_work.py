"""An answer's shape cannot make judging it take more than linear work."""

import contextvars
import json
import random
import tracemalloc

import pytest

from router import json_size
from router.json_size import MAX_EMBEDDED_VALUES, measure
from router.policy import confidence
from router.policy.agreement import Relation, relate
from router.policy.answer import Answer, ToolCall
from router.policy.json_values import NOT_JSON, parse_json
from router.policy.schema_fit import fits
from router.policy.signals import read_evidence
from router.policy.task import Task
from router.wire.body import write_body
from router.wire.partial import ReplyReader

TASK = Task("List them.")


def nested(depth, inner):
    return {"k" * 100: nested(depth - 1, inner)} if depth else inner


SHAPES = {
    "a long key over a long list": lambda n: {"k" * 10 * n: [0] * 5 * n},
    "a long key over many keys": lambda n: {"k" * 10 * n: dict.fromkeys(map(str, range(n)), 0)},
    "a deep path over a long list": lambda n: nested(n // 10, [0] * 5 * n),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
@pytest.mark.parametrize("as_call", [False, True])
def test_memory_is_linear_and_answers_still_compare(shape, as_call):
    def read(value):
        text = json.dumps(value)
        answer = Answer("", (ToolCall("f", text),)) if as_call else Answer(text)
        return read_evidence(TASK, answer).normalized

    def peak(n):
        tracemalloc.start()
        try:
            read(shape(n))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(1000) < 8 * peak(250)
    assert relate(read(shape(250)), read(shape(250))) is Relation.AGREE
    assert relate(read(shape(250)), read(shape(260))) is not Relation.AGREE


def test_json_of_too_many_values_is_text():
    assert parse_json(json.dumps([[]] * MAX_EMBEDDED_VALUES)) is NOT_JSON
    assert parse_json(json.dumps([",[{" * MAX_EMBEDDED_VALUES])) is not NOT_JSON


def test_a_long_list_of_choices_is_not_searched_for_every_item():
    compared = 0

    class Choice:
        __hash__ = None

        def __eq__(self, other):
            nonlocal compared
            compared += 1
            return False

    assert fits([0] * 2000, {"items": {"enum": [*[Choice()] * 200_000, 0]}})
    assert compared <= 2_000_000


def test_a_stream_that_goes_on_after_its_end_is_not_read_again_at_each_line():
    reader = ReplyReader(stream=True, max_bytes=2**20)
    assert reader.feed(b"\ndata: [DONE]\n\n", last=False)
    assert sum(reader.feed(b": more\n", last=False) for _ in range(10_000)) < 30
    assert reader.feed(b"", last=True)


@pytest.mark.parametrize("end", ["", "\N{GRINNING FACE}", "\ud800"], ids=ascii)
def test_a_huge_string_is_written_alike_in_pieces(end):
    body = {"b": [{"text": 'a"\\\n' * 300_000 + end}], "a": 1.5}
    context = contextvars.copy_context()
    context.run(json_size.may_be_huge.set, True)
    assert context.run(write_body, body, sort_keys=True) == write_body(body, sort_keys=True)


def test_a_mention_is_found_wherever_a_window_ends(monkeypatch):
    monkeypatch.setattr(confidence, "_WINDOW", 50)
    for padding in range(120):
        text = " " * padding + "State your confidence as 85%."
        assert confidence.find_mention([text]).dictates
        quoted = confidence.QuotedFigures([text])
        assert [n for n in range(101) if n / 100 in quoted] == [85]


@pytest.mark.parametrize("seed", range(30))
def test_json_is_measured_alike_however_it_is_cut(monkeypatch, seed):
    rng = random.Random(seed)
    values = wide = 0

    def text():
        nonlocal wide
        chosen = "".join(rng.choices('a,[{"\\ \N{SNOWMAN}', k=rng.randrange(12)))
        wide += not chosen.isascii()
        return chosen

    def value(depth):
        nonlocal values
        if not depth or rng.random() < 0.3:
            return text()
        size = rng.randrange(4)
        values += size or 1
        if rng.random() < 0.5:
            return [value(depth - 1) for _ in range(size)]
        return {f"{n}{text()}": value(depth - 1) for n in range(size)}

    raw = json.dumps(value(4), ensure_ascii=False).encode()
    for step in (1, 2, 3, 7, 23):
        monkeypatch.setattr(json_size, "_STEP", step)
        size = measure(raw)
        assert size.values == values
        assert size.wide_bytes >= 3 * wide and bool(size.wide_bytes) == bool(wide)


@pytest.mark.parametrize("ensure_ascii", [True, False])
@pytest.mark.parametrize("word", ["plain words, and more of them", "né", "[],"])
def test_an_estimate_is_never_below_the_measure(word, ensure_ascii):
    raw = json.dumps([f"{word} " * 40 + "." * 2000] * 20, ensure_ascii=ensure_ascii).encode()
    quick, exact = json_size.estimate(raw, 10_000), measure(raw)
    assert quick.values >= exact.values == 20
    assert quick.wide_bytes >= exact.wide_bytes
    assert bool(quick.wide_bytes) == (word == "né")
    assert json_size.estimate(raw, 20).values == 20
