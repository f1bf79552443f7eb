"""Sending a neutral request to an `Lm`, plain or streamed."""

import time
from collections.abc import AsyncGenerator

from lmcache.cache.engine.call import Call
from lmcache.cache.engine.paying import Bill
from lmcache.cache.engine.question import Reply, Route
from lmcache.cache.lm_question import LmQuestion
from lmcache.lm.cost import Metered, one_call
from lmcache.lm.errors import LmProviderError
from lmcache.lm.protocol import Lm, StreamingLm
from lmcache.lm.remote import Receipt, RemoteLm
from lmcache.lm.request import LmRequest, TextOutput
from lmcache.lm.response import LmResponse
from lmcache.support.tasks import on_asyncio


class LmSender:
    """Sends with `stream` if it is asked to and the `Lm` can, and else with `complete`."""

    def __init__(self, lm: Lm, *, streams: bool = False) -> None:
        self._lm = lm
        self._streaming = lm if streams and isinstance(lm, StreamingLm) else None
        self._remote = lm if isinstance(lm, RemoteLm) else None

    def route(self, call: Call) -> Route:
        remote = self._remote
        is_remote = bool(remote and remote._only_sends())
        is_movable = bool(remote and is_remote and remote._runs_on_any_loop())
        return Route(self._streaming is not None, is_remote, is_movable)

    async def send(self, call: Call, bill: Bill) -> Reply:
        request = question_of(call).request_for(call.event.sample)
        answer = await self.ask(call, bill, request)
        return Reply(answer, "text" if isinstance(request.output, TextOutput) else "json")

    async def ask(self, call: Call, bill: Bill, request: LmRequest) -> LmResponse:
        """One request, paid for."""
        async with bill.request() as receipt:
            with question_of(call).passing_on(request):
                if self._streaming:
                    paid = await self._stream(self._streaming, call, request, receipt)
                else:
                    paid = await on_asyncio(self._complete(request))
            if not (isinstance(paid, Metered) and isinstance(paid.value, LmResponse)):
                raise LmProviderError(
                    f"{self._lm.id()} answered with a {type(paid).__name__}; "
                    "an Lm returns Metered(value=LmResponse(...), cost=Cost(...))"
                )
            bill.charge(paid.value.model, paid.value.usage, paid.cost, paid.cache)
        return paid.value

    async def _complete(self, request: LmRequest) -> Metered[LmResponse]:
        return await self._lm.complete(request)  # Called here, where there is a loop.

    async def _stream(
        self, lm: StreamingLm, call: Call, request: LmRequest, receipt: Receipt
    ) -> Metered[LmResponse]:
        assert call.hand_over
        started, has_spoken = time.perf_counter(), False
        events = aiter(lm.stream(request))
        try:
            async for event in events:
                if event.metered:
                    return event.metered
                has_spoken = True
                await call.hand_over(event)
        finally:
            if isinstance(events, AsyncGenerator):
                await events.aclose()
            if self._remote and has_spoken:  # A provider bills for half a stream too.
                receipt.cost = receipt.cost or one_call(
                    receipt.usage, time.perf_counter() - started
                )
        raise LmProviderError(f"the stream from {lm.id()} ended before its answer")


def question_of(call: Call) -> LmQuestion:
    assert isinstance(call.question, LmQuestion)
    return call.question
