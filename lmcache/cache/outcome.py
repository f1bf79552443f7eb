"""What the cache did with one call."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

from lmcache.cache.keys.key import LmCacheKey
from lmcache.lm.cost import Cost, Metered, T_co


class CacheStatus(StrEnum):
    HIT = "hit"
    MISS = "miss"
    REFRESHED = "refreshed"
    BYPASSED = "bypassed"


class CacheOutcome(NamedTuple):
    """`saved` is a hit's original cost. `reason` says why a call was bypassed or not stored."""

    status: CacheStatus
    key: LmCacheKey | None
    saved: Cost
    reason: str | None = None


if TYPE_CHECKING:

    @dataclass(frozen=True)
    class Cached(Metered[T_co]):
        """Tells type checkers that a cache's own result always has its outcome."""

        cache: CacheOutcome

else:
    Cached = Metered
