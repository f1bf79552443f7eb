"""How a caller waits, and runs a live call beside it: by threads, asyncio or trio."""

from __future__ import annotations

import contextvars
import queue
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol

from .calls import drive

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine

    Work = Callable[[], Coroutine[Any, Any, None]]

_tasks: set[object] = set()  # A loop holds its tasks weakly.


class Job:
    """Work that was started, which its loop waits for before it ends. Any thread may ask."""

    def stop(self) -> None:
        """Interrupts it, if anything can."""

    def spare(self) -> None:
        """Its loop need not wait for it."""


class Host(Protocol):
    def put(self, item: object) -> None:
        """From any thread."""

    async def get(self) -> Any: ...

    def start(self, work: Work, on_ending: Callable[[], None]) -> Job:
        """Calls `on_ending` if the loop is kept from ending."""


def current(blocks: bool) -> Host:
    if blocks:
        return _Threads()
    asyncio, trio = sys.modules.get("asyncio"), sys.modules.get("trio")
    with suppress(RuntimeError):
        if asyncio and asyncio.current_task():
            return _Asyncio(asyncio)
    return _Trio(trio)


class _Threads:
    def __init__(self) -> None:
        self._items: queue.SimpleQueue[object] = queue.SimpleQueue()

    def put(self, item: object) -> None:
        self._items.put(item)

    async def get(self) -> Any:
        return self._items.get()

    def start(self, work: Work, on_ending: Callable[[], None]) -> Job:
        context = contextvars.copy_context()
        try:
            threading.Thread(target=lambda: context.run(drive, work()), daemon=True).start()
        except RuntimeError:  # Python is exiting, and starts no more threads.
            drive(work())
        return Job()


class _Asyncio:
    def __init__(self, asyncio: Any) -> None:
        self._asyncio = asyncio
        self._loop = asyncio.get_running_loop()
        self._items = asyncio.Queue()

    def put(self, item: object) -> None:
        _soon(self._loop, self._items.put_nowait, item)

    async def get(self) -> Any:
        return await self._items.get()

    def start(self, work: Work, on_ending: Callable[[], None]) -> Job:
        task = _lasting(self._asyncio.Task)(work(), loop=self._loop)
        task.on_ending = on_ending
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)
        job: Job = task
        return job


def _soon(loop: Any, *call: object) -> None:
    with suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(*call)


@lru_cache(maxsize=None)
def _lasting(task_class: Any) -> Any:
    class LastingTask(task_class):  # type: ignore[misc]
        is_spare = is_waited_for = False

        def cancel(self, *message: object, **named: object) -> Any:
            # `asyncio.run` cancels what is left from outside the loop. Timeouts come from within.
            if self.is_spare or self.get_loop().is_running():
                return super().cancel(*message, **named)
            self.is_waited_for = True
            self.on_ending()
            return False

        def stop(self) -> None:
            self.is_spare = True
            _soon(self.get_loop(), self.cancel)

        def spare(self) -> None:
            self.is_spare = True
            if self.is_waited_for:
                self.stop()

    return LastingTask


class _Trio:
    def __init__(self, trio: Any) -> None:
        self._trio = trio
        self._token = trio.lowlevel.current_trio_token()
        self._sender, self._receiver = trio.open_memory_channel(float("inf"))

    def _soon(self, *call: object) -> None:
        with suppress(self._trio.RunFinishedError):
            self._token.run_sync_soon(*call)

    def put(self, item: object) -> None:
        self._soon(self._sender.send_nowait, item)

    async def get(self) -> Any:
        return await self._receiver.receive()

    def start(self, work: Work, on_ending: Callable[[], None]) -> Job:
        scope, soon = self._trio.CancelScope(shield=True), self._soon

        async def scoped() -> None:
            with scope:
                await work()

        class TrioJob(Job):
            def stop(self) -> None:
                soon(scope.cancel)

            def spare(self) -> None:
                soon(setattr, scope, "shield", False)

        self._trio.lowlevel.spawn_system_task(scoped, context=contextvars.copy_context())
        return TrioJob()
