"""Whether a write may be made in its caller's thread, which saves most of what it costs."""

from time import perf_counter

from lmcache.cache.entry import LmCacheEntry
from lmcache.lm.value import Value
from lmcache.support.waiting import STEPS_PER_MISS, STEPS_PER_TURN, host, pacer

_QUICK_SECONDS = 0.005
_TEXTS, _LISTS, _SCALARS = (str, bytes), (list, tuple), {int, float, bool, type(None)}
_MOST_BYTES = 2**18
_BYTES_PER_VALUE = 400  # Writing one more small value takes as long as this much more text.


class WriteSpeed:
    """Writes are made in place only while they are seen to be quick, and a few in a loop's turn.

    The first write, any after a slow one, and the rest of a burst go to a thread.
    """

    _is_quick = False

    def allows(self, entry: LmCacheEntry | None = None) -> bool:
        if not self._is_quick or (entry and not _is_small(entry)):
            return False
        if host() == "blocking":
            return True
        has_room = pacer.steps < 2 * STEPS_PER_TURN
        pacer.steps += STEPS_PER_MISS if has_room and entry else 0
        return has_room

    def note(self, started: float) -> None:
        """Takes the `perf_counter()` at which a write began."""
        self._is_quick = perf_counter() - started <= _QUICK_SECONDS


def _is_small(entry: LmCacheEntry) -> bool:
    left, pending = _MOST_BYTES, [entry.response, entry.request]
    for value in pending:
        if isinstance(value, _TEXTS):
            left -= len(value)
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, _LISTS):
            pending += value
        elif type(value) not in _SCALARS and isinstance(value, Value):
            pending += value.__dict__.values()
        if left < len(pending) * _BYTES_PER_VALUE:
            return False
    return True
