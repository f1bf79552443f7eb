"""Fairness to the caller's other tasks: each turn of its loop does only so much of our work.

A hit awaits nothing, and a thousand calls started together would all run in one turn.
"""

import asyncio
from collections import deque

STEPS_PER_TURN = 64  # A step is the work of one hit.
STEPS_PER_MISS = 16


class _Line:
    """The calls that wait for a later turn of one loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop: asyncio.AbstractEventLoop | None = loop  # None once all have had their turn.
        self.waiting: deque[tuple[asyncio.Future[None], int]] = deque()


class Pacer:
    """All loops share the count, without a lock: an error in it only moves a pause."""

    def __init__(self) -> None:
        self.steps = 0
        self._line: _Line | None = None

    async def wait_for_turn(self, steps: int) -> None:
        if self.steps < STEPS_PER_TURN:
            self.steps += steps
            return
        loop, line = asyncio.get_running_loop(), self._line
        if line is None or line.loop is not loop:
            line = self._line = _Line(loop)
            loop.call_soon(self._next_turn, line)
        turn = loop.create_future()
        line.waiting.append((turn, steps))
        await turn

    def _next_turn(self, line: _Line) -> None:
        given = 0
        while line.waiting and given < STEPS_PER_TURN:
            turn, steps = line.waiting.popleft()
            if not turn.cancelled():
                turn.set_result(None)
                given += steps
        self.steps = given
        if line.waiting:
            asyncio.get_running_loop().call_soon(self._next_turn, line)
        else:
            line.loop = None


pacer = Pacer()
