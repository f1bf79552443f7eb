"""The store that a command works on."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager

from lmcache.cache.backend import catalog_of
from lmcache.cache.settings import load_settings
from lmcache.runtime.building import open_named
from lmcache.stores.base import BaseStore
from lmcache.stores.memory import InMemoryLmCache
from lmcache.stores.sqlite.store import FILE_NAME


@contextmanager
def opened(name: str | None, *, may_be_new: bool = False) -> Iterator[BaseStore]:
    """The store of that name, or else the one that the settings name."""
    store = open_named(load_settings(), name)
    if isinstance(store, InMemoryLmCache):
        raise ValueError("memory: lasts only as long as one program; give a store that is kept")
    catalog = catalog_of(store)
    try:
        # A run's folder is easily taken for its store, and would look like an empty JSON one.
        inside = os.path.join(catalog.location, FILE_NAME)
        if os.path.isfile(inside) and not asyncio.run(_has_entries(store)):
            raise ValueError(f"{catalog.location} is a folder; the store in it is {inside}")
        if not may_be_new and not catalog.exists():
            remedy = "" if name else "; none has been written yet, or give another with --store"
            raise ValueError(f"there is no store at {catalog.location}{remedy}")
        yield store
    finally:
        asyncio.run(store.aclose())


async def _has_entries(store: BaseStore) -> bool:
    return await anext(store.keys(), None) is not None
