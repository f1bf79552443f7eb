"""What the cache did with one call."""

from enum import StrEnum
from typing import NamedTuple

from lmcache.cache.key import LmCacheKey
from lmcache.lm.cost import Cost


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
