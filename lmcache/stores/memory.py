"""A store in this process's memory."""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from lmcache.cache.backend import Written
from lmcache.cache.backend.totals import NO_HIT
from lmcache.cache.entry import LmCacheEntry, check_entry_size, dump_entry, with_fields
from lmcache.cache.keys.key import LmCacheKey
from lmcache.lm.frozen import freeze
from lmcache.stores.backend import Retention, StoreBackend
from lmcache.stores.base import BaseStore
from lmcache.stores.catalog import StoreCatalog
from lmcache.support import jsontext
from lmcache.support.process import LOCK
from lmcache.support.workers import WorkerQueue

T = TypeVar("T")

# What an entry takes beyond its answer and its request, as tracemalloc measures it.
_ENTRY_BYTES = 350


@dataclass(slots=True)
class _Slot:
    """An entry as JSON: as objects, a full store would hold up each full garbage collection."""

    body: bytes
    request: bytes | None
    size: int
    hits: int = 0
    last_hit: float = NO_HIT


class InMemoryLmCache(BaseStore):
    """A store in memory. Past `max_bytes`, the least recently used entries go first."""

    def __init__(
        self,
        *,
        ttl: timedelta | None = None,
        max_bytes: int | None = 256 * 2**20,
        keep_requests: bool = True,
    ) -> None:
        super().__init__(MemoryCatalog(MemoryBackend(Retention(ttl, max_bytes, keep_requests))))


class MemoryBackend(StoreBackend):
    """Keeps entries in order of their last use."""

    def __init__(self, retention: Retention) -> None:
        super().__init__("memory:", retention)
        self.store_id = object()
        self.slots: OrderedDict[str, _Slot] = OrderedDict()
        self._claims: dict[str, tuple[str, float]] = {}
        self._size = 0

    def _submit(self, queue: WorkerQueue, job: Callable[..., T], *arguments: Any) -> Future[T]:
        future: Future[T] = Future()
        try:
            future.set_result(job(*arguments))  # Nothing here blocks, so nothing needs a thread.
        except Exception as error:
            future.set_exception(error)
        return future

    async def lookup(self, key: LmCacheKey) -> LmCacheEntry | None:
        return self.load(key, False)

    def count_hit(self, key: LmCacheKey) -> None:
        if slot := self.slots.get(key):
            slot.hits += 1
            slot.last_hit = time.time()

    def load(self, key: LmCacheKey, full: bool) -> LmCacheEntry | None:
        with LOCK:
            slot = self.slots.get(key)
            if slot is None:
                return None
            if not full:
                self.slots.move_to_end(key)
        entry = self._parse(key, slot.body)
        if full and slot.request:
            return with_fields(entry, request=freeze(jsontext.load(slot.request)))
        return entry

    def save(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> Written:
        slot = _to_slot(entry)
        self.retention.check_fits(slot.size)
        with LOCK:
            self._claims.pop(key, None)
            if winner := self._winner(lambda: self.load(key, False), replace):
                return Written(winner)
            self.remove([key])
            self.slots[str(key)] = slot
            self._size += slot.size
            count = len(self.slots)
            while self.retention.max_bytes is not None and self._size > self.retention.max_bytes:
                self._size -= self.slots.popitem(last=False)[1].size
            return Written(None, count - len(self.slots))

    def remove(self, keys: list[LmCacheKey]) -> int:
        with LOCK:
            gone = [slot for key in keys if (slot := self.slots.pop(key, None))]
            self._size -= sum(slot.size for slot in gone)
        return len(gone)

    def list_keys(self, prefix: str) -> Iterator[str]:
        with LOCK:
            keys = list(self.slots)
        return (key for key in keys if key.startswith(prefix))

    def _claim(self, key: LmCacheKey, owner: str, seconds: float) -> bool:
        now = time.monotonic()
        with LOCK:
            holder, until = self._claims.get(key, (owner, now))
            if holder != owner and until > now:
                return False
            self._claims[key] = (owner, now + seconds)
        return True

    def _renew(self, keys: list[LmCacheKey], owner: str, seconds: float) -> None:
        with LOCK:
            for key in keys:
                if key in self._claims:
                    self._claim(key, owner, seconds)

    def _release(self, key: LmCacheKey, owner: str) -> None:
        with LOCK:
            if key in self._claims and self._claims[key][0] == owner:
                del self._claims[key]


class MemoryCatalog(StoreCatalog):
    """Sizes entries by the memory that they take."""

    backend: MemoryBackend
    counts_hits = True

    def _size_of(self, key: LmCacheKey) -> int:
        return slot.size if (slot := self.backend.slots.get(key)) else 0

    def _size_for(self, entry: LmCacheEntry) -> int:
        return _to_slot(entry).size

    def _hits_of(self, key: LmCacheKey) -> tuple[int, float]:
        slot = self.backend.slots.get(key)
        return (slot.hits, slot.last_hit) if slot else (0, NO_HIT)


def _to_slot(entry: LmCacheEntry) -> _Slot:
    request = None if entry.request is None else jsontext.dump(entry.request)
    body = dump_entry(entry, request=False)
    size = len(body) + len(request or b"")
    check_entry_size(size)  # As in the other stores, so that it can be copied to them.
    return _Slot(body, request, _ENTRY_BYTES + size)
