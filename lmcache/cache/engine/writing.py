"""The last step of a live call: its answer goes into the store, or is kept until it can."""

import logging
import time
from collections.abc import Hashable
from concurrent.futures import Future
from datetime import timedelta
from typing import Protocol

from lmcache.cache.backend import Written
from lmcache.cache.engine import unwritten
from lmcache.cache.engine.call import Call
from lmcache.cache.engine.faults import store_failed
from lmcache.cache.engine.question import Reply, shown_fingerprint
from lmcache.cache.engine.reading import is_usable
from lmcache.cache.entry import Answer, LmCacheEntry, with_fields
from lmcache.cache.errors import NewerEntryError, UncacheableError
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.masks.reuse import with_masking
from lmcache.cache.outcome import Cached, CacheOutcome
from lmcache.cache.policy import REFRESH, WRITES
from lmcache.lm.cost import Cost
from lmcache.support.text import printable
from lmcache.support.waiting import wait

logger = logging.getLogger("lmcache")

_CANCELLED_WRITE_SECONDS = 5
_NEWER = "an entry of a newer format has its key"
_stores_that_evicted: set[Hashable] = set()


class Paid(Protocol):
    """What an answer cost, and what caches further in had saved of it."""

    @property
    def paid(self) -> Cost: ...

    @property
    def saved(self) -> Cost: ...


async def store(call: Call, reply: Reply, bill: Paid) -> Answer | None:
    """Stores the answer if it may be, and returns the one that a replay will give."""
    event, answer = call.event, reply.answer
    if event.key is None or answer is None:
        return answer
    event.reason = reply.objection or _objection(call, answer, reply)
    if event.reason:
        if event.policy in WRITES and not call.question.why_unstorable(answer):
            event.refused = _entry(call, event.key, answer, reply, bill)
        return answer
    event.entry = entry = _entry(call, event.key, answer, reply, bill)
    if order := call.engine.order:
        order.made(event)
    try:
        event.entry = await _write(call, event.key, entry)
    except UncacheableError as limit:
        event.reason = str(limit)
    except NewerEntryError:
        event.reason = _NEWER
    except Exception as error:
        _keep_for_later(call, entry)
        outcome = CacheOutcome(event.status, event.key, bill.saved, event.reason)
        store_failed(call, error, Cached(answer, bill.paid, outcome))
    finally:
        if flight := call.lease.flight:  # Even if the write failed, its followers need not pay.
            flight.entry = event.entry
    if call.masked_key:
        call.engine.chains.note(event.entry, call.masked_key.masked)
    if event.entry is entry or _content(event.entry) == _content(entry):
        return answer
    event.reason = "another caller's answer came first"
    return call.answer_in(event.entry)


def store_later(call: Call, reply: Reply, bill: Paid) -> None:
    """As `store`, with no waiting: the answer is served from memory until the store has it."""
    event, answer = call.event, reply.answer
    assert event.key and answer
    event.reason = reply.objection or _objection(call, answer, reply)
    if not event.reason:
        event.entry = entry = _entry(call, event.key, answer, reply, bill)
        _keep_for_later(call, entry)


def _objection(call: Call, answer: Answer, reply: Reply) -> str | None:
    if not (reply.is_interim or call.question.accepts(answer, reply.format)):
        return "not accepted"
    call.keeps_sample = not reply.is_interim
    if call.event.policy not in WRITES:
        return f"policy {call.event.policy}"
    if call.found_newer:  # A store of the user's own would replace it.
        return _NEWER
    return call.question.why_unstorable(answer)


def _entry(call: Call, key: LmCacheKey, answer: Answer, reply: Reply, bill: Paid) -> LmCacheEntry:
    question, life = call.question, None
    if expires_at := call.as_outer.expires_at:  # It lives no longer than the entries behind it.
        life = timedelta(seconds=max(expires_at - time.time(), 1e-6))
        life = min(life, call.engine.backend.ttl or life)
    entry = LmCacheEntry(
        key=key,
        ttl=life,
        provider=question.provider,
        fingerprint=shown_fingerprint(question),
        model=question.model,
        role=call.event.role,
        namespace=call.namespace,
        format=reply.format,
        cost=bill.paid + bill.saved,
        response=answer,
        request=question.record(call.event.sample),
    )
    return with_masking(entry, call.masked) if call.masked else entry


async def _write(call: Call, key: LmCacheKey, entry: LmCacheEntry) -> LmCacheEntry:
    """The entry that stands afterwards: `entry`, or another caller's that came first."""
    backend, is_refresh = call.engine.backend, call.event.policy is REFRESH
    if (waiting := unwritten.entry_for(backend, key)) and _wins_over(call, waiting):
        return waiting
    replace = is_refresh and call.event.was_received
    earlier = await _finished(call, entry, backend.write(key, entry, replace=replace))
    call.lease.claim_has_ended()
    if earlier and (is_refresh or _content(earlier) != _content(entry)):
        if _wins_over(call, earlier):
            return earlier
        await _finished(call, entry, backend.write(key, entry, replace=True))
    elif earlier:  # The same answer. A replay will look for the entry that the store has.
        entry = earlier
    unwritten.store_took(backend, key)
    if call.has_exact_entry:  # That is read first, and would undo the refresh.
        exact = with_fields(entry, key=call.exact.key, masks=None, version=1)
        await _finished(call, exact, backend.write(call.exact.key, exact, replace=True))
    return entry


def _content(entry: LmCacheEntry) -> object:
    return entry.response, entry.masks


def _wins_over(call: Call, other: LmCacheEntry) -> bool:
    """The first usable answer wins. A refresh yields only if it was left, and then retried."""
    if call.event.policy is REFRESH:
        seconds_out = time.monotonic() - (call.lease.sent_at or 0)
        if call.event.was_received or other.created_at.timestamp() < time.time() - seconds_out:
            return False
    return is_usable(call, other)


async def _finished(
    call: Call, entry: LmCacheEntry, writing: Future[Written]
) -> LmCacheEntry | None:
    try:
        await wait(writing)
    except GeneratorExit:  # From the garbage collector, where nothing can wait.
        raise
    except BaseException:  # It is paid for: the write finishes before a cancellation is obeyed.
        try:
            await wait(writing, _CANCELLED_WRITE_SECONDS)
        finally:
            if not writing.done() or writing.exception():
                _keep_for_later(call, entry)
        raise
    earlier, evicted = writing.result()
    if evicted:
        _note_evictions(call, evicted)
    return earlier


def _keep_for_later(call: Call, entry: LmCacheEntry) -> None:
    replace = call.event.policy is REFRESH or call.rejected is not None
    call.event.reason = "store fault"
    call.event.written_later = unwritten.keep(call.engine.backend, entry, replace=replace)


def _note_evictions(call: Call, evicted: int) -> None:
    backend = call.engine.backend
    call.event.evicted += evicted
    if backend.store_id not in _stores_that_evicted:
        _stores_that_evicted.add(backend.store_id)
        logger.warning(
            "%s is full, and old answers are being evicted; raise its max_bytes to keep them",
            printable(backend.location),
        )
