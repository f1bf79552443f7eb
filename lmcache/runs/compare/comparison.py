"""Comparing two runs: their calls are paired, and only those that differ are read."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, islice
from math import inf
from typing import NamedTuple

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.explain.diff_text import Difference
from lmcache.runs.compare.causes import first_cause, verdicts_between
from lmcache.runs.compare.gist import Gist, difference_between, gist_of
from lmcache.runs.compare.masked import RunMasks
from lmcache.runs.compare.pairing import (
    Group,
    Pair,
    may_pair,
    pair_by_key,
    pair_by_request,
    pair_equal,
)
from lmcache.runs.compare.result import CallPair, Cause, RunDiff
from lmcache.runs.kept import Answers
from lmcache.runs.reading import RunSummary
from lmcache.runs.record import RecordedCall

MOST_READ = 10_000
_CAUSES_WITH_A_CURE, _PAIRS_TRIED = 8, 6
_LONGEST_TEXT = 2000
_GONE = "the requests are no longer stored"
_NOT_READ = "too many to read them all"


class Side(NamedTuple):
    """One of the two runs."""

    summary: RunSummary
    calls: Sequence[RecordedCall]
    answers: Answers


class Comparison:
    """Reads at most `most` entries of each run. `text_of` gives what an entry's answer says."""

    def __init__(
        self, before: Side, after: Side, text_of: Callable[[LmCacheEntry], str], most: float = inf
    ) -> None:
        self._sides = before, after
        self._text_of = text_of
        self._left = [most, most]
        self._is_complete = True
        self._masks = RunMasks(after.summary)
        self._gists: dict[str, Gist] = {}
        self._texts: dict[int, str | None] = {}  # By the id of each call that was read.

    async def diff(self) -> RunDiff:
        before, after = self._sides
        keyed, groups = pair_by_key(before.calls, after.calls)
        comparable = sorted(filter(may_pair, groups), key=lambda group: len(group.after))
        await self._read([g.before for g in comparable], [g.after for g in comparable], full=True)
        near: list[Pair] = []
        rest = [self._pair(group, near) if may_pair(group) else group for group in groups]
        added, dropped, uncompared = self._sort_out(rest)

        keyed += filter(_was_reused, near)
        near = [pair for pair in near if not _was_reused(pair)]
        answered = [CallPair(*pair, "answer", True) for pair in keyed if not _agree(*pair)]
        asked = [CallPair(*pair, "request", not _agree(*pair)) for pair in near]
        changed = [pair for pair in chain(answered, asked) if pair.answer_changed]
        await self._read([[p.before for p in changed]], [[p.after for p in changed]], full=False)
        for pair in changed:
            self._describe_answers(pair)
        changed = [pair for pair in changed if pair.answer_changed]
        another_answer = sum(pair.answer_changed for pair in answered)
        return RunDiff(
            before=before.summary,
            after=after.summary,
            same=len(keyed) - another_answer,
            another_answer=another_answer,
            asked_otherwise=len(asked),
            uncompared=uncompared,
            added=added,
            dropped=dropped,
            causes=await self._causes(asked, changed),
            changed_answers=_by_label(changed),
            is_complete=self._is_complete,
        )

    async def _read(self, *sides: list[Sequence[RecordedCall]], full: bool) -> None:
        for number, groups in enumerate(sides):
            calls = [call for call in chain(*groups) if id(call) not in self._texts]
            if len(calls) > self._left[number]:
                calls, self._is_complete = calls[: int(self._left[number])], False
            self._left[number] -= len(calls)
            async for call, entry in self._sides[number].answers.of(calls, full=full):
                has_text = entry and call.status != "failed"
                text = self._text_of(entry) if entry and has_text else None
                self._texts[id(call)] = text and _cut(text)
                if full and entry and entry.request:
                    gist = gist_of(
                        self._masks.request_in(entry, entry.request),
                        entry.fingerprint,
                        entry.namespace,
                    )
                    self._gists[entry.key] = gist

    def _pair(self, group: Group, pairs: list[Pair]) -> Group:
        group = pair_by_request(group, self._gists, pairs)
        if group.has_label:  # The label is evidence enough, where there are no requests to go by.
            group = pair_equal(group, lambda call: (call.said,), pairs)
            group = pair_equal(group, lambda call: True, pairs)
        return group

    def _sort_out(self, groups: list[Group]) -> tuple[list[RecordedCall], list[RecordedCall], int]:
        """Of the calls with no partner: those added, those dropped, and how many may be neither."""
        added, dropped, uncompared = list[RecordedCall](), list[RecordedCall](), 0
        for group in groups:
            old, new = (
                sorted(side, key=lambda call: not self._is_unknown(call))
                for side in (group.before, group.after)
            )
            unknown = max(sum(map(self._is_unknown, side)) for side in (old, new))
            count = min(unknown, len(old), len(new)) if may_pair(group) else 0
            added += new[count:]
            dropped += old[count:]
            uncompared += count
        for calls in (added, dropped):
            calls.sort(key=lambda call: call.number)
        return added, dropped, uncompared

    def _is_unknown(self, call: RecordedCall) -> bool:
        return call.key is not None and call.key not in self._gists

    def _describe_answers(self, pair: CallPair) -> None:
        old, new = self._texts.get(id(pair.before)), self._texts.get(id(pair.after))
        if old is not None and new is not None:
            verdicts = verdicts_between(old, new)
            pair.answer_changed = verdicts is not None
            pair.verdicts, pair.texts = verdicts or (), (old, new)
        elif pair.before.error or pair.after.error:
            was, now = (_outcome(call) for call in (pair.before, pair.after))
            pair.verdicts = (Difference("outcome", was, now),)

    async def _causes(self, asked: list[CallPair], changed: list[CallPair]) -> list[Cause]:
        alike: dict[tuple[object, ...], list[CallPair]] = defaultdict(list)
        earlier = _EarlierChanges(changed)
        for pair in _by_label(asked):
            old, new = (self._gists.get(call.key or "") for call in (pair.before, pair.after))
            if old and new:
                place = difference_between(old, new)
                follows = earlier.role_before(pair) if place[-1] == "turn" else None
                alike[pair.after.role, follows, *place].append(pair)
            else:
                alike[pair.after.role, None, self._why_unknown(pair)].append(pair)
        merged: dict[tuple[str | None, str, str | None], tuple[Difference | None, list[CallPair]]]
        merged = {}
        for (_, role, *rest), pairs in sorted(alike.items(), key=lambda item: -len(item[1])):
            what, example = await self._explain(pairs[0]) or (str(rest[0]), None)
            name = pairs[0].after.role, what, role if isinstance(role, str) else None
            merged.setdefault(name, (example, []))[1].extend(pairs)
        causes = [
            Cause(role=role, what=what, follows=follows, example=example, pairs=pairs)
            for (role, what, follows), (example, pairs) in merged.items()
        ]
        causes.sort(key=lambda cause: (bool(cause.follows), -len(cause.pairs)))
        for at, cause in enumerate(causes[:_CAUSES_WITH_A_CURE]):
            causes[at] = replace(cause, suggestion=await self._suggestion(cause.pairs))
        return causes

    async def _suggestion(self, pairs: Sequence[CallPair]) -> str | None:
        found = None
        paid = (pair for pair in pairs if pair.after.status != "hit")
        for pair in islice(paid, _PAIRS_TRIED):
            old, new = await self._entries(pair)
            found = self._masks.suggestion(old, new, found) if old and new else found
        return str(found) if found else None

    def _why_unknown(self, pair: CallPair) -> str:
        if pair.before.model != pair.after.model:
            return "`model` differs"
        if pair.before.error or pair.after.error:
            return "the request differs, and that of a failed call is not stored"
        is_read = id(pair.before) in self._texts and id(pair.after) in self._texts
        return _GONE if is_read else _NOT_READ

    async def _explain(self, pair: CallPair) -> tuple[str, Difference | None] | None:
        if any(call.key not in self._gists for call in (pair.before, pair.after)):
            return None
        old, new = await self._entries(pair)
        return first_cause(old, new, self._masks.of(new)) if old and new else (_GONE, None)

    async def _entries(self, pair: CallPair) -> list[LmCacheEntry | None]:
        return [
            entry
            for side, call in zip(self._sides, (pair.before, pair.after), strict=True)
            for entry in [each async for _, each in side.answers.of([call])]
        ]


class _EarlierChanges:
    """Says whose answer had changed before a call: its task's last, or one of its label."""

    def __init__(self, changed: list[CallPair]) -> None:
        self._first: dict[tuple[str, str], RecordedCall] = {}
        for call in sorted((pair.after for pair in changed), key=lambda call: -call.answered):
            self._first["key", (call.key or "")[:12]] = call
            if call.label is not None:
                self._first["label", call.label] = call

    def role_before(self, pair: CallPair) -> str | None:
        call = pair.after
        for name in (("key", call.after or "-"), ("label", call.label or "")):
            if (earlier := self._first.get(name)) and earlier.answered <= call.asked:
                return earlier.role or "an earlier call"
        return None


def _was_reused(pair: Pair) -> bool:
    """A mask that was chosen between the runs gives the same entry another key."""
    before, after = pair
    return after.status == "hit" and before.answer == after.answer and _agree(before, after)


def _agree(before: RecordedCall, after: RecordedCall) -> bool:
    if before.error or after.error:
        return before.error == after.error
    return before.said == after.said


def _outcome(call: RecordedCall) -> str:
    return f"failed ({call.error})" if call.error else "answered"


def _cut(text: str) -> str:
    half = _LONGEST_TEXT // 2
    is_whole = len(text) <= _LONGEST_TEXT or (text[:1] in "{`" and len(text) <= 10 * _LONGEST_TEXT)
    return text if is_whole else f"{text[:half]} ... {text[-half:]}"


def _by_label(pairs: list[CallPair]) -> list[CallPair]:
    """Numbers in labels sort as numbers. Calls with no label come last."""

    def rank(pair: CallPair) -> tuple[bool, str, int]:
        padded = re.sub("[0-9]+", lambda digits: digits[0].zfill(20), pair.label or "")
        return pair.label is None, padded, pair.after.number

    return sorted(pairs, key=rank)
