"""The default store: one SQLite file."""

from datetime import timedelta
from typing import Self

from lmcache.stores.backend import Retention
from lmcache.stores.base import BaseStore
from lmcache.stores.disk import WORKSPACE_FOLDER, PathLike, absolute, repo_root
from lmcache.stores.sqlite.backend import SqliteBackend
from lmcache.stores.sqlite.catalog import SqliteCatalog

FILE_NAME = "lm-cache.sqlite"


class SqliteLmCache(BaseStore):
    """A store in one SQLite file. It keeps all unless given `ttl` or `max_bytes` (oldest out)."""

    def __init__(
        self,
        path: PathLike,
        *,
        ttl: timedelta | None = None,
        max_bytes: int | None = None,
        keep_requests: bool = True,
    ) -> None:
        backend = SqliteBackend(absolute(path), Retention(ttl, max_bytes, keep_requests))
        super().__init__(SqliteCatalog(backend))

    @classmethod
    def open_workspace(
        cls,
        start: PathLike = ".",
        *,
        ttl: timedelta | None = None,
        max_bytes: int | None = None,
        keep_requests: bool = True,
    ) -> Self:
        """The store at `<repo root>/.lmcache/lm-cache.sqlite`, which git ignores."""
        path = repo_root(start) / WORKSPACE_FOLDER / FILE_NAME
        return cls(path, ttl=ttl, max_bytes=max_bytes, keep_requests=keep_requests)

    @classmethod
    def open_run_dir(
        cls,
        dir: PathLike,
        *,
        ttl: timedelta | None = None,
        max_bytes: int | None = None,
        keep_requests: bool = True,
    ) -> Self:
        """The store at `<dir>/lm-cache.sqlite`."""
        path = absolute(dir) / FILE_NAME
        return cls(path, ttl=ttl, max_bytes=max_bytes, keep_requests=keep_requests)
