"""What goes wrong in a cache."""

from typing import Any

from lmcache.lm.cost import Metered
from lmcache.lm.errors import LmError
from lmcache.support.text import printable


class LmCacheError(Exception):
    """A store failed."""


class DamagedEntryError(LmCacheError):
    """What is filed under a key is not that key's whole entry."""


class NewerEntryError(LmCacheError):
    """A later release wrote this entry. It is neither served nor replaced."""


class UncacheableError(LmCacheError):
    """A request or an answer is past a limit. The message is the reason that reports count."""


class CacheMissError(LmError):
    """The policy is cache-only and nothing usable is stored under `key`."""

    def __init__(self, message: str, *, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class LmCacheFailure(LmError):
    """A store's error, raised to the caller. `result` is the paid answer, if there is one."""

    def __init__(self, message: str, *, result: Metered[Any] | None = None) -> None:
        super().__init__(message)
        self.result = result


def describe(error: Exception) -> str:
    """A store's fault as one line that is safe to print."""
    kind = "" if isinstance(error, LmCacheError) else f"{type(error).__name__}: "
    return printable(f"{kind}{error}")
