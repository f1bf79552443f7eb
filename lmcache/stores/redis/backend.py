"""The Redis store's backend: one string for each entry."""

import math
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from lmcache.cache.backend import Written
from lmcache.cache.entry import LmCacheEntry, with_fields
from lmcache.cache.errors import DamagedEntryError, NewerEntryError
from lmcache.cache.keys.key import KEY_PATTERN, LmCacheKey
from lmcache.lm.frozen import freeze
from lmcache.stores.backend import Retention
from lmcache.stores.pieced import PiecedBackend, Summary
from lmcache.stores.redis import value as redis_value
from lmcache.stores.redis.link import Command, RedisLink, batches, raised
from lmcache.stores.redis.piece_keys import PieceKeys
from lmcache.stores.redis.scan import scan
from lmcache.stores.redis.url import RedisAddress
from lmcache.stores.redis.value import HEADER_BYTES, SPLIT
from lmcache.stores.redis.writer import Outcome, Write, Writer
from lmcache.stores.sharing import Sharing
from lmcache.support.batches import BatchQueue
from lmcache.support.waiting import result_of
from lmcache.support.workers import giving_way

T = TypeVar("T")
NewEntry = tuple[LmCacheKey, LmCacheEntry, bool]  # With whether it replaces.

_FIRST_FETCH_BYTES = 16 * 1024

_CLAIM = """
local holder = redis.pcall('GET', KEYS[1])
if holder and holder ~= ARGV[1] and redis.call('PTTL', KEYS[1]) >= 0 then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
"""
_RELEASE = "if redis.pcall('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class RedisBackend(PiecedBackend):
    """Reads and writes the entries' values, and the pieces that long requests share.

    Calls in flight share round trips, on few threads: each competes with the caller's event loop.
    """

    def __init__(self, address: RedisAddress, retention: Retention) -> None:
        super().__init__(str(address), retention, readers=2, writers=2)
        self._prefix = prefix = address.prefix
        self.link = RedisLink(address)
        self._pieces = PieceKeys(self.link, prefix, self._sharing)
        self._writer = Writer(self.link, self._pieces, prefix)
        self._lookups: BatchQueue[LmCacheKey, LmCacheEntry | None] = BatchQueue(1, 64)
        self._claims: BatchQueue[Command, bool] = BatchQueue(1, 256)
        # A second writer goes on while the first measures the store.
        self._writes: BatchQueue[NewEntry, Written] = BatchQueue(2 if self._limit else 1, 32)
        weakref.finalize(self, self.link.close).atexit = False

    def _name(self, key: str) -> str:
        return redis_value.name_of(self._prefix, key)

    async def lookup(self, key: LmCacheKey) -> LmCacheEntry | None:
        return await result_of(self._lookups.submit(self._load_answers, key))

    def write(self, key: LmCacheKey, entry: LmCacheEntry, *, replace: bool) -> Future[Written]:
        return self._writes.submit(self._save_all_new, (key, entry, replace))

    def claim(self, key: LmCacheKey, owner: str, seconds: float) -> Future[bool]:
        return self._claims.submit(self._claim_all, self._claim_command(key, owner, seconds))

    def _load_answers(self, keys: list[LmCacheKey]) -> list[LmCacheEntry | Exception | None]:
        fetches = [("GETRANGE", self._name(key), 0, _FIRST_FETCH_BYTES - 1) for key in keys]
        starts = giving_way(zip(keys, self.link.outcomes(fetches), strict=True))
        return [_outcome(self._checked, key, self._fetch_from, key, start) for key, start in starts]

    def _fetch_from(self, key: LmCacheKey, start: bytes | Exception) -> LmCacheEntry | None:
        return self._fetch(key, False, raised(start))

    def starts_of(self, keys: Sequence[str], size: int = _FIRST_FETCH_BYTES) -> list[bytes | None]:
        """The first bytes of each value, in one round trip. None for one that is not a string."""
        replies = self.link.commands([("GETRANGE", self._name(k), 0, size - 1) for k in keys])
        return [reply if isinstance(reply, bytes) else None for reply in replies]

    def load(self, key: LmCacheKey, full: bool, start: bytes | None = None) -> LmCacheEntry | None:
        """`start` is what `starts_of` gave for it."""
        return self._checked(key, self._fetch, key, full, start)

    def _fetch(self, key: LmCacheKey, full: bool, data: bytes | None) -> LmCacheEntry | None:
        name, wanted = self._name(key), _FIRST_FETCH_BYTES
        while True:
            if data is None:
                data = self.link.command("GETRANGE", name, 0, wanted - 1)
            if not data:
                return None
            header = redis_value.header_of(data)
            if len(data) < wanted or (full and len(data) >= header.size):
                redis_value.check_whole(header, data)
            if len(data) >= (header.size if full else header.answer_end):
                break
            # From the start again: it may have been replaced.
            data, wanted = None, header.size + 1 if full else header.answer_end
        entry = LmCacheEntry.from_bytes(redis_value.answer_of(header, data))
        try:
            request = redis_value.request_of(header, data, self._pieces.read) if full else None
        except DamagedEntryError:
            if self.starts_of([key], HEADER_BYTES) == [data[:HEADER_BYTES]]:
                raise
            return self._fetch(key, full, None)  # It went with its pieces while it was read.
        return entry if request is None else with_fields(entry, request=freeze(request))

    def save(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> Written:
        return raised(self._save_all([(key, entry, replace)])[0])

    def _save_all_new(self, entries: list[NewEntry]) -> list[Written | Exception]:
        as_new = self.retention.as_new
        return self._save_all([(key, as_new(entry), replace) for key, entry, replace in entries])

    def _save_all(self, entries: list[NewEntry]) -> list[Written | Exception]:
        prepared = [_outcome(self._prepared, *each, self._sharing) for each in giving_way(entries)]
        writes = [each for each in prepared if isinstance(each, Write)]
        outcomes, written_bytes = self._write(writes)
        stored = [write.key for write, lost in zip(writes, outcomes, strict=True) if not lost]
        evicted = self._make_room(written_bytes, stored[-1]) if stored else 0
        results: list[Written | Exception] = []
        for each in prepared:
            outcome = each if isinstance(each, Exception) else outcomes.pop(0)
            if outcome is None:
                results.append(Written(None, evicted))
                evicted = 0
            else:
                results.append(outcome if isinstance(outcome, Exception) else Written(outcome))
        return results

    def restore(self, entries: list[LmCacheEntry], replace: bool) -> int:
        writes = [self._prepared(LmCacheKey(entry.key), entry, replace) for entry in entries]
        return sum(raised(outcome) is None for outcome in self._write(writes)[0])

    def _prepared(
        self, key: LmCacheKey, entry: LmCacheEntry, replace: bool, sharing: Sharing | None = None
    ) -> Write:
        value, pieces = packed = redis_value.pack(entry, sharing)
        limit = self.retention.max_bytes
        # Pieces are compressed for this only where they might not fit.
        if limit and len(value) + sum(map(len, pieces.values())) > limit:
            self.retention.check_fits(len(value) + _stored_bytes(pieces.values()))
        return Write(key, entry, packed, replace)

    def _write(self, writes: list[Write]) -> tuple[list[Outcome], int]:
        return self._writer.write(
            writes, lambda write: self._winner(lambda: self.load(write.key, False), write.replace)
        )

    def remove(self, keys: list[LmCacheKey]) -> int:
        return self._writer.delete(keys)

    def sweep(self) -> None:
        self._pieces.sweep()

    def list_keys(self, prefix: str) -> Iterator[str]:
        return scan(self.link, self._prefix, prefix, KEY_PATTERN, "")

    def entry_sizes(self, keys: Iterable[str] | None = None) -> dict[str, int]:
        keys = list(self.list_keys("") if keys is None else keys)
        sizes = self.link.commands([("STRLEN", self._name(key)) for key in keys])
        return {
            k: size if isinstance(size, int) else 0 for k, size in zip(keys, sizes, strict=True)
        }

    def piece_sizes(self) -> dict[str, int]:
        return self._pieces.sizes()

    def summaries(self, keys: Iterable[str]) -> Iterator[Summary]:
        for batch in batches(keys):
            for key, start in zip(batch, self.starts_of(batch, HEADER_BYTES), strict=True):
                if start != b"":
                    yield self._summary(key, start or b"")

    def _summary(self, key: str, start: bytes) -> Summary:
        try:
            header = redis_value.header_of(start)
        except DamagedEntryError:
            return Summary(key, 0.0, ())
        except NewerEntryError:
            return Summary(key, None, ())
        names: list[str] = []
        if header.layout == SPLIT:
            with suppress(DamagedEntryError, NewerEntryError):  # It was replaced since.
                names = redis_value.pieces_of(self.starts_of([key], header.size)[0] or b"")
        return Summary(key, header.created_at, names)

    def size_for(self, entry: LmCacheEntry, present: set[Hashable]) -> tuple[int, int]:
        value, pieces = redis_value.pack(entry)
        new = pieces.keys() - present
        present |= new
        return len(value), _stored_bytes(pieces[name] for name in new)

    def _claim(self, key: LmCacheKey, owner: str, seconds: float) -> bool:
        return bool(self.link.command(*self._claim_command(key, owner, seconds)))

    def _claim_command(self, key: LmCacheKey, owner: str, seconds: float) -> Command:
        life = max(1, math.ceil(seconds * 1000))
        return ("EVAL", _CLAIM, 1, f"{self._name(key)}:claim", owner, life)

    def _claim_all(self, claims: list[Command]) -> list[bool | Exception]:
        outcomes = self.link.outcomes(claims)
        return [each if isinstance(each, Exception) else bool(each) for each in outcomes]

    def _renew(self, keys: list[LmCacheKey], owner: str, seconds: float) -> None:
        # Should another have taken a claim over, this lengthens theirs while this call runs.
        life = math.ceil(seconds * 1000)
        self.link.commands([("PEXPIRE", f"{self._name(key)}:claim", life) for key in keys])

    def _release(self, key: LmCacheKey, owner: str) -> None:
        name = f"{self._name(key)}:claim"
        self.link.command("EVAL", _RELEASE, 1, name, owner)

    def _close(self) -> None:
        self.link.close()


def _outcome(work: Callable[..., T], *arguments: object) -> T | Exception:
    """Its result or its error, so that one call's fault is not its neighbours'."""
    try:
        return work(*arguments)
    except Exception as error:
        return error


def _stored_bytes(pieces: Iterable[bytes]) -> int:
    return sum(len(redis_value.compress(piece)) for piece in pieces)
