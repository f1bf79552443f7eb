"""A live call in a task of its own, so that it can stream to its caller or go on without one."""

import time
from collections import deque
from collections.abc import Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any

from lmcache.cache.engine.call import Call
from lmcache.cache.engine.in_flight import see_through
from lmcache.cache.engine.outlasting import outlast_loop
from lmcache.cache.engine.question import Route
from lmcache.cache.outcome import Cached
from lmcache.lm.cost import Metered
from lmcache.support.process import LOCK
from lmcache.support.tasks import Task, start_here, start_in_background
from lmcache.support.waiting import promise, wait

_CLOSING_SECONDS = 1.0


class CallerLeft(BaseException):
    """Raised in a sender whose stream nobody wants any more. It is a kind of cancellation."""


class CallerTimedOut(Exception):
    """The provider sent nothing for as long as the route's timeout."""


class Relay:
    """Hands over a call's chunks one at a time, as they are asked for, and then its result."""

    def __init__(self, call: Call, route: Route, outlives_caller: bool) -> None:
        self.first: Any = None
        self._call = call
        self._route = route
        self._outlives_caller = outlives_caller
        self._task: Task[Cached[Any]]
        self._given: Future[Any] = promise()  # A chunk, or None once the task is done.
        self._asked: Future[None] | None = None  # Set from a chunk until the next is asked for.
        self._ahead: deque[object] = deque()
        self._caller_is_done = self._goes_on = self._reads_ahead = self._reader_has_chunk = False
        call.hand_over = self._hand_over

    async def start(self, work: Coroutine[Any, Any, Cached[Any]]) -> "Cached[Any] | Relay":
        """The result, or if a chunk comes before that, this relay with the chunk as `first`."""
        call, route = self._call, self._route
        is_movable = route.runs_on_any_loop and not call.engine.backend.runs_users_code
        start = start_in_background if is_movable and not route.streams else start_here
        self._task = start(work)
        call.lease.loop = self._task.loop
        if self._outlives_caller and self._task.on_this_loop:
            self._task.on_this_loop.outlasts = partial(outlast_loop, lease=call.lease)
        self._task.done.add_done_callback(self._task_ended)
        self.first = await self._take()  # It is not asked for, and may be here already.
        return self._task.done.result() if isinstance(self.first, Metered) else self

    async def next(self) -> Any:
        """The next chunk, or at the end the result, which is a `Metered`."""
        self._reader_has_chunk = False
        self._ask()
        return await self._take()

    async def _take(self) -> Any:
        try:
            await self._wait_for_news()
        except BaseException:
            self.leave()
            raise
        if (chunk := self._given.result()) is not None:
            self._reader_has_chunk = True
            if self._reads_ahead and self._task.done.done():
                self._end_alone()
            return chunk
        self._caller_is_done = True
        if self._task.done.exception():
            self._call.keeps_sample = self._call.keeps_sample and not self._call.event.error
        self._call.end()
        return self._task.done.result()

    def _ask(self) -> None:
        with LOCK:
            asked, self._asked = self._asked, None
            if asked:
                self._given = promise()
                self._call.lease.park(False)
                if self._ahead:
                    self._asked = promise()
                    self._give(self._ahead.popleft())
        if asked:
            asked.set_result(None)
            if self._task.done.done():  # Its loop ended while it was parked.
                self._give(None)

    async def _wait_for_news(self) -> None:
        # A stream's own reads time out by themselves.
        timeout, lease = None if self._route.streams else self._route.timeout, self._call.lease
        lease.hear()
        while not await wait(self._given, timeout and lease.heard_at + timeout - time.monotonic()):
            if self._call.is_replied_to:  # The timeout is for the provider, and not the store.
                timeout = None
            elif timeout and time.monotonic() - lease.heard_at >= timeout:
                raise CallerTimedOut

    async def _hand_over(self, chunk: object) -> None:
        if self._reads_ahead or (self._outlives_caller and self._has_finish_reason()):
            self._read_ahead(chunk)
            return
        asked = promise()
        with LOCK:
            if has_reader := not self._caller_is_done:
                self._asked = asked
                self._call.lease.park(True)
                self._give(chunk)
        if has_reader:
            await wait(asked)
        if self._caller_is_done and not self._goes_on:
            raise CallerLeft

    def _has_finish_reason(self) -> bool:
        return self._route.streams and self._call.dispatch.receipt.has_finish_reason

    def _read_ahead(self, chunk: object) -> None:
        """From its finish reason on, a stream waits for no reader: many never ask or close."""
        with LOCK:
            if self._caller_is_done:
                return
            if not self._reads_ahead:
                self._reads_ahead = self._goes_on = True
                see_through(self._call.lease, lambda: None)  # It still has a caller to give it up.
            if self._asked:
                self._ahead.append(chunk)
            else:
                self._asked = promise()
                self._give(chunk)

    def _give(self, chunk: object) -> None:
        with LOCK:
            if not self._given.done():
                self._given.set_result(chunk)

    def _task_ended(self, done: Future[Cached[Any]]) -> None:
        with LOCK:
            self._give(None)
            has_caller = not self._caller_is_done
        if not has_caller or (self._reads_ahead and self._reader_has_chunk):
            self._end_alone()

    def _end_alone(self) -> None:
        """Also for a task that never began, or that will never end."""
        call, event = self._call, self._call.event
        done = self._task.done
        has_no_result = not done.done() or done.exception() is not None
        if has_no_result and event.entry is None:
            event.error = event.error or CallerLeft()
            event.was_lost = self._goes_on and not isinstance(event.error, Exception)
        call.engine.in_flight.remove(call.lease, is_answered=False)
        call.lease.end()
        call.end()

    def leave(self) -> None:
        """The caller wants no more. It waits for nothing: the garbage collector may be calling."""
        call, lease = self._call, self._call.lease
        with LOCK:
            if self._caller_is_done:
                return
            self._caller_is_done = True
            is_over = self._task.done.done()
            is_whole = self._has_finish_reason()
            call.event.was_received = is_whole and self._reader_has_chunk
            is_wanted = not self._route.streams or is_whole or lease.has_followers()
            self._goes_on = self._outlives_caller and is_wanted
            if self._goes_on and not is_over:
                see_through(lease, self._give_up)
        if not call.event.was_received:
            call.give_sample_back()
            if call.engine.order:
                call.engine.order.left(call.event)
        if is_over:
            self._end_alone()
            return
        if not self._goes_on:
            lease.is_awaited = False
            self._task.cancel()
        self._ask()

    async def aclose(self) -> None:
        """Leaves, and gives the task a moment to end, unless it goes on for the sake of others."""
        self.leave()
        if self._call.event.was_received or not self._goes_on:
            await wait(self._task.done, _CLOSING_SECONDS)

    def _give_up(self) -> None:
        self._task.cancel()
        self._end_alone()
