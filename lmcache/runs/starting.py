"""Starting a run: whether it has a record, where that goes, and which run it follows."""

import logging
import os
from datetime import UTC, datetime
from pathlib import Path

from lmcache.cache.backend import backend_of
from lmcache.cache.masks.choice import Masks
from lmcache.cache.store import LmCacheStore
from lmcache.runs.active import ActiveRun
from lmcache.runs.folder import RUNS_FOLDER, runs_of_name, workspace_folder
from lmcache.runs.following.follower import Follower
from lmcache.runs.naming import commit_at
from lmcache.runs.reading import (
    RecordError,
    RunSummary,
    location_to_record,
    read_calls,
    read_summary,
)
from lmcache.runs.record import Header
from lmcache.runs.recorder import Recorder
from lmcache.runs.replay import RunReplay
from lmcache.stores.base import BaseStore
from lmcache.stores.disk import repo_root
from lmcache.stores.memory import InMemoryLmCache
from lmcache.support.text import printable

logger = logging.getLogger("lmcache")

_RUNS_TRIED = 10


def is_durable(store: LmCacheStore, is_vouched_for: bool) -> bool:
    """A store of the user's own may be a dict. A name or a run_dir vouches for it."""
    if isinstance(store, BaseStore):
        return not isinstance(store, InMemoryLmCache)
    return is_vouched_for


def start_run(
    store: LmCacheStore,
    policy: str,
    name: str,
    *,
    is_named: bool,
    run_dir: Path | None,
    replayed: RunSummary | None,
    callers_are_remote: bool,
    masks: Masks,
) -> ActiveRun:
    """Nothing is written until the first call."""
    root, location = repo_root("."), backend_of(store).location
    folder = run_dir / RUNS_FOLDER if run_dir else workspace_folder()
    header = Header(
        id=os.urandom(6).hex(),
        name=name,
        is_named=is_named,
        started=datetime.now(UTC),
        commit=commit_at(root),
        store=location_to_record(location, folder, run_dir or root),
        policy=policy,
        replay_of=replayed.id if replayed else None,
        masks=masks.names,
        ignore_fields=masks.field_names,
    )
    follower, replay = following(replayed or _run_before(folder, name, location), store, replayed)
    recorder = Recorder(header, folder, store, follower.run if follower else None)
    return ActiveRun(recorder, follower, replay, callers_are_remote=callers_are_remote)


def following(
    run: RunSummary | None, store: LmCacheStore, replayed: RunSummary | None, by: str = ""
) -> tuple[Follower | None, RunReplay | None]:
    if run is None:
        return None, None
    try:
        calls = read_calls(run.path)
    except (OSError, RecordError) as error:
        if replayed:
            raise
        logger.warning("the run before is not followed: %s", printable(str(error)))
        return None, None
    follower = Follower(run, calls, is_replay=replayed is not None, by=by)
    return follower, RunReplay(run, calls, store) if replayed else None


def _run_before(folder: Path, name: str, store: str) -> RunSummary | None:
    """The newest of that name and store that got an answer.

    A rerun that was cut short before it paid for anything is passed over for a longer one.
    """
    cut_short = None
    for record in runs_of_name(folder, name)[:_RUNS_TRIED]:
        try:
            run = read_summary(record.path)
        except (OSError, RecordError):
            continue
        totals = run.totals
        if run.store != store or totals.calls == totals.failed:
            continue
        if cut_short and cut_short.totals.calls >= totals.calls:
            continue
        if totals.misses or totals.refreshed or (run.ended and not totals.failed):
            return run
        cut_short = run
    return cut_short
