"""Why a rerun paid for calls, in one line."""

from collections import Counter

from lmcache.cache.store import LmCacheStore
from lmcache.runs.compare.comparison import compare
from lmcache.runs.compare.entries import Side
from lmcache.runs.compare.result import RunDiff
from lmcache.runs.kept import Answers
from lmcache.runs.reading import RunSummary, read_calls
from lmcache.runs.wording import count_of

_MOST_READ = 500


async def why_it_paid(before: RunSummary, after: RunSummary, store: LmCacheStore) -> list[str]:
    """The main cause, and then any mask that would have spared it."""
    async with Answers(store) as answers:
        old, new = (Side(run, read_calls(run.path), answers) for run in (before, after))
        found = await compare(old, new, _MOST_READ, None)
    paid = [call for call in new.calls if call.status in ("miss", "refreshed")]
    if not paid:
        return []
    cause, suggestion = _main_cause(found, Counter(call.status for call in paid))
    command = f"lmcache diff {before.id[:8]} {after.id[:8]}"
    return [f"main cause of paying: {cause} ({command})", *(suggestion or "").splitlines()]


def _main_cause(found: RunDiff, statuses: Counter[str]) -> tuple[str, str | None]:
    if refreshed := statuses["refreshed"]:
        return f"{count_of(refreshed, 'call')} under the policy refresh", None
    added = sum(call.status == "miss" for call in found.added)
    changed = [sum(pair.after.status == "miss" for pair in c.pairs) for c in found.causes]
    gone = statuses["miss"] - added - sum(changed) - found.uncompared
    if sum(changed) and sum(changed) + found.uncompared >= max(added, gone):
        cause = next(cause for cause, count in zip(found.causes, changed, strict=True) if count)
        cures = (each.suggestion for each in (cause, *found.causes))
        return str(cause), next(filter(None, cures), None)
    if (new := added + found.uncompared) >= gone:
        verb = "make" if found.before.ended else "reach"
        return f"{count_of(new, 'call')} that the run before did not {verb}", None
    return f"{count_of(gone, 'answer')} that the store no longer had, or never took", None
