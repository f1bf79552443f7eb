"""Where two recorded requests differ, by the rules of the key, and by how much."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, zip_longest
from typing import Any, NamedTuple

from lmcache.cache.keys.canonical import canonical, digests_only
from lmcache.cache.keys.record import DIGESTS_ONLY, Record, digest, turns_field
from lmcache.wire.marks import InOrder, unmarked

Path = tuple[str | int, ...]

ABSENT: Any = object()
_MOST_CHANGES = 200
_WEIGHED_CHARACTERS = 20_000
_LONGEST_WORD = 100
# Thai, Chinese and Japanese have no spaces, so there each character counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3000-\u9fff"
_WORD = rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+"
# A neutral request leaves these out when they are empty, and it is their fields that people set.
_OPEN_GROUPS = (
    ("sampling",),
    ("provider_hints",),
    ("provider_hints", "extra"),
    ("provider_hints", "metadata"),
)
# The first release took a digest of `"temperature": 0` as it was written.
_AS_KEYED = {digest(number): digest(float(number)) for number in range(-2, 3)}


class Change(NamedTuple):
    """One difference. `is_order` is set where the two sides are the same names, reordered."""

    path: Path
    before: Any
    after: Any
    is_order: bool = False


def changes_between(before: Record, after: Record) -> list[Change]:
    """The differences that give two requests different keys. Their samples are not compared."""
    if DIGESTS_ONLY in before or DIGESTS_ONLY in after:
        before, after = digests_only(before), digests_only(after)
    return list(islice(_changes((), canonical(before), canonical(after)), _MOST_CHANGES))


def _changes(
    path: Path, before: Any, after: Any, in_order: bool = False, is_properties: bool = False
) -> Iterator[Change]:
    """Walks two canonical requests as `write_json` does."""
    if isinstance(before, InOrder) and isinstance(after, InOrder):
        before, after, in_order = before.value, after.value, True
    if path in _OPEN_GROUPS and (isinstance(before, dict) or isinstance(after, dict)):
        before, after = ({} if side is ABSENT else side for side in (before, after))
    if isinstance(before, dict) and isinstance(after, dict):
        for name in {**before, **after}:
            sides = before.get(name, ABSENT), after.get(name, ABSENT)
            opens_properties = name == "properties" and not is_properties
            yield from _changes((*path, name), *sides, in_order, opens_properties)
        is_ordered = in_order or is_properties
        if is_ordered and before.keys() == after.keys() and list(before) != list(after):
            yield Change(path, list(before), list(after), is_order=True)
    elif isinstance(before, list) and isinstance(after, list):
        # Aligned at the end too, or one inserted message would make all later ones differ.
        start = shared_start(before, after)
        end = shared_start(before[start:][::-1], after[start:][::-1])
        pairs = [
            *zip_longest(before[: len(before) - end], after[: len(after) - end], fillvalue=ABSENT),
            *zip(before[len(before) - end :], after[len(after) - end :], strict=True),
        ]
        for place, sides in enumerate(pairs):
            yield from _changes((*path, place), *sides, in_order)
    elif _differ(before, after):
        yield Change(path, unmarked(before), unmarked(after))


def _differ(before: object, after: object) -> bool:
    if isinstance(before, str) and before in _AS_KEYED and _AS_KEYED[before] == after:
        return False
    return type(before) is not type(after) or before != after  # 1, 1.0 and true are three values.


def shared_start(one: Any, other: Any) -> int:
    """How many items or characters two sequences begin with alike."""
    low, high = 0, min(len(one), len(other))
    while low < high:  # By halves, as comparing slices is far quicker than a loop.
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return low


def weight(changes: list[Change], record: Record) -> int:
    """An option weighs 1, and a change to the conversation more, by the words that it touches."""
    turns = turns_field(record)
    return sum(
        2 + _words_changed(change) if turns in change.path[:2] else 1 + _words_changed(change) // 20
        for change in changes
    )


def _words_changed(change: Change) -> int:
    before, after = (
        ""
        if side is ABSENT
        else side
        if isinstance(side, str)
        else json.dumps(side, ensure_ascii=False)
        for side in (change.before, change.after)
    )
    # From the start of the word in which they part.
    same = shared_start(before, after)
    start = max(before.rfind(" ", 0, same) + 1, same - _LONGEST_WORD)
    old, new = (
        Counter(re.findall(_WORD, side[start:][:_WEIGHED_CHARACTERS])) for side in (before, after)
    )
    return (old - new).total() + (new - old).total()
