"""The first half of a request with items: those that are stored, or that others are paying for."""

import time
from collections.abc import Sequence

from lmcache.cache.engine import masked_reading, reading, replaying
from lmcache.cache.engine.items import ItemCall
from lmcache.cache.engine.order import Replay
from lmcache.cache.engine.question import Route
from lmcache.cache.errors import CacheMissError
from lmcache.cache.outcome import CacheStatus
from lmcache.cache.policy import CACHE_ONLY, READ_WRITE, READS, REFRESH
from lmcache.support.waiting import STEPS_PER_MISS, pacer


async def find(items: Sequence[ItemCall], route: Route) -> bool:
    """Whether all were found. If not, the leases of the others are held, and they must be sent.

    After an error, it is for the caller to `end_unsent`.
    """
    first, order = items[0], items[0].engine.order
    if order and order.replay:
        await _replay(items, order.replay, route)
        return True
    if first.event.policy in READS:
        await _read(items)
    if missing := [item for item in items if not item.found]:
        if first.event.policy is CACHE_ONLY:
            raise await _offline_miss(missing, len(items))
        for item in missing:
            await masked_reading.before_sending(item)
        if order:
            for item in dict.fromkeys([first, *missing]):
                replaces = item.event.policy is REFRESH or item.rejected is not None
                await order.going_live(item.event, replaces)
        if first.event.policy is READ_WRITE:
            await _merge(missing, route, is_down=any(item.store_is_down for item in items))
        if not all(item.found for item in missing):
            return False
    if turn := first.turn(None if missing else first.found):
        await turn
    return True


async def _read(items: Sequence[ItemCall]) -> None:
    is_down = False  # Each of the others would wait as long for the same fault.
    for item in items:
        await pacer.take(1)
        if item.masked and not is_down:
            item.take(await masked_reading.find(item))
        else:
            item.take(reading.kept_for(item) if is_down else await reading.read(item))
        is_down |= item.store_is_down


async def _merge(missing: Sequence[ItemCall], route: Route, is_down: bool) -> None:
    """Goes by the order of the keys, so that no two requests each wait for an item of the other."""
    started = time.monotonic()
    # Two spellings of an input may share a key, and one must not wait for the other.
    for _, item in sorted({each.event.key or "": each for each in reversed(missing)}.items()):
        await pacer.take(STEPS_PER_MISS)
        item.store_is_down = is_down
        left = route.timeout and max(route.timeout - (time.monotonic() - started), 0)
        item.take(await reading.merge(item, route._replace(timeout=left)))
        is_down = item.store_is_down
        if item.found:
            item.lease.end()


async def _replay(items: Sequence[ItemCall], replay: Replay, route: Route) -> None:
    try:
        for item in items:
            await pacer.take(1)
            item.take(await replaying.entry_for(item, replay, route))
    except Exception:
        if turn := items[0].turn():
            await turn
        raise
    if turn := items[0].turn(items[0].found):
        await turn


async def _offline_miss(missing: Sequence[ItemCall], asked: int) -> CacheMissError:
    """With the diff of the first."""
    first, *others = missing
    for item in others:
        item.event.error = CacheMissError(f"input {item.place} is not cached", key=item.event.key)
    summary = (
        f"{len(missing):,} of {asked:,} inputs are not cached, the first at index {first.place}"
    )
    return CacheMissError(f"{summary}\n{await reading.offline_miss(first)}", key=first.event.key)


def end_found(items: Sequence[ItemCall], *, is_answered: bool) -> None:
    """Ends the hits. A request that failed has saved nothing, and one that was sent no call."""
    calls = int(all(item.found for item in items))
    for item in items:
        if item.found:
            event = item.event
            event.status, event.entry = CacheStatus.HIT, item.found
            if is_answered:
                event.saved, calls = item.saving(calls), 0
            if event.key and event.policy is READ_WRITE:
                item.engine.backend.count_hit(event.key)
            item.end()


def end_unsent(items: Sequence[ItemCall], error: BaseException) -> None:
    for item in items:
        if not item.found:
            item.event.error = item.event.error or error
            item.lease.end()
            item.end()
