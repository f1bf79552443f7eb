"""Holds each answer back until all that came before it in a record has happened again."""

import time
from array import array
from collections.abc import Sequence
from concurrent.futures import Future
from math import inf

from lmcache.support.process import LOCK
from lmcache.support.waiting import host, promise, wait

PATIENCE_SECONDS = 2.0
_LONGEST_THOUGHT_SECONDS = 30.0
_FREE_SECONDS = 0.001  # A shorter wait is for the program's own work, which has to be done anyway.
_CHECK_SECONDS = 0.1
_RARE_CHECK_SECONDS = 30.0


class Order:
    """The arrivals and answers of a record as one sequence. Calls are known by their index.

    It stops for good once the next arrival is overdue, or holding has cost `allowance` seconds.
    """

    def __init__(self, times: Sequence[tuple[float, float]], allowance: float = inf) -> None:
        """`times` says when each call was asked and answered."""
        self.why_stopped: str | None = None
        self._moments = array("d", [moment for pair in times for moment in pair])
        # A step is an arrival, at twice its call's index, or an answer, at the number after that.
        self._steps = array("q", sorted(range(len(self._moments)), key=self._moments.__getitem__))
        self._steps.append(len(self._moments))  # One that never happens.
        self._has_happened = bytearray(len(self._steps))
        self._place = 0
        self._allowance, self._cost = allowance, 0.0
        self._moved_at = 0.0
        self._held: dict[int, Future[None]] = {}
        self._watcher: int | None = None  # One held call keeps the time for all.

    def asked(self, index: int) -> None:
        self._happened(2 * index)

    def answered(self, index: int) -> None:
        self._happened(2 * index + 1)

    def is_due(self, index: int) -> bool:
        return self._steps[self._place] == 2 * index + 1 or self.why_stopped is not None

    async def until_due(self, index: int) -> None:
        step = 2 * index + 1
        try:
            while True:
                with LOCK:
                    if not self._held:
                        self._moved_at = time.monotonic()
                    self._stop_if_overdue()
                    if self.is_due(index):
                        return
                    woken = self._held[step] = promise()
                    if self._watcher is None:
                        self._watcher = step
                # A blocking call may be what keeps the watcher's loop from running.
                watches = self._watcher == step or host() == "blocking"
                await wait(woken, _CHECK_SECONDS if watches else _RARE_CHECK_SECONDS)
        finally:
            with LOCK:
                self._held.pop(step, None)
                if self._watcher == step:
                    self._watcher = None
                    if self._held:
                        self._watcher, woken = self._held.popitem()
                        self._held[self._watcher] = woken
                        self._wake(self._watcher)

    def stop(self, why: str) -> None:
        with LOCK:
            if self.why_stopped is None:
                self.why_stopped = why
                for step in sorted(self._held, key=self._moments.__getitem__):
                    self._wake(step)

    def _happened(self, step: int) -> None:
        with LOCK:
            steps, has_happened, place = self._steps, self._has_happened, self._place
            has_happened[step] = True
            while has_happened[steps[place]]:
                place += 1
            if place == self._place:
                return
            self._place = place
            if self._held:
                now = time.monotonic()
                if (waited := now - self._moved_at) > _FREE_SECONDS:
                    self._cost += waited
                self._moved_at = now
                self._wake(steps[place])

    def _wake(self, step: int) -> None:
        if (woken := self._held.get(step)) and not woken.done():
            woken.set_result(None)

    def _stop_if_overdue(self) -> None:
        waited, step = time.monotonic() - self._moved_at, self._steps[self._place]
        # The program may have been at work on that call ever since it began.
        thought = self._moments[step] if step < len(self._moments) else 0
        if self._cost + waited > self._allowance:
            self.stop(f"holding hits back had cost {self._allowance:.0f} s")
        elif waited > PATIENCE_SECONDS + min(thought, _LONGEST_THOUGHT_SECONDS):
            self.stop("a call that it made did not come")
