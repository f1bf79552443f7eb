"""The engine of a `Runtime`, a `capture` or an `lmcache run`, which has a record and may replay."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lmcache.cache.backend import backend_of
from lmcache.cache.engine.engine import Engine
from lmcache.cache.policy import CACHE_ONLY, NEVER, LmCachePolicy
from lmcache.cache.settings import load_settings
from lmcache.cache.store import LmCacheStore
from lmcache.manage.history import open_run_store
from lmcache.runs.active import ActiveRun
from lmcache.runs.folder import find_run
from lmcache.runs.naming import check_name, name_of_script
from lmcache.runs.reading import RunSummary
from lmcache.runs.starting import is_durable, start_run
from lmcache.runtime.building import build_engine, open_named
from lmcache.stores.disk import PathLike
from lmcache.stores.open import url_scheme


def build_run_engine(
    store: LmCacheStore | PathLike | None,
    policy: LmCachePolicy | str | None,
    *,
    name: str | None,
    replay: PathLike | None,
    run_dir: Path | None = None,
    default_name: str | None = None,
    callers_are_remote: bool = False,
    **options: Any,
) -> Engine:
    """`build_engine`, with its `options`, for a run. `end_run` is to follow."""
    if name is not None:
        check_name(name)
    replayed = None if replay is None else find_run(replay)
    if replayed:
        store, policy = _store_of(replayed, store), CACHE_ONLY
    engine = build_engine(store, policy, **options)
    if engine.acting() is not engine:  # A test's recordings are all that is kept of it.
        return engine
    is_vouched_for = bool(name or run_dir or replayed)
    if engine.forced is NEVER or not (replayed or is_durable(engine.store, is_vouched_for)):
        return engine
    run = start_run(
        engine.store,
        engine.policy.value,
        name or default_name or name_of_script(),
        is_named=name is not None,
        run_dir=run_dir,
        replayed=replayed,
        callers_are_remote=callers_are_remote,
    )
    return replace(engine, order=run)


def _store_of(run: RunSummary, given: LmCacheStore | PathLike | None) -> LmCacheStore | PathLike:
    """An exported run is its own store. A server's password is only in the settings."""
    if given is not None and not run.is_exported:
        return given
    if url_scheme(run.store):
        usual = open_named(load_settings())
        if backend_of(usual).location == run.store:
            return usual
    if not (run.is_exported or url_scheme(run.store) or Path(run.store).is_absolute()):
        raise ValueError(f"the run {run.name!r} used a {run.store}; pass that as the store")
    return open_run_store(run)


async def end_run(engine: Engine) -> None:
    """Ends the record, once the calls that were sent have ended."""
    if isinstance(engine.order, ActiveRun):
        await engine.order.aclose(engine.store)
