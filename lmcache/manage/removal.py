"""Removing entries: by key, by age and number, or all of them."""

import time
from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate
from math import inf
from typing import Literal, NamedTuple

from lmcache.cache.backend import catalog_of
from lmcache.cache.backend.catalog import Catalog, Filter
from lmcache.cache.backend.totals import Row, Sum
from lmcache.cache.errors import NewerEntryError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.store import LmCacheStore
from lmcache.lm.cost import Cost
from lmcache.manage.browse import check_count, seconds_in, whole_key
from lmcache.manage.progress import Progress
from lmcache.runs.folder import keys_of_named_runs, last_uses
from lmcache.runs.keeper import keep_for_replays
from lmcache.runs.kept import forget
from lmcache.support.waiting import result_of
from lmcache.support.workers import in_thread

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


class Bounds(NamedTuple):
    """The limits past which `prune` removes an entry. None is no limit."""

    keep_last: int | None = None
    older_than: timedelta | None = None
    unused_for: timedelta | None = None
    max_bytes: int | None = None


@dataclass
class Plan:
    """The entries to remove, each with its row, or None if it is too damaged to have one.

    `forgets` says which of the answers that are kept for replays go too.
    """

    store: LmCacheStore
    catalog: Catalog
    going: dict[LmCacheKey, Row | None]
    entries: int
    newer: list[LmCacheKey]
    forgets: Literal["none", "theirs", "all"]
    max_bytes: int | None = None  # That the whole store is to fit in.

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
        if self.forgets == "none":
            await keep_for_replays(self.store, keys)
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
        if self.max_bytes is not None:
            await self.catalog.pack(self.max_bytes)
        if self.forgets != "none":
            await forget(self.store, None if self.forgets == "all" else self.going)
        return self.removal()


async def remove(store: LmCacheStore, *keys: str) -> list[LmCacheKey]:
    """Takes keys or their first digits. If any is unknown or ambiguous, nothing is removed."""
    catalog = catalog_of(store)
    whole = list(dict.fromkeys([await whole_key(catalog, key) for key in keys]))
    await catalog.delete(whole)
    await catalog.compact()
    await forget(store, whole)
    return whole


async def prune(
    store: LmCacheStore,
    *,
    keep_last: int | None = None,
    older_than: timedelta | None = None,
    unused_for: timedelta | None = None,
    max_bytes: int | None = None,
    provider: str | None = None,
    model: str | None = None,
    role: str | None = None,
    dry_run: bool = False,
) -> Removal:
    """Of the entries that match the names given, removes those expired or beyond any bound given.

    With no bound, an entry stays if it is among the newest 500 and younger than 7 days, or was used
    in 7 days, or by the newest run of a name that the user gave.
    """
    bounds = Bounds(keep_last, older_than, unused_for, max_bytes)
    plan = await plan_prune(store, Filter(provider, model, role), bounds)
    return plan.removal() if dry_run else await plan.carry_out()


async def clear(store: LmCacheStore, *, dry_run: bool = False) -> Removal:
    """Removes every entry but those of a newer format, and nothing that is not an entry."""
    plan = await plan_clear(store)
    return plan.removal() if dry_run else await plan.carry_out()


async def plan_prune(store: LmCacheStore, pool: Filter, bounds: Bounds) -> Plan:
    catalog, now = catalog_of(store), time.time()
    is_bare, spared_keys, spared_since = bounds == Bounds(), set[str](), inf
    if is_bare:
        spared_keys = await result_of(in_thread(keys_of_named_runs, catalog.location))
        bounds = Bounds(DEFAULT_KEEP_LAST, DEFAULT_OLDER_THAN)
        spared_since = now - DEFAULT_OLDER_THAN.total_seconds()
    check_count("keep_last", bounds.keep_last)
    check_count("max_bytes", bounds.max_bytes)
    made_since = now - seconds_in("older_than", bounds.older_than)
    used_since = now - seconds_in("unused_for", bounds.unused_for)
    room = inf if bounds.max_bytes is None else bounds.max_bytes - catalog.empty_bytes
    # A store sees no hit under a policy that does not write, and some keep no hits at all.
    uses: dict[str, float] = {}
    if is_bare or bounds.unused_for is not None:
        since = spared_since if is_bare else used_since
        uses = await result_of(in_thread(last_uses, catalog.location, since))

    rows, unreadable = await catalog.inventory()
    outside = [row for row in rows if not pool.matches(row)]
    by_age = sorted(
        filter(pool.matches, rows), key=lambda row: (row.expires_at <= now, -row.created_at)
    )
    spared, within, beyond = [], [], []
    for rank, row in enumerate(by_age):
        last_use = max(row.last_hit, uses.get(row.key, -inf))
        if row.key in spared_keys or last_use > spared_since:
            spared.append(row)
        elif (
            (bounds.keep_last is None or rank < bounds.keep_last)
            and row.expires_at > now
            and row.created_at > made_since
            and max(last_use, row.created_at) > used_since
        ):
            within.append(row)
        else:
            beyond.append(row)
    # In the order of their claim to stay, so that those that do are the first few.
    ranked = spared + within + beyond
    sizes = (await catalog.sizes(outside + ranked))[len(outside) :]
    fitting = sum(total <= room for total in accumulate(sizes[: len(spared) + len(within)]))
    staying = max(fitting, len(spared))
    going = zip(ranked[staying:], sizes[staying:], strict=True)
    return Plan(
        store,
        catalog,
        {row.key: row._replace(size=size) for row, size in going},
        entries=len(rows) + len(unreadable),
        newer=[key for key, _, fault in unreadable if isinstance(fault, NewerEntryError)],
        forgets="none" if is_bare else "theirs",
        max_bytes=None if outside else bounds.max_bytes,
    )


async def plan_clear(store: LmCacheStore) -> Plan:
    catalog = catalog_of(store)
    rows, unreadable = await catalog.inventory()
    sized = zip(rows, await catalog.sizes(rows), strict=True)
    plan = Plan(
        store,
        catalog,
        {row.key: row._replace(size=size) for row, size in sized},
        entries=len(rows) + len(unreadable),
        newer=[],
        forgets="all",
    )
    for key, _, fault in unreadable:
        if isinstance(fault, NewerEntryError):
            plan.newer.append(key)
        else:
            plan.going[key] = None
    return plan
