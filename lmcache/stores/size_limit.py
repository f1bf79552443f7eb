"""`max_bytes` for a store that has no index: it is measured now and then, not at every write."""

import random
from collections.abc import Callable, Iterable

from lmcache.cache.keys.key import LmCacheKey
from lmcache.support.process import LOCK, process_id

# All as parts of the limit.
_EVICT_TO = 0.85
_LONGEST_GAP, _SHORTEST_GAP = 0.1, 0.02


class SizeLimit:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._owner = ""
        self._bytes_until_due = 0.0

    def is_due(self, written_bytes: int) -> bool:
        """Whether this write is the one that must call `enforce`."""
        gap = self._max_bytes * _LONGEST_GAP
        with LOCK:
            if self._owner != process_id():
                # Random, so that many short processes together measure as often as one long one.
                self._owner = process_id()
                self._bytes_until_due = random.SystemRandom().uniform(0, gap)
            self._bytes_until_due -= written_bytes
            is_due = self._bytes_until_due <= 0
            if is_due:
                self._bytes_until_due = gap
        return is_due

    def enforce(
        self,
        sizes: dict[str, int],
        oldest_first: Callable[[], Iterable[str]],
        delete: Callable[[list[LmCacheKey]], object],
        just_written: str,
    ) -> int:
        """Returns how many entries it evicted."""
        limit, total = self._max_bytes, sum(sizes.values())
        evicted = []
        if total > limit:
            for key in oldest_first():
                if total <= limit * _EVICT_TO:
                    break
                if key != just_written:
                    evicted.append(LmCacheKey(key))
                    total -= sizes[key]
            delete(evicted)
        room = max(limit - total, limit * _SHORTEST_GAP)
        with LOCK:
            self._bytes_until_due -= max(0, limit * _LONGEST_GAP - room)
        return len(evicted)
