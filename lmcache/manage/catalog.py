"""What management asks of a store, answered for any store that can list, read and delete."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from lmcache.cache.entry import LmCacheEntry, dump_entry
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.scan import Found, key_batches, read_many
from lmcache.cache.store import ManagedStore
from lmcache.manage.totals import Row, Totals
from lmcache.stores.base import BaseStore

Progress = Callable[[int, int], object]
"""Called with how many entries are done, and how many there are."""


@dataclass(frozen=True)
class Filter:
    """A name that is None matches all. Times are in seconds, as `time.time()` gives them."""

    provider: str | None = None
    model: str | None = None
    role: str | None = None
    made_from: float = -inf
    made_by: float = inf

    def matches(self, row: Row) -> bool:
        return (
            self.provider in (None, row.provider)
            and self.model in (None, row.model)
            and self.role in (None, row.role)
            and self.made_from <= row.created_at <= self.made_by
        )


class Inventory(NamedTuple):
    rows: list[Row]
    unreadable: list[Found]


class Catalog:
    """A user's own store, through `ManagedStore` alone."""

    counts_hits = False
    empty_bytes = 0  # What the store takes with no entries in it.

    def __init__(self, store: ManagedStore) -> None:
        self.store = store
        self.location = type(store).__name__

    async def count(self) -> int:
        return sum([len(keys) async for keys in key_batches(self.store)])

    async def inventory(self) -> Inventory:
        inventory = Inventory([], [])
        async for keys in key_batches(self.store):
            async for each in self._rows(keys):
                if isinstance(each, Row):
                    inventory.rows.append(each)
                else:
                    inventory.unreadable.append(each)
        return inventory

    async def _rows(self, keys: list[LmCacheKey]) -> AsyncIterator[Row | Found]:
        async for found in read_many(self.store, keys):
            yield Row.of(found.entry, len(dump_entry(found.entry)), 0) if found.entry else found

    async def totals(self, now: float) -> tuple[list[Totals], int]:
        """One for each provider, model and role, and how many entries could not be read."""
        rows, unreadable = await self.inventory()
        groups: dict[tuple[str, str, str | None], Totals] = {}
        for row in rows:
            name, one = (row.provider, row.model, row.role), Totals.of(row, now)
            groups[name] = groups[name].plus(one) if name in groups else one
        return list(groups.values()), len(unreadable)

    async def newest(self, wanted: Filter, text: str = "") -> AsyncIterator[list[LmCacheKey]]:
        """Keys from the newest down. Those of entries without `text` may be left out."""
        rows = filter(wanted.matches, (await self.inventory()).rows)
        yield [row.key for row in sorted(rows, key=lambda row: row.created_at, reverse=True)]

    async def sizes(self, rows: Sequence[Row]) -> list[int]:
        """What each of all the store's entries adds to the size of those before it."""
        return [row.size for row in rows]

    async def delete(self, keys: list[LmCacheKey]) -> None:
        for key in keys:
            await self.store.delete(key)

    async def compact(self) -> None:
        """Gives back the space of deleted entries."""

    async def check(self) -> list[str]:
        """What is wrong with the store apart from its entries."""
        return []

    async def room(self) -> int | None:
        return None

    async def growth(self, entries: list[LmCacheEntry]) -> int:
        """How much of `room` writing these would take."""
        return 0

    async def restore(self, entries: list[LmCacheEntry], *, replace: bool) -> int:
        for entry in entries:
            await self.store.put(LmCacheKey(entry.key), entry)
        return len(entries)


class BuiltInCatalog(Catalog):
    """A built-in store, through the primitives of stores/base.py."""

    store: BaseStore

    def __init__(self, store: BaseStore) -> None:
        self.store = store
        self.location = store._location
        self.counts_hits = store._counts_hits

    async def _rows(self, keys: list[LmCacheKey]) -> AsyncIterator[Row | Found]:
        store = self.store
        counts = await store._reading(
            lambda: {key: (store._size_of(key), store._hits_of(key)) for key in keys}
        )
        async for found in read_many(store, keys, full=False):
            yield Row.of(found.entry, *counts[found.key]) if found.entry else found

    async def delete(self, keys: list[LmCacheKey]) -> None:
        await self.store._writing(self.store._delete, keys)

    async def compact(self) -> None:
        await self.store._writing(self.store._compact)

    async def room(self) -> int | None:
        return await self.store._reading(self.store._room)

    async def growth(self, entries: list[LmCacheEntry]) -> int:
        store = self.store

        def growth_by(entry: LmCacheEntry) -> int:
            # Never below 0, or a store could overflow before it shrinks.
            size = store._size_for(store._as_kept(entry))
            return max(0, size - store._size_of(LmCacheKey(entry.key)))

        return await store._reading(lambda: sum(map(growth_by, entries)))

    async def restore(self, entries: list[LmCacheEntry], *, replace: bool) -> int:
        store = self.store
        return await store._writing(
            lambda: store._restore([store._as_kept(entry) for entry in entries], replace)
        )
