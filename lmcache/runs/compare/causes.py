"""The first cause of a changed request, and the gist of a changed answer, in people's words."""

from typing import Any

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.explain.diff import ABSENT, Change
from lmcache.cache.explain.diff_text import Difference, describe
from lmcache.cache.explain.masked_diff import changes_outside
from lmcache.cache.keys.record import Record, fields_of, turns_field
from lmcache.cache.masks.choice import Masks
from lmcache.runs.compare.gist import is_system
from lmcache.support import jsontext

_NAMES_SHOWN = 3
_LONGEST_VERDICT = 32
_ROLES = {"assistant": "an earlier answer", "model": "an earlier answer", "tool": "a tool's result"}


def first_cause(
    before: LmCacheEntry, after: LmCacheEntry, masks: Masks
) -> tuple[str, Difference | None]:
    """Such as "`system` differs". What is set for a whole conversation comes before its turns."""
    old, new = before.request or {}, after.request or {}
    changes = changes_outside(old, new, masks.as_for(before), masks)
    around = [
        ("endpoint", before.fingerprint, after.fingerprint),
        ("namespace", before.namespace, after.namespace),
    ]
    if not any(change.path == ("url",) for change in changes):
        changes += [Change((name,), was, now) for name, was, now in around if was != now]
    if not changes and (was := old.get("sample", 0)) != (now := new.get("sample", 0)):
        changes = [Change(("sample",), was, now)]
    if not changes and masks:
        return "only masked values differ, and the stored answer was not reused", None
    if not changes:
        return "the requests differ in nothing that entries record", None
    settings = {name: c for c in reversed(changes) if (name := _setting(c, old, new))}
    if not settings:
        return f"{_turn_name(changes[0], new)} differs", describe(changes[0])
    names = [f"`{name}`" for name in sorted(settings)]
    if len(names) > _NAMES_SHOWN:
        names[_NAMES_SHOWN - 1 :] = [f"{len(names) - _NAMES_SHOWN + 1} more"]
    listed = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
    verb = "differs" if len(names) == 1 else "differ"
    return f"{listed} {verb}", describe(settings[min(settings)])


def _steps(change: Change) -> tuple[str | int, ...]:
    return change.path[1:] if change.path[:1] == ("body",) else change.path


def _setting(change: Change, old: Record, new: Record) -> str | None:
    """None for a change to the conversation."""
    steps = _steps(change)
    if not steps or steps[0] != (turns_field(new) or turns_field(old)):
        names = [step for step in steps[:2] if isinstance(step, str)]
        return describe(Change(tuple(names), 0, 1)).path
    sides = zip((old, new), (change.before, change.after), strict=True)
    turns = [_turn(steps, record) for record, value in sides if value is not ABSENT]
    return "system" if any(map(is_system, turns)) else None


def _turn(steps: tuple[str | int, ...], record: Record) -> Any:
    turns = fields_of(record).get(str(steps[0]))
    place = steps[1] if len(steps) > 1 else None
    is_there = isinstance(turns, list) and isinstance(place, int) and place < len(turns)
    return turns[place] if is_there else None  # type: ignore[index]


def _turn_name(change: Change, record: Record) -> str:
    steps = _steps(change)
    turn = _turn(steps, record)
    if not isinstance(turn, dict) or (len(steps) == 2 and ABSENT in (change.before, change.after)):
        return "the conversation"
    if "tool_result" in str(turn.get("content"))[:100] or "output" in turn:
        return _ROLES["tool"]
    return _ROLES.get(str(turn.get("role")), "the prompt")


def verdicts_between(before: str, after: str) -> tuple[Difference, ...] | None:
    """The short things that differ in two answers, such as a field of JSON or the last line.

    None if they are the same JSON.
    """
    old, new = _as_object(before), _as_object(after)
    if old is not None and new is not None:
        if old == new:
            return None
        names = [name for name in {**old, **new} if old.get(name, ABSENT) != new.get(name, ABSENT)]
        changes = [Change((name,), old.get(name, ABSENT), new.get(name, ABSENT)) for name in names]
        found = map(describe, changes)
        return tuple(d for d in found if max(len(d.before), len(d.after)) <= _LONGEST_VERDICT)
    texts = before.strip(), after.strip()
    was, now = (text.rpartition("\n")[2].strip() for text in texts)
    if was == now or max(len(was), len(now)) > _LONGEST_VERDICT:
        return ()
    if (was, now) == texts:
        return (describe(Change(("answer",), was, now)),)
    is_verdict = was.split()[:1] == now.split()[:1] or " " not in was + now  # As in "GRADE: C".
    return (describe(Change(("last line",), was, now)),) if is_verdict else ()


def _as_object(text: str) -> dict[str, Any] | None:
    text = text.strip().strip("`").removeprefix("json").lstrip()
    try:
        value = jsontext.load(text) if text.startswith("{") else None
    except ValueError:
        return None
    return value if isinstance(value, dict) else None
