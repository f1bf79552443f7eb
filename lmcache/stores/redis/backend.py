"""The Redis store's backend: one string for each entry."""

import math
import re
import time
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from operator import methodcaller
from typing import Any

from lmcache.cache.backend import Written
from lmcache.cache.entry import LmCacheEntry, with_fields
from lmcache.cache.errors import DamagedEntryError, LmCacheError, NewerEntryError
from lmcache.cache.keys.key import KEY_PATTERN, LmCacheKey
from lmcache.lm.frozen import freeze
from lmcache.stores.backend import Retention, StoreBackend
from lmcache.stores.redis import value as redis_value
from lmcache.stores.redis.link import RedisLink
from lmcache.stores.redis.url import RedisAddress
from lmcache.stores.redis.value import HEADER_BYTES
from lmcache.stores.size_limit import SizeLimit

_FIRST_FETCH_BYTES = 16 * 1024
_COMMANDS_PER_TRIP = 500


# Writes unless an entry is there whose header is not ARGV[1], and then returns that header.
_WRITE = f"""
local header = redis.pcall('GETRANGE', KEYS[1], 0, {HEADER_BYTES - 1})
if type(header) == 'string' and header ~= '' and header ~= ARGV[1] then return header end
if ARGV[3] == 'never' then redis.call('SET', KEYS[1], ARGV[2])
elseif ARGV[3] == '0' then redis.call('DEL', KEYS[1])
else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
redis.call('DEL', KEYS[2])
"""
_CLAIM = """
local holder = redis.pcall('GET', KEYS[1])
if holder and holder ~= ARGV[1] and redis.call('PTTL', KEYS[1]) >= 0 then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
"""
_RELEASE = "if redis.pcall('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class RedisBackend(StoreBackend):
    """Reads and writes the entries' values."""

    def __init__(self, address: RedisAddress, retention: Retention) -> None:
        super().__init__(str(address), retention, readers=8, writers=8)
        self._prefix = address.prefix
        self._limit = SizeLimit(retention.max_bytes) if retention.max_bytes else None
        self.link = RedisLink(address)
        weakref.finalize(self, self.link.close).atexit = False

    def name(self, key: str) -> str:
        # The braces put an entry and its claim on one node of a cluster.
        return f"{self._prefix}{{{key}}}"

    def load(self, key: LmCacheKey, full: bool) -> LmCacheEntry | None:
        name = self.name(key)
        wanted = math.inf if full else _FIRST_FETCH_BYTES
        with self._naming(key):
            while True:
                last = -1 if full else wanted - 1
                data = self.link.command(name, "GETRANGE", name, 0, last)
                if not data:
                    return None
                header = redis_value.header_of(data)
                if len(data) < wanted:
                    redis_value.check_whole(header, data)
                if header.answer_end <= len(data):
                    break
                wanted = header.answer_end  # From the start again: it may have been replaced.
            answer = redis_value.answer_of(header, data)
            request = redis_value.request_of(header, data) if full else None
        entry = self._parse(key, answer)
        return entry if request is None else with_fields(entry, request=freeze(request))

    @contextmanager
    def _naming(self, key: str) -> Iterator[None]:
        try:
            yield
        except DamagedEntryError as error:
            raise self.damaged(key, str(error)) from None
        except NewerEntryError as error:
            raise NewerEntryError(f"entry {key[:8]} in {self.location}: {error}") from None

    def save(self, key: LmCacheKey, entry: LmCacheEntry, replace: bool) -> Written:
        value = redis_value.pack(entry)
        self.retention.check_fits(len(value))
        winner = self._write(key, value, _milliseconds_left(entry), replace)
        if winner is None and self._limit and self._limit.is_due(len(value)):
            with suppress(LmCacheError):  # The entry is written, and a later write measures again.
                return Written(None, self._make_room(self._limit, key))
        return Written(winner)

    def _write(
        self, key: LmCacheKey, value: bytes, life: int | str, replace: bool
    ) -> LmCacheEntry | None:
        name = self.name(key)
        write = partial(self.link.command, name, "EVAL", _WRITE, 2, name, f"{name}:claim")
        seen = b""
        while seen := write(seen, value, life):
            if winner := self._winner(lambda: self.load(key, False), replace):
                self.link.command(name, "DEL", f"{name}:claim")
                return winner
        return None

    def _make_room(self, limit: SizeLimit, just_written: str) -> int:
        sizes, created = {}, {}
        for key, size, start in self.headers():
            sizes[key] = size
            try:
                created[key] = redis_value.header_of(start).created_at
            except DamagedEntryError:
                created[key] = 0.0
            except NewerEntryError:
                continue
        return limit.enforce(
            sizes, lambda: sorted(created, key=created.__getitem__), self.remove, just_written
        )

    def headers(self) -> Iterator[tuple[str, int, bytes]]:
        """The key, the size and the first bytes of every entry."""
        for batch in _batches(self.list_keys("")):
            names = [self.name(key) for key in batch]
            sizes = self._commands([("STRLEN", name) for name in names])
            starts = self._commands([("GETRANGE", name, 0, HEADER_BYTES - 1) for name in names])
            for key, size, start in zip(batch, sizes, starts, strict=True):
                if isinstance(size, Exception) or isinstance(start, Exception):
                    yield key, 0, b""
                elif start:
                    yield key, size, start

    def _commands(self, commands: list[tuple[object, ...]]) -> list[Any]:
        return self.link.run(lambda client: client.commands(commands))

    def remove(self, keys: list[LmCacheKey]) -> int:
        return sum(
            sum(self._commands([("UNLINK", self.name(key)) for key in batch]))
            for batch in _batches(keys)
        )

    def list_keys(self, prefix: str) -> Iterator[str]:
        pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", self._prefix) + f"{{{prefix}*}}"
        is_entry = re.compile(
            re.escape(self._prefix.encode()) + rb"\{(%b)\}" % KEY_PATTERN.encode()
        )
        seen: set[bytes] = set()  # A scan may repeat itself.
        for node in self.link.run(methodcaller("nodes")):
            cursor = 0
            while True:
                cursor, names = self.link.run(methodcaller("scan", node, cursor, pattern))
                for name in names:
                    if (found := is_entry.fullmatch(name)) and found[1][:32] not in seen:
                        seen.add(found[1][:32])
                        yield found[1].decode()
                if not cursor:
                    break

    def _claim(self, key: LmCacheKey, owner: str, seconds: float) -> bool:
        name = f"{self.name(key)}:claim"
        life = max(1, math.ceil(seconds * 1000))
        return bool(self.link.command(name, "EVAL", _CLAIM, 1, name, owner, life))

    def _renew(self, keys: list[LmCacheKey], owner: str, seconds: float) -> None:
        # Should another have taken a claim over, this lengthens theirs while this call runs.
        life = math.ceil(seconds * 1000)
        self._commands([("PEXPIRE", f"{self.name(key)}:claim", life) for key in keys])

    def _release(self, key: LmCacheKey, owner: str) -> None:
        name = f"{self.name(key)}:claim"
        self.link.command(name, "EVAL", _RELEASE, 1, name, owner)

    def _close(self) -> None:
        self.link.close()


def _milliseconds_left(entry: LmCacheEntry) -> int | str:
    if entry.ttl is None:
        return "never"
    seconds = entry.created_at.timestamp() + entry.ttl.total_seconds() - time.time()
    return max(0, math.ceil(seconds * 1000))


def _batches(keys: Iterable[str]) -> Iterator[list[str]]:
    rest = iter(keys)
    while batch := list(islice(rest, _COMMANDS_PER_TRIP)):
        yield batch
