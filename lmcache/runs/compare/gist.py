"""A request boiled down to hashes, so that thousands can be paired and compared in memory."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from lmcache.cache.explain.diff import shared_start
from lmcache.cache.keys.canonical import canonical
from lmcache.cache.keys.record import Record, fields_of, turns_field
from lmcache.support import jsontext
from lmcache.support.memo import cached_property
from lmcache.wire.marks import unmarked

_WINDOW = 1000
_AS_SPACES = bytes.maketrans(b'\\".,:;?!{}[]()' + bytes(range(0x80, 0xC0, 8)), b" " * 22)
_JSON_WORDS = {b"role", b"user", b"content", b"type", b"text", b"parts"}
_SYSTEM_ROLES = ("system", "developer")


@dataclass
class Gist:
    """The hashes of a request's options, its system turns, and its other turns.

    `excerpt` has the two ends of the first of those and of the last.
    """

    options: dict[str, int]
    system: tuple[int, ...]
    turns: tuple[int, ...]
    excerpt: bytes
    sample: int

    @cached_property
    def words(self) -> Sequence[int]:
        """The hashes of each word of the excerpt, and of each two in a row."""
        text, self.excerpt = self.excerpt.translate(_AS_SPACES), b""
        words = [word for word in text.split() if word not in _JSON_WORDS]
        return array("q", {*map(hash, words), *map(hash, pairwise(words)), len(self.turns)})


def is_system(turn: Any) -> bool:
    return isinstance(turn, dict) and turn.get("role") in _SYSTEM_ROLES


def gist_of(request: Record, endpoint: str, namespace: str) -> Gist:
    record = unmarked(canonical(request))
    name, fields = turns_field(record), fields_of(record)
    options = {"endpoint": hash(endpoint), "namespace": hash(namespace)}
    plain = []
    for field, item in {**record, **fields}.items():
        if field == name or item is fields:
            continue
        if isinstance(item, dict):
            options |= {f"{field}.{each}": hash(jsontext.dump(item[each])) for each in item}
        elif not name and field in ("prompt", "input"):
            plain.append(item)
        else:
            options[field] = hash(jsontext.dump(item))
    turns = fields[name] if name else plain
    spoken = [jsontext.dump(turn) for turn in turns if not is_system(turn)]
    return Gist(
        options,
        tuple(hash(jsontext.dump(turn)) for turn in turns if is_system(turn)),
        tuple(map(hash, spoken)),
        _excerpt(spoken),
        request.get("sample", 0),
    )


def _excerpt(turns: list[bytes]) -> bytes:
    return b" ".join(
        turn if len(turn) <= 2 * _WINDOW else turn[:_WINDOW] + turn[-_WINDOW:]
        for turn in turns[:1] + turns[1:][-1:]
    )


def difference_between(before: Gist, after: Gist) -> tuple[object, ...]:
    """Equal for two pairs of requests that first differ in the same place."""
    if before.options != after.options or before.system != after.system:
        names = {name for name, _ in before.options.items() ^ after.options.items()}
        return (*sorted(names), before.system != after.system)
    if before.turns != after.turns:
        return (len(after.system), shared_start(before.turns, after.turns), "turn")
    return (before.sample != after.sample,)
