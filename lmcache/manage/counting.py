"""What a store holds and has saved, and whether all of it is whole."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import reduce

from lmcache.cache.backend import catalog_of
from lmcache.cache.backend.totals import Sum, Totals
from lmcache.cache.errors import NewerEntryError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.store import LmCacheStore
from lmcache.lm.cost import Cost
from lmcache.manage.progress import Progress


@dataclass(frozen=True, kw_only=True)
class StatsGroup:
    """`paid` is what the entries cost to make, and `saved` what their hits would have cost.

    The dollars are those of the priced entries, and None if none is. `hits` and `saved` are None
    where the store counts no hits.
    """

    provider: str | None
    model: str | None
    role: str | None
    entries: int
    expired: int
    unpriced: int
    bytes: int
    oldest: datetime | None
    newest: datetime | None
    paid: Cost
    hits: int | None
    saved: Cost | None


@dataclass(frozen=True, kw_only=True)
class Stats:
    """`groups` has one item for each provider, model and role. Unreadable entries are in none."""

    store: str
    total: StatsGroup
    groups: tuple[StatsGroup, ...]
    unreadable: int


@dataclass(frozen=True, kw_only=True)
class Verification:
    """`damaged` and `newer` give the reason by key. `store_faults` are those of no one entry."""

    entries: int
    damaged: Mapping[LmCacheKey, str]
    newer: Mapping[LmCacheKey, str]
    store_faults: tuple[str, ...]


async def stats(store: LmCacheStore) -> Stats:
    catalog = catalog_of(store)
    groups, unreadable = await catalog.totals(time.time())
    groups.sort(key=lambda each: (each.provider, each.model, each.role or ""))
    total = (
        reduce(Totals.plus, groups) if groups else Totals("", "", None, 0, 0, 0, 0, Sum(), Sum())
    )
    return Stats(
        store=catalog.location,
        total=_group(total, catalog.counts_hits, is_named=False),
        groups=tuple(_group(each, catalog.counts_hits, is_named=True) for each in groups),
        unreadable=unreadable,
    )


def _group(totals: Totals, counts_hits: bool, *, is_named: bool) -> StatsGroup:
    entries = round(totals.paid.answers)
    return StatsGroup(
        provider=totals.provider if is_named else None,
        model=totals.model if is_named else None,
        role=totals.role if is_named else None,
        entries=entries,
        expired=totals.expired,
        unpriced=totals.paid.unpriced,
        bytes=totals.size,
        oldest=datetime.fromtimestamp(totals.oldest, UTC) if entries else None,
        newest=datetime.fromtimestamp(totals.newest, UTC) if entries else None,
        paid=totals.paid.cost(),
        hits=round(totals.saved.answers) if counts_hits else None,
        saved=totals.saved.cost() if counts_hits else None,
    )


async def verify(store: LmCacheStore, *, progress: Progress | None = None) -> Verification:
    """Reads every entry in full, and changes nothing."""
    catalog = catalog_of(store)
    total = await catalog.count() if progress else 0
    entries = 0
    damaged: dict[LmCacheKey, str] = {}
    newer: dict[LmCacheKey, str] = {}
    async for key, _, fault in catalog.scan():
        entries += 1
        if fault:
            (newer if isinstance(fault, NewerEntryError) else damaged)[key] = str(fault)
        if progress:
            progress(entries, total)
    faults = tuple(await catalog.check())
    return Verification(entries=entries, damaged=damaged, newer=newer, store_faults=faults)
