"""A store from its path or URL."""

import os
import re
import stat
from datetime import timedelta
from pathlib import Path
from typing import TypedDict, Unpack

from lmcache.stores.base import BaseStore
from lmcache.stores.disk import PathLike, absolute
from lmcache.stores.export_lines import is_export
from lmcache.stores.exported import ExportedLmCache
from lmcache.stores.json.store import JsonShardLmCache
from lmcache.stores.memory import InMemoryLmCache
from lmcache.stores.sqlite.store import SqliteLmCache

_SQLITE_SUFFIXES = (".sqlite", ".sqlite3", ".db")
_OTHER_FILE_SUFFIXES = (".json", ".jsonl", ".toml", ".txt", ".csv", ".yaml", ".yml", ".py", ".md")
_CHOICES = 'use "memory:", a .sqlite or .db file, a folder, or a redis:// URL'
_ADDRESS = re.compile(
    r"""(?![a-z]:[\\/]|\.*[\\/]|~) (   # Not from a drive, the root, this folder or home.
        .*://                          # A URL with something before it.
      | (redis|valkey)s?(:|//)         # A mistyped one.
      | [^/]*:.*@                      # user:password@host
      | [^/]*:[1-9]\d{2,4}([/?,]|$)    # host:port
      | \d+(\.\d+){3}(/\d+)?$          # An IP address.
    )""",
    re.VERBOSE | re.IGNORECASE,
)


class StoreOptions(TypedDict, total=False):
    """The options that every built-in store takes."""

    ttl: timedelta | None
    max_bytes: int | None
    keep_requests: bool


def open_store(location: PathLike, **options: Unpack[StoreOptions]) -> BaseStore:
    """`memory:`, a `.sqlite` or `.db` file, a folder of JSON shards, or a `redis://` URL.

    A file or folder keeps everything unless the options say otherwise. Nothing is created until a
    write. An export opens too, to be read only.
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
    refuse_address(os.fspath(location))
    is_folder = _is_folder(path)
    if suffix in _SQLITE_SUFFIXES:
        if is_folder:
            raise ValueError(f"{path} is a folder with a database's name; {_CHOICES}")
        return SqliteLmCache(path, **options)
    if is_folder is False:
        if is_export(path):
            return ExportedLmCache(path)
        raise ValueError(f"{path} is not a store, nor an export in UTF-8; {_CHOICES}")
    if is_folder is None and suffix in _OTHER_FILE_SUFFIXES:
        raise ValueError(f"{path} is not a store, and there is no such export; {_CHOICES}")
    return JsonShardLmCache(path, **(StoreOptions(ttl=None, max_bytes=None) | options))


def refuse_address(path: str) -> None:
    """Raises for a path that was meant as a server's address. It may hold a password."""
    if path.lstrip().startswith(("'", '"', "`")):
        raise ValueError("the store's location starts with a quotation mark; take the quotes away")
    if _ADDRESS.match(path):
        raise ValueError(
            "the store's location looks like a server's address; write it as redis://host:port, "
            "or give a folder of that name by its full path"
        )


def _is_folder(path: Path) -> bool | None:
    """None if nothing is there. It looks once, since another process may be making the folder."""
    try:
        return stat.S_ISDIR(os.stat(path).st_mode)
    except OSError:
        return None


def url_scheme(location: str) -> str | None:
    found = re.match(r"([a-zA-Z][a-zA-Z0-9+.-]+)://", location)
    return found[1].lower() if found else None
