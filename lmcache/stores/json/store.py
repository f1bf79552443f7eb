"""A store of one JSON file for each entry, made to be read, diffed and committed."""

from datetime import timedelta
from typing import Self

from lmcache.stores.backend import Retention
from lmcache.stores.base import BaseStore
from lmcache.stores.disk import WORKSPACE_FOLDER, PathLike, absolute, repo_root
from lmcache.stores.json.backend import JsonBackend
from lmcache.stores.json.catalog import JsonCatalog


class JsonShardLmCache(BaseStore):
    """Keeps `root/<2 hex>/<64 hex>.json`. Past `max_bytes`, the oldest entries go first."""

    def __init__(
        self,
        root: PathLike,
        *,
        ttl: timedelta | None = timedelta(days=30),
        max_bytes: int | None = 2**30,
        keep_requests: bool = True,
    ) -> None:
        backend = JsonBackend(absolute(root), Retention(ttl, max_bytes, keep_requests))
        super().__init__(JsonCatalog(backend))

    @classmethod
    def open_repo(
        cls,
        start: PathLike = ".",
        *,
        ttl: timedelta | None = timedelta(days=7),
        max_bytes: int | None = 2**30,
        keep_requests: bool = True,
    ) -> Self:
        """The store at `<repo root>/.lmcache/cache/`, which git ignores."""
        root = repo_root(start) / WORKSPACE_FOLDER / "cache"
        return cls(root, ttl=ttl, max_bytes=max_bytes, keep_requests=keep_requests)
