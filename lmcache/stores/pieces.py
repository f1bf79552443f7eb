"""Cuts a long request into an outline and pieces that other requests can share, and joins it again.

It goes by size and structure alone, so it serves any API. See specs/formats.md.
"""

import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from blake3 import blake3

from lmcache.cache.errors import DamagedEntryError
from lmcache.cache.limits import MAX_ENTRY_BYTES
from lmcache.stores.sharing import Sharing
from lmcache.support import jsontext

T = TypeVar("T")

Fetch = Callable[[Sequence[str]], Iterable[bytes | None]]
"""Gives the pieces of these names, with None for one that is missing."""

NAME_PATTERN = "[0-9a-f]{32}"
WHOLE_REQUEST_BYTES = 32 * 1024

_LIST, _OBJECT, _TEXT = _MARKERS = ("lmcache:list", "lmcache:object", "lmcache:text")
_LONG_VALUE_BYTES = 16 * 1024
_SHORTEST_RUN, _BYTES_PER_CUT, _LONGEST_RUN = 2 * 1024, 8 * 1024, 32 * 1024
_MOST_FIELDS = 32  # An object with more is a collection. One with fewer stays in view.


class Split(NamedTuple):
    """A request's outline, and by name the JSON of every piece that it needs."""

    outline: Any
    pieces: dict[str, bytes]


def split(request: object, text: bytes, sharing: Sharing | None = None) -> Split | None:
    """None for a request that stays whole. `text` is its JSON."""
    if len(text) <= WHOLE_REQUEST_BYTES or (sharing and not sharing.is_worth_trying(len(text))):
        return None
    if re.search(rb'"lmcache:(?:list|object|text)":', text):
        return None  # A field of its own with such a name would be read back as a marker.
    cutter = _Cutter()
    outline = cutter.outline_of(request)
    return Split(outline, cutter.pieces) if cutter.pieces else None


class _Cutter:
    def __init__(self) -> None:
        self.pieces: dict[str, bytes] = {}

    def outline_of(self, value: Any) -> Any:
        """`value`, which is long, with markers in place of most of it."""
        if isinstance(value, str):
            lines = (
                (line, line.encode(errors="surrogatepass")) for line in _lines_and_blocks(value)
            )
            return {_TEXT: [self._part(run, size) for run, size in _runs(lines)]}
        if isinstance(value, list):
            return self._collection(_LIST, list, map(self._shortened, value))
        if not isinstance(value, dict):
            return value
        fields = [(name, *self._shortened(item)) for name, item in value.items()]
        if len(fields) <= _MOST_FIELDS:
            return {name: item for name, item, _ in fields}
        pairs = (((name, item), jsontext.dump(name) + text) for name, item, text in fields)
        return self._collection(_OBJECT, dict, pairs)

    def _shortened(self, value: Any) -> tuple[Any, bytes]:
        text = jsontext.dump(value)
        if len(text) <= _LONG_VALUE_BYTES:
            return value, text
        outline = self.outline_of(value)
        return outline, jsontext.dump(outline)

    def _collection(
        self, marker: str, make: Callable[[Any], object], items: Iterable[tuple[Any, bytes]]
    ) -> object:
        # The last run stays in the outline: it has the new turn, and the next request's differs.
        *runs, (last, _) = _runs(items)
        parts = [self._part(make(run), size) for run, size in runs]
        if not any(isinstance(part, str) for part in parts):
            return make(chain(*(run for run, _ in runs), last))
        return {marker: [*parts, make(last)]}

    def _part(self, run: object, size: int) -> object:
        if size < _SHORTEST_RUN:
            return run
        piece = jsontext.dump(run, 2) + b"\n"
        name = blake3(piece).hexdigest(16)
        self.pieces[name] = piece
        return name


def _runs(items: Iterable[tuple[T, bytes]]) -> Iterator[tuple[list[T], int]]:
    """Groups items, each given with its bytes, and gives each group's size.

    An item's own checksum says whether a run ends with it, so a change moves no cut far from it.
    The first item is a run by itself, since that is where a changing system prompt stands.
    """
    run: list[T] = []
    size = 0
    for index, (item, text) in enumerate(items):
        run.append(item)
        size += len(text)
        may_end = size >= _SHORTEST_RUN and zlib.crc32(text) % _BYTES_PER_CUT < len(text)
        if may_end or not index or size >= _LONGEST_RUN:
            yield run, size
            run, size = [], 0
    if run:
        yield run, size


def _lines_and_blocks(text: str) -> Iterator[str]:
    """A long line is cut from its start into blocks, each as large a power of four as fits.

    So an image is a few pieces, and a line that grows keeps most of those that it had.
    """
    start = 0
    while start < len(text):
        end = text.find("\n", start) + 1 or len(text)
        if end - start > _LONG_VALUE_BYTES:
            end = start + 4 ** (((end - start).bit_length() - 1) // 2)
        yield text[start:end]
        start = end


def join(outline: object, names: object, fetch: Fetch) -> dict[str, Any]:
    """The request, from the pieces of these names. Raises DamagedEntryError."""
    names = checked_names(names)
    pieces = dict(zip(names, fetch(names), strict=True))
    if lost := [name for name, piece in pieces.items() if piece is None]:
        raise DamagedEntryError(f"piece {lost[0]} of its request is missing")
    try:
        request = _Joiner(pieces).whole(outline)
    except (ValueError, TypeError, KeyError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise DamagedEntryError("the pieces of its request do not fit together")
    return request


def checked_names(names: object) -> list[str]:
    """Names come from a store, and become paths and keys. Raises DamagedEntryError."""
    if isinstance(names, list) and all(
        isinstance(name, str) and re.fullmatch(NAME_PATTERN, name) for name in names
    ):
        return names
    raise DamagedEntryError("its pieces are not a list of names")


class _Joiner:
    def __init__(self, pieces: dict[str, Any]) -> None:
        self._pieces = pieces
        self._bytes = 0

    def whole(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.whole(item) for item in value]
        if not isinstance(value, dict):
            return value
        marker = next(iter(value), None)
        if marker not in _MARKERS:
            return {name: self.whole(item) for name, item in value.items()}
        runs = [self._run(part) for part in value[marker]]
        if marker == _OBJECT:
            return {name: item for run in runs for name, item in dict(run).items()}
        items = chain.from_iterable(runs)
        return "".join(items) if marker == _TEXT else list(items)

    def _run(self, part: Any) -> Any:
        if not isinstance(part, str):
            return self.whole(part)
        piece = self._pieces[part]
        run = jsontext.load(piece)
        # Edited pieces could name each other without end. Indentation is not counted.
        self._bytes += len(piece) - piece.count(b" ") - piece.count(b"\n")
        if self._bytes > 2 * MAX_ENTRY_BYTES:
            raise ValueError
        return self.whole(run) if b'"lmcache:' in piece or b"\0" in piece else run
