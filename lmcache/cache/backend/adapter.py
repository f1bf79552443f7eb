"""The backend and catalog of a user's store, or of a built-in one whose methods are overridden."""

import asyncio
import time
from collections.abc import AsyncIterator, Hashable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Protocol, runtime_checkable

from lmcache.cache.backend.base import Backend, Written
from lmcache.cache.backend.catalog import Catalog, Found
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import DamagedEntryError, LmCacheError, NewerEntryError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.store import CoordinatedStore, LmCacheStore, ManagedStore
from lmcache.support.process import on_fork
from lmcache.support.tasks import background_loop, on_asyncio, start_on, start_on_asyncio
from lmcache.support.waiting import resolved

_KEYS_PER_BATCH = 500

# The owner of each standing claim. The public protocol renews by claiming again, so without this
# a renewal could bring back a claim that has ended.
_owners: dict[tuple[Hashable, LmCacheKey], str] = {}
on_fork(in_child=_owners.clear)


@runtime_checkable
class _Closable(Protocol):
    async def aclose(self) -> None: ...


def defined_at(store: object, name: str) -> int:
    """How far up its classes `store` has `name` from: 0 is the object itself."""
    namespaces = [{}, *map(vars, type(store).__mro__)]
    with suppress(TypeError):  # It has slots.
        namespaces[0] = vars(store)
    return next((i for i, names in enumerate(namespaces) if name in names), len(namespaces))


class AdaptedBackend(Backend):
    """Calls a store's public methods. `built_in` is the backend beneath them, if there is one."""

    runs_users_code = True

    def __init__(self, store: LmCacheStore, built_in: Backend | None = None) -> None:
        self.store_id = built_in.store_id if built_in else id(store)
        self.location = built_in.location if built_in else type(store).__name__
        self._store = store
        self._built_in = built_in
        self._coordinated = store if isinstance(store, CoordinatedStore) else None
        # An inherited `put_if_absent` would go around a subclass's own `put`.
        self._needs_put = defined_at(store, "put") < defined_at(store, "put_if_absent")

    async def lookup(self, key: LmCacheKey) -> LmCacheEntry | None:
        return await on_asyncio(self._get(key))

    async def _get(self, key: LmCacheKey) -> LmCacheEntry | None:
        entry = await self._store.get(key)
        if not isinstance(entry, LmCacheEntry | None):
            raise LmCacheError(f"get() gave a {type(entry).__name__}, not an LmCacheEntry")
        return entry

    def count_hit(self, key: LmCacheKey) -> None:
        if self._built_in:
            self._built_in.count_hit(key)

    def write(self, key: LmCacheKey, entry: LmCacheEntry, *, replace: bool) -> Future[Written]:
        return start_on_asyncio(self._write(key, entry, replace)).done

    async def _write(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> Written:
        store, earlier = self._coordinated, None
        if store and not (replace or self._needs_put):
            earlier = await store.put_if_absent(key, entry)
            _owners.pop((self.store_id, key), None)
            return Written(earlier)
        if store and not replace:
            with suppress(Exception):  # A read that fails must not cost the answer.
                earlier = await self._get(key)
        if earlier is None or earlier.key != key or earlier.is_expired(time.time()):
            earlier = None
            await self._store.put(key, entry)
        if store and (owner := _owners.get((self.store_id, key))):
            with suppress(Exception):  # A claim that stays runs out by itself.
                await self._release(store, key, owner)
        return Written(earlier)

    def claim(self, key: LmCacheKey, owner: str, seconds: float) -> Future[bool]:
        if self._coordinated is None:
            return resolved(True)
        return start_on_asyncio(self._claim(self._coordinated, key, owner, seconds)).done

    async def _claim(
        self, store: CoordinatedStore, key: LmCacheKey, owner: str, seconds: float
    ) -> bool:
        if is_ours := await store.claim(key, owner, seconds):
            _owners[self.store_id, key] = owner
        return is_ours

    def renew(self, keys: Sequence[LmCacheKey], owner: str, seconds: float) -> Future[None]:
        store = self._coordinated
        if store is None:
            return resolved(None)

        async def renew_one(key: LmCacheKey) -> None:
            if _owners.get((self.store_id, key)) == owner:
                await store.claim(key, owner, seconds)
                if _owners.get((self.store_id, key)) != owner:  # It ended meanwhile.
                    await store.release(key, owner)

        async def renew_all() -> None:
            await asyncio.gather(*map(renew_one, keys), return_exceptions=True)

        return start_on(background_loop(), renew_all()).done

    def release(self, key: LmCacheKey, owner: str) -> Future[None]:
        if self._coordinated is None:
            return resolved(None)
        return start_on(background_loop(), self._release(self._coordinated, key, owner)).done

    async def _release(self, store: CoordinatedStore, key: LmCacheKey, owner: str) -> None:
        if _owners.get((self.store_id, key)) == owner:
            _owners.pop((self.store_id, key), None)
        await store.release(key, owner)

    async def aclose(self) -> None:
        if isinstance(self._store, _Closable):
            await on_asyncio(self._store.aclose())


class AdaptedCatalog(Catalog):
    """Calls a store's public methods. `built_in` is the catalog beneath them, if there is one."""

    def __init__(self, store: ManagedStore, built_in: Catalog | None = None) -> None:
        self.store_id = built_in.store_id if built_in else id(store)
        self.location = built_in.location if built_in else type(store).__name__
        self._store = store
        self._built_in = built_in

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
        return Found(key, entry)

    async def delete(self, keys: list[LmCacheKey]) -> int:
        return sum([bool(await on_asyncio(self._store.delete(key))) for key in keys])

    async def restore(self, entries: list[LmCacheEntry], *, replace: bool) -> int:
        for entry in entries:
            await on_asyncio(self._store.put(LmCacheKey(entry.key), entry))
        return len(entries)

    def exists(self) -> bool:
        return self._built_in.exists() if self._built_in else True

    async def compact(self) -> None:
        if self._built_in:
            await self._built_in.compact()

    async def check(self) -> list[str]:
        return await self._built_in.check() if self._built_in else []

    async def room(self) -> int | None:
        return await self._built_in.room() if self._built_in else None

    async def growth(self, entries: list[LmCacheEntry]) -> int:
        return await self._built_in.growth(entries) if self._built_in else 0
