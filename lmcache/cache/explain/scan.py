"""Shortlists entries in a store that has no index, by reading them all.

Misses that come together share one reading, or each would leave the others no time for theirs.
"""

import heapq
import math
import time
from collections.abc import Hashable
from concurrent.futures import Future
from typing import NamedTuple

from lmcache.cache.backend import Catalog
from lmcache.cache.backend.search import ALWAYS_SEARCHED, SHORTLIST, TWINS, Search, Shortlist
from lmcache.cache.explain.sketch import sketch
from lmcache.cache.keys.canonical import digests_only
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.keys.record import DIGESTS_ONLY
from lmcache.support.process import LOCK, on_fork
from lmcache.support.waiting import STEPS_PER_TURN, pacer, promise, wait

_MOST_SHARES = 10  # A scan has the time of each search that shares it, up to so many.
_STALLED_SECONDS = 2.0


class _Sketched(NamedTuple):
    key: LmCacheKey
    made: float
    namespace: str
    is_digests: bool
    sketch: int


class _Scan:
    """One reading of a store. `done` gives False if its reader failed or was cancelled."""

    def __init__(self) -> None:
        self.rows: list[_Sketched] = []
        self.searched = self.searches = 0
        self.is_complete = True
        self.done: Future[bool] = promise()

    async def read(self, catalog: Catalog, search: Search) -> None:
        started = time.monotonic()
        async for key, entry, _ in catalog.scan():
            allowed = search.seconds * min(self.searches + 1, _MOST_SHARES)
            if self.searched >= ALWAYS_SEARCHED and time.monotonic() - started > allowed:
                self.is_complete = False
                break
            self.searched += 1
            if self.searched % 16 == 0:  # Sketching never waits, and the loop has other tasks.
                await pacer.take(STEPS_PER_TURN)
            if entry is not None and (record := entry.request) is not None:
                # Where only one of the two kept its text, they are compared as digests.
                record = digests_only(record) if DIGESTS_ONLY in search.record else record
                made, is_digests = entry.created_at.timestamp(), DIGESTS_ONLY in record
                self.rows.append(_Sketched(key, made, entry.namespace, is_digests, sketch(record)))

    async def follow(self) -> bool:
        """Waits for the rows. False if they will not come, as when its reader's loop is blocked."""
        self.searches += 1
        seen = -1
        while seen < self.searched:
            seen = self.searched
            if await wait(self.done, _STALLED_SECONDS):
                return self.done.result()
        return False


_scans: dict[Hashable, _Scan] = {}
on_fork(in_child=_scans.clear)


async def shortlist_by_reading(catalog: Catalog, search: Search) -> Shortlist:
    scan = await _scan_for(catalog, search)
    await pacer.take(STEPS_PER_TURN)
    wanted = {False: sketch(search.record), True: sketch(digests_only(search.record))}
    rows = [row for row in scan.rows if row.made <= search.made_by and row.key != search.key]
    near = heapq.nsmallest(
        SHORTLIST,
        (row for row in rows if row.namespace == search.namespace),
        key=lambda row: ((row.sketch ^ wanted[row.is_digests]).bit_count(), -row.made),
    )
    twins = [
        row
        for row in rows
        if row.namespace != search.namespace and row.sketch == wanted[row.is_digests]
    ]
    return Shortlist([row.key for row in near + twins[:TWINS]], scan.searched, scan.is_complete)


async def _scan_for(catalog: Catalog, search: Search) -> _Scan:
    name = (catalog.store_id, math.isinf(search.seconds), DIGESTS_ONLY in search.record)
    ours, given_up = _Scan(), None
    while True:
        with LOCK:
            if _scans.get(name) is given_up or name not in _scans:
                _scans[name] = ours
                break
            scan = _scans[name]
        if await scan.follow():
            return scan
        given_up = scan
    has_rows = False
    try:
        await ours.read(catalog, search)
        has_rows = True
        return ours
    finally:
        with LOCK:
            if _scans.get(name) is ours:
                del _scans[name]
        ours.done.set_result(has_rows)
