"""The runs and stores that the pages read."""

import asyncio
import re
from collections.abc import Sequence

from starlette.exceptions import HTTPException
from starlette.requests import Request

from lmcache import manage
from lmcache.cache.backend import catalog_of
from lmcache.cache.store import LmCacheStore
from lmcache.runs.folder import find_run
from lmcache.stores.base import BaseStore
from lmcache.view.search import Searcher
from lmcache.view.slow import SlowReads


class Sources:
    """The repository's runs, those `given` on the command line, and their stores.

    If `is_for_all_runs`, answers are read from `store` and not from the store that a run names.
    """

    def __init__(
        self,
        store: LmCacheStore,
        given: Sequence[manage.RunSummary] = (),
        *,
        is_for_all_runs: bool = False,
    ) -> None:
        self.slow, self.searcher = SlowReads(), Searcher()
        self._store, self._is_for_all_runs = store, is_for_all_runs
        self._given = {run.id: run for run in given}
        self._opened: dict[str, BaseStore] = {}
        self._last_read: list[manage.Run] = []

    async def runs(self) -> manage.RunList:
        listed = await manage.runs()
        by_id = {run.id: run for run in listed.runs}
        by_id |= {run_id: await self.summary(run_id) for run_id in self._given}
        newest_first = sorted(by_id.values(), key=lambda run: run.started, reverse=True)
        return manage.RunList(runs=tuple(newest_first), unreadable=listed.unreadable)

    async def run_before(self, run: manage.RunSummary) -> manage.RunSummary | None:
        """The last earlier run of its name, or else of any name."""
        earlier = [each for each in (await self.runs()).runs if each.started < run.started]
        return next(iter([each for each in earlier if each.name == run.name] or earlier), None)

    async def run(self, run_id: str) -> manage.Run:
        """A record is read again only if its summary has changed."""
        summary = await self.summary(run_id)
        run = next((each for each in self._last_read if each.summary == summary), None)
        if run is None:
            run = await manage.runs(summary)
            self._last_read = [*self._last_read[-1:], run]
        return run

    async def summary(self, run_id: str) -> manage.RunSummary:
        """Only an id is taken from an address: a RUN could be the path of any file."""
        if not re.fullmatch("[0-9a-f]{12}", run_id):
            raise HTTPException(404, f"{run_id!r} is not the id of a run")
        return await asyncio.to_thread(find_run, self._given.get(run_id, run_id))

    def store_shared_by(self, *runs: manage.RunSummary) -> LmCacheStore | None:
        """Ours, if it is theirs too: a record does not have a server's password."""
        theirs = {run.store for run in runs if not run.is_exported}
        is_ours = self._is_for_all_runs or theirs == {catalog_of(self._store).location}
        return self._store if theirs and is_ours else None

    def store_of(self, run: manage.RunSummary) -> LmCacheStore:
        if (shared := self.store_shared_by(run)) is not None:
            return shared
        if run.store not in self._opened:
            self._opened[run.store] = manage.open_run_store(run)
        return self._opened[run.store]

    async def store(self, run_id: str | None) -> LmCacheStore:
        """That of a run, by default the last that was given."""
        run_id = run_id or next(reversed(self._given), None)
        return self.store_of(await self.summary(run_id)) if run_id else self._store

    async def aclose(self) -> None:
        self.slow.close()
        for store in self._opened.values():
            await store.aclose()


def sources_of(request: Request) -> Sources:
    sources: Sources = request.app.state.sources
    return sources
