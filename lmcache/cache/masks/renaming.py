"""Putting today's values where a text has the recorded ones."""

import json
from collections.abc import Callable, Mapping
from json.encoder import encode_basestring, encode_basestring_ascii
from typing import NamedTuple

from lmcache.cache.masks.mask import Mask
from lmcache.cache.masks.search import Needles, without_overlaps


class CannotRewriteError(Exception):
    """It is not certain what the answer would have been with today's values."""

    def __init__(self, why: str = "its stored answer cannot be given this call's masked values"):
        super().__init__(why)


class Edit(NamedTuple):
    """What is to stand in place of a stretch of text."""

    start: int
    end: int
    text: str


def _in_json(value: str) -> str:
    return encode_basestring(value)[1:-1]


# Tool arguments are JSON, and may hold a file that is JSON too.
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    _in_json,
    lambda value: encode_basestring_ascii(value)[1:-1],
    lambda value: _in_json(value).replace("/", "\\/"),
    lambda value: _in_json(_in_json(value)),
)


class Quotes:
    """Finds where a text quotes some values, each given with its mask."""

    def __init__(self, values: Mapping[str, Mask]) -> None:
        self._masks = values
        self._patterns = {mask for mask in values.values() if not mask.finds_all}
        self._spelled: dict[str, tuple[str, Callable[[str], str]]] = {}
        for spell in _SPELLINGS:
            for value in values:
                self._spelled.setdefault(spell(value), (value, spell))
        self._needles = Needles(self._spelled)

    def find(self, text: str) -> list[tuple[int, int, str]]:
        """The start and end of each, with its value."""
        spans = [
            (start, end, value)
            for start, end, spelling in self._needles.find(text)
            if self._masks[value := self._spelled[spelling][0]].is_value(text, start, end)
        ]
        for mask in self._patterns:  # A short value is told by what is around it.
            found = ((start, end, text[start:end]) for start, end in mask.find(text))
            spans += [span for span in found if span[2] in self._masks]
        return without_overlaps(spans)

    def edits(self, text: str, renamed: Mapping[str, str]) -> list[Edit]:
        """All at once, so that two values may swap. Raises CannotRewriteError."""
        spans = [span for span in self.find(text) if renamed[span[2]] != span[2]]
        is_json = bool(spans) and text.lstrip().startswith(("{", "[")) and _is_json(text)
        edits = []
        for start, end, old in spans:
            spell, new = self._spelled[text[start:end]][1], renamed[old]
            if _in_json(old) == old and _in_json(new) != new:
                spell = _spelling_in(text, is_json, new)
            edits.append(Edit(start, end, spell(new)))
        if is_json and not _is_json(edited([text], edits)[0]):
            raise CannotRewriteError
        return edits


def _spelling_in(text: str, is_json: bool, new: str) -> Callable[[str], str]:
    """For a value that JSON would escape, where the old one does not show whether it was."""
    may_be_escaped_already = "\\" in new and _is_json(f'"{new}"')
    may_hold_json = '\\"' in text if is_json else '{"' in "".join(text.split())
    if may_be_escaped_already or may_hold_json:
        raise CannotRewriteError
    return _in_json if is_json else str


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def edited(chunks: list[str], edits: list[Edit]) -> list[str]:
    """Applies edits of the whole text to its chunks. New text goes where the old one began."""
    whole, pending = "".join(chunks), edits[::-1]
    result, done, end = [], 0, 0
    for chunk in chunks:
        end += len(chunk)
        pieces: list[str] = []
        while pending and pending[-1].start < end:
            edit = pending.pop()
            pieces += (whole[done : edit.start], edit.text)
            done = edit.end
        result.append("".join(pieces) + whole[done:end])
        done = max(done, end)
    return result
