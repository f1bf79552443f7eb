"""The one path of a call: key, read, merge, admit, send, price, write, event.

`CachedLm`, roles, the transport and the proxy each give `run_call` a question and a sender.
"""

from typing import Any, Protocol

from lmcache.cache.engine import masked_reading, paying, reading, replaying, writing
from lmcache.cache.engine.call import Call
from lmcache.cache.engine.question import Reply, Route
from lmcache.cache.engine.relay import Relay
from lmcache.cache.outcome import Cached, CacheOutcome
from lmcache.cache.policy import CACHE_ONLY, READ_WRITE, READS, REFRESH, WRITES
from lmcache.support.waiting import STEPS_PER_MISS, pacer, wait


class Sender(Protocol):
    """A way to put a call's question to its provider."""

    def route(self, call: Call) -> Route: ...

    async def send(self, call: Call, bill: paying.Bill) -> Reply:
        """Makes each request inside `bill.request()`, and gives `call.hand_over` any chunks."""


async def run_call(call: Call, sender: Sender) -> Cached[Any] | Relay:
    """The call's result, or for a stream that has gone live, the relay that brings it."""
    event, order = call.event, call.engine.order
    try:
        if order and order.replay:
            return await replaying.replayed(call, order.replay, sender.route(call))
        is_read = call.is_looked_up and event.key is not None and event.policy in READS
        if is_read:
            if not pacer.takes_now(1):
                await pacer.take(1)
            entry = await (masked_reading.find(call) if call.masked else reading.read(call))
            if entry is not None:
                if order and (turn := order.turn(event, entry)):
                    await turn
                return reading.hit(call, entry)
        if event.policy is CACHE_ONLY:
            raise await reading.offline_miss(call)
        if call.masked_key:
            await masked_reading.before_sending(call)
        route = sender.route(call)
        paying.relieve_outer_calls(call)
        if order:
            await order.going_live(event, event.policy is REFRESH or call.rejected is not None)
        if is_read and event.policy is READ_WRITE:
            await pacer.take(STEPS_PER_MISS)
            if entry := await reading.merge(call, route):
                await _end_lease(call)
                if turn := call.turn():
                    await turn
                return reading.hit(call, entry, was_merged=True)
            if call.masked and call.cannot_rewrite:
                await _end_lease(call)
                call.use(call.exact)
        await paying.admit(call)
    except BaseException as error:
        event.error = error
        try:
            await _end_lease(call)
        finally:
            call.end()
        raise

    meter = call.engine.meter
    is_stored = event.key is not None and event.policy in WRITES
    outlives_caller = route.is_remote and (is_stored or bool(meter and meter.has_limits))
    if outlives_caller or route.streams:
        return await Relay(call, route, outlives_caller).start(_go_live(call, sender))
    try:
        return await _go_live(call, sender)
    except BaseException:
        call.keeps_sample = False
        raise
    finally:
        call.end()


async def _go_live(call: Call, sender: Sender) -> Cached[Any]:
    event, bill = call.event, paying.Bill(call)
    try:
        reply = await sender.send(call, bill)
        answer = await writing.store(call, reply, bill)
        return Cached(
            answer, bill.paid, CacheOutcome(event.status, event.key, bill.saved, event.reason)
        )
    except BaseException as error:
        if event.entry is None:
            event.error = error
        raise
    finally:
        await _end_lease(call)
        if isinstance(event.error, Exception | None) and (turn := call.turn()):
            await turn


async def _end_lease(call: Call) -> None:
    """Ends the lease. Unless the call was cancelled, its claim is gone when this returns."""
    lease, error = call.lease, call.event.error
    flight, was_cancelled = lease.flight, not isinstance(error, Exception | None)
    if flight and not was_cancelled:
        flight.has_failed = lease.sent_at is not None or call.store_is_down
    call.engine.in_flight.remove(lease, is_answered=call.event.entry is not None)
    lease.end()
    if flight and not was_cancelled:
        await wait(flight.landed)
