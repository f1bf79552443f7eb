"""Finding values in text, and telling a value from text that only resembles it."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T", bound=tuple[Any, ...])

_FEW = 200
_OPENING = 6
_FIRST_UNSPACED = "\u0e00"  # From Thai on, words are not set apart by spaces.
# JSON and URLs spell a separator so that it ends in a letter or a digit.
_ESCAPE = re.compile(r"(?:\\[nrtbf]|\\u[0-9a-fA-F]{4}|%[0-9A-F]{2})\Z").search


class Needles:
    """Texts to look for together. The time taken does not grow with their number."""

    def __init__(self, needles: Collection[str]) -> None:
        self._needles = needles
        self._lengths: dict[str, set[int]] = {}
        if len(needles) > _FEW:
            self._width = min(_OPENING, *map(len, needles))
            for needle in needles:
                self._lengths.setdefault(needle[: self._width], set()).add(len(needle))

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The start and end of every occurrence, with its text. They may overlap."""
        if not self._lengths:
            for needle in self._needles:
                start = -1
                while (start := text.find(needle, start + 1)) >= 0:
                    yield start, start + len(needle), needle
            return
        for start in range(len(text)):
            for length in self._lengths.get(text[start : start + self._width], ()):
                if len(found := text[start : start + length]) == length and found in self._needles:
                    yield start, start + length, found


def without_overlaps(spans: Iterable[T]) -> list[T]:
    """From the left, the longest at each place. Of two equal ones, the first given."""
    kept, end = [], 0
    for span in sorted(spans, key=lambda span: (span[0], -span[1])):
        if span[0] >= end:
            kept.append(span)
            end = span[1]
    return kept


def before(text: str, start: int) -> str:
    """The character before `start`, or a space if that is an escape or the text's beginning."""
    if not start or (text[start - 1].isalnum() and _ESCAPE(text, max(start - 6, 0), start)):
        return " "
    return text[start - 1]


def stands_alone(text: str, start: int, end: int) -> bool:
    """Whether a stretch of text is no part of a longer word or number."""
    first, last, left, right = text[start], text[end - 1], before(text, start), text[end : end + 1]
    if (is_in_word(first) and is_in_word(left)) or (is_in_word(last) and is_in_word(right)):
        return False
    is_fraction = left == "." and text[max(start - 2, 0) : start - 1].isdigit()
    has_fraction = right == "." and text[end + 1 : end + 2].isdigit()
    return not ((is_fraction or has_fraction) and text[start:end].isdigit())


def is_in_word(character: str) -> bool:
    return character.isalnum() and character < _FIRST_UNSPACED
