"""Groups the calls that asked something else by their first cause."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from lmcache.cache.explain.diff_text import Difference
from lmcache.runs.compare.causes import first_cause
from lmcache.runs.compare.entries import Entries
from lmcache.runs.compare.gist import difference_between
from lmcache.runs.compare.result import CallPair, Cause
from lmcache.runs.record import AFTER_DIGITS, RecordedCall
from lmcache.support.memo import cached_property

_CAUSES_WITH_A_CURE, _PAIRS_TRIED = 8, 6
_GONE = "the requests are no longer stored"
_NOT_READ = "their requests were not read"

_Name = tuple[str | None, str, str | None]  # A cause's role, what differs, and what it follows.


async def causes_of(
    asked: Sequence[CallPair], changed: Sequence[CallPair], entries: Entries
) -> list[Cause]:
    """The commonest first, but after them those that follow from `changed` answers."""
    alike: dict[tuple[str | None, str | None, object], list[CallPair]] = defaultdict(list)
    earlier, gists = _EarlierChanges(changed), entries.gists
    for pair in asked:
        old, new = gists.get(pair.before.key or ""), gists.get(pair.after.key or "")
        if old and new:
            place = difference_between(old, new)
            follows = earlier.role_before(pair) if place[-1] == "turn" else None
            alike[pair.after.role, follows, place].append(pair)
        else:
            alike[pair.after.role, None, _why_unknown(pair, entries)].append(pair)
    merged: dict[_Name, tuple[Difference | None, list[CallPair]]] = {}
    for (role, follows, where), pairs in sorted(alike.items(), key=lambda item: -len(item[1])):
        what, example = (
            (where, None) if isinstance(where, str) else await _explain(pairs[0], entries)
        )
        merged.setdefault((role, what, follows), (example, []))[1].extend(pairs)
    causes = _with_the_unread(
        [
            Cause(role=role, what=what, follows=follows, example=example, pairs=pairs)
            for (role, what, follows), (example, pairs) in merged.items()
        ]
    )
    causes.sort(key=lambda each: (each.what == _NOT_READ, bool(each.follows), -len(each.pairs)))
    for at, cause in enumerate(causes[:_CAUSES_WITH_A_CURE]):
        causes[at] = replace(cause, suggestion=await _suggestion(cause.pairs, entries))
    return causes


def _with_the_unread(causes: list[Cause]) -> list[Cause]:
    """Where all the requests of a role that were read have one cause, the others join them."""
    unread = {cause.role: cause for cause in causes if cause.what == _NOT_READ}
    read = [cause for cause in causes if cause.what != _NOT_READ]
    counts = Counter(cause.role for cause in read)
    for at, cause in enumerate(read):
        if counts[cause.role] == 1 and (rest := unread.pop(cause.role, None)):
            what = f"{cause.what} (in all {len(cause.pairs):,} that were read)"
            read[at] = replace(cause, what=what, pairs=[*cause.pairs, *rest.pairs])
    return [*read, *unread.values()]


def _why_unknown(pair: CallPair, entries: Entries) -> str:
    before, after = pair.before, pair.after
    if before.error or after.error:
        return "the request differs, and that of a failed call is not stored"
    if (
        before.key
        and after.key
        and not (before.key in entries.gists and after.key in entries.gists)
    ):
        return _NOT_READ
    return _GONE if before.model == after.model else "`model` differs"


async def _explain(pair: CallPair, entries: Entries) -> tuple[str, Difference | None]:
    old, new = await entries.of(pair)
    return first_cause(old, new, entries.masks.of(new)) if old and new else (_GONE, None)


async def _suggestion(pairs: Sequence[CallPair], entries: Entries) -> str | None:
    found = None
    paid = (pair for pair in pairs if pair.after.status != "hit")
    for pair in islice(paid, _PAIRS_TRIED):
        old, new = await entries.of(pair)
        found = entries.masks.suggestion(old, new, found) if old and new else found
    return str(found) if found else None


class _EarlierChanges:
    """Says whose answer had changed before a call: its worker's last, or one of its label."""

    def __init__(self, changed: Sequence[CallPair]) -> None:
        self._changed = changed

    @cached_property
    def _first(self) -> tuple[dict[str | None, RecordedCall], dict[str | None, RecordedCall]]:
        calls = sorted((pair.after for pair in self._changed), key=lambda call: -call.answered)
        by_key: dict[str | None, RecordedCall] = {c.key[:AFTER_DIGITS]: c for c in calls if c.key}
        return by_key, {call.label: call for call in calls if call.label is not None}

    def role_before(self, pair: CallPair) -> str | None:
        call, (by_key, by_label) = pair.after, self._first
        for earlier in (by_key.get(call.after), by_label.get(call.label)):
            if earlier and earlier.answered <= call.asked:
                return earlier.role or "an earlier call"
        return None
