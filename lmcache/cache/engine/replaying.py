"""A call of a replay, which ends as it ended in the run that is replayed."""

from functools import partial
from typing import Any

from lmcache.cache.backend import catalog_of
from lmcache.cache.engine import masked_reading, reading
from lmcache.cache.engine.call import Call
from lmcache.cache.engine.order import Replay
from lmcache.cache.engine.question import Route
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import CacheMissError
from lmcache.cache.explain.miss import nearest_in
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.masks.renaming import CannotRewriteError
from lmcache.cache.masks.reuse import identify_entry, with_masking
from lmcache.cache.outcome import Cached
from lmcache.cache.store import LmCacheStore, ManagedStore
from lmcache.support.waiting import pacer


async def entry_for(call: Call, replay: Replay, route: Route) -> LmCacheEntry:
    """The entry that the call had, which fits its masked values. Raises what else it had."""
    entry = await replay.entry_for(call.event, route, partial(_unmatched, call, replay))
    return await _with_its_values(call, entry) if call.masked or entry.masks else entry


async def replayed(call: Call, replay: Replay, route: Route) -> Cached[Any]:
    """Ends the call, in its turn."""
    await pacer.take(1)
    try:
        entry = await entry_for(call, replay, route)
    except Exception:
        if turn := call.turn():
            await turn
        raise
    if turn := call.turn(entry):
        await turn
    if call.event.refused:
        call.give_sample_back()
    return reading.hit(call, entry)


async def _unmatched(call: Call, replay: Replay, store: LmCacheStore) -> LmCacheEntry | str:
    """An entry that a mask chosen since the run makes the call's, or how the nearest differs."""
    masks = replay.later_masks or call.engine.masks
    if replay.later_masks and (masked := call.question.masked(masks, call.engine.chains)):
        call.masked = masked
        if entry := await masked_reading.earlier_entry(call, store, masks):
            return entry
    return await nearest_in(store, call.question, call.namespace, call.event.sample, masks)


async def _with_its_values(call: Call, entry: LmCacheEntry) -> LmCacheEntry:
    """The run may have had its answer under an exact key, which says nothing of masks."""
    engine, keyed = call.engine, call.masked_key
    if keyed and entry.key == call.exact.key:
        call.masked = None
    elif keyed and keyed.masked is call.masked and entry.key != keyed.key:
        whole = None
        if isinstance(engine.store, ManagedStore):
            whole = await catalog_of(engine.store).read(LmCacheKey(entry.key))
        if stored := whole and identify_entry(whole, engine.masks):
            entry = with_masking(entry, stored.masked)
    try:
        call.answer_in(entry)
    except CannotRewriteError as why:
        raise CacheMissError(
            f"no answer for this call of the replay: {why}", key=entry.key
        ) from None
    return entry
