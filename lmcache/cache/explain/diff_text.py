"""A change to a request as people read it: short, with nothing in it invisible."""

import json
import unicodedata
from dataclasses import dataclass, field

from lmcache.cache.explain.diff import ABSENT, Change, Path, shared_start
from lmcache.cache.keys.record import is_digest
from lmcache.support.text import printable

_WIDTH = 66
_CONTEXT = 24
_LOOKALIKE_CHARACTERS = 3


@dataclass(frozen=True)
class Difference:
    """One place in which two requests differ.

    `before` and `after` are excerpts fit to print, or empty if the values were not kept. `whole`
    has the two values in full, as they are.
    """

    path: str
    before: str
    after: str
    note: str = ""
    whole: tuple[str, str] | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        values = f": {self.before} -> {self.after}" if self.before else ""
        return f"{self.path}{values}{f' ({self.note})' if self.note else ''}"


def describe(change: Change) -> Difference:
    path, before, after = _spelled(change.path), change.before, change.after
    note = "added" if before is ABSENT else "removed" if after is ABSENT else ""
    if is_digest(before) or is_digest(after):
        return Difference(path, "", "", ", ".join(filter(None, [note, "kept only as a digest"])))
    if isinstance(before, str) and isinstance(after, str):
        return _between_texts(path, before, after)
    if change.is_order:
        whole = _json(before), _json(after)
        return Difference(path, *_excerpts(*whole, quote=""), "order only", whole)
    whole = ("" if before is ABSENT else _json(before), "" if after is ABSENT else _json(after))
    return Difference(path, _value(whole[0]), _value(whole[1]), whole=whole)


def _between_texts(path: str, before: str, after: str) -> Difference:
    note = "whitespace only" if before.split() == after.split() else ""
    return Difference(path, *_excerpts(before, after), note, (before, after))


def _excerpts(before: str, after: str, quote: str = '"') -> tuple[str, str]:
    """Both from a little before the first character in which they differ."""
    same = shared_start(before, after)
    same_end = shared_start(before[same:][::-1], after[same:][::-1])
    old, new = (side[same : len(side) - same_end] for side in (before, after))
    as_codes = _look_alike(old, new)
    start = 0 if max(len(before), len(after)) <= _WIDTH else max(0, same - _CONTEXT)
    # Escapes take room, and the difference must stay in view.
    while _columns(_escaped(before[start:same], quote)) > _WIDTH - 10:
        start += 1

    def excerpt(side: str, changed: str) -> str:
        shown = ""
        for place in range(start, len(side)):
            each = _escaped(side[place], quote)
            if not each.isascii() and as_codes and same <= place < same + len(changed):
                each = ascii(each)[1:-1]
            if _columns(shown + each) > _WIDTH:
                return f"{quote}{shown}{quote}..."
            shown += each
        return f"{quote}{shown}{quote}"

    opening = "..." if start else ""
    return opening + excerpt(before, old), opening + excerpt(after, new)


def _look_alike(old: str, new: str) -> bool:
    """Such as a curly quote for a straight one, or an accent that is a character of its own."""
    if unicodedata.normalize("NFKC", old) == unicodedata.normalize("NFKC", new):
        return True
    is_short = max(len(old), len(new)) <= _LOOKALIKE_CHARACTERS
    return is_short and bool(old and new) and old.isascii() != new.isascii()


def _escaped(text: str, quote: str) -> str:
    return printable(text.replace("\\", "\\\\").replace('"', '\\"') if quote else text)


def _value(whole: str) -> str:
    text = shown = printable(whole[: _WIDTH + 3]) or "(none)"
    while _columns(shown) > _WIDTH + 2:
        shown = shown[:-1]
    return text if shown == text else f"{shown}..."


def _columns(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(each) in "WF" for each in text)


def _json(value: object) -> str:
    if isinstance(value, dict) and value.keys() == {"role", "content"}:
        return f"{value['role']}: {_json(value['content'])}"
    return json.dumps(value, ensure_ascii=False)


def _spelled(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return printable("".join(steps).removeprefix(".")) or "request"
