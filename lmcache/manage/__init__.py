"""Looking inside a store and its runs, and changing what it holds. See docs/cli.md."""

from lmcache.cache.explain.diff_text import Difference
from lmcache.cache.explain.suggestion import Suggestion
from lmcache.manage.browse import Explanation, list_entries, read_entry, why
from lmcache.manage.comparing import diff
from lmcache.manage.counting import Stats, StatsGroup, Verification, stats, verify
from lmcache.manage.history import Run, RunList, open_run_store, read_answers, runs
from lmcache.manage.removal import Removal, clear, prune, remove
from lmcache.manage.run_export import export_run
from lmcache.manage.transfer import Transfer, copy, export_entries, import_entries
from lmcache.runs.compare.result import CallPair, Cause, RunDiff
from lmcache.runs.reading import RunSummary
from lmcache.runs.record import RecordedCall, RunTotals

__all__ = [
    "CallPair",
    "Cause",
    "Difference",
    "Explanation",
    "RecordedCall",
    "Removal",
    "Run",
    "RunDiff",
    "RunList",
    "RunSummary",
    "RunTotals",
    "Stats",
    "StatsGroup",
    "Suggestion",
    "Transfer",
    "Verification",
    "clear",
    "copy",
    "diff",
    "export_entries",
    "export_run",
    "import_entries",
    "list_entries",
    "open_run_store",
    "prune",
    "read_answers",
    "read_entry",
    "remove",
    "runs",
    "stats",
    "verify",
    "why",
]
