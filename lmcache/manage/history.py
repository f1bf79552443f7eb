"""The runs that are on record, their calls, and the answers that those got."""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import overload

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.store import LmCacheStore
from lmcache.runs.folder import find_run, records_in, workspace_folder
from lmcache.runs.kept import Answers
from lmcache.runs.reading import RecordError, RunSummary, read_calls, read_summary
from lmcache.runs.record import RecordedCall, RunTotals
from lmcache.runs.totals import totals_of
from lmcache.stores.base import BaseStore
from lmcache.stores.disk import PathLike
from lmcache.stores.exported import ExportedLmCache
from lmcache.stores.open import open_store
from lmcache.support.waiting import result_of
from lmcache.support.workers import in_thread

RunName = PathLike | RunSummary


@dataclass(frozen=True, kw_only=True)
class RunList:
    """The runs from the newest down, and why each of the other records cannot be read."""

    runs: tuple[RunSummary, ...]
    unreadable: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class Run:
    """A run with its calls, in the order in which they were asked, and their totals."""

    summary: RunSummary
    calls: Sequence[RecordedCall] = field(repr=False)  # asyncio.run takes its result's repr.
    roles: Mapping[str, RunTotals]
    models: Mapping[str, RunTotals]


@overload
async def runs() -> RunList: ...


@overload
async def runs(run: RunName) -> Run: ...


async def runs(run: RunName | None = None) -> RunList | Run:
    """All the runs of this repository, or one of them with its calls.

    `run` is an id or its prefix, a name, `last`, `last~N`, a run_dir or an exported file.
    """
    if run is None:
        return await result_of(in_thread(_list))
    return await result_of(in_thread(_read, run))


def _list() -> RunList:
    found, unreadable = [], {}
    for record in records_in(workspace_folder()):
        try:
            found.append(read_summary(record.path))
        except FileNotFoundError:  # A run that is starting has just made room.
            pass
        except (OSError, RecordError) as error:
            unreadable[record.id] = str(error)
    return RunList(runs=tuple(found), unreadable=unreadable)


def _read(run: RunName) -> Run:
    summary = find_run(run)
    calls = read_calls(summary.path)
    return Run(
        summary=summary,
        calls=calls,
        roles=_totals_by(lambda call: call.role or "default", calls),
        models=_totals_by(lambda call: call.model, calls),
    )


def _totals_by(
    name_of: Callable[[RecordedCall], str], calls: list[RecordedCall]
) -> dict[str, RunTotals]:
    groups = defaultdict(list)
    for call in calls:
        groups[name_of(call)].append(call)
    return {name: totals_of(group) for name, group in groups.items()}


def open_run_store(run: RunSummary) -> BaseStore:
    """The store that a run used. A record does not have a server's password."""
    if run.is_exported:
        return ExportedLmCache(Path(run.store))
    return open_store(run.store)


@asynccontextmanager
async def answers_of(run: RunSummary, store: LmCacheStore | None) -> AsyncIterator[Answers]:
    """An exported run is always its own store."""
    if store is None or run.is_exported:
        async with open_run_store(run) as own, Answers(own) as answers:
            yield answers
    else:
        async with Answers(store) as answers:
            yield answers


async def read_answers(
    store: LmCacheStore, calls: Sequence[RecordedCall]
) -> list[LmCacheEntry | None]:
    """The very entry that each call got, even after a refresh. None for a failure, or if gone."""
    async with Answers(store) as answers:
        found = answers.of(calls)
        return [None if call.status == "failed" else entry async for call, entry in found]
