"""Whether cutting long requests into pieces is paying, in this process and this store."""

_PATIENCE = 16  # Requests in a row that shared little.
_TRY_EVERY = 8
_ALWAYS_BYTES = 256 * 1024
_LEAST_SHARE = 0.25


class Sharing:
    """Requests that share nothing, such as a document each, are cheaper to write whole.

    Threads use it with no lock: a lost count only moves a try.
    """

    def __init__(self) -> None:
        self._unshared = 0
        self._skipped = 0

    def is_worth_trying(self, size: int) -> bool:
        if self._unshared < _PATIENCE or size > _ALWAYS_BYTES:
            return True
        self._skipped += 1
        return self._skipped % _TRY_EVERY == 0

    def note(self, size: int, new: int) -> None:
        """Of pieces of `size` bytes, the store lacked `new`."""
        self._unshared = 0 if size - new >= size * _LEAST_SHARE else self._unshared + 1
