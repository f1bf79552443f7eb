"""The stored request that is most like a given one."""

from typing import NamedTuple

from lmcache.cache.backend import Catalog
from lmcache.cache.backend.search import Search
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.explain.diff import Change, changes_between, weight
from lmcache.cache.explain.diff_text import Difference, describe
from lmcache.cache.explain.scan import shortlist_by_reading
from lmcache.cache.keys.record import Record, is_http
from lmcache.support.waiting import STEPS_PER_MISS, pacer


class Nearest(NamedTuple):
    """What a search found, and how much of the store it had time for."""

    entry: LmCacheEntry | None
    differences: list[Difference]
    searched: int
    is_complete: bool


async def find_nearest(catalog: Catalog, search: Search) -> Nearest:
    shortlist = await catalog.shortlist(search) or await shortlist_by_reading(catalog, search)
    best: tuple[tuple[int, float], LmCacheEntry, list[Change]] | None = None
    async for _, entry, _ in catalog.read_many(shortlist.keys):
        if entry is None or entry.request is None:
            continue
        if compared := _compare(entry, entry.request, search):
            rank = (compared[0], -entry.created_at.timestamp())
            if best is None or rank < best[0]:
                best = rank, entry, compared[1]
        await pacer.take(STEPS_PER_MISS)
    entry, changes = best[1:] if best else (None, [])
    return Nearest(entry, list(map(describe, changes)), shortlist.searched, shortlist.is_complete)


def _compare(
    entry: LmCacheEntry, stored: Record, search: Search
) -> tuple[int, list[Change]] | None:
    """How far the entry is from the request, and where. None if it is not to be shown."""
    asked = search.record
    is_foreign = entry.namespace != search.namespace
    if is_http(stored) != is_http(asked) or (is_foreign and not search.any_namespace):
        return None
    changes = changes_between(stored, asked)
    names_its_url = any(change.path == ("url",) for change in changes)
    around = [
        ("endpoint", entry.fingerprint, entry.fingerprint if names_its_url else search.fingerprint),
        ("sample", stored.get("sample", 0), asked.get("sample", 0)),
        ("namespace", entry.namespace, search.namespace),
    ]
    others = [Change((name,), before, after) for name, before, after in around if before != after]
    if is_foreign and (changes or len(others) > 1):
        return None
    return weight(changes, asked) + len(others), changes + others
