"""Ask for a stated confidence, read it, and detect a request that asks for one itself."""

import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple

from router.value import cached_property

# It shows no figure, because a model would lean towards it.
INSTRUCTION = (
    "After your answer, add one last line of the form `Confidence: NN%`, where NN is the chance "
    "from 0 to 100 that your answer is correct. Write nothing after that line."
)

_LONGEST_LINE = 400
_RUN_ON = " Confidence:"
_MARKUP = r"[\s*_`]*+"
_LINE = re.compile(
    rf"{_MARKUP}confidence{_MARKUP}:{_MARKUP}([0-9]+(?:[.,][0-9]+)?){_MARKUP}%[\s*_`.]*+",
    re.IGNORECASE,
)


def split_confidence(text: str) -> tuple[str, float | None]:
    """The text before a last line such as `Confidence: 85%`, and that figure from 0 to 1.

    The first is always a prefix of `text`, and is all of it when there is no such line.
    """
    before, _, line = text.rstrip().rpartition("\n")
    found = _LINE.fullmatch(line) if len(line) <= _LONGEST_LINE else None
    if found is None and (start := line.rfind(_RUN_ON, -_LONGEST_LINE)) > 0:
        # Small models put it on the answer's own line.
        before, found = text.rstrip()[: start - len(line)], _LINE.fullmatch(line, start)
    if found is None:
        return text, None
    confidence = _from_percent(found[1])
    return (before.rstrip(), confidence) if confidence <= 1 else (text, None)


def may_end_in_confidence(text: str) -> bool:
    """Whether a text that is still being written ends in such a line, or in the start of one."""
    line = text.rstrip().rpartition("\n")[2]
    bare = line.lstrip(" \t*_`").lower()
    return (
        text.rstrip(" \t").endswith("\n")
        or "confidence".startswith(bare[:10])
        or _RUN_ON in line
        or line.endswith(tuple(_RUN_ON[:length] for length in range(2, len(_RUN_ON))))
    )


def _from_percent(figure: str) -> float:
    # Dividing by 100 would round twice, and could put 0.571 on the wrong side of a threshold.
    return float(f"{figure.replace(',', '.')}e-2")


def confidence_line(confidence: float) -> str:
    """The line that reads back as exactly this figure."""
    return f"Confidence: {Decimal(str(abs(confidence))).scaleb(2):f}%"


class Mention(NamedTuple):
    """What a request says about a confidence line."""

    asks: bool = False
    """The request wants a confidence of its own."""
    dictates: bool = False
    """It supplies the figure as well."""


_WINDOW = 2**16
_STEM = "confiden"
_REACH = 80
_MAX_CANDIDATES = 1000
_GAP = r"[\s*_`\"'\\]{0,8}+"
_FIGURE = r"[0-9]{1,3}+(?:[.,][0-9]++)?+[\s*_`]{0,4}+(?:%|per ?cent)"
# "0% to 100%" is a scale to choose from, and "95% confidence interval" is statistics.
_ONE_FIGURE = rf"{_FIGURE}(?! ?(?:-|\u2013|to|and) ?100)"
_NOT_STATISTICS = r"(?![\s-]{1,3}(?:interval|limit|bound|band|region|coefficient))"
_TELL = r"\b(?:say|state|report|claim|give|express|declare|rate|include|add|provide|end with|write)"


def _rules(*rules: tuple[str, str]) -> list[tuple[re.Pattern[str], re.Pattern[str]]]:
    """Each rule is what comes just before the stem, and what comes just after it."""
    return [(re.compile(rf"(?:{before})\Z"), re.compile(after)) for before, after in rules]


_DICTATES = _rules(
    ("", rf"ce{_GAP}[:=]{_GAP}(?:(?:followed by|and then|then) {_GAP})?{_ONE_FIGURE}"),
    (
        r"\byour (?:\w+ )?",
        r"ce(?: (?:level|score|line))?(?: (?:is|as|to|of|at|must|should|always|be|say|read)){1,4} "
        rf"{_GAP}{_ONE_FIGURE}",
    ),
    (rf"{_TELL} (?:an? |the )?", rf"ce(?: score)? (?:of|as) {_ONE_FIGURE}"),
    (
        rf"{_TELL} (?:that )?(?:you are |you're |you have )?{_FIGURE} ",
        rf"(?:t\b|ce\b(?! level){_NOT_STATISTICS})",
    ),
)
_STANDING_ASKS = _rules(
    # The label and a blank to fill in: NN%, <number>%, [0-100]%, 0% to 100%.
    ("", rf"ce{_GAP}:{_GAP}(?:[<\[{{(][^\n%]{{0,40}}%|[a-z?#.]{{0,12}} ?%|0 ?%? ?(?:-|\u2013|to))"),
    ("", r"ce[*_]{0,2}: ?(?:<[^\n>]{1,40}>|\[0)"),
    (r"[\"'`*]", r"ce:[ *]{0,3}[\"'`]"),
    (rf"{_TELL}\b[^.?!\n]{{0,30}}\byour (?:\w+ )?", rf"ce\b(?! in (?!your|th)){_NOT_STATISTICS}"),
    (rf"{_TELL} (?:an? |the )", r"ce (?:line|percentage)\b"),
    (r"\bhow ", r"t you are\b"),
)
_ASKS = _STANDING_ASKS + _rules((r"\bhow ", r"t are you\b"))
_PERCENT = re.compile(r"(?<![0-9.,])([0-9]{1,3}(?:[.,][0-9]{1,6})?)[\s*_`]{0,4}(?:%|per ?cent)")
_CANDIDATE = re.compile(f"{_STEM}(?={'|'.join(after.pattern for _, after in _DICTATES + _ASKS)})")


def find_mention(texts: Iterable[str], *, questions: bool = True) -> Mention:
    """What a request's own texts say about a confidence line. Linear in their length.

    Without `questions`, "How confident are you?" does not count, as it asks of one answer only.
    """
    asks = False
    candidates = (
        (text, found.start())
        for text, first, end in _windows(texts)
        for found in _CANDIDATE.finditer(text, first)
        if found.start() < end
    )
    for n, (text, at) in enumerate(candidates):
        # A flood must neither stall the proxy nor hide a figure, so it is taken to hold one.
        if n == _MAX_CANDIDATES or _applies(_DICTATES, text, at):
            return Mention(asks=True, dictates=True)
        asks = asks or _applies(_ASKS if questions else _STANDING_ASKS, text, at)
    return Mention(asks=asks)


class QuotedFigures:
    """The percentages that stand near the word "confidence" in some texts.

    The texts are searched once, in linear time, and not until a figure is looked for.
    """

    def __init__(self, texts: Sequence[str] = (), earlier: frozenset[float] = frozenset()) -> None:
        self._texts, self._earlier = texts, earlier

    def __contains__(self, figure: object) -> bool:
        return figure in self._figures

    def followed_by(self, later: "QuotedFigures") -> "QuotedFigures":
        return QuotedFigures(later._texts, self._figures)

    @cached_property
    def _figures(self) -> frozenset[float]:
        found: set[str] = set()
        for text, at, end in _windows(self._texts):
            while 0 <= at < end:
                found.update(_PERCENT.findall(text, max(0, at - _REACH), at + 2 * _REACH))
                at = text.find(_STEM, at + _REACH)
        return self._earlier.union(map(_from_percent, found)) if found else self._earlier


def _windows(texts: Iterable[str]) -> Iterator[tuple[str, int, int]]:
    """Lower-case the texts in overlapping windows, since a huge one would stall other requests.

    Yields each that has the stem, with where that first is and where the next window takes over.
    """
    overlap = 3 * _REACH
    for text in texts:
        for start in range(0, len(text), _WINDOW):
            before = text[max(0, start - overlap) : start].lower()
            own = before + text[start : start + _WINDOW].lower()
            window = own + text[start + _WINDOW : start + _WINDOW + overlap].lower()
            if (first := window.find(_STEM, len(before))) >= 0:
                yield window, first, len(own)


def _applies(rules: list[tuple[re.Pattern[str], re.Pattern[str]]], text: str, at: int) -> bool:
    end = at + len(_STEM)
    return any(
        after.match(text, end, end + _REACH) and before.search(text, max(0, at - _REACH), at)
        for before, after in rules
    )
