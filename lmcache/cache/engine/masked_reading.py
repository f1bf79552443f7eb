"""Where a call that masks match looks: its exact key, its masked key, and earlier entries."""

from contextlib import suppress

from lmcache.cache.backend import catalog_of
from lmcache.cache.engine import reading
from lmcache.cache.engine.call import Call
from lmcache.cache.engine.question import shown_fingerprint
from lmcache.cache.entry import LmCacheEntry, with_fields
from lmcache.cache.errors import CacheMissError, LmCacheError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.masks.choice import Masks
from lmcache.cache.masks.reuse import identify, identify_entry, with_masking
from lmcache.cache.policy import CACHE_ONLY, READ_WRITE, REFRESH
from lmcache.cache.store import LmCacheStore, ManagedStore
from lmcache.lm.frozen import freeze
from lmcache.support.waiting import result_of

# For reading a store's requests, once. Offline, there is no other way to an answer.
_SECONDS, _OFFLINE_SECONDS = 1.0, 30.0
_WHOLE_CONVERSATION = "send the whole conversation each time"


async def find(call: Call) -> LmCacheEntry | None:
    """A usable entry. The call is left with its key, or with the key for a new answer."""
    assert call.masked_key and call.masked
    masked_key, masked, link = call.masked_key, call.masked, call.masked.link
    if link and link.is_shared:
        raise CacheMissError(
            "this call continues an answer that calls with different masked values were given at "
            f'once, so its own are not known; use repeats="distinct", or {_WHOLE_CONVERSATION}'
        )
    if not (link and link.is_stale):
        call.use(call.exact)
        if entry := await reading.read(call):
            call.engine.earlier.note_served(entry.key)
            if "cwd" in masked.names:
                await _copy_for_other_clones(call, entry)
            return entry
        call.use(masked_key)
    objection, call.found_newer = call.objection, False
    entry = await reading.read(call)
    if not (entry or call.objection or link or call.store_is_down) and call.engine.masks:
        entry = await earlier_entry(call, call.engine.store, call.engine.masks)
    call.objection = call.objection or objection
    if call.cannot_rewrite and not entry:  # The stored answer stays, for the values that it fits.
        call.use(call.exact)
    return entry


async def earlier_entry(call: Call, store: LmCacheStore, masks: Masks) -> LmCacheEntry | None:
    """One that was stored under other masks. Under read-write, it is copied to the call's key."""
    if not isinstance(store, ManagedStore):
        return None
    event, earlier, catalog = call.event, call.engine.earlier, catalog_of(store)
    key, question = LmCacheKey(event.key or ""), call.question
    seconds = _OFFLINE_SECONDS if event.policy is CACHE_ONLY else _SECONDS
    try:
        await earlier.index(catalog, masks, seconds)
        if not earlier:
            return None
        asked = identify(
            question.record(event.sample), shown_fingerprint(question), call.namespace, masks
        )
        found = asked and earlier.take(asked.identity, key, event.sample, event.series is not None)
        entry = await catalog.read(found) if found else None
    except Exception:  # A fault of the store shows in the call's own read and write.
        return None
    stored = entry and identify_entry(entry, masks)
    if not (entry and stored and asked and stored.identity == asked.identity):
        return None
    entry = with_masking(entry, stored.masked)
    copy = _under_its_key(call, entry)
    if not reading.is_usable(call, copy):
        call.cannot_rewrite, call.rejected = False, None  # Its own key is still free.
        return None
    if event.policy is READ_WRITE:
        with suppress(LmCacheError):
            first, _ = await result_of(call.engine.backend.write(key, copy, replace=False))
            return first if first and reading.is_usable(call, first) else copy
    event.key = LmCacheKey(entry.key)
    return entry


def _under_its_key(call: Call, entry: LmCacheEntry) -> LmCacheEntry:
    request = entry.request and freeze({**entry.request, "sample": call.event.sample})
    return with_fields(entry, key=call.event.key, request=request)


async def _copy_for_other_clones(call: Call, entry: LmCacheEntry) -> None:
    """No later call could reuse it, as it does not say which of its paths was the root."""
    keyed, backend = call.masked_key, call.engine.backend
    if call.event.policy is READ_WRITE and keyed and keyed.masked:
        with suppress(LmCacheError):
            if not await backend.lookup(keyed.key):
                request = freeze(call.question.record(keyed.sample))
                copy = with_fields(
                    with_masking(entry, keyed.masked), key=keyed.key, request=request
                )
                await result_of(backend.write(keyed.key, copy, replace=False))


async def before_sending(call: Call) -> None:
    """Raises CacheMissError where the provider would answer for other values than the call's."""
    masked_key, order = call.masked_key, call.engine.order
    if masked_key and masked_key.masked and (link := masked_key.masked.link) and link.is_stale:
        raise CacheMissError(
            "this call is not cached, and continues an answer that the provider holds with other "
            f"masked values; run once with the policy refresh, or {_WHOLE_CONVERSATION}"
        )
    if call.event.policy is REFRESH and masked_key:
        with suppress(LmCacheError):
            call.has_exact_entry = await call.engine.backend.lookup(call.exact.key) is not None
        if call.has_exact_entry and order:
            call.use(call.exact)
            await order.going_live(call.event, True)
            call.use(masked_key)
