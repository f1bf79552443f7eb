"""Keeps answers apart, so that each caller has acted on its own before the next one goes."""

import time
from concurrent.futures import Future

from lmcache.support.process import LOCK
from lmcache.support.waiting import promise, resolved, wait

GAP_SECONDS = 0.005
# While answers lead to requests, a caller that is merely slow is worth waiting for.
_LONG_GAP_SECONDS = 0.04
_SLOWEST_REACTION_SECONDS = 0.1  # A caller that takes longer is at other work.
_REACTIONS_PER_GAP = 4
_ANSWERS_PER_REQUEST = 3
_ALLOWANCE_SECONDS = 2.0
_ALLOWANCE_SHARE = 0.05
_LONGEST_QUEUE_SECONDS = 2.0


class Spacing:
    """After an answer, the next waits for a new request, or a few times as long as one takes.

    The waits add up to two seconds and a twentieth of the run's time at most, so they never limit
    the throughput of a busy run.
    """

    def __init__(self) -> None:
        self.awaits_request = False
        self._started = time.monotonic()
        self._cost = 0.0
        self._last: object = None  # The call that was let go last, until it has ended.
        self._given_at = 0.0
        self._reaction = 0.0  # How long callers have lately taken to make their next request.
        self._likely_request = _ANSWERS_PER_REQUEST  # For how many more answers one is expected.
        self._acted: Future[None] | None = None
        self._last_in_line: Future[None] = resolved(None)
        self._waiting = 0

    def asked(self) -> None:
        with LOCK:
            self.awaits_request, self._likely_request = False, _ANSWERS_PER_REQUEST
            took = time.monotonic() - self._given_at
            if took < _SLOWEST_REACTION_SECONDS:
                self._reaction += (took - self._reaction) / 4
            acted, self._acted = self._acted, None
        if acted:
            acted.set_result(None)

    def ended(self, call: object) -> None:
        """The gap starts here: until now, the answer was still on its way out."""
        if call is self._last:
            self._given_at, self._last = time.monotonic(), None

    def goes_at_once(self, call: object) -> bool:
        with LOCK:
            if self._waiting or self._pause() > 0:
                return False
            self._let_go(call)
            return True

    async def until_apart(self, call: object) -> None:
        with LOCK:
            self._waiting += 1
            ahead, self._last_in_line = self._last_in_line, promise()
            own = self._last_in_line
        try:
            await wait(ahead, _LONGEST_QUEUE_SECONDS)
            while True:
                with LOCK:
                    began, pause, acted = time.monotonic(), self._pause(), promise()
                    self._acted = acted
                if pause <= 0:
                    break
                await wait(acted, min(pause, GAP_SECONDS))
                self._cost += time.monotonic() - began
        finally:
            with LOCK:
                self._waiting -= 1
                self._let_go(call)
            own.set_result(None)

    def _let_go(self, call: object) -> None:
        self._likely_request -= self.awaits_request
        self._last, self._given_at, self.awaits_request = call, time.monotonic(), True

    def _pause(self) -> float:
        now = time.monotonic()
        allowance = _ALLOWANCE_SECONDS + _ALLOWANCE_SHARE * (now - self._started)
        if not self.awaits_request or self._cost >= allowance:
            return 0
        is_long = self._likely_request > 0 or self._last is not None
        least = _LONG_GAP_SECONDS if is_long else GAP_SECONDS
        return self._given_at + max(least, _REACTIONS_PER_GAP * self._reaction) - now
