"""What a mask is, and the one that a user's own pattern makes."""

import re
import string
from abc import ABC, abstractmethod
from collections.abc import Iterable

from lmcache.cache.masks.search import stands_alone

PATTERN_PREFIX = "re:"
DISTINCTIVE = 6  # From this many characters, a value is unlikely to recur by chance.
Span = tuple[int, int]

_PROBES = ("", string.printable, "a", "0", " ")


class Mask(ABC):
    """A kind of arbitrary text: how to find its values in a request, and again in an answer."""

    name: str
    equality_counts = True
    finds_all = True  # Else a value may also stand where `find` does not see it.

    @abstractmethod
    def find(self, text: str) -> list[Span]:
        """Where its values are. The spans may overlap."""

    def is_apart(self, text: str, start: int, end: int) -> bool:
        """Whether this occurrence of a value, or of a trace of one, may well mean it."""
        return stands_alone(text, start, end)

    def is_value(self, text: str, start: int, end: int) -> bool:
        """Whether this occurrence of a value surely means it."""
        return self.is_apart(text, start, end)

    def traces(self, value: str) -> Iterable[str]:
        """Parts and other forms of a value. An answer that has one cannot be rewritten."""
        return ()


class PatternMask(Mask):
    """`re:` and a regular expression, whose first group, if it has one, is the value."""

    finds_all = False

    def __init__(self, name: str) -> None:
        self.name = name
        try:
            self._pattern = re.compile(name.removeprefix(PATTERN_PREFIX))
        except (re.error, OverflowError, RecursionError) as error:
            raise ValueError(f"the mask {name!r} is not a regular expression: {error}") from None
        self._group = min(self._pattern.groups, 1)
        matches = (found for probe in _PROBES for found in self._pattern.finditer(probe))
        if any(not found[0] for found in matches):
            raise ValueError(
                f"the mask {name!r} matches the empty string; make it match at least one "
                "character, as with + in place of *"
            )

    def find(self, text: str) -> list[Span]:
        spans = (found.span(self._group) for found in self._pattern.finditer(text))
        return [(start, end) for start, end in spans if start < end]

    def is_value(self, text: str, start: int, end: int) -> bool:
        is_whole = stands_alone(text, start, end) and not _goes_on_alike(text, start, end)
        return is_whole and end - start >= DISTINCTIVE


def _goes_on_alike(text: str, start: int, end: int) -> bool:
    """Whether its own punctuation joins it to more, as run-12 is in run-12-3."""
    joints = (text[max(start - 2, 0) : start][::-1], text[end : end + 2])
    return any(
        joint[1:].isalnum() and joint[0] in "-._:" and joint[0] in text[start:end]
        for joint in joints
    )
