"""The paid part of a call: its admission, and the cost of each request to the provider."""

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from decimal import Decimal

from lmcache.cache.engine.call import Call
from lmcache.cache.engine.context import call_context, setting
from lmcache.cache.engine.events import CallEvent
from lmcache.cache.engine.samples import collapses
from lmcache.cache.outcome import CacheStatus
from lmcache.lm.cost import Cost, Outcome
from lmcache.lm.remote import Receipt, dispatch
from lmcache.lm.response import TokenUsage


def relieve_outer_calls(call: Call) -> None:
    """Frees the budget that enclosing calls have reserved, or this one could wait for them."""
    for outer in call.context.outer:
        if outer.ledger is call.engine.ledger and (reservation := outer.lease.reservation):
            reservation.step_aside(is_paying=False)


async def admit(call: Call) -> None:
    """Waits for a concurrency slot and for room in the budget, which may refuse."""
    lease, engine = call.lease, call.engine
    lease.give_reservation_back()
    while True:
        if call.limiter:
            await lease.take_slot(call.limiter.join)
        if not await _reserve(call):
            continue
        is_begun = call.context.outer or lease.sent_at is not None
        if is_begun or not engine.in_flight.is_held():
            break
        lease.give_slot_back()  # The calls that the run waits for may need them.
        lease.give_reservation_back()
        await engine.in_flight.until_resumed()
    lease.sent_at = time.monotonic()
    engine.in_flight.add(lease)
    if lease.reservation:
        lease.reservation.use()
    if call.may_collapse and call.event.key and call.question.temperature is not None:
        collapses.recurs(engine.backend.store_id, call.event.key)


async def _reserve(call: Call) -> bool:
    """False if the lease was ended during the wait, as when its loop stood still."""
    lease, meter = call.lease, call.engine.meter
    try:
        reservation = await meter.reserve(call.question, call.event.role) if meter else None
        return reservation is None or await lease.hold(reservation)
    except Exception:
        if flight := lease.flight:
            flight.refused_by = meter
        raise


class Bill:
    """What a call's requests cost. `saved` is what caches further in, or an earlier call, had."""

    def __init__(self, call: Call) -> None:
        self.paid = self.saved = Cost.zero()
        self._call = call
        self._requests = 0
        self._nested_from = 0

    @asynccontextmanager
    async def request(self) -> AsyncIterator[Receipt]:
        """Surrounds one request. Caches inside the provider get this call's policy and sample.

        If it ends without a `charge`, whatever cost the receipt has by then is charged.
        """
        call = self._call
        if self._requests:
            await admit(call)
        self._requests += 1
        self._nested_from = len(call.as_outer.nested)
        receipt = call.dispatch.receipt = Receipt()
        context = call.context
        inside = context._replace(
            sample=None, role=call.event.role, outer=(*context.outer, call.as_outer)
        )
        try:
            with setting(call_context, inside), setting(dispatch, call.dispatch):
                yield receipt
        finally:
            if receipt.cost:
                self._charge(receipt.model, receipt.usage, receipt.cost, is_whole=False)

    def charge(
        self, model: str | None, usage: TokenUsage, cost: Cost, inner: Outcome | None = None
    ) -> None:
        """For a whole reply. `model` answered, and `inner` is what a cache further in said."""
        nested = self._charge(model, usage, cost, is_whole=True)
        if inner:
            self.saved += inner.saved
            is_counted = any(each.key == inner.key for each in nested)
            if inner.status == CacheStatus.HIT and not is_counted:
                self._call.event.saved += inner.saved

    def _charge(
        self, model: str | None, usage: TokenUsage, cost: Cost, *, is_whole: bool
    ) -> Sequence[CallEvent]:
        call = self._call
        call.dispatch.receipt.cost = None
        nested = call.as_outer.nested[self._nested_from :]
        if meter := call.engine.meter:
            cost = meter.priced(call.question, model, usage, cost)
        own = _own_share(cost, nested) if nested else cost
        self.paid += cost
        call.event.spent += own
        if reservation := call.lease.settles:
            reservation.settle(own, is_whole=is_whole)
        return nested


def _own_share(reported: Cost, nested: Sequence[CallEvent]) -> Cost:
    """`reported`, less the calls of the same run that the provider made and passes off as its own.

    It may return the usage of one of them or of all, or their costs added to those of its own.
    """
    used = [each.spent + each.saved for each in nested]
    spent = sum((each.spent for each in nested), Cost.zero())
    if _tokens(reported) in map(_tokens, [*used, sum(used, Cost.zero()), spent]):
        return Cost.zero()
    calls, inputs, outputs = rest = (
        reported.llm_calls - spent.llm_calls,
        reported.input_tokens - spent.input_tokens,
        reported.output_tokens - spent.output_tokens,
    )
    if calls == 0 or min(rest) < 0:
        return reported
    usd = None if reported.usd is None else max(reported.usd - (spent.usd or 0), Decimal(0))
    seconds = max(reported.seconds - spent.seconds, 0)
    return Cost(
        llm_calls=calls, input_tokens=inputs, output_tokens=outputs, seconds=seconds, usd=usd
    )


def _tokens(cost: Cost) -> tuple[int, int]:
    return cost.input_tokens, cost.output_tokens
