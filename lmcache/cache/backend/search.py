"""What a catalog is asked, and answers, in a search for the nearest request."""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.keys.record import Record
from lmcache.support.memo import cached_property

SHORTLIST = 24
# Another namespace's entry counts only if it is the same request, and so has the same sketch.
TWINS = 4
ALWAYS_SEARCHED = 200


@dataclass(frozen=True)
class Search:
    """A search for the entries nearest to a request.

    Only entries made by `made_by` count. Another namespace's counts only if
    `any_namespace`. Once it has searched for `seconds`, the rest of the store is left.
    """

    key: str | None
    record: Record
    fingerprint: str
    namespace: str
    made_by: float = math.inf
    seconds: float = math.inf
    any_namespace: bool = False

    @cached_property
    def _deadline(self) -> float:
        return time.monotonic() + self.seconds  # From its first step, not from joining a queue.

    def is_over(self, searched: int) -> bool:
        return time.monotonic() >= self._deadline and searched >= ALWAYS_SEARCHED


class Shortlist(NamedTuple):
    """The keys of the entries worth comparing in full."""

    keys: list[LmCacheKey]
    searched: int
    is_complete: bool
