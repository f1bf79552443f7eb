"""`max_bytes` for a store that has no index: it is measured now and then, not at every write."""

import random

from lmcache.support.process import LOCK, process_id

# All as parts of the limit.
_EVICT_TO = 0.85
_LONGEST_GAP, _SHORTEST_GAP = 0.1, 0.02


class SizeLimit:
    """Says when to measure a store, and down to what `target` to evict from one that is full."""

    def __init__(self, max_bytes: int) -> None:
        self.target = max_bytes * _EVICT_TO
        self._max_bytes = max_bytes
        self._owner = ""
        self._bytes_until_due = 0.0

    def is_due(self, written_bytes: int) -> bool:
        """Whether this write is the one that must measure the store."""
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

    def is_passed(self, total: int) -> bool:
        return total > self._max_bytes

    def measured(self, total: int) -> None:
        """The nearer the store is to its limit, the sooner it is measured again."""
        limit = self._max_bytes
        room = max(limit - total, limit * _SHORTEST_GAP)
        with LOCK:
            self._bytes_until_due -= max(0, limit * _LONGEST_GAP - room)
