"""A store in this process's memory."""

import sys
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from lmcache.cache.entry import LmCacheEntry, check_entry_size, dump_entry, with_fields
from lmcache.cache.keys.key import LmCacheKey
from lmcache.lm.frozen import freeze
from lmcache.lm.value import Value
from lmcache.stores.base import BaseStore
from lmcache.support import jsontext
from lmcache.support.process import LOCK

T = TypeVar("T")

# What an entry takes beyond its answer and its request, as tracemalloc measures it.
_ENTRY_BYTES = 2800


@dataclass(slots=True)
class _Slot:
    entry: LmCacheEntry  # Without its request, which takes far less room as JSON.
    request: bytes | None
    size: int
    hits: int = 0


class InMemoryLmCache(BaseStore):
    """Past `max_bytes`, the least recently used entries go first."""

    _counts_hits = True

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
        slot = _to_slot(entry)
        self._check_fits(slot.size)
        with LOCK:
            self._claims.pop(key, None)
            if winner := self._winner(lambda: self._get(key, False), replace):
                return winner
            self._delete([key])
            self._slots[key] = slot
            self._size += slot.size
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

    def _size_of(self, key: LmCacheKey) -> int:
        return slot.size if (slot := self._slots.get(key)) else 0

    def _size_for(self, entry: LmCacheEntry) -> int:
        return _to_slot(entry).size

    def _hits_of(self, key: LmCacheKey) -> int:
        return slot.hits if (slot := self._slots.get(key)) else 0


def _to_slot(entry: LmCacheEntry) -> _Slot:
    request = None if entry.request is None else jsontext.dump(entry.request)
    # An entry is held to the limits of the other stores, so that it can be copied to them.
    check_entry_size(len(dump_entry(entry, request=False)) + len(request or b""))
    size = _ENTRY_BYTES + _memory_of(entry.response) + len(request or b"")
    return _Slot(with_fields(entry, request=None), request, size)


def _memory_of(value: object) -> int:
    """Log-probabilities, or text with one emoji, take four to six times their length as JSON."""
    if isinstance(value, Value):
        return _memory_of(value.__dict__) + sys.getsizeof(value.__pydantic_fields_set__) + 80
    if isinstance(value, dict):
        return sys.getsizeof(value) + sum(map(_memory_of, value.values()))
    if isinstance(value, list | tuple):
        return sys.getsizeof(value) + sum(map(_memory_of, value))
    is_shared = value is None or (isinstance(value, int) and 0 <= value <= 256)
    return 0 if is_shared else sys.getsizeof(value)
