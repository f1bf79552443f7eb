"""What changed between two runs, and why."""

from math import inf

from lmcache.cache.store import LmCacheStore
from lmcache.manage import readable
from lmcache.manage.history import RunName, answers_of, runs
from lmcache.runs.compare.comparison import MOST_READ, Comparison, Side
from lmcache.runs.compare.result import RunDiff


async def diff(
    before: RunName, after: RunName, *, store: LmCacheStore | None = None, read_all: bool = False
) -> RunDiff:
    """Pairs the calls of two runs by label, then key, then nearest request.

    Entries are read from `store`, or else from each run's own: of those that differ, 10,000 of each
    run unless `read_all`.
    """
    old, new = await runs(before), await runs(after)
    async with answers_of(old.summary, store) as then, answers_of(new.summary, store) as now:
        sides = Side(old.summary, old.calls, then), Side(new.summary, new.calls, now)
        return await Comparison(*sides, readable.answer, inf if read_all else MOST_READ).diff()
