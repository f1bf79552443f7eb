"""Writing and deleting a Redis store's entries, many in a round trip, with their pieces."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import DamagedEntryError, LmCacheError, NewerEntryError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.redis import value as redis_value
from lmcache.stores.redis.link import Command, RedisLink, batches, raised
from lmcache.stores.redis.piece_keys import PieceKeys, Use
from lmcache.stores.redis.value import HEADER_BYTES, SPLIT, Packed

# The start of the value under KEYS[1]: all of it if it names pieces, and else its header.
_FOUND = f"""
local header = redis.pcall('GETRANGE', KEYS[1], 0, {HEADER_BYTES - 1})
if type(header) ~= 'string' then header = '' end
local function found()
  return header:byte(5) == {SPLIT} and redis.call('GET', KEYS[1]) or header
end
"""
# Writes, and deletes the other KEYS, unless it finds a value whose header is not ARGV[1].
# It may be sent twice, and a value with pieces must not then be taken for another's.
_WRITE = f"""{_FOUND}
local is_own = header:byte(5) == {SPLIT} and header == ARGV[2]:sub(1, {HEADER_BYTES})
if header ~= '' and header ~= ARGV[1] and not is_own then return found() end
if ARGV[3] == 'never' then redis.call('SET', KEYS[1], ARGV[2])
elseif ARGV[3] == '0' then redis.call('DEL', KEYS[1])
else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
redis.call('DEL', unpack(KEYS, 2))
"""
_DELETE = f"{_FOUND} return {{found(), redis.call('UNLINK', KEYS[1])}}"


class Write(NamedTuple):
    """An entry on its way to the server."""

    key: LmCacheKey
    entry: LmCacheEntry
    packed: Packed
    replace: bool

    @property
    def user(self) -> bytes:
        return redis_value.user_of(self.key, self.packed.value)

    @property
    def expires_at(self) -> float:
        ttl = self.entry.ttl
        return math.inf if ttl is None else self.entry.created_at.timestamp() + ttl.total_seconds()


WinnerOf = Callable[[Write], LmCacheEntry | None]
Outcome = LmCacheEntry | LmCacheError | None
"""The stored entry that won over a write, or why it failed, or None if it was written."""


class Writer:
    """Pieces are written before their entry and deleted after it, so a crash tears no entry."""

    def __init__(self, link: RedisLink, pieces: PieceKeys, prefix: str) -> None:
        self._link = link
        self._pieces = pieces
        self._name = partial(redis_value.name_of, prefix)

    def write(self, writes: list[Write], winner_of: WinnerOf) -> tuple[list[Outcome], int]:
        """Returns the outcome of each, and the bytes that were sent."""
        writes, sent = self._with_pieces_sent(writes)
        found = self._link.outcomes([self._command(write, b"") for write in writes])
        outcomes: list[Outcome] = []
        for write, value in zip(writes, found, strict=True):
            try:
                outcomes.append(self._finish(write, raised(value), winner_of))
            except LmCacheError as failure:
                outcomes.append(failure)
        self._withdraw([write for write, lost in zip(writes, outcomes, strict=True) if lost])
        return outcomes, sent + sum(len(write.packed.value) for write in writes)

    def _with_pieces_sent(self, writes: list[Write]) -> tuple[list[Write], int]:
        uses = [Use(w.user, w.packed.pieces, w.expires_at) for w in writes if w.packed.pieces]
        with suppress(LmCacheError):
            return writes, self._pieces.add(uses)
        # An answer must not be lost for want of a piece, as when that piece's node is down.
        self._withdraw(writes)
        return [w._replace(packed=redis_value.pack(w.entry, may_split=False)) for w in writes], 0

    def _finish(
        self, write: Write, found: bytes | None, winner_of: WinnerOf
    ) -> LmCacheEntry | None:
        replaced = None
        while found:
            if winner := winner_of(write):
                self._link.command("DEL", f"{self._name(write.key)}:claim")
                return winner
            replaced = found
            found = self._link.command(*self._command(write, found[:HEADER_BYTES]))
        if replaced:
            with suppress(LmCacheError):  # The entry is written, and the next prune finds them.
                self._leave_pieces({write.key: replaced})
        return None

    def _command(self, write: Write, replaces: bytes) -> Command:
        name, left = self._name(write.key), write.expires_at - time.time()
        names = [name, f"{name}:claim"]
        if write.packed.pieces:
            names.append(self._pieces.writing_name(write.user))
        life = "never" if left == math.inf else max(0, math.ceil(left * 1000))
        return ("EVAL", _WRITE, len(names), *names, replaces, write.packed.value, life)

    def _withdraw(self, writes: list[Write]) -> None:
        """Gives up the pieces of those that were not stored. A sweep finds what this cannot."""
        with suppress(LmCacheError):
            self._pieces.withdraw({w.user: w.packed.pieces for w in writes if w.packed.pieces})

    def delete(self, keys: list[LmCacheKey]) -> int:
        deleted = 0
        for batch in batches(keys):
            replies = self._link.commands([("EVAL", _DELETE, 1, self._name(k)) for k in batch])
            deleted += sum(count for _, count in replies)
            self._leave_pieces({k: v for k, (v, _) in zip(batch, replies, strict=True) if v})
        return deleted

    def _leave_pieces(self, gone: dict[LmCacheKey, bytes]) -> None:
        try:
            uses = {redis_value.user_of(k, v): redis_value.pieces_of(v) for k, v in gone.items()}
        except (DamagedEntryError, NewerEntryError):  # It no longer says which they are.
            self._pieces.sweep()
        else:
            self._pieces.leave(uses)
