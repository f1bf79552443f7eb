"""What a comparison reads of two runs' entries, which is bounded however long the runs are."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from lmcache.cache.entry import LmCacheEntry
from lmcache.runs.compare.gist import Gist, gist_of
from lmcache.runs.compare.masked import RunMasks
from lmcache.runs.compare.result import CallPair
from lmcache.runs.kept import Answers
from lmcache.runs.reading import RunSummary
from lmcache.runs.record import RecordedCall

_LONGEST_TEXT = 2000


class Side(NamedTuple):
    """One of the two runs."""

    summary: RunSummary
    calls: Sequence[RecordedCall]
    answers: Answers


class Entries:
    """Reads at most `most` requests of each run, and as many answers.

    `gists` has, by key, each request that was looked for, or None if it is not stored.
    """

    def __init__(self, before: Side, after: Side, most: int | None) -> None:
        self.masks = RunMasks(after.summary)
        self.gists: dict[str, Gist | None] = {}
        self.is_complete = True
        self._sides = before, after
        self._most = most

    async def read_requests(self, *sides: Iterable[RecordedCall]) -> None:
        for side, calls in zip(self._sides, map(iter, sides), strict=True):
            async for call, entry in side.answers.of(list(islice(calls, self._most))):
                if entry and entry.request:
                    request = self.masks.request_in(entry, entry.request)
                    self.gists[entry.key] = gist_of(request, entry.fingerprint, entry.namespace)
                elif call.key:
                    self.gists.setdefault(call.key, None)
            self.is_complete &= next(calls, None) is None

    async def read_answers(
        self, pairs: Sequence[CallPair], text_of: Callable[[LmCacheEntry], str]
    ) -> None:
        """Sets the `texts` of the pairs."""
        read = pairs[: self._most]
        self.is_complete &= len(read) == len(pairs)
        calls = [pair.before for pair in read], [pair.after for pair in read]
        texts = []
        for side, own in zip(self._sides, calls, strict=True):
            found = side.answers.of(own, full=False)
            texts.append([_cut(text_of(e)) if e and not c.error else None async for c, e in found])
        for pair, old, new in zip(read, *texts, strict=True):
            pair.texts = None if old is None or new is None else (old, new)

    async def of(self, pair: CallPair) -> list[LmCacheEntry | None]:
        return [
            entry
            for side, call in zip(self._sides, (pair.before, pair.after), strict=True)
            for entry in [each async for _, each in side.answers.of([call])]
        ]


def _cut(text: str) -> str:
    """JSON is left whole for longer, since its fields are compared."""
    half = _LONGEST_TEXT // 2
    is_whole = len(text) <= _LONGEST_TEXT or (text[:1] in "{`" and len(text) <= 10 * _LONGEST_TEXT)
    return text if is_whole else f"{text[:half]} ... {text[-half:]}"
