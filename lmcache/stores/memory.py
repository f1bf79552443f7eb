"""A store in this process's memory."""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from lmcache.cache import jsontext
from lmcache.cache.entry import LmCacheEntry, check_entry_size, dump_entry, with_fields
from lmcache.cache.key import LmCacheKey
from lmcache.cache.process import LOCK
from lmcache.lm.frozen import freeze
from lmcache.stores.base import BaseStore

T = TypeVar("T")

# What the objects of one entry take beyond their text, as tracemalloc measures it.
_OBJECT_BYTES = 3500


@dataclass(slots=True)
class _Slot:
    entry: LmCacheEntry  # Without its request, which takes far less room as JSON.
    request: bytes | None
    size: int
    hits: int = 0


class InMemoryLmCache(BaseStore):
    """Past `max_bytes`, the least recently used entries go first."""

    def __init__(
        self,
        *,
        ttl: timedelta | None = None,
        max_bytes: int | None = 256 * 2**20,
        keep_requests: bool = True,
    ) -> None:
        super().__init__("memory:", ttl=ttl, max_bytes=max_bytes, keep_requests=keep_requests)
        self._place = object()
        self._slots: OrderedDict[str, _Slot] = OrderedDict()
        self._claims: dict[str, tuple[str, float]] = {}
        self._size = 0

    async def _reading(self, job: Callable[..., T], *arguments: Any) -> T:
        return job(*arguments)  # Nothing here blocks, so nothing needs a thread.

    _writing = _reading

    def _peek(self, key: LmCacheKey) -> LmCacheEntry | None:
        with LOCK:
            slot = self._slots.get(key)
            if slot is None:
                return None
            self._slots.move_to_end(key)
            return slot.entry

    def _count_hit(self, key: LmCacheKey) -> None:
        if slot := self._slots.get(key):
            slot.hits += 1

    def _get(self, key: LmCacheKey, full: bool) -> LmCacheEntry | None:
        slot = self._slots.get(key)
        if slot is None:
            return None
        if slot.entry.key != key:
            raise self._damaged(key, f"it is the entry of key {slot.entry.key[:8]}")
        if not full:
            return self._peek(key)
        request = slot.request and freeze(jsontext.load(slot.request))
        return with_fields(slot.entry, request=request)

    def _put(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> LmCacheEntry | None:
        request = None if entry.request is None else jsontext.dump(entry.request)
        size = len(dump_entry(entry, request=False)) + len(request or b"") + _OBJECT_BYTES
        check_entry_size(size)
        self._check_fits(size)
        with LOCK:
            self._claims.pop(key, None)
            if winner := self._winner(lambda: self._get(key, False), replace):
                return winner
            self._delete([key])
            self._slots[key] = _Slot(with_fields(entry, request=None), request, size)
            self._size += size
            while self._max_bytes is not None and self._size > self._max_bytes:
                self._size -= self._slots.popitem(last=False)[1].size
        return None

    def _delete(self, keys: list[LmCacheKey]) -> int:
        with LOCK:
            gone = [slot for key in keys if (slot := self._slots.pop(key, None))]
            self._size -= sum(slot.size for slot in gone)
        return len(gone)

    def _keys(self, prefix: str) -> Iterator[str]:
        with LOCK:
            keys = list(self._slots)
        return (key for key in keys if key.startswith(prefix))

    def _claim(self, key: LmCacheKey, owner: str, seconds: float) -> bool:
        now = time.monotonic()
        with LOCK:
            holder, until = self._claims.get(key, (owner, now))
            if holder != owner and until > now:
                return False
            self._claims[key] = (owner, now + seconds)
        return True

    def _release(self, key: LmCacheKey, owner: str) -> None:
        with LOCK:
            if key in self._claims and self._claims[key][0] == owner:
                del self._claims[key]
