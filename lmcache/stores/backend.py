"""The backend that the built-in stores share: a few blocking methods, run on worker threads."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from lmcache.cache.backend import Backend, Written
from lmcache.cache.entry import LmCacheEntry, with_fields
from lmcache.cache.errors import DamagedEntryError, LmCacheError, NewerEntryError, UncacheableError
from lmcache.cache.keys.canonical import digests_only
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.limits import MAX_TTL
from lmcache.lm.frozen import freeze
from lmcache.support.waiting import result_of
from lmcache.support.workers import WorkerQueue

T = TypeVar("T")


@dataclass(frozen=True)
class Retention:
    """How long, how much and what part of its entries a store keeps."""

    ttl: timedelta | None
    max_bytes: int | None
    keep_requests: bool

    def __post_init__(self) -> None:
        ttl, max_bytes = self.ttl, self.max_bytes
        if ttl is not None and not (isinstance(ttl, timedelta) and timedelta(0) < ttl <= MAX_TTL):
            raise ValueError(
                f"ttl is {ttl!r}; give a positive timedelta of at most {MAX_TTL.days:,} days, "
                "such as timedelta(days=30), or None for no expiry"
            )
        if max_bytes is not None and (type(max_bytes) is not int or max_bytes <= 0):
            raise ValueError(
                f"max_bytes is {max_bytes!r}; give a positive whole number, or None for no limit"
            )

    def as_new(self, entry: LmCacheEntry) -> LmCacheEntry:
        """As it is kept, with the store's TTL if it has none."""
        if entry.ttl is None and self.ttl is not None:
            entry = with_fields(entry, ttl=self.ttl)
        return self.as_kept(entry)

    def as_kept(self, entry: LmCacheEntry) -> LmCacheEntry:
        if entry.request is None or self.keep_requests:
            return entry
        masks = entry.masks and entry.masks.model_copy(update={"root": None})
        return with_fields(entry, request=freeze(digests_only(entry.request)), masks=masks)

    def check_fits(self, size: int) -> None:
        if self.max_bytes is not None and size > self.max_bytes:
            raise UncacheableError("entry is larger than the store's max_bytes")


class StoreBackend(Backend):
    """A built-in store's backend. A subclass writes the blocking methods, from `load` on."""

    _failures: tuple[type[Exception], ...] = (OSError,)

    def __init__(
        self, location: str, retention: Retention, *, readers: int = 1, writers: int = 1
    ) -> None:
        self.location = self.store_id = location
        self.retention, self.ttl = retention, retention.ttl
        # Apart, so that a read never queues behind a write that waits for a lock, and claims do
        # not run out while their renewal queues behind many writes.
        self._readers, self._writers = WorkerQueue(readers), WorkerQueue(writers)
        self._renewer, self._scanners = WorkerQueue(1), WorkerQueue(4)

    async def lookup(self, key: LmCacheKey) -> LmCacheEntry | None:
        return await self.reading(self.load, key, False)

    def write(self, key: LmCacheKey, entry: LmCacheEntry, *, replace: bool) -> Future[Written]:
        return self._submit(self._writers, self._save_new, key, entry, replace)

    def claim(self, key: LmCacheKey, owner: str, seconds: float) -> Future[bool]:
        return self._submit(self._writers, self._claim, key, owner, seconds)

    def renew(self, keys: Sequence[LmCacheKey], owner: str, seconds: float) -> Future[None]:
        return self._submit(self._renewer, self._renew, list(keys), owner, seconds)

    def release(self, key: LmCacheKey, owner: str) -> Future[None]:
        return self._submit(self._writers, self._release, key, owner)

    async def aclose(self) -> None:
        await self.writing(self._close)

    async def reading(self, job: Callable[..., T], *arguments: Any) -> T:
        """Runs `job` on a reader's thread. The library's errors become LmCacheError."""
        return await result_of(self._submit(self._readers, job, *arguments))

    async def writing(self, job: Callable[..., T], *arguments: Any) -> T:
        """Like `reading`, on a writer's thread."""
        return await result_of(self._submit(self._writers, job, *arguments))

    async def scanning(self, job: Callable[..., T], *arguments: Any) -> T:
        """Like `reading`, for a long job, which no call should queue behind."""
        return await result_of(self._submit(self._scanners, job, *arguments))

    def _submit(self, queue: WorkerQueue, job: Callable[..., T], *arguments: Any) -> Future[T]:
        return queue.submit(self._translated, job, arguments)

    def _translated(self, job: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        try:
            return job(*arguments)
        except self._failures as error:
            raise LmCacheError(f"{self.location}: {self._explain(error)}") from error

    def _explain(self, error: Exception) -> str:
        return (isinstance(error, OSError) and error.strerror) or str(error)

    def _save_new(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> Written:
        return self.save(key, self.retention.as_new(entry), replace)

    def _parse(self, key: str, data: bytes) -> LmCacheEntry:
        try:
            entry = LmCacheEntry.from_bytes(data)
        except DamagedEntryError as error:
            raise self.damaged(key, str(error)) from None
        except NewerEntryError as error:
            raise NewerEntryError(
                f"entry {key[:8]} in {self.location} is too new: {error}"
            ) from None
        if entry.key != key:
            raise self.damaged(key, f"it is the entry of key {entry.key[:8]}")
        return entry

    def damaged(self, key: str, why: str) -> DamagedEntryError:
        return DamagedEntryError(f"entry {key[:8]} in {self.location} is damaged: {why}")

    @staticmethod
    def _winner(read: Callable[[], LmCacheEntry | None], replace: bool) -> LmCacheEntry | None:
        """The stored entry that a write must leave alone. Raises if it is of a newer format."""
        try:
            stored = read()
        except DamagedEntryError:
            return None
        return None if replace or stored is None or stored.is_expired(time.time()) else stored

    @abstractmethod
    def load(self, key: LmCacheKey, full: bool) -> LmCacheEntry | None:
        """Raises DamagedEntryError or NewerEntryError. It changes and creates nothing."""

    @abstractmethod
    def save(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> Written:
        """Writes `entry` as it is, unless there is a `_winner`, and ends any claim."""

    @abstractmethod
    def remove(self, keys: list[LmCacheKey]) -> int:
        """Returns how many of them there were."""

    @abstractmethod
    def list_keys(self, prefix: str) -> Iterator[str]:
        """Lazily, and from any thread. `prefix` is hex digits."""

    @abstractmethod
    def _claim(self, key: LmCacheKey, owner: str, seconds: float) -> bool: ...

    @abstractmethod
    def _renew(self, keys: list[LmCacheKey], owner: str, seconds: float) -> None: ...

    @abstractmethod
    def _release(self, key: LmCacheKey, owner: str) -> None: ...

    def _close(self) -> None:
        """For the stores that keep something open."""
