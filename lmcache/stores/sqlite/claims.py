"""The claims table of a SQLite store: which process is paying for a key, and until when."""

import sqlite3
import time
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from lmcache.cache.keys.key import LmCacheKey
from lmcache.stores.sqlite.bulk import insert_rows
from lmcache.support import jsontext

_KEYS = "key IN (SELECT value FROM json_each(?))"


class Claim(NamedTuple):
    """A request to hold a key for some seconds."""

    key: LmCacheKey
    owner: str
    seconds: float


def are_free(db: sqlite3.Connection, wanted: Sequence[Claim]) -> list[bool]:
    """Whether no other owner has each key, or asks for it earlier in `wanted`."""
    query = "SELECT group_concat(key || ' ' || hex(owner)) FROM claims WHERE until > ? AND " + _KEYS
    given = (time.time(), jsontext.dump([claim.key for claim in wanted]).decode())
    (found,) = db.execute(query, given).fetchall()[0]
    owners = dict(pair.split(" ") for pair in found.split(",")) if found else {}
    asking = [claim.owner.encode().hex().upper() for claim in wanted]
    return [owners.setdefault(c.key, name) == name for c, name in zip(wanted, asking, strict=True)]


def take_all(db: sqlite3.Connection, wanted: Sequence[Claim]) -> list[bool]:
    """In a few statements however many there are, since the write lock is held between them."""
    granted, now = are_free(db, wanted), time.time()
    rows = {c.key: (c.key, c.owner, now + c.seconds) for c in compress(wanted, granted)}
    end(db, list(rows))
    insert_rows(db, "claims", list(rows.values()))
    return granted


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
