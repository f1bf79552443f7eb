"""The Redis store's catalog."""

from contextlib import suppress
from operator import methodcaller

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import DamagedEntryError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.catalog import StoreCatalog
from lmcache.stores.redis import value as redis_value
from lmcache.stores.redis.backend import RedisBackend

_SERVER_BYTES_PER_BYTE = 1.5  # A small value takes this much, with its key and the rounding.


class RedisCatalog(StoreCatalog):
    """Sizes entries by their values, and knows how much room the server has."""

    backend: RedisBackend

    def _size_of(self, key: LmCacheKey) -> int:
        name = self.backend.name(key)
        with suppress(DamagedEntryError):
            return int(self.backend.link.command(name, "STRLEN", name))
        return 0

    def _size_for(self, entry: LmCacheEntry) -> int:
        return len(redis_value.pack(entry))

    def _room(self) -> int | None:
        free = self.backend.link.run(methodcaller("free_bytes"))
        rooms = [] if free is None else [int(free / _SERVER_BYTES_PER_BYTE)]
        if self.backend.retention.max_bytes is not None:
            rooms.append(
                self.backend.retention.max_bytes
                - sum(size for _, size, _ in self.backend.headers())
            )
        return min(rooms, default=None)
