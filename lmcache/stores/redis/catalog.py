"""The Redis store's catalog."""

import time
from collections.abc import Sequence
from functools import partial
from operator import methodcaller

from lmcache.cache.backend.catalog import Found
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.pieced import PiecedCatalog
from lmcache.stores.redis.backend import RedisBackend

_SERVER_BYTES_PER_BYTE = 1.5  # A small value takes this much, with its key and the rounding.
_KEYS_PER_TRIP = 250
_BATCH_SECONDS = 0.05  # Long entries take time, so this bounds a batch's memory.


class RedisCatalog(PiecedCatalog):
    """Reads many entries in one round trip, and knows how much room the server has."""

    backend: RedisBackend

    def _load_some(self, keys: Sequence[LmCacheKey], full: bool) -> list[Found]:
        starts = self.backend.starts_of(keys[:_KEYS_PER_TRIP])
        found, until = [], time.monotonic() + _BATCH_SECONDS
        for key, start in zip(keys, starts, strict=False):
            found.append(self._found(key, partial(self.backend.load, key, full, start)))
            if time.monotonic() > until:
                break
        return found

    def _room(self) -> int | None:
        free = self.backend.link.run(methodcaller("free_bytes"))
        rooms = [super()._room(), None if free is None else int(free / _SERVER_BYTES_PER_BYTE)]
        return min((room for room in rooms if room is not None), default=None)
