"""The catalog that the built-in stores share, over their backends' blocking methods."""

import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from functools import partial
from itertools import islice

from lmcache.cache.backend.catalog import Catalog, Found
from lmcache.cache.backend.totals import NO_HIT, Row
from lmcache.cache.entry import LmCacheEntry, absurd_depth
from lmcache.cache.errors import DamagedEntryError, NewerEntryError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.backend import StoreBackend
from lmcache.support.waiting import STEPS_PER_TURN, pacer

_KEYS_PER_BATCH = 1000
# A batch of reads ends by time, which bounds its memory and its hold on a reader alike.
_BATCH_SECONDS = 0.02


class StoreCatalog(Catalog):
    """A built-in store's catalog. A subclass writes the blocking methods, from `_size_of` on."""

    def __init__(self, backend: StoreBackend) -> None:
        self.backend = backend
        self.store_id, self.location = backend.store_id, backend.location

    async def keys(self, prefix: str = "") -> AsyncIterator[LmCacheKey]:
        keys = self.backend.list_keys(prefix)
        while batch := await self.backend.reading(lambda: list(islice(keys, _KEYS_PER_BATCH))):
            for key in batch:
                yield LmCacheKey(key)

    async def read_some(self, keys: Sequence[LmCacheKey], full: bool) -> list[Found]:
        await pacer.take(STEPS_PER_TURN)  # A store in memory would never give the loop a turn.
        return await self.backend.reading(self._load_some, keys, full)

    def _load_some(self, keys: Sequence[LmCacheKey], full: bool) -> list[Found]:
        found, until = [], time.monotonic() + _BATCH_SECONDS
        for key in keys:
            found.append(self._found(key, partial(self.backend.load, key, full)))
            if time.monotonic() > until:
                break
        return found

    def _found(self, key: LmCacheKey, load: Callable[[], LmCacheEntry | None]) -> Found:
        try:
            entry = load()
        except (DamagedEntryError, NewerEntryError) as fault:
            return Found(key, None, fault)
        # A request that is stored apart from its answer has not been checked with it.
        why = entry and absurd_depth(entry)
        return Found(key, None, self.backend.damaged(key, why)) if why else Found(key, entry)

    async def _rows(self, keys: list[LmCacheKey]) -> AsyncIterator[Row | Found]:
        counts = await self.backend.reading(
            lambda: {key: (self._size_of(key), *self._hits_of(key)) for key in keys}
        )
        async for found in self.read_many(keys, full=False):
            yield Row.of(found.entry, *counts[found.key]) if found.entry else found

    async def delete(self, keys: list[LmCacheKey]) -> int:
        return await self.backend.writing(self.backend.remove, keys)

    async def compact(self) -> None:
        await self.backend.writing(self._compact)

    async def room(self) -> int | None:
        return await self.backend.reading(self._room)

    async def growth(self, entries: list[LmCacheEntry], counted: set[Hashable]) -> int:
        def growth_by(entry: LmCacheEntry) -> int:
            # Never below 0, or a store could overflow before it shrinks.
            size = self._size_for(self.backend.retention.as_kept(entry))
            return max(0, size - self._size_of(LmCacheKey(entry.key)))

        return await self.backend.reading(lambda: sum(map(growth_by, entries)))

    async def restore(self, entries: list[LmCacheEntry], *, replace: bool) -> int:
        as_kept = self.backend.retention.as_kept
        return await self.backend.writing(lambda: self._restore([*map(as_kept, entries)], replace))

    @abstractmethod
    def _size_of(self, key: LmCacheKey) -> int:
        """The bytes that a stored entry takes, as `max_bytes` counts them."""

    @abstractmethod
    def _size_for(self, entry: LmCacheEntry) -> int:
        """The bytes that `entry` would take, or the fewest that it might."""

    def _room(self) -> int | None:
        limit, keys = self.backend.retention.max_bytes, self.backend.list_keys("")
        return limit and limit - sum(self._size_of(LmCacheKey(key)) for key in keys)

    def _hits_of(self, key: LmCacheKey) -> tuple[int, float]:
        """How many hits, and the time of the last, for the stores that set `counts_hits`."""
        return 0, NO_HIT

    def _restore(self, entries: list[LmCacheEntry], replace: bool) -> int:
        save = self.backend.save
        return sum(save(LmCacheKey(each.key), each, replace).earlier is None for each in entries)

    def _compact(self) -> None:
        """For the stores that have space to give back."""
