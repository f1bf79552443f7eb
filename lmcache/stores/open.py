"""A store from its path or URL."""

import os
import re
from datetime import timedelta
from typing import TypedDict, Unpack

from lmcache.stores.base import BaseStore
from lmcache.stores.disk import PathLike, absolute
from lmcache.stores.json.store import JsonShardLmCache
from lmcache.stores.memory import InMemoryLmCache
from lmcache.stores.sqlite.store import SqliteLmCache

_SQLITE_SUFFIXES = (".sqlite", ".sqlite3", ".db")
_OTHER_FILE_SUFFIXES = (".json", ".jsonl", ".toml", ".txt", ".csv", ".yaml", ".yml", ".py", ".md")
_CHOICES = 'use "memory:", a .sqlite or .db file, a folder, or a redis:// URL'


class StoreOptions(TypedDict, total=False):
    ttl: timedelta | None
    max_bytes: int | None
    keep_requests: bool


def open_store(location: PathLike, **options: Unpack[StoreOptions]) -> BaseStore:
    """`memory:`, a `.sqlite` or `.db` file, a folder of JSON shards, or a `redis://` URL.

    Options that are not given keep that store's defaults. Nothing is created until a write.
    """
    if isinstance(location, str):
        if location in ("memory:", "memory://", ":memory:"):
            return InMemoryLmCache(**options)
        if scheme := url_scheme(location):
            if scheme not in ("redis", "rediss", "valkey", "valkeys"):
                # The rest of the URL may hold a password.
                raise ValueError(f"no store has the scheme {scheme}://; {_CHOICES}")
            from lmcache.stores.redis.store import RedisLmCache

            return RedisLmCache(location, **options)
    path, suffix = absolute(location), os.path.splitext(location)[1].lower()
    if suffix in _SQLITE_SUFFIXES:
        if path.is_dir():
            raise ValueError(f"{path} is a folder with a database's name; {_CHOICES}")
        return SqliteLmCache(path, **options)
    if not path.is_dir() and (path.exists() or suffix in _OTHER_FILE_SUFFIXES):
        raise ValueError(f"{path} is not a store; {_CHOICES}")
    return JsonShardLmCache(path, **options)


def url_scheme(location: str) -> str | None:
    found = re.match(r"([a-zA-Z][a-zA-Z0-9+.-]+)://", location)
    return found[1].lower() if found else None
