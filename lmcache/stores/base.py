"""What the built-in stores share: the async interface, over a few blocking primitives."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Sequence
from datetime import timedelta
from itertools import islice
from typing import Any, Self, TypeVar

from lmcache.cache.entry import LmCacheEntry, dump_entry, with_fields
from lmcache.cache.errors import DamagedEntryError, LmCacheError, NewerEntryError, UncacheableError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.keys.record import digests_only
from lmcache.cache.limits import MAX_TTL
from lmcache.cache.scan import Found
from lmcache.lm.frozen import freeze
from lmcache.support.workers import WorkerQueue

T = TypeVar("T")

_KEYS_PER_BATCH = 1000
# A batch of reads ends by time, which bounds its memory and its hold on a reader alike.
_BATCH_SECONDS = 0.02


class BaseStore(ABC):
    """Subclasses write the blocking primitives, and this class keeps them off the event loop.

    The engine also uses `_place`, `_lookup`, and where a subclass has them, `_peek` (a read that
    never waits or raises) and `_count_hit`. `_location` is how the store is named to people.
    `lmcache.manage` uses `_read_some`, and the primitives from `_exists` on.
    """

    _failures: tuple[type[Exception], ...] = (OSError,)
    _counts_hits = False

    def __init__(
        self,
        location: str,
        *,
        ttl: timedelta | None,
        max_bytes: int | None,
        keep_requests: bool,
        readers: int = 1,
        writers: int = 1,
    ) -> None:
        if ttl is not None and not (isinstance(ttl, timedelta) and timedelta(0) < ttl <= MAX_TTL):
            raise ValueError(
                f"ttl is {ttl!r}; give a positive timedelta of at most {MAX_TTL.days:,} days, "
                "such as timedelta(days=30), or None for no expiry"
            )
        if max_bytes is not None and (type(max_bytes) is not int or max_bytes <= 0):
            raise ValueError(
                f"max_bytes is {max_bytes!r}; give a positive whole number, or None for no limit"
            )
        self._location = location
        self._place: Hashable = location
        self._ttl = ttl
        self._max_bytes = max_bytes
        self._keep_requests = keep_requests
        # Apart, so that a read never queues behind a write that waits for a lock.
        self._readers, self._writers = WorkerQueue(readers), WorkerQueue(writers)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._location!r})"

    @property
    def ttl(self) -> timedelta | None:
        """The life given to each new entry that has none of its own."""
        return self._ttl

    @property
    def max_bytes(self) -> int | None:
        return self._max_bytes

    async def get(self, key: LmCacheKey) -> LmCacheEntry | None:
        """The entry, perhaps without its request. One that is expired or unusable is None."""
        try:
            entry = await self._lookup(LmCacheKey(key))
        except (DamagedEntryError, NewerEntryError):
            return None
        return None if entry is None or entry.is_expired(time.time()) else entry

    async def read(self, key: LmCacheKey) -> LmCacheEntry | None:
        """The entry with its request, even if expired. Raises LmCacheError if it is unusable."""
        return await self._reading(self._get, LmCacheKey(key), True)

    async def put(self, key: LmCacheKey, entry: LmCacheEntry) -> None:
        """Replaces what is under `key`, unless a newer release wrote that."""
        await self._writing(self._put_new, LmCacheKey(key), entry, True)

    async def put_if_absent(self, key: LmCacheKey, entry: LmCacheEntry) -> LmCacheEntry | None:
        """Returns a live entry that was there first, or else writes. Ends any claim on `key`."""
        return await self._writing(self._put_new, LmCacheKey(key), entry, False)

    async def delete(self, key: LmCacheKey) -> bool:
        """Whether there was an entry."""
        return bool(await self._writing(self._delete, [LmCacheKey(key)]))

    async def keys(self, prefix: str = "") -> AsyncIterator[LmCacheKey]:
        """Each key that starts with `prefix`, those of expired and damaged entries too."""
        if prefix.strip("0123456789abcdef"):
            return
        keys = self._keys(prefix)
        while batch := await self._reading(lambda: list(islice(keys, _KEYS_PER_BATCH))):
            for key in batch:
                yield LmCacheKey(key)

    async def claim(self, key: LmCacheKey, owner: str, seconds: float) -> bool:
        """Takes or renews the claim for that long, unless another owner's is still running."""
        return await self._writing(self._claim, LmCacheKey(key), owner, seconds)

    async def release(self, key: LmCacheKey, owner: str) -> None:
        await self._writing(self._release, LmCacheKey(key), owner)

    async def aclose(self) -> None:
        """Gives back files and connections. The store opens them again if it is used again."""
        await self._writing(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    async def _lookup(self, key: LmCacheKey) -> LmCacheEntry | None:
        """Like `get`, but it returns an expired entry and raises for an unusable one."""
        return await self._reading(self._get, key, False)

    async def _read_some(self, keys: Sequence[LmCacheKey], full: bool) -> list[Found]:
        """What is under the first few of `keys`, and at least one."""
        await asyncio.sleep(0)  # A store in memory would otherwise never give the loop a turn.
        return await self._reading(self._get_some, keys, full)

    def _get_some(self, keys: Sequence[LmCacheKey], full: bool) -> list[Found]:
        found, until = [], time.monotonic() + _BATCH_SECONDS
        for key in keys:
            try:
                found.append(Found(key, self._get(key, full)))
            except (DamagedEntryError, NewerEntryError) as fault:
                found.append(Found(key, None, fault))
            if time.monotonic() > until:
                break
        return found

    async def _reading(self, job: Callable[..., T], *arguments: Any) -> T:
        return await self._readers.run(self._translated, job, arguments)

    async def _writing(self, job: Callable[..., T], *arguments: Any) -> T:
        return await self._writers.run(self._translated, job, arguments)

    def _translated(self, job: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        try:
            return job(*arguments)
        except self._failures as error:
            raise LmCacheError(f"{self._location}: {self._explain(error)}") from error

    def _explain(self, error: Exception) -> str:
        return (isinstance(error, OSError) and error.strerror) or str(error)

    def _put_new(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> LmCacheEntry | None:
        if not isinstance(entry, LmCacheEntry):
            raise TypeError(f"a {type(entry).__name__} cannot be stored; give an LmCacheEntry")
        if entry.ttl is None and self._ttl is not None:
            entry = with_fields(entry, ttl=self._ttl)
        return self._put(key, self._as_kept(entry), replace)

    def _as_kept(self, entry: LmCacheEntry) -> LmCacheEntry:
        if entry.request is None or self._keep_requests:
            return entry
        return with_fields(entry, request=freeze(digests_only(entry.request)))

    def _check_fits(self, size: int) -> None:
        if self._max_bytes is not None and size > self._max_bytes:
            raise UncacheableError("entry is larger than the store's max_bytes")

    def _parse(self, key: str, data: bytes) -> LmCacheEntry:
        try:
            entry = LmCacheEntry.from_bytes(data)
        except DamagedEntryError as error:
            raise self._damaged(key, str(error)) from None
        except NewerEntryError as error:
            raise NewerEntryError(
                f"entry {key[:8]} in {self._location} is too new: {error}"
            ) from None
        if entry.key != key:
            raise self._damaged(key, f"it is the entry of key {entry.key[:8]}")
        return entry

    def _damaged(self, key: str, why: str) -> DamagedEntryError:
        return DamagedEntryError(f"entry {key[:8]} in {self._location} is damaged: {why}")

    @staticmethod
    def _winner(read: Callable[[], LmCacheEntry | None], replace: bool) -> LmCacheEntry | None:
        """The stored entry that a write must leave alone. Raises if it is of a newer format."""
        try:
            stored = read()
        except DamagedEntryError:
            return None
        return None if replace or stored is None or stored.is_expired(time.time()) else stored

    @abstractmethod
    def _get(self, key: LmCacheKey, full: bool) -> LmCacheEntry | None:
        """Raises DamagedEntryError or NewerEntryError. It changes and creates nothing."""

    @abstractmethod
    def _put(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> LmCacheEntry | None:
        """Writes `entry` as it is and ends any claim, or returns `_winner`."""

    @abstractmethod
    def _delete(self, keys: list[LmCacheKey]) -> int: ...

    @abstractmethod
    def _keys(self, prefix: str) -> Iterator[str]:
        """Lazily, and from any thread. `prefix` is hex digits."""

    @abstractmethod
    def _claim(self, key: LmCacheKey, owner: str, seconds: float) -> bool: ...

    @abstractmethod
    def _release(self, key: LmCacheKey, owner: str) -> None: ...

    def _close(self) -> None:  # noqa: B027
        """For the stores that keep something open."""

    def _exists(self) -> bool:
        """False until a write has made the file or folder."""
        return True

    def _size_of(self, key: LmCacheKey) -> int:
        """The bytes that a stored entry takes, as `max_bytes` counts them."""
        entry = self._get_some([key], True)[0].entry
        return self._size_for(entry) if entry else 0

    def _size_for(self, entry: LmCacheEntry) -> int:
        """The bytes that `entry` would take, or the fewest that it might."""
        return len(dump_entry(entry))

    def _room(self) -> int | None:
        """The bytes that can be written before anything is evicted, if there is a limit."""
        if self._max_bytes is None:
            return None
        return self._max_bytes - sum(self._size_of(LmCacheKey(key)) for key in self._keys(""))

    def _hits_of(self, key: LmCacheKey) -> int:
        """For the stores that set `_counts_hits`."""
        return 0

    def _restore(self, entries: list[LmCacheEntry], replace: bool) -> int:
        """Writes entries as they are, given that there is room. Returns how many it wrote."""
        return sum(self._put(LmCacheKey(each.key), each, replace) is None for each in entries)

    def _compact(self) -> None:  # noqa: B027
        """Gives back the space of deleted entries."""
