"""The stored request that is most like a given one."""

from typing import NamedTuple

from lmcache.cache.backend import Catalog
from lmcache.cache.backend.search import Search
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.explain.diff import Change, weight
from lmcache.cache.explain.diff_text import Difference, describe
from lmcache.cache.explain.masked_diff import changes_outside
from lmcache.cache.explain.scan import shortlist_by_reading
from lmcache.cache.explain.suggestion import Suggestion, may_be_arbitrary, suggest
from lmcache.cache.keys.record import Record, is_http
from lmcache.cache.masks.choice import NO_MASKS, Masks
from lmcache.support.waiting import STEPS_PER_MISS, pacer

_TRIED_WITH_MASKS = 3


class Nearest(NamedTuple):
    """What a search found, and how much of the store it had time for."""

    entry: LmCacheEntry | None
    differences: list[Difference]
    searched: int
    is_complete: bool
    suggestion: Suggestion | None = None


class _Compared(NamedTuple):
    entry: LmCacheEntry
    weight: int
    changes: list[Change]
    others: list[Change]  # Of the endpoint, the sample and the namespace.


async def find_nearest(catalog: Catalog, search: Search, masks: Masks = NO_MASKS) -> Nearest:
    """`masks` are the request's. An entry that one more would have made a hit is the nearest."""
    shortlist = await catalog.shortlist(search) or await shortlist_by_reading(catalog, search)
    best: _Compared | None = None
    hopeful: list[_Compared] = []
    async for _, entry, _ in catalog.read_many(shortlist.keys):
        if entry and entry.request and (compared := _compare(entry, entry.request, search, masks)):
            best = min(best or compared, compared, key=_rank)
            if not compared.others and may_be_arbitrary(compared.changes):
                hopeful = sorted([*hopeful, compared], key=_rank)[:_TRIED_WITH_MASKS]
        await pacer.take(STEPS_PER_MISS)
    suggestion = None
    for compared in hopeful if best and best.changes else ():
        if suggestion := suggest(compared.entry, search.record, masks):
            best = compared
            break
    differences = list(map(describe, best.changes + best.others)) if best else []
    entry = best.entry if best else None
    return Nearest(entry, differences, shortlist.searched, shortlist.is_complete, suggestion)


def _rank(compared: _Compared) -> tuple[int, float]:
    return compared.weight, -compared.entry.created_at.timestamp()


def _compare(entry: LmCacheEntry, stored: Record, search: Search, masks: Masks) -> _Compared | None:
    """How far the entry is from the request, and where. None if it is not to be shown."""
    asked = search.record
    is_foreign = entry.namespace != search.namespace
    if is_http(stored) != is_http(asked) or (is_foreign and not search.any_namespace):
        return None
    changes = changes_outside(stored, asked, masks.as_for(entry), masks)
    names_its_url = any(change.path == ("url",) for change in changes)
    around = [
        ("endpoint", entry.fingerprint, entry.fingerprint if names_its_url else search.fingerprint),
        ("sample", stored.get("sample", 0), asked.get("sample", 0)),
        ("namespace", entry.namespace, search.namespace),
    ]
    others = [Change((name,), before, after) for name, before, after in around if before != after]
    if is_foreign and (changes or len(others) > 1):
        return None
    return _Compared(entry, weight(changes, asked) + len(others), changes, others)
