"""Identical requests that are meant as separate samples."""

import heapq
import logging
from collections.abc import Hashable

from lmcache.cache.process import LOCK

logger = logging.getLogger("lmcache")


class SampleNumbers:
    """Gives each repeat of a request the lowest sample number that is free."""

    def __init__(self) -> None:
        self._next: dict[bytes, int] = {}
        self._given_back: dict[bytes, list[int]] = {}

    def next_for(self, request: bytes) -> int:
        with LOCK:
            free = self._given_back.get(request)
            return free[0] if free else self._next.get(request, 0)

    def take(self, request: bytes) -> int:
        with LOCK:
            if free := self._given_back.get(request):
                return heapq.heappop(free)
            number = self._next.get(request, 0)
            self._next[request] = number + 1
            return number

    def give_back(self, request: bytes, number: int) -> None:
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
            'separate samples use samples(request, n), set sample=, or pass repeats="distinct"'
        )


collapses = CollapseWatch()
