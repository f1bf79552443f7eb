"""The SQL with which the catalog lists, sums and searches entries."""

import re
from datetime import UTC, datetime

from lmcache.cache.limits import FIRST_YEAR, LAST_YEAR, MAX_SECONDS, MAX_USD

# What the columns and indexes of an entry, and of a link of its request, add to their text.
ENTRY_BYTES, LINK_BYTES = 450, 130
_FIGURES = ("1", "(usd NOT NULL)", "llm_calls", "input_tokens", "output_tokens", "seconds", "usd")

# The first release took entries with figures that no sum or date can hold.
_IS_SANE = f"""(
    seconds <= {MAX_SECONDS} AND ifnull(usd, 0) < {MAX_USD} AND created_at BETWEEN
    {datetime(FIRST_YEAR, 1, 1, tzinfo=UTC).timestamp()}
    AND {datetime(LAST_YEAR + 1, 1, 1, tzinfo=UTC).timestamp()}
)"""
ABSURD = f"SELECT key FROM entries INDEXED BY entries_by_age WHERE NOT {_IS_SANE}"

LAST_HIT = "(SELECT at FROM last_hits WHERE last_hits.entry = id)"
UNTIMED_HIT = "CASE WHEN count THEN :now END"
ROWS = f"""
SELECT key, created_at, ifnull(expires_at, :never), provider, model, role, size, ifnull(count, 0),
    ifnull({{last_hit}}, :no_hit), llm_calls, input_tokens, output_tokens, seconds, usd
FROM entries LEFT JOIN hits ON entry = id WHERE {_IS_SANE} ORDER BY id DESC
"""

FILE_BYTES_AND_ENTRIES = """
SELECT page_count * page_size, (SELECT count(*) FROM entries)
FROM pragma_page_count, pragma_page_size
"""

TOTALS = f"""
SELECT provider, model, role, min(created_at), max(created_at), total(expires_at <= ?),
    total(size + {ENTRY_BYTES}),
    {", ".join(f"total({figure})" for figure in _FIGURES)},
    {", ".join(f"total(count * {figure})" for figure in _FIGURES)}
FROM entries INDEXED BY entries_by_age LEFT JOIN hits ON entry = id
WHERE {_IS_SANE} GROUP BY provider, model, role
"""

NEWEST = """
SELECT key, created_at, id FROM entries INDEXED BY entries_by_age
WHERE created_at BETWEEN :made_from AND :made_by AND (created_at, id) < (:made_by, :before_id)
    AND provider = ifnull(:provider, provider) AND model = ifnull(:model, model)
    AND role IS ifnull(:role, role) AND ({text})
ORDER BY created_at DESC, id DESC LIMIT :limit
"""

# A provider's own reply may hold the text in pieces, or with its characters escaped.
MAY_HOLD_TEXT = r"""
CAST(body AS TEXT) {operator} :text OR CAST(outline AS TEXT) {operator} :text
OR (ifnull(CAST(outline AS TEXT) GLOB '*"url":*', true)
    AND (CAST(body AS TEXT) GLOB '*data:*' OR CAST(body AS TEXT) GLOB '*\\u*'))
OR link IN (
    WITH RECURSIVE holding AS (
        SELECT id FROM links
        WHERE text IN (SELECT id FROM texts WHERE CAST(body AS TEXT) {operator} :text)
        UNION SELECT links.id FROM holding JOIN links ON parent = holding.id
    ) SELECT id FROM holding
)
"""


def pattern_for(text: str) -> tuple[str, str]:
    """Matches, in either case, the longest stretch of `text` that JSON is sure to keep as it is."""
    # The brackets and line ends that readable text puts between parts are not stored.
    stretch = max(re.split(r'[\x00-\x1f"\\/()\[\]*?{},:\ud800-\udfff]', text), key=len)
    stretch = stretch.strip()[:1000]
    if stretch.isascii():
        return "LIKE", f"%{stretch}%"  # Its own wildcards only let more through.
    return "GLOB", "*" + "".join(
        f"[{c}{c.lower()}{c.upper()}]" if c.isalpha() else c for c in stretch
    ) + "*"
