"""The backend of a user's store, or of a built-in one whose methods are overridden."""

import asyncio
import time
from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from typing import Protocol, runtime_checkable

from lmcache.cache.backend.base import Backend, Written
from lmcache.cache.entry import LmCacheEntry, absurd_figure
from lmcache.cache.errors import DamagedEntryError, LmCacheError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.store import CoordinatedStore, LmCacheStore
from lmcache.support.loop import background_loop
from lmcache.support.process import on_fork
from lmcache.support.tasks import on_asyncio, start_on, start_on_asyncio
from lmcache.support.waiting import resolved

# The owner of each standing claim. The public protocol renews by claiming again, so without this
# a renewal could bring back a claim that has ended.
_owners: dict[tuple[Hashable, LmCacheKey], str] = {}
on_fork(in_child=_owners.clear)

evictions_seen: ContextVar[list[int] | None] = ContextVar("lmcache_evictions", default=None)
"""Where a built-in store's `put`, called by an override, says how many entries it evicted."""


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
        self.ttl = built_in.ttl if built_in else None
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
        if entry and (why := absurd_figure(entry)):
            raise DamagedEntryError(f"entry {key[:8]} is damaged: {why}")
        return entry

    def count_hit(self, key: LmCacheKey) -> None:
        if self._built_in:
            self._built_in.count_hit(key)

    def write(self, key: LmCacheKey, entry: LmCacheEntry, *, replace: bool) -> Future[Written]:
        return start_on_asyncio(self._write(key, entry, replace)).done

    async def _write(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> Written:
        evictions: list[int] = []
        evictions_seen.set(evictions)  # This task has a context of its own.
        return Written(await self._put(key, entry, replace), sum(evictions))

    async def _put(
        self, key: LmCacheKey, entry: LmCacheEntry, replace: bool
    ) -> LmCacheEntry | None:
        store, earlier = self._coordinated, None
        if store and not (replace or self._needs_put):
            earlier = await store.put_if_absent(key, entry)
            _owners.pop((self.store_id, key), None)
            return earlier
        if store and not replace:
            with suppress(Exception):  # A read that fails must not cost the answer.
                earlier = await self._get(key)
        if earlier is None or earlier.key != key or earlier.is_expired(time.time()):
            earlier = None
            await self._store.put(key, entry)
        if store and (owner := _owners.get((self.store_id, key))):
            with suppress(Exception):  # A claim that stays runs out by itself.
                await self._release(store, key, owner)
        return earlier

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
