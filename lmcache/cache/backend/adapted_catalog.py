"""The catalog of a user's store, or of a built-in one whose methods are overridden."""

from collections.abc import AsyncIterator, Hashable, Sequence

from lmcache.cache.backend.catalog import Catalog, Filter, Found, Inventory
from lmcache.cache.backend.search import Search, Shortlist
from lmcache.cache.backend.totals import Row, Totals
from lmcache.cache.entry import LmCacheEntry, absurd_depth, absurd_figure
from lmcache.cache.errors import DamagedEntryError, LmCacheError, NewerEntryError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.store import ManagedStore
from lmcache.support.tasks import on_asyncio

_KEYS_PER_BATCH = 500


class AdaptedCatalog(Catalog):
    """Calls a store's public methods. `built_in` is the catalog beneath them, if there is one."""

    def __init__(self, store: ManagedStore, built_in: Catalog | None = None) -> None:
        self.store_id = built_in.store_id if built_in else id(store)
        self.location = built_in.location if built_in else type(store).__name__
        self._store = store
        self._built_in = built_in
        if built_in:
            self.counts_hits, self.empty_bytes = built_in.counts_hits, built_in.empty_bytes

    async def keys(self, prefix: str = "") -> AsyncIterator[LmCacheKey]:
        keys = aiter(self._store.keys(prefix) if prefix else self._store.keys())

        async def next_batch() -> list[LmCacheKey]:
            batch: list[LmCacheKey] = []
            while len(batch) < _KEYS_PER_BATCH and (key := await anext(keys, None)):
                batch.append(key)
            return batch

        while batch := await on_asyncio(next_batch()):
            for key in batch:
                yield key

    async def read_some(self, keys: Sequence[LmCacheKey], full: bool) -> list[Found]:
        return [await on_asyncio(self._find(keys[0]))]

    async def _find(self, key: LmCacheKey) -> Found:
        try:
            entry = await self._store.read(key)
        except (DamagedEntryError, NewerEntryError) as fault:
            return Found(key, None, fault)
        except (
            LmCacheError
        ) as error:  # All that the protocol asks a store to raise for a bad entry.
            if self._built_in:  # Which tells a bad entry from a store that is down.
                raise
            return Found(key, None, DamagedEntryError(f"entry {key[:8]} is unusable: {error}"))
        if entry is not None and entry.key != key:
            why = f"entry {key[:8]} is damaged: it is the entry of key {entry.key[:8]}"
            return Found(key, None, DamagedEntryError(why))
        if entry and (absurdity := absurd_figure(entry) or absurd_depth(entry)):
            return Found(key, None, DamagedEntryError(f"entry {key[:8]} is damaged: {absurdity}"))
        return Found(key, entry)

    async def delete(self, keys: list[LmCacheKey]) -> int:
        return sum([bool(await on_asyncio(self._store.delete(key))) for key in keys])

    async def restore(self, entries: list[LmCacheEntry], *, replace: bool) -> int:
        for entry in entries:
            await on_asyncio(self._store.put(LmCacheKey(entry.key), entry))
        return len(entries)

    async def inventory(self) -> Inventory:
        rows, unreadable = await super().inventory()
        if self._built_in and self.counts_hits:
            beneath = {row.key: row for row in (await self._built_in.inventory()).rows}
            for i, row in enumerate(rows):
                if counted := beneath.get(row.key):
                    rows[i] = row._replace(hits=counted.hits, last_hit=counted.last_hit)
        return Inventory(rows, unreadable)

    def exists(self) -> bool:
        return self._built_in.exists() if self._built_in else True

    async def compact(self) -> None:
        if self._built_in:
            await self._built_in.compact()

    async def pack(self, max_bytes: int) -> None:
        if self._built_in:
            await self._built_in.pack(max_bytes)

    async def check(self) -> list[str]:
        return await self._built_in.check() if self._built_in else []

    async def room(self) -> int | None:
        return await self._built_in.room() if self._built_in else None

    async def growth(self, entries: list[LmCacheEntry], counted: set[Hashable]) -> int:
        return await self._built_in.growth(entries, counted) if self._built_in else 0


class IndexedCatalog(AdaptedCatalog):
    """For a subclass that overrides only writes: the built-in index and hit counts still hold."""

    _built_in: Catalog

    async def read_some(self, keys: Sequence[LmCacheKey], full: bool) -> list[Found]:
        return await self._built_in.read_some(keys, full)

    async def inventory(self) -> Inventory:
        return await self._built_in.inventory()

    async def totals(self, now: float) -> tuple[list[Totals], int]:
        return await self._built_in.totals(now)

    def newest(self, wanted: Filter, text: str = "") -> AsyncIterator[list[LmCacheKey]]:
        return self._built_in.newest(wanted, text)

    async def shortlist(self, search: Search) -> Shortlist | None:
        return await self._built_in.shortlist(search)

    async def sizes(self, rows: Sequence[Row]) -> list[int]:
        return await self._built_in.sizes(rows)
