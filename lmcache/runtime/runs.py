"""The engine of a `Runtime`, a `capture` or an `lmcache run`, which has a record and may replay."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lmcache.cache.backend import backend_of
from lmcache.cache.engine.enclosing import invitation
from lmcache.cache.engine.engine import Engine
from lmcache.cache.masks.choice import Masks
from lmcache.cache.policy import CACHE_ONLY, NEVER, LmCachePolicy
from lmcache.cache.settings import load_settings
from lmcache.cache.store import LmCacheStore
from lmcache.runs.active import ActiveRun
from lmcache.runs.folder import find_run
from lmcache.runs.following.follower import Follower
from lmcache.runs.joining import Invitation, invitation_to, join_run
from lmcache.runs.naming import check_name, name_of_script
from lmcache.runs.reading import RunSummary
from lmcache.runs.record import RECORD_VERSION
from lmcache.runs.starting import is_durable, start_run
from lmcache.runtime.building import build_engine, open_named
from lmcache.runtime.enclosing import enclosing_engine
from lmcache.stores.disk import PathLike
from lmcache.stores.open import open_store, url_scheme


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
    if engine.forced is NEVER:
        return engine
    outer = enclosing_engine()
    invited = invitation_of(outer) if outer else invitation
    joins = invited.get("version") == RECORD_VERSION and not (replayed or callers_are_remote)
    run, chosen = None, engine.masks
    if replayed:  # Its calls are known by the keys that they had.
        engine.masks = Masks(replayed.masks, replayed.ignore_fields)
    if replayed or (is_durable(engine.store, is_vouched_for) and (is_vouched_for or not joins)):
        run = start_run(
            engine.store,
            engine.policy.value,
            name or default_name or name_of_script(),
            is_named=name is not None,
            run_dir=run_dir,
            replayed=replayed,
            callers_are_remote=callers_are_remote,
            masks=engine.masks,
        )
    if joins:
        shares_store = engine.backend.location == invited["store"]
        its = outer.store if outer else engine.store if shares_store else _at(invited["store"])
        run = join_run(invited, its, shares_store=shares_store, own=run.recorder if run else None)
    if run and run.follower:
        _reuse_answers_of(run, run.follower, engine, chosen)
    return replace(engine, order=run) if run else engine


def _reuse_answers_of(run: ActiveRun, follower: Follower, engine: Engine, chosen: Masks) -> None:
    """Masks that were chosen after the run before go first to that run's answers."""
    before = follower.run
    if {*chosen.names} - {*before.masks} or {*chosen.field_names} - {*before.ignore_fields}:
        engine.earlier.last_run = [call.key for call in follower.calls if call.key]
        if run.replay:
            run.replay.later_masks = chosen.plus(before.masks, before.ignore_fields)


def invitation_of(engine: Engine) -> Invitation:
    """Empty if the engine's calls are not recorded."""
    run = engine.order
    return invitation_to(run, engine.backend.location) if isinstance(run, ActiveRun) else {}


def _store_of(run: RunSummary, given: LmCacheStore | PathLike | None) -> LmCacheStore | PathLike:
    """An exported run is its own store."""
    if given is not None and not run.is_exported:
        return given
    if not (url_scheme(run.store) or Path(run.store).is_absolute()):
        raise ValueError(f"the run {run.name!r} used a {run.store}; pass that as the store")
    return _at(run.store)


def _at(location: str) -> LmCacheStore:
    """A server's password is only in the settings."""
    if url_scheme(location):
        usual = open_named(load_settings())
        if backend_of(usual).location == location:
            return usual
    return open_store(location)


async def end_run(engine: Engine) -> None:
    """Ends the record, once the calls that were sent have ended."""
    if isinstance(engine.order, ActiveRun):
        await engine.order.aclose(engine.store)
