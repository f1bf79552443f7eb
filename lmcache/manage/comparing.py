"""What changed between two runs, and why."""

from lmcache.cache.store import LmCacheStore
from lmcache.manage import readable
from lmcache.manage.history import RunName, answers_of, runs
from lmcache.runs.compare.comparison import compare
from lmcache.runs.compare.entries import Side
from lmcache.runs.compare.result import RunDiff

MOST_READ = 10_000
_LONG_RUN, _MOST_READ_OF_A_LONG_RUN = 25_000, 2_000  # Whose record alone takes a while.


async def diff(
    before: RunName, after: RunName, *, store: LmCacheStore | None = None, read_all: bool = False
) -> RunDiff:
    """Pairs the calls of two runs by label, then key, then nearest request.

    Entries are read from `store`, or else from each run's own: of those that differ, 10,000 of each
    run unless `read_all`, and 2,000 if it has more than 25,000 calls.
    """
    old, new = await runs(before), await runs(after)
    is_long = max(len(old.calls), len(new.calls)) > _LONG_RUN
    most = _MOST_READ_OF_A_LONG_RUN if is_long else MOST_READ
    async with answers_of(old.summary, store) as then, answers_of(new.summary, store) as now:
        sides = Side(old.summary, old.calls, then), Side(new.summary, new.calls, now)
        return await compare(*sides, None if read_all else most, readable.answer)
