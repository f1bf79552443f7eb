"""What a store is. `get` and `put` are enough; the other protocols add to what it can do."""

from collections.abc import AsyncIterator
from typing import Protocol, runtime_checkable

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.keys.key import LmCacheKey


@runtime_checkable
class LmCacheStore(Protocol):
    async def get(self, key: LmCacheKey) -> LmCacheEntry | None:
        """The entry, with or without its request, or None."""

    async def put(self, key: LmCacheKey, entry: LmCacheEntry) -> None:
        """Replaces what is under `key`, and returns when it is written."""


@runtime_checkable
class CoordinatedStore(LmCacheStore, Protocol):
    """Lets processes share one provider call. Claims are renewed from another thread's loop."""

    async def claim(self, key: LmCacheKey, owner: str, seconds: float) -> bool:
        """Takes or renews the claim for that long, unless another owner's is still running."""

    async def release(self, key: LmCacheKey, owner: str) -> None:
        """Ends the claim if `owner` holds it."""

    async def put_if_absent(self, key: LmCacheKey, entry: LmCacheEntry) -> LmCacheEntry | None:
        """Returns a live entry that was there first, or else writes. Ends any claim on `key`."""


@runtime_checkable
class ManagedStore(LmCacheStore, Protocol):
    """Lets entries be listed, read in full and deleted."""

    def keys(self, prefix: str = "") -> AsyncIterator[LmCacheKey]:
        """Each key that starts with `prefix`, those of expired and damaged entries too."""

    async def read(self, key: LmCacheKey) -> LmCacheEntry | None:
        """The entry with its request, even if expired. Raises LmCacheError if it is unusable."""

    async def delete(self, key: LmCacheKey) -> bool:
        """Whether there was an entry."""
