"""The engine's view of a store: which of the optional parts it has, and what a fault does."""

import logging
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, cast

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import LmCacheError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.store import CoordinatedStore, LmCacheStore
from lmcache.support.process import LOCK
from lmcache.support.text import printable

logger = logging.getLogger("lmcache")

_QUIET_SECONDS = 60


class StoreAccess:
    """The built-in stores also have `_peek`, `_lookup` and `_count_hit`: see stores/base.py."""

    def __init__(self, store: LmCacheStore) -> None:
        if not isinstance(store, LmCacheStore) or isinstance(store, type):
            raise TypeError(
                f"a {type(store).__name__} is not a store; pass open_store(path_or_url), "
                "or an object with async get(key) and put(key, entry)"
            )
        self.store = store
        self.place: Hashable = getattr(store, "_place", id(store))
        self.peek: Callable[[LmCacheKey], LmCacheEntry | None] | None = self._part("_peek", "get")
        self.count_hit: Callable[[LmCacheKey], None] | None = self._part("_count_hit", "get")
        self.lookup: Callable[[LmCacheKey], Awaitable[LmCacheEntry | None]] = (
            self._part("_lookup", "get") or store.get
        )
        is_coordinated = isinstance(store, CoordinatedStore) and self._part("put_if_absent", "put")
        self.coordinated = cast(CoordinatedStore, store) if is_coordinated else None
        self._logged_at: dict[type, float] = {}

    def _part(self, name: str, instead_of: str) -> Any:
        """The method `name`, unless using it would go around a subclass's own `get` or `put`."""
        for owner in (self.store, *type(self.store).__mro__):
            defined = getattr(owner, "__dict__", {})
            if name in defined:
                return getattr(self.store, name)
            if instead_of in defined:
                break
        return None

    def warn(self, error: Exception) -> None:
        """Logs each kind of fault at most once a minute. The report counts them all."""
        now = time.monotonic()
        with LOCK:
            last = self._logged_at.get(type(error))
            if last is not None and now - last < _QUIET_SECONDS:
                return
            self._logged_at[type(error)] = now
        logger.warning("cache fault, and the call goes on: %s", describe(error))


def describe(error: Exception) -> str:
    kind = "" if isinstance(error, LmCacheError) else f"{type(error).__name__}: "
    return printable(f"{kind}{error}")
