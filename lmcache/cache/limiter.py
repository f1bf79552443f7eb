"""A limit on concurrent live calls, which holds across threads and event loops."""

import asyncio
from collections import deque
from concurrent.futures import Future

from lmcache.cache.process import LOCK, owner


class Limiter:
    def __init__(self, slots: int) -> None:
        if type(slots) is not int or slots < 1:
            raise ValueError(f"the concurrency limit is {slots!r}; give a whole number from 1 up")
        self._slots = slots
        self._reset()

    def _reset(self) -> None:
        self._owner = owner()
        self._free = self._slots
        self._waiting: deque[Future[None]] = deque()

    async def acquire(self) -> None:
        with LOCK:
            if self._owner != owner():  # The slots were taken by the process that forked this one.
                self._reset()
            if self._free:
                self._free -= 1
                return
            turn: Future[None] = Future()
            self._waiting.append(turn)
        try:
            await asyncio.wrap_future(turn)
        except BaseException:
            if not turn.cancel():
                self.release()
            raise

    def release(self) -> None:
        with LOCK:
            while self._waiting:
                turn = self._waiting.popleft()
                if turn.set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            self._free = min(self._free + 1, self._slots)
