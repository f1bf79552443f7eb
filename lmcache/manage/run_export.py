"""Exporting one run: its record, and just the answers that it needs. See specs/runs.md."""

from dataclasses import replace

from lmcache.cache.entry import dump_entry
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.store import LmCacheStore
from lmcache.manage import jsonl
from lmcache.manage.history import RunName, answers_of, runs
from lmcache.manage.progress import Progress
from lmcache.manage.transfer import Transfer
from lmcache.runs.kept import as_kept
from lmcache.runs.record import Checkpoint
from lmcache.runs.writing import call_line, header_line


async def export_run(
    run: RunName,
    file: jsonl.File,
    *,
    store: LmCacheStore | None = None,
    progress: Progress | None = None,
) -> Transfer:
    """Writes a file that replays the run by itself. `faults` names the answers that are gone.

    The answers are read from `store`, or else from the run's own.
    """
    found = await runs(run)
    summary = found.summary
    # One call for each answer. Of a key's answers, the last that was stored is its entry.
    needed = {(c.key, c.answer): c for c in found.calls if c.key and c.answer}
    entries = {c.key: c.answer for c in needed.values() if c.was_stored}
    faults: dict[LmCacheKey, str] = {}
    written = 0
    totals = Checkpoint(totals=summary.totals, left_out=summary.left_out, ended=summary.ended)
    async with answers_of(summary, store) as answers:
        with jsonl.writing(file) as stream:
            stream.write(header_line(replace(summary, store=""), totals))
            stream.writelines(call_line(call).data for call in found.calls)
            async for call, entry in answers.of(list(needed.values())):
                if entry is None:
                    key = LmCacheKey(call.key or "")
                    faults[key] = f"the answer to call {call.number} ({key[:8]}) is gone; left out"
                elif entries.get(call.key) == call.answer:
                    stream.write(dump_entry(entry) + b"\n")
                    written += 1
                else:
                    stream.write(b'{"kept":%b}\n' % dump_entry(as_kept(entry)))
                if progress:
                    progress(written, len(entries))
    return Transfer(written=written, faults=faults)
