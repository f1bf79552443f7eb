"""The one event that ends each call. The report, the pytest plugin and run records listen to it."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass

from lmcache.cache.engine.question import Question
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.outcome import CacheStatus
from lmcache.cache.policy import LmCachePolicy
from lmcache.cache.store import LmCacheStore
from lmcache.lm.cost import Cost


@dataclass(slots=True)
class CallEvent:
    """What happened to one call. The engine fills it in, and hands it to listeners at the end."""

    question: Question
    store: LmCacheStore
    policy: LmCachePolicy
    role: str | None
    status: CacheStatus
    spent: Cost  # Less what calls nested in it have counted in the same report.
    saved: Cost
    key: LmCacheKey | None = None
    sample: int = 0
    label: str | None = None
    series: LmCacheKey | None = None  # Where repeats are distinct: the key of the first.
    repeat: int = 0
    is_nested: bool = False  # It is made inside the provider of another call.
    run: str | None = None  # The id of the run whose record has it.
    arrival: object = None  # What the engine's order has noted about it.
    may_be_swapped: bool = False  # As a repeat, it may have got a concurrent caller's sample.
    reason: str | None = None  # Why it was bypassed, or its answer was not stored.
    entry: LmCacheEntry | None = None  # The one that it was served from, or made.
    refused: LmCacheEntry | None = None  # Its answer, if that was not fit to be stored.
    error: BaseException | None = None  # Set if it has no answer.
    was_received: bool = True  # False if its caller had left.
    was_lost: bool = False  # Its request was to be seen through, and had to be given up.
    store_faults: int = 0
    found_expired: bool = False
    evicted: int = 0
    written_later: Future[bool] | None = None  # For an answer that the store could not take yet.


Listener = Callable[[CallEvent], None]
"""Called from any thread. It must not block."""

listeners_to_all: list[Listener] = []
"""Hear every call of this process, after the listeners of its own engine."""
