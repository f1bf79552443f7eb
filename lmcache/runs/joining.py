"""A `Runtime` inside a `capture` or under `lmcache run` adds to that run's record."""

import itertools
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from lmcache.cache.store import LmCacheStore
from lmcache.runs.active import ActiveRun
from lmcache.runs.naming import name_of_script
from lmcache.runs.reading import RecordError, adapter_of, read_summary
from lmcache.runs.record import RECORD_VERSION, Header
from lmcache.runs.recorder import Recorder
from lmcache.runs.starting import following

Invitation = dict[str, Any]

_numbers: dict[str, "itertools.count[int]"] = defaultdict(lambda: itertools.count(1))


def invitation_to(run: ActiveRun, store: str) -> Invitation:
    """What another process needs to join `run`, as JSON data. `store` is its store's location."""
    recorder = run.recorder
    return {
        "version": RECORD_VERSION,
        "header": adapter_of(Header).dump_python(recorder.header)
        | {"started": recorder.header.started.isoformat()},
        "folder": str(recorder.path.parent),
        "store": store,
        "follows": str(run.follower.run.path) if run.follower else None,
    }


def join_run(
    invitation: Invitation, store: LmCacheStore, *, shares_store: bool, own: Recorder | None
) -> ActiveRun:
    """`store` is the enclosing run's. `own` is a record that the user has asked for besides."""
    header: Header = adapter_of(Header).validate_python(invitation["header"])
    try:
        followed = invitation["follows"] and read_summary(Path(invitation["follows"]))
    except (OSError, RecordError):
        if header.replay_of:
            raise
        followed = None
    by = f"{name_of_script()} {next(_numbers[header.id])}@{os.getpid()}"
    follower, replay = following(followed, store, followed if header.replay_of else None, by)
    recorder = Recorder(header, Path(invitation["folder"]), store, followed, by)
    recorder.keeps_all |= not shares_store  # The run could not find these answers otherwise.
    run = ActiveRun(recorder, follower, replay, callers_are_remote=False)
    run.own_recorder = None if replay else own
    return run
