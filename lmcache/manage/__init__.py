"""Looking inside a store, and changing what it holds. See docs/cli.md."""

from lmcache.cache.explain.diff_text import Difference
from lmcache.manage.browse import Explanation, list_entries, read_entry, why
from lmcache.manage.counting import Stats, StatsGroup, Verification, stats, verify
from lmcache.manage.removal import Removal, clear, prune, remove
from lmcache.manage.transfer import Transfer, copy, export_entries, import_entries

__all__ = [
    "Difference",
    "Explanation",
    "Removal",
    "Stats",
    "StatsGroup",
    "Transfer",
    "Verification",
    "clear",
    "copy",
    "export_entries",
    "import_entries",
    "list_entries",
    "prune",
    "read_entry",
    "remove",
    "stats",
    "verify",
    "why",
]
