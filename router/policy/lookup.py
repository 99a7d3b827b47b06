"""Find a value in a long text, however it is written there.

The text is searched as it stands, since parsing 100 KB costs more than the rest of a request.
A search reads the text a few times at most, and examines a bounded number of matches.
"""

import re
import string
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, islice

from router.policy.arrays import Hashes
from router.policy.dates import Date, dates_in
from router.policy.words import UNSPACED, fold, read_words
from router.value import cached_property

MAX_CHARACTERS = 4_000_000
"""Of longer texts, the end is kept. No model reads as much."""

_MAX_MATCHES = 200
_MIN_LOOSE, _MAX_LOOSE = 4, 80
_SHORT_TEXT = 20_000
_ABOUT_A_DAY = 22
_WORD_CHARACTER = rf"[^\W_{UNSPACED}]"
_JOINS = re.compile(_WORD_CHARACTER)
_RUN = re.compile(r"[^\W\d_]+|\d+")
_SEPARATORS = (string.punctuation + string.whitespace).encode()
_CONTINUES_BEFORE = re.compile(rf"(?<={_WORD_CHARACTER})|(?<=\d\.)|(?<=\d,)(?=\d{{3}}(?!\d))")
_ENDS_WHOLE = re.compile(r"(?:[.,]00?)?(?!\d|\.\d|,\d{3}(?!\d))")
_ENDS_FRACTION = re.compile(r"0*(?!\d)")
_NUMBER_WORDS = [
    "zero",
    "one",
    "two",
    "three",
    "four",
    "five",
    "six",
    "seven",
    "eight",
    "nine",
    "ten",
    "eleven",
    "twelve",
]


class SearchText:
    """Texts that are folded and joined once, so that any first few of them can be searched."""

    def __init__(self, texts: Sequence[str]) -> None:
        pieces, room = [], MAX_CHARACTERS
        for text in reversed(texts):
            pieces.append(f"{fold(text[-room:])}\n" if text and room > 0 else "")
            room -= len(text)
        pieces.reverse()
        self.text = "".join(pieces)
        self.ends = [0, *accumulate(map(len, pieces))]

    @cached_property
    def unseparated(self) -> bytes:
        return _unseparated(self.text)

    @cached_property
    def words(self) -> tuple[Hashes, dict[int, int]]:
        """The hash of each word, and how many words come before each of `ends`."""
        words = read_words(self.text)
        counts = words.starts.searchsorted(self.ends).tolist()
        return words.hashes, dict(zip(self.ends, counts, strict=True))

    def first(self, count: int) -> "Passage":
        return Passage(self, self.ends[count])

    def whole(self) -> "Passage":
        return Passage(self, len(self.text))


class Passage:
    """The start of a `SearchText`. What is looked for in it must be folded."""

    __slots__ = ("_text", "end", "whole")

    def __init__(self, whole: SearchText, end: int) -> None:
        self.whole, self._text, self.end = whole, whole.text, end

    def has(self, phrase: str) -> bool:
        """Whether a phrase is there as written, other than as part of a longer word."""
        closes = _JOINS.match(phrase[-1:])
        return any(
            not (closes and _JOINS.match(self._text, start + len(phrase)))
            for start in self.word_starts(phrase)
        )

    def has_stem(self, stem: str) -> bool:
        return next(self.word_starts(stem), -1) >= 0

    def has_loosely(self, phrase: str) -> bool:
        """As `has`, with any spacing and punctuation: "ab-12 34" finds "AB1234"."""
        runs = _RUN.findall(phrase) if len(phrase) <= _MAX_LOOSE else []
        characters = "".join(runs)
        if len(characters) < _MIN_LOOSE:
            return self.has(phrase)
        # A person may space an id anywhere. In a long text, only a number is looked for that way.
        is_long = self.end > _SHORT_TEXT and not characters.isdigit()
        if is_long and any(self._text.find(run, 0, self.end) < 0 for run in reversed(runs)):
            return False
        if self.has(phrase):
            return True
        if _unseparated(phrase) not in self.whole.unseparated:
            return False
        # The edges are checked apart: `_WORD_CHARACTER` takes milliseconds to compile.
        pattern, start = re.compile(r"[\W_]{0,3}".join(characters)), 0
        for _ in range(_MAX_MATCHES):
            if not (match := pattern.search(self._text, start, self.end)):
                break
            start, end = match.start() + 1, match.end()
            runs_in = start > 1 and _JOINS.match(self._text, start - 2)
            if not (runs_in or _JOINS.match(self._text, end, self.end)):
                return True
        return False

    def has_number(self, number: str) -> bool:
        """Whether a number such as "1250.5" is there, grouped or not, with either decimal mark."""
        whole, _, fraction = number.lstrip("+-").partition(".")
        whole, fraction = whole.lstrip("0") or "0", fraction.rstrip("0")
        ends = _ENDS_FRACTION if fraction else _ENDS_WHOLE
        for spelling in _spellings(whole, fraction):
            for start in self._starts(spelling):
                opening = start - 1 if start and self._text[start - 1] == "0" else start
                if ends.match(self._text, start + len(spelling)) and not _CONTINUES_BEFORE.match(
                    self._text, opening
                ):
                    return True
        is_small = not fraction and len(whole) < 3 and int(whole) < len(_NUMBER_WORDS)
        return is_small and self.has(_NUMBER_WORDS[int(whole)])

    def has_date(self, date: Date) -> bool:
        """Whether a date is there in any common form. One with no year fits any year."""
        if date.year and next(self._starts(f"{date.year}-{date.month:02}-{date.day:02}"), -1) >= 0:
            return True
        for day in islice(_day_pattern(date.day).finditer(self._text, 0, self.end), _MAX_MATCHES):
            start, end = max(day.start() - _ABOUT_A_DAY, 0), day.end() + _ABOUT_A_DAY
            if any(map(date.fits, dates_in(self._text, start, min(end, self.end)))):
                return True
        return False

    def word_starts(self, phrase: str) -> Iterator[int]:
        """Where a string occurs other than in the middle of a word, latest first."""
        opens = _JOINS.match(phrase)
        for start in self._starts(phrase):
            if not (opens and start and _JOINS.match(self._text, start - 1)):
                yield start

    def words(self) -> Hashes:
        hashes, counts = self.whole.words
        return hashes[: counts[self.end]]

    def _starts(self, phrase: str) -> Iterator[int]:
        """Where a string occurs, even within a word, latest first."""
        end = self.end
        for _ in range(_MAX_MATCHES):
            if (start := self._text.rfind(phrase, 0, end)) < 0:
                return
            yield start
            end = start + len(phrase) - 1

    def around(self, start: int, before: int, after: int) -> str:
        return self._text[max(start - before, 0) : min(start + after, self.end)]


def _unseparated(text: str) -> bytes:
    return text.encode(errors="replace").translate(None, _SEPARATORS)


def _spellings(whole: str, fraction: str) -> Iterator[str]:
    groups = [whole[max(end - 3, 0) : end] for end in reversed(range(len(whole), 0, -3))]
    marks = [("", "."), ("", ","), (",", "."), (".", ","), (" ", ","), (" ", ".")]
    spelt = (f"{mark.join(groups)}{point if fraction else ''}{fraction}" for mark, point in marks)
    return iter(dict.fromkeys(spelt))


@cache
def _day_pattern(day: int) -> re.Pattern[str]:
    return re.compile(rf"{day}(?<![1-9]{day})(?<!\d\d{day})(?!\d)")
