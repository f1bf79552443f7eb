"""The one place that builds an engine, and opens a store, from the settings."""

import os
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path

from lmcache.cache.backend import backend_of
from lmcache.cache.engine.engine import Engine, OnError, Repeats
from lmcache.cache.engine.question import Meter
from lmcache.cache.policy import CACHE_ONLY, WRITES, LmCachePolicy
from lmcache.cache.settings import HOW_TO_NAME_A_STORE, Settings, load_settings
from lmcache.cache.store import LmCacheStore
from lmcache.runtime.enclosing import enclosing_engine
from lmcache.stores.base import BaseStore
from lmcache.stores.disk import PathLike
from lmcache.stores.exported import ExportedLmCache
from lmcache.stores.json.store import JsonShardLmCache
from lmcache.stores.open import StoreOptions, open_store, refuse_address, url_scheme
from lmcache.stores.sqlite.store import SqliteLmCache


def build_engine(
    store: LmCacheStore | PathLike | None,
    policy: LmCachePolicy | str | None,
    *,
    meter: Meter,
    enabled: bool | None = None,
    on_error: OnError = "warn",
    namespace: str = "",
    repeats: Repeats = "same",
    masks: Iterable[str] | None = None,
    ignore_fields: Iterable[str] | None = None,
) -> Engine:
    """What is None is taken from the enclosing `capture`, or else from the settings.

    Raises ValueError if they are wrong.
    """
    has_default_store = store is None
    if outer := enclosing_engine():
        has_default_store &= outer.has_default_store
        store = outer.store if store is None else store
        policy = outer.policy if policy is None or outer.forced is CACHE_ONLY else policy
        masks = outer.masks.names if masks is None else masks
        ignore_fields = outer.masks.field_names if ignore_fields is None else ignore_fields
    settings = load_settings(
        policy=policy, enabled=enabled, masks=masks, ignore_fields=ignore_fields
    )
    if isinstance(store, str | os.PathLike | None):
        store = open_named(settings, store)
    if isinstance(store, ExportedLmCache) and settings.policy in WRITES:
        raise ValueError(
            f"{backend_of(store).location} is an export, which is only read; replay it, use the "
            "policy cache-only, or lmcache import it into a store"
        )
    return Engine(
        store,
        settings.policy,
        forced=settings.forced,
        meter=meter,
        on_error=on_error,
        namespace=namespace,
        repeats=repeats,
        has_default_store=has_default_store,
        masks=settings.masks,
    )


def open_named(settings: Settings, store: PathLike | None = None) -> BaseStore:
    """The store that an argument names, or else the one that the settings do."""
    options: StoreOptions = {}
    if days := settings.ttl_days:
        options["ttl"] = None if days == "never" else timedelta(days=days)
    if store is None:
        return _open(settings.store or "sqlite", settings.store_base, options)
    return _open(store, Path(), options)


def _open(store: PathLike, base: Path, options: StoreOptions) -> BaseStore:
    if not isinstance(store, str):
        return open_store(store, **options)
    if store == "sqlite":
        return SqliteLmCache.open_workspace(base, **options)
    if store == "json":
        return JsonShardLmCache.open_repo(base, **options)
    if store == "memory:" or url_scheme(store):
        return open_store(store, **options)
    refuse_address(store)
    if not any(mark in store for mark in ("/", os.sep, ".")):
        fix = 'use "memory:"' if store == "memory" else f"{HOW_TO_NAME_A_STORE}, such as ./{store}"
        raise ValueError(f"store is {store!r}; {fix}")
    return open_store(base.absolute() / os.path.expanduser(store), **options)
