"""Identical requests that are meant as separate samples."""

import heapq
import logging
from collections.abc import Hashable

from lmcache.cache.engine.context import Ambient
from lmcache.cache.engine.question import Question
from lmcache.support.process import LOCK

logger = logging.getLogger("lmcache")

Series = tuple[bytes, int]
"""A request's digest, and the sample from which its repeats are counted."""

_SAMPLES_PER_OUTER_SAMPLE = 2**32


def sample_of(question: Question, around: Ambient) -> tuple[int | None, int]:
    """The sample that a call names, if any, and the number from which its samples count."""
    named = around.sample if question.sample is None else question.sample
    if not around.outer_sample:
        return named, 0
    if question.fingerprint == around.outer_fingerprint:  # The same call, on its way inward.
        return around.outer_sample if named is None else named, 0
    # One of the calls that make up the outer answer. Each outer sample gets its own.
    first = around.outer_sample * _SAMPLES_PER_OUTER_SAMPLE
    return named, 0 if question.temperature == 0 else first


class SampleNumbers:
    """Gives each repeat of a request the lowest sample number that is free."""

    def __init__(self) -> None:
        self._next: dict[Series, int] = {}
        self._given_back: dict[Series, list[int]] = {}

    def next_for(self, request: Series) -> int:
        with LOCK:
            free = self._given_back.get(request)
            return free[0] if free else self._next.get(request, 0)

    def take(self, request: Series) -> int:
        with LOCK:
            if free := self._given_back.get(request):
                return heapq.heappop(free)
            number = self._next.get(request, 0)
            self._next[request] = number + 1
            return number

    def give_back(self, request: Series, number: int) -> None:
        with LOCK:
            heapq.heappush(self._given_back.setdefault(request, []), number)


class CollapseWatch:
    """Warns, once for each store, when calls that look like samples get one answer."""

    _REMEMBERED = 20_000

    def __init__(self) -> None:
        self._seen: set[tuple[Hashable, str]] = set()
        self.warned: set[Hashable] = set()

    def recurs(self, store: Hashable, key: str) -> bool:
        if (store, key) in self._seen:
            return True
        if len(self._seen) >= self._REMEMBERED:
            self._seen.clear()
        self._seen.add((store, key))
        return False

    def warn(self, store: Hashable) -> None:
        with LOCK:
            if store in self.warned:
                return
            self.warned.add(store)
        logger.warning(
            "identical requests whose temperature is not 0 are getting one cached answer; for "
            'separate samples use samples(request, n), set sample=, or pass repeats="distinct" '
            "(over HTTP: the header x-lmcache-sample, or --repeats distinct)"
        )


collapses = CollapseWatch()
