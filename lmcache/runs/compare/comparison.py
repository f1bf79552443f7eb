"""Comparing two runs: their calls are paired, and only those that differ are read."""

import re
from collections.abc import Callable, Mapping
from itertools import chain

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.explain.diff_text import Difference
from lmcache.runs.compare.causes import verdicts_between
from lmcache.runs.compare.entries import Entries, Side
from lmcache.runs.compare.gist import Gist
from lmcache.runs.compare.grouping import causes_of
from lmcache.runs.compare.pairing import Group, may_pair, pair_by_key, pair_by_request
from lmcache.runs.compare.result import CallPair, RunDiff
from lmcache.runs.record import RecordedCall

_numbers_in = re.compile("[0-9]+")


async def compare(
    before: Side, after: Side, most: int | None, text_of: Callable[[LmCacheEntry], str] | None
) -> RunDiff:
    """Reads at most `most` requests of each run. Answers are read only if there is a `text_of`."""
    entries = Entries(before, after, most)
    keyed, near, groups = pair_by_key(before.calls, after.calls)
    comparable = sorted(filter(may_pair, groups), key=lambda group: len(group.after))
    await entries.read_requests(
        chain((old for old, _ in near), *(group.before for group in comparable)),
        chain((new for _, new in near), *(group.after for group in comparable)),
    )
    groups = [pair_by_request(g, entries.gists, near) if may_pair(g) else g for g in groups]
    added, dropped, uncompared = _sort_out(groups, entries.gists)

    asked = [
        CallPair(*pair, "request", not _agree(*pair)) for pair in near if not _was_reused(*pair)
    ]
    paired = len(keyed) + len(near)
    changed = [CallPair(*pair, "answer", True) for pair in keyed if not _agree(*pair)]
    del keyed, near
    changed = sorted(changed + [pair for pair in asked if pair.answer_changed], key=_by_label)
    if text_of:
        await entries.read_answers(changed, text_of)
    for pair in changed:
        _find_verdicts(pair)
    changed = [pair for pair in changed if pair.answer_changed]
    another_answer = sum(pair.kind == "answer" for pair in changed)
    return RunDiff(
        before=before.summary,
        after=after.summary,
        same=paired - another_answer - len(asked),
        another_answer=another_answer,
        asked_otherwise=len(asked),
        uncompared=uncompared,
        added=added,
        dropped=dropped,
        causes=await causes_of(asked, changed, entries),
        changed_answers=changed,
        is_complete=entries.is_complete,
    )


def _sort_out(
    groups: list[Group], gists: Mapping[str, Gist | None]
) -> tuple[list[RecordedCall], list[RecordedCall], int]:
    """Of the calls with no partner: those added, those dropped, and how many may be neither."""

    def is_known(call: RecordedCall) -> bool:
        return call.key is None or gists.get(call.key) is not None

    added, dropped, uncompared = list[RecordedCall](), list[RecordedCall](), 0
    for group in groups:
        old, new, count = group.before, group.after, 0
        if may_pair(group):
            old, new = sorted(old, key=is_known), sorted(new, key=is_known)
            unknown = max(len(side) - sum(map(is_known, side)) for side in (old, new))
            count = min(unknown, len(old), len(new))
        added += new[count:]
        dropped += old[count:]
        uncompared += count
    for calls in (added, dropped):
        calls.sort(key=lambda call: call.number)
    return added, dropped, uncompared


def _find_verdicts(pair: CallPair) -> None:
    if pair.texts:
        verdicts = verdicts_between(*pair.texts)
        pair.answer_changed, pair.verdicts = verdicts is not None, verdicts or ()
    elif pair.before.error or pair.after.error:
        was, now = (
            f"failed ({call.error})" if call.error else "answered"
            for call in (pair.before, pair.after)
        )
        pair.verdicts = (Difference("outcome", was, now),)


def _was_reused(before: RecordedCall, after: RecordedCall) -> bool:
    """A mask that was chosen between the runs gives the same entry another key."""
    return before.answer == after.answer and after.status == "hit" and _agree(before, after)


def _agree(before: RecordedCall, after: RecordedCall) -> bool:
    if before.error or after.error:
        return before.error == after.error
    return before.said == after.said


def _by_label(pair: CallPair) -> tuple[bool, str, int]:
    """Numbers in labels sort as numbers. Calls with no label come last."""
    label = pair.label
    padded = _numbers_in.sub(lambda digits: digits[0].zfill(12), label) if label else ""
    return label is None, padded, pair.after.number
