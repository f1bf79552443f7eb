"""Removing entries: by key, by age and number, or all of them."""

import time
from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate
from math import inf

from lmcache.cache.backend import catalog_of
from lmcache.cache.backend.catalog import Catalog, Filter
from lmcache.cache.backend.totals import Row, Sum
from lmcache.cache.errors import NewerEntryError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.store import LmCacheStore
from lmcache.lm.cost import Cost
from lmcache.manage.browse import check_count, seconds_in, whole_key
from lmcache.manage.progress import Progress

DEFAULT_KEEP_LAST = 500
DEFAULT_OLDER_THAN = timedelta(days=7)
_KEYS_PER_WRITE = 500


@dataclass(frozen=True, kw_only=True)
class Removal:
    """What went, or would go. `paid` is what it cost to make.

    `kept` counts all that stays, of which `newer` are the entries of a later release's format.
    """

    keys: tuple[LmCacheKey, ...]
    expired: int
    bytes: int
    paid: Cost
    kept: int
    newer: tuple[LmCacheKey, ...]


@dataclass
class Plan:
    """The entries to remove, each with its row, or None if it is too damaged to have one."""

    catalog: Catalog
    going: dict[LmCacheKey, Row | None]
    entries: int
    newer: list[LmCacheKey]

    def removal(self) -> Removal:
        rows, now = [row for row in self.going.values() if row], time.time()
        return Removal(
            keys=tuple(self.going),
            expired=sum(row.expires_at <= now for row in rows),
            bytes=sum(row.size for row in rows),
            paid=Sum.of_all(map(Sum.of, rows)).cost(),
            kept=self.entries - len(self.going),
            newer=tuple(self.newer),
        )

    async def carry_out(self, progress: Progress | None = None) -> Removal:
        """A person may have taken a while to agree, so an entry written since is left alone."""
        keys = list(self.going)
        for start in range(0, len(keys), _KEYS_PER_WRITE):
            batch = keys[start : start + _KEYS_PER_WRITE]
            async for key, entry, fault in self.catalog.read_many(batch, full=False):
                row = self.going[key]
                if isinstance(fault, NewerEntryError):
                    self.newer.append(key)
                    del self.going[key]
                elif entry and (row is None or entry.created_at.timestamp() != row.created_at):
                    del self.going[key]
            await self.catalog.delete([key for key in batch if key in self.going])
            if progress:
                progress(start + len(batch), len(keys))
        await self.catalog.compact()
        return self.removal()


async def remove(store: LmCacheStore, *keys: str) -> list[LmCacheKey]:
    """Takes keys or their first digits. If any is unknown or ambiguous, nothing is removed."""
    catalog = catalog_of(store)
    whole = list(dict.fromkeys([await whole_key(catalog, key) for key in keys]))
    await catalog.delete(whole)
    return whole


async def prune(
    store: LmCacheStore,
    *,
    keep_last: int | None = None,
    older_than: timedelta | None = None,
    max_bytes: int | None = None,
    provider: str | None = None,
    model: str | None = None,
    role: str | None = None,
    dry_run: bool = False,
) -> Removal:
    """Of the entries that match the names given, removes those expired or beyond any bound given.

    With no bound, an entry stays only if it is among the newest 500 and younger than 7 days.
    """
    pool = Filter(provider, model, role)
    plan = await plan_prune(store, pool, keep_last, older_than, max_bytes)
    return plan.removal() if dry_run else await plan.carry_out()


async def clear(store: LmCacheStore, *, dry_run: bool = False) -> Removal:
    """Removes every entry but those of a newer format, and nothing that is not an entry."""
    plan = await plan_clear(store)
    return plan.removal() if dry_run else await plan.carry_out()


async def plan_prune(
    store: LmCacheStore,
    pool: Filter,
    keep_last: int | None,
    older_than: timedelta | None,
    max_bytes: int | None,
) -> Plan:
    catalog, now = catalog_of(store), time.time()
    check_count("keep_last", keep_last)
    check_count("max_bytes", max_bytes)
    if keep_last is None and older_than is None and max_bytes is None:
        keep_last, older_than = DEFAULT_KEEP_LAST, DEFAULT_OLDER_THAN
    cutoff = -inf if older_than is None else now - seconds_in("older_than", older_than)
    room = inf if max_bytes is None else max_bytes - catalog.empty_bytes

    rows, unreadable = await catalog.inventory()
    outside = [row for row in rows if not pool.matches(row)]
    # In the order of their claim to stay, so that those that do are the first few.
    ranked = sorted(
        filter(pool.matches, rows), key=lambda row: (row.expires_at <= now, -row.created_at)
    )
    sizes = (await catalog.sizes(outside + ranked))[len(outside) :]
    staying = sum(
        row.expires_at > now and row.created_at > cutoff and total <= room
        for row, total in zip(ranked[:keep_last], accumulate(sizes), strict=False)
    )
    going = zip(ranked[staying:], sizes[staying:], strict=True)
    return Plan(
        catalog,
        {row.key: row._replace(size=size) for row, size in going},
        entries=len(rows) + len(unreadable),
        newer=[key for key, _, fault in unreadable if isinstance(fault, NewerEntryError)],
    )


async def plan_clear(store: LmCacheStore) -> Plan:
    catalog = catalog_of(store)
    rows, unreadable = await catalog.inventory()
    sized = zip(rows, await catalog.sizes(rows), strict=True)
    plan = Plan(
        catalog,
        {row.key: row._replace(size=size) for row, size in sized},
        entries=len(rows) + len(unreadable),
        newer=[],
    )
    for key, _, fault in unreadable:
        if isinstance(fault, NewerEntryError):
            plan.newer.append(key)
        else:
            plan.going[key] = None
    return plan
