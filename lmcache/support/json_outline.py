"""Where each value lies in a JSON text, so that a part can be replaced and the rest kept."""

import re
from collections.abc import Iterable, Iterator
from json.decoder import scanstring  # type: ignore[attr-defined]
from typing import NamedTuple

Path = tuple[str | int, ...]

_GAP = re.compile(r"[\s,:\ufeff]*")
# A list of numbers is passed over in one step, as one value: a vector has thousands.
_LEAF = re.compile(r'\[\s*+[-\d][^][{}"]*+]|[^][{}\s,"]++')


class Span(NamedTuple):
    """One value. `members` are those of an object by name, or of a list by position."""

    start: int
    end: int
    members: dict[str | int, "Span"]

    def text_in(self, text: str) -> str:
        return text[self.start : self.end]

    def leaves(self, path: Path = ()) -> Iterator[tuple[Path, "Span"]]:
        if not self.members:
            yield path, self
        for name, member in self.members.items():
            yield from member.leaves((*path, name))


def outline(text: str) -> Span:
    """Does not check that `text` is JSON, but raises ValueError if it cannot follow it."""
    try:
        return _value(text, _past_gap(text, 0))
    except (IndexError, RecursionError):
        raise ValueError("it is cut off, or nests too deeply") from None


def _value(text: str, start: int) -> Span:
    opening = text[start]
    if opening == '"':
        return Span(start, scanstring(text, start + 1, False)[1], {})
    if leaf := _LEAF.match(text, start):
        return Span(start, leaf.end(), {})
    if opening not in "[{":
        raise ValueError(f"no value at character {start}")
    members: dict[str | int, Span] = {}
    at = _past_gap(text, start + 1)
    while text[at] not in "]}":
        name: str | int = len(members)
        if opening == "{":
            name, at = scanstring(text, at + 1, False)
        member = members[name] = _value(text, _past_gap(text, at))
        at = _past_gap(text, member.end)
    return Span(start, at + 1, members)


def _past_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    assert gap
    return gap.end()


def edited(text: str, within: Span, edits: Iterable[tuple[Span, str]]) -> str:
    """The text of `within`, with new text for some spans of it, none of which holds another."""
    pieces, done = [], within.start
    for span, new in sorted(edits, key=lambda edit: edit[0].start):
        pieces += [text[done : span.start], new]
        done = span.end
    return "".join([*pieces, text[done : within.end]])
