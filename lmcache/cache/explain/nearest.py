"""The stored request that is most like a given one."""

import heapq
from typing import NamedTuple

from lmcache.cache.backend import Catalog
from lmcache.cache.backend.search import SHORTLIST, TWINS, Search, Shortlist
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.explain.diff import Change, changes_between, changes_of_order, weight
from lmcache.cache.explain.diff_text import Difference, describe
from lmcache.cache.explain.sketch import sketch
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.keys.record import DIGESTS_ONLY, Record, digests_only, is_http
from lmcache.support.waiting import STEPS_PER_TURN, pacer


class Nearest(NamedTuple):
    entry: LmCacheEntry | None
    differences: list[Difference]
    searched: int
    is_complete: bool


async def find_nearest(catalog: Catalog, search: Search) -> Nearest:
    shortlist = await catalog.shortlist(search) or await _shortlist_by_reading(catalog, search)
    best: tuple[tuple[int, float], LmCacheEntry, list[Change]] | None = None
    async for _, entry, _ in catalog.read_many(shortlist.keys):
        if entry is None or entry.request is None:
            continue
        if compared := _compare(entry, entry.request, search):
            rank = (compared[0], -entry.created_at.timestamp())
            if best is None or rank < best[0]:
                best = rank, entry, compared[1]
        await pacer.take(STEPS_PER_TURN)
    entry, changes = best[1:] if best else (None, [])
    return Nearest(entry, list(map(describe, changes)), shortlist.searched, shortlist.is_complete)


async def _shortlist_by_reading(catalog: Catalog, search: Search) -> Shortlist:
    wanted = {False: sketch(search.record), True: sketch(digests_only(search.record))}
    near: list[tuple[int, float, LmCacheKey]] = []
    twins: list[LmCacheKey] = []
    searched, is_complete = 0, True
    async for key, entry, _ in catalog.scan():
        if search.is_over(searched):
            is_complete = False
            break
        searched += 1
        if searched % 16 == 0:  # A store in memory never waits, and the loop has other tasks.
            await pacer.take(STEPS_PER_TURN)
        if entry is None or entry.request is None or key == search.key:
            continue
        made = entry.created_at.timestamp()
        if made > search.made_by:
            continue
        # Where only one of the two kept its text, they are compared as digests.
        as_digests = DIGESTS_ONLY in entry.request or DIGESTS_ONLY in search.record
        record = digests_only(entry.request) if as_digests else entry.request
        distance = (sketch(record) ^ wanted[as_digests]).bit_count()
        if entry.namespace == search.namespace:
            push = heapq.heappush if len(near) < SHORTLIST else heapq.heappushpop
            push(near, (-distance, made, key))
        elif distance == 0 and len(twins) < TWINS:
            twins.append(key)
    return Shortlist([key for *_, key in near] + twins, searched, is_complete)


def _compare(
    entry: LmCacheEntry, stored: Record, search: Search
) -> tuple[int, list[Change]] | None:
    """How far the entry is from the request, and where. None if it is not to be shown."""
    asked = search.record
    if is_http(stored) != is_http(asked):
        return None
    changes = changes_between(stored, asked)
    names_its_url = any(change.path == ("url",) for change in changes)
    around = [
        ("endpoint", entry.fingerprint, entry.fingerprint if names_its_url else search.fingerprint),
        ("sample", stored.get("sample", 0), asked.get("sample", 0)),
        ("namespace", entry.namespace, search.namespace),
    ]
    others = [Change((name,), before, after) for name, before, after in around if before != after]
    if entry.namespace != search.namespace and (changes or len(others) > 1):
        return None
    if not (changes or others):
        changes = changes_of_order(stored, asked)
    return weight(changes, asked) + len(others), changes + others
