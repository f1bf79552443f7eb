"""What the stores that processes share have in common: their claims are renewed together."""

from abc import abstractmethod
from functools import cached_property

from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.base import BaseStore
from lmcache.support.workers import WorkerQueue


class SharedStore(BaseStore):
    @cached_property
    def _renewer(self) -> WorkerQueue:
        # Its own, or the claims would run out while their renewal queued behind many writes.
        return WorkerQueue(1)

    async def _renew(self, keys: list[LmCacheKey], owner: str, seconds: float) -> None:
        await self._renewer.run(self._translated, self._extend, (keys, owner, seconds))

    @abstractmethod
    def _extend(self, keys: list[LmCacheKey], owner: str, seconds: float) -> None:
        """Lengthens those of the claims that still stand. One that has ended must not return."""
