"""The pieces that a Redis store's long requests share, each with the set of entries that use it.

A piece lives as long as the last of its users, so the server expires it by itself. Every script
touches one piece, so pieces may lie on any node of a cluster. See specs/redis.md.
"""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from lmcache.stores.pieces import NAME_PATTERN
from lmcache.stores.redis import value as redis_value
from lmcache.stores.redis.link import Command, RedisLink, batches
from lmcache.stores.redis.scan import scan
from lmcache.stores.sharing import Sharing

_WRITE_MILLISECONDS = 60_000

# KEYS are the piece and its users, and ARGV[1] is the time in milliseconds.
_DROP_STRAYS = """
for i, kind in ipairs({'string', 'zset'}) do
  if redis.call('TYPE', KEYS[i]).ok ~= kind then redis.call('UNLINK', KEYS[i]) end
end
"""
_SETTLE = """
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', ARGV[1])
local last = redis.call('ZRANGE', KEYS[2], -1, -1, 'WITHSCORES')[2]
for _, name in ipairs(KEYS) do
  if not last then redis.call('UNLINK', name)
  elseif last == 'inf' then redis.call('PERSIST', name)
  else redis.call('PEXPIRE', name, string.format('%d', last - ARGV[1])) end
end
return redis.call('EXISTS', KEYS[1])
"""
_USE = f"redis.call('ZADD', KEYS[2], ARGV[2], ARGV[3]) {_SETTLE}"
_FILL = f"redis.call('SET', KEYS[1], ARGV[2]) {_SETTLE}"
_LEAVE = f"for i = 2, #ARGV do redis.call('ZREM', KEYS[2], ARGV[i]) end {_SETTLE}"


class Use(NamedTuple):
    """One write of an entry, as the user of its pieces. `expires_at` is in seconds."""

    user: bytes
    pieces: dict[str, bytes]
    expires_at: float


class PieceKeys:
    """Reads, adds and drops the pieces under one prefix."""

    def __init__(self, link: RedisLink, prefix: str, sharing: Sharing) -> None:
        self._link = link
        self._sharing = sharing
        self._prefix = prefix
        self._name = partial(redis_value.name_of, prefix)

    def read(self, names: Sequence[str]) -> list[bytes | None]:
        values = self._link.commands([("GETRANGE", self._piece(name), 0, -1) for name in names])
        return [redis_value.decompress(v) if v and isinstance(v, bytes) else None for v in values]

    def sizes(self) -> dict[str, int]:
        names = list(scan(self._link, self._prefix, "", NAME_PATTERN, ":piece"))
        sizes = self._link.commands([("STRLEN", self._piece(name)) for name in names])
        return {n: size for n, size in zip(names, sizes, strict=True) if isinstance(size, int)}

    def writing_name(self, user: bytes) -> str:
        """While this key is there, the user's entry is on its way, and a sweep spares it."""
        key, write = redis_value.key_and_write(user)
        return f"{self._name(key)}:writing:{write.hex()}"

    def add(self, uses: list[Use]) -> int:
        """Sends the pieces that the server lacks, and returns their bytes."""
        self._link.commands(
            [("SET", self.writing_name(use.user), "", "PX", _WRITE_MILLISECONDS) for use in uses]
        )
        wanted = [(name, use) for use in uses for name in use.pieces]
        are_there = self._link.commands(
            [self._script(_USE, name, _score(use.expires_at), use.user) for name, use in wanted]
        )
        replies = zip(wanted, are_there, strict=True)
        missing = {name: use.pieces[name] for (name, use), is_there in replies if not is_there}
        for use in uses:
            sizes = {name: len(piece) for name, piece in use.pieces.items()}
            self._sharing.note(sum(sizes.values()), sum(sizes[n] for n in sizes if n in missing))
        values = {name: redis_value.compress(piece) for name, piece in missing.items()}
        self._link.commands([self._script(_FILL, name, value) for name, value in values.items()])
        return sum(map(len, values.values()))

    def leave(self, uses: Mapping[bytes, Iterable[str]]) -> None:
        """Takes each user off its pieces, and deletes those that have no other."""
        self._link.commands([self._script(_LEAVE, n, user) for user in uses for n in uses[user]])

    def withdraw(self, uses: Mapping[bytes, Iterable[str]]) -> None:
        """Ends these writes. One that seemed to fail may have been stored, and keeps its pieces."""
        self._link.commands([("DEL", self.writing_name(user)) for user in uses])
        self.leave({user: uses[user] for user in self._gone(list(uses))})

    def sweep(self) -> None:
        """Drops the users whose entries went otherwise: by the server's eviction, or in a crash."""
        names = scan(self._link, self._prefix, "", NAME_PATTERN, ":piece", ":users")
        for batch in batches(names):
            replies = self._link.commands([("ZRANGE", self._users(n), 0, -1) for n in batch])
            users = [reply if isinstance(reply, list) else [] for reply in replies]
            gone = self._gone(list({user for some in users for user in some}))
            self._link.commands(
                [
                    self._script(_LEAVE, name, *gone.intersection(some))
                    for name, some in zip(batch, users, strict=True)
                    if not some or not gone.isdisjoint(some)
                ]
            )

    def _gone(self, users: list[bytes]) -> set[bytes]:
        # In this order, since the script that writes an entry deletes its `writing_name`.
        writing = self._link.commands([("EXISTS", self.writing_name(user)) for user in users])
        names = (self._name(redis_value.key_and_write(user)[0]) for user in users)
        last = redis_value.HEADER_BYTES - 1
        starts = self._link.commands([("GETRANGE", name, 0, last) for name in names])
        return {
            user
            for user, is_writing, start in zip(users, writing, starts, strict=True)
            if not (is_writing or (isinstance(start, bytes) and redis_value.may_be(user, start)))
        }

    def _script(self, script: str, name: str, *arguments: object) -> Command:
        now = math.floor(time.time() * 1000)
        return (
            "EVAL",
            _DROP_STRAYS + script,
            2,
            self._piece(name),
            self._users(name),
            now,
            *arguments,
        )

    def _piece(self, name: str) -> str:
        return f"{self._name(name)}:piece"

    def _users(self, name: str) -> str:
        return f"{self._name(name)}:users"


def _score(expires_at: float) -> int | str:
    return "inf" if expires_at == math.inf else math.ceil(expires_at * 1000)
