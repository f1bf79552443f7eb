"""The first half of a call: an answer that is stored, or that an identical call is paying for."""

import time
from functools import partial
from typing import Any

from lmcache.cache.engine import unwritten
from lmcache.cache.engine.age_order import last_hit
from lmcache.cache.engine.call import Call
from lmcache.cache.engine.faults import log_fault, store_failed
from lmcache.cache.engine.question import Route
from lmcache.cache.engine.samples import collapses
from lmcache.cache.entry import LmCacheEntry, with_fields
from lmcache.cache.errors import CacheMissError, DamagedEntryError, NewerEntryError, describe
from lmcache.cache.explain.miss import miss_message
from lmcache.cache.masks.renaming import CannotRewriteError
from lmcache.cache.merging.merge import Merge
from lmcache.cache.outcome import Cached, CacheOutcome, CacheStatus
from lmcache.cache.policy import READ_WRITE

_HIT = CacheStatus.HIT


def kept_for(call: Call) -> LmCacheEntry | None:
    """A usable answer that is waiting to be written. The store is not asked."""
    assert call.event.key
    entry = unwritten.entry_for(call.engine.backend, call.event.key)
    return entry if entry is not None and is_usable(call, entry) else None


async def read(call: Call) -> LmCacheEntry | None:
    """The usable entry under the call's key."""
    backend, key = call.engine.backend, call.event.key
    assert key
    try:
        entry = unwritten.entry_for(backend, key) or await backend.lookup(key)
    except NewerEntryError as error:
        call.objection, call.found_newer = describe(error), True
    except DamagedEntryError as error:
        call.objection = describe(error)
        if not call.found_damage:
            call.found_damage = True
            call.event.store_faults += 1
            log_fault(backend, error)
    except Exception as error:
        store_failed(call, error)
    else:
        call.objection = None
        if entry is not None and is_usable(call, entry):
            return entry
    return None


async def has_entry(call: Call) -> bool:
    """Whether something usable is stored for a call that has not begun. A fault says no."""
    backend, key = call.engine.backend, call.event.key
    assert key
    if (order := call.engine.order) and order.replay:
        return order.replay.has_call(key)
    try:
        entry = unwritten.entry_for(backend, key) or await backend.lookup(key)
    except Exception:  # Whatever is read next meets it too, and counts it.
        return False
    return entry is not None and is_usable(call, entry)


def is_usable(call: Call, entry: LmCacheEntry) -> bool:
    """No store is trusted to have checked. If it is not, the call notes why."""
    fields = entry.__dict__  # Every hit comes here, and a model's attributes are slow to read.
    if fields["key"] != call.event.key:
        call.objection = "the entry filed under its key belongs to another"
    elif fields["ttl"] is not None and entry.is_expired(time.time()):
        ended = entry.created_at + fields["ttl"]
        call.objection = f"its entry expired on {ended:%Y-%m-%d %H:%M %Z}"
        call.event.found_expired = True
    else:
        try:
            answer = call.answer_in(entry)
        except CannotRewriteError as why:
            call.objection, call.cannot_rewrite = str(why), True
            return False
        if call.question.accepts(answer, fields["format"]):
            return True
        call.objection = "its stored answer was not accepted"
        call.rejected = with_fields(entry, response=answer)
    return False


async def merge(call: Call, route: Route) -> LmCacheEntry | None:
    """The answer of an identical call in progress, or None if this one is to pay."""
    return await Merge(
        lease=call.lease,
        outer=[each.lease for each in call.context.outer],
        limiter=call.limiter,
        budget=call.engine.meter,
        timeout=route.timeout,
        patience=route.timeout or route.stated_timeout,
        read=partial(read, call),
        is_usable=partial(is_usable, call),
        on_fault=partial(store_failed, call),
        store_is_down=lambda: call.store_is_down,
    ).entry()


def hit(call: Call, entry: LmCacheEntry, was_merged: bool = False) -> Cached[Any]:
    """Ends the call with a stored answer."""
    event, backend = call.event, call.engine.backend
    key = event.key
    assert key
    event.status, event.entry, event.saved = _HIT, entry, entry.cost
    call.keeps_sample = True
    last_hit.set(entry.created_at)
    if event.policy is READ_WRITE:
        backend.count_hit(key)
    is_warm = call.question.temperature is not None
    if call.may_collapse and (was_merged or (is_warm and collapses.recurs(backend.store_id, key))):
        collapses.warn(backend.store_id)
    if call.masked_key:
        call.engine.chains.note(entry, call.masked_key.masked)
    call.end()
    return Cached(call.answer_in(entry), event.spent, CacheOutcome(_HIT, key, event.saved))


async def offline_miss(call: Call) -> CacheMissError:
    event = call.event
    message = await miss_message(
        call.engine.store,
        call.question,
        namespace=call.namespace,
        role=event.role,
        sample=event.sample,
        masks=call.engine.masks,
        known_cause=call.objection or (event.reason and f"it is never cached: {event.reason}"),
    )
    return CacheMissError(message, key=event.key)
