"""What a call needs of a store."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from datetime import timedelta
from typing import NamedTuple

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.keys.key import LmCacheKey


class Written(NamedTuple):
    """The result of a write: a live entry that won over it, and how many entries it evicted."""

    earlier: LmCacheEntry | None
    evicted: int = 0


class Backend(ABC):
    """A store as the engine sees it.

    The methods that return a future work from any thread, never block and cannot be cancelled.
    The async ones work under asyncio, trio and a blocking caller.
    """

    store_id: Hashable
    """Equal for two objects over one file, folder or server."""
    location: str
    """How the store is named to people."""
    ttl: timedelta | None = None
    """The life that it gives a new entry that has none, where that is known."""
    runs_users_code: bool = False
    """If so, the store may belong to the caller's event loop."""

    @abstractmethod
    async def lookup(self, key: LmCacheKey) -> LmCacheEntry | None:
        """The entry, even if expired. Raises DamagedEntryError, NewerEntryError or any fault."""

    def count_hit(self, key: LmCacheKey) -> None:  # noqa: B027
        """Notes a hit, where the store counts them."""

    @abstractmethod
    def write(self, key: LmCacheKey, entry: LmCacheEntry, *, replace: bool) -> Future[Written]:
        """Ends any claim on `key`. Fails with UncacheableError, NewerEntryError or any fault."""

    @abstractmethod
    def claim(self, key: LmCacheKey, owner: str, seconds: float) -> Future[bool]:
        """False while another owner's claim is running. True where the store has no claims."""

    @abstractmethod
    def renew(self, keys: Sequence[LmCacheKey], owner: str, seconds: float) -> Future[None]:
        """Lengthens the claims that still stand. One that has ended does not come back."""

    @abstractmethod
    def release(self, key: LmCacheKey, owner: str) -> Future[None]:
        """Ends the claim if `owner` holds it."""

    @abstractmethod
    async def aclose(self) -> None:
        """Gives back files and connections."""
