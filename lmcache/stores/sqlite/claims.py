"""The claims table of a SQLite store: which process is paying for a key, and until when."""

import sqlite3
import time
from collections.abc import Sequence
from typing import NamedTuple

from lmcache.cache.keys.key import LmCacheKey
from lmcache.support import jsontext

_KEYS = "key IN (SELECT value FROM json_each(?))"


class Claim(NamedTuple):
    """A request to hold a key for some seconds."""

    key: LmCacheKey
    owner: str
    seconds: float


def is_taken(db: sqlite3.Connection, claim: Claim) -> bool:
    """Callers that wait ask again and again, so they look before they take the write lock."""
    query = "SELECT 1 FROM claims WHERE key = ? AND owner != ? AND until > ?"
    return bool(db.execute(query, (str(claim.key), claim.owner, time.time())).fetchall())


def take(db: sqlite3.Connection, claim: Claim) -> bool:
    now = time.time()
    taken = db.execute(
        "INSERT INTO claims VALUES (?, ?, ?) ON CONFLICT (key) DO UPDATE"
        " SET owner = excluded.owner, until = excluded.until"
        " WHERE owner = excluded.owner OR until <= ?",
        (str(claim.key), claim.owner, now + claim.seconds, now),
    )
    return taken.rowcount == 1


def renew(db: sqlite3.Connection, keys: Sequence[str], owner: str, seconds: float) -> None:
    db.execute(
        f"UPDATE claims SET until = ? WHERE owner = ? AND {_KEYS}",
        (time.time() + seconds, owner, jsontext.dump(keys).decode()),
    )


def release(db: sqlite3.Connection, key: LmCacheKey, owner: str) -> None:
    db.execute("DELETE FROM claims WHERE key = ? AND owner = ?", (key, owner))


def end(db: sqlite3.Connection, keys: Sequence[str]) -> None:
    """With these go any that dead processes left."""
    if len(keys) == 1:
        db.execute("DELETE FROM claims WHERE key = ? OR until < ?", (keys[0], time.time()))
    else:
        given = (jsontext.dump(keys).decode(), time.time())
        db.execute(f"DELETE FROM claims WHERE {_KEYS} OR until < ?", given)
