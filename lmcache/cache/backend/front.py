"""The public methods of a built-in store, and the way from any store to its backend and catalog."""

import time
from collections.abc import AsyncIterator
from typing import Self

from lmcache.cache.backend.adapted_catalog import AdaptedCatalog, IndexedCatalog
from lmcache.cache.backend.adapter import AdaptedBackend, defined_at, evictions_seen
from lmcache.cache.backend.base import Backend
from lmcache.cache.backend.catalog import Catalog
from lmcache.cache.entry import LmCacheEntry, absurd_depth
from lmcache.cache.errors import DamagedEntryError, NewerEntryError, UncacheableError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.store import LmCacheStore, ManagedStore
from lmcache.support.waiting import result_of


class StoreFront:
    """A store's public methods, over its backend and catalog. A subclass may override any."""

    def __init__(self, backend: Backend, catalog: Catalog) -> None:
        self._backend = backend
        self._catalog = catalog

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._backend.location!r})"

    async def get(self, key: LmCacheKey) -> LmCacheEntry | None:
        """The entry, perhaps without its request. One that is expired or unusable is None."""
        try:
            entry = await self._backend.lookup(LmCacheKey(key))
        except (DamagedEntryError, NewerEntryError):
            return None
        return None if entry is None or entry.is_expired(time.time()) else entry

    async def read(self, key: LmCacheKey) -> LmCacheEntry | None:
        """The entry with its request, even if expired. Raises LmCacheError if it is unusable."""
        return await self._catalog.read(LmCacheKey(key))

    async def put(self, key: LmCacheKey, entry: LmCacheEntry) -> None:
        """Replaces what is under `key`, unless a newer release wrote that."""
        await self._write(key, entry, replace=True)

    async def put_if_absent(self, key: LmCacheKey, entry: LmCacheEntry) -> LmCacheEntry | None:
        """Returns a live entry that was there first, or else writes. Ends any claim on `key`."""
        return await self._write(key, entry, replace=False)

    async def _write(self, key: str, entry: LmCacheEntry, replace: bool) -> LmCacheEntry | None:
        if not isinstance(entry, LmCacheEntry):
            raise TypeError(f"a {type(entry).__name__} cannot be stored; give an LmCacheEntry")
        if why := absurd_depth(entry):
            raise UncacheableError(why)
        written = await result_of(self._backend.write(LmCacheKey(key), entry, replace=replace))
        if written.evicted and (evictions := evictions_seen.get()) is not None:
            evictions.append(written.evicted)
        return written.earlier

    async def delete(self, key: LmCacheKey) -> bool:
        """Whether there was an entry."""
        return bool(await self._catalog.delete([LmCacheKey(key)]))

    async def keys(self, prefix: str = "") -> AsyncIterator[LmCacheKey]:
        """Each key that starts with `prefix`, those of expired and damaged entries too."""
        if not prefix.strip("0123456789abcdef"):
            async for key in self._catalog.keys(prefix):
                yield key

    async def claim(self, key: LmCacheKey, owner: str, seconds: float) -> bool:
        """Takes or renews the claim for that long, unless another owner's is still running."""
        return await result_of(self._backend.claim(LmCacheKey(key), owner, seconds))

    async def release(self, key: LmCacheKey, owner: str) -> None:
        await result_of(self._backend.release(LmCacheKey(key), owner))

    async def aclose(self) -> None:
        """Gives back files and connections. The store opens them again if it is used again."""
        await self._backend.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()


def backend_of(store: LmCacheStore) -> Backend:
    """Raises TypeError for what is no store."""
    if isinstance(store, StoreFront):
        if _overrides(store, "get", "put", "put_if_absent", "claim", "release"):
            return AdaptedBackend(store, store._backend)
        return store._backend
    if not isinstance(store, LmCacheStore) or isinstance(store, type):
        raise TypeError(
            f"a {type(store).__name__} is not a store; pass open_store(path_or_url), "
            "or an object with async get(key) and put(key, entry)"
        )
    return AdaptedBackend(store)


def catalog_of(store: LmCacheStore) -> Catalog:
    """Raises TypeError for a store that cannot list, read and delete."""
    if isinstance(store, StoreFront):
        if _overrides(store, "keys", "read", "put", "delete"):
            reads_itself = _overrides(store, "keys", "read")
            return (AdaptedCatalog if reads_itself else IndexedCatalog)(store, store._catalog)
        return store._catalog
    if not isinstance(store, ManagedStore):
        raise TypeError(
            f"a {type(store).__name__} cannot be managed; give open_store(path_or_url), "
            "or a store with keys(), read() and delete()"
        )
    return AdaptedCatalog(store)


def _overrides(store: StoreFront, *names: str) -> bool:
    ours = type(store).__mro__.index(StoreFront) + 1
    return any(defined_at(store, name) < ours for name in names)
