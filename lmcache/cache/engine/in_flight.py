"""Requests that have gone to a provider, and waiting for them before a run or the process ends."""

import atexit
import logging
import sys
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress

from lmcache.cache.engine import unwritten
from lmcache.cache.engine.context import call_context
from lmcache.cache.merging import lease as leases
from lmcache.cache.merging.lease import Lease
from lmcache.support import upkeep
from lmcache.support.process import LOCK, on_fork, process_id
from lmcache.support.waiting import promise, resolved, run_blocking, sleep, wait

logger = logging.getLogger("lmcache")

EXIT_SECONDS = 30.0  # A program that opened no run has not asked to wait for long.
_POLL_SECONDS = 0.02
_SILENT_SECONDS = 0.2


class InFlight:
    """The live calls of one run."""

    def __init__(self) -> None:
        self._resumed: Future[None] = resolved(None)
        self._held_until, self._held_in = 0.0, ""
        self._leases: set[Lease] = set()
        self._process = process_id()

    def add(self, lease: Lease) -> None:
        with LOCK:
            if self._process != process_id():  # The others are the parent's.
                self._leases, self._process = set(), process_id()
            self._leases.add(lease)
        _register_exit()

    def remove(self, lease: Lease, *, is_answered: bool) -> None:
        with LOCK:
            self._leases.discard(lease)
            _unattended.pop(lease, None)
            for other in _unattended if is_answered else ():
                # A retry has the answer that it was to bring, so it may hang for all anyone cares.
                if other.key == lease.key and other.backend.store_id == lease.backend.store_id:
                    other.is_awaited = False

    async def finish(self) -> None:
        """Waits for the calls that are out, and holds back new ones until `resume`."""
        own = {each.lease for each in call_context.get().outer}  # They wait for this very code.
        self.hold_back()
        if self._process == process_id():
            await wait_for(lambda: self._leases - own)

    def hold_back(self) -> None:
        with LOCK:
            self._held_until, self._held_in = float("inf"), process_id()
            self._resumed = promise() if self._resumed.done() else self._resumed

    def resume(self, after: float = 0) -> None:
        with LOCK:
            self._held_until = time.monotonic() + after
            if not self._resumed.done():
                self._resumed.set_result(None)

    def is_held(self) -> bool:
        """Whether no new call is to be sent just now."""
        return self._held_in == process_id() and time.monotonic() < self._held_until

    async def until_resumed(self) -> None:
        await wait(self._resumed)
        await sleep(min(self._held_until - time.monotonic(), _POLL_SECONDS * 10))


_unattended: dict[Lease, Callable[[], None]] = {}
on_fork(in_child=_unattended.clear)


def see_through(lease: Lease, give_up: Callable[[], None]) -> None:
    """Its caller has left. `give_up` is called if it takes too long, or the process ends first."""
    lease.go_on_alone()
    with LOCK:
        _unattended[lease] = give_up
    upkeep.start(_give_up_on_the_late)


def _give_up_on_the_late() -> bool:
    with LOCK:
        late = [each for each in _unattended if each.is_overdue() or each.loop_has_closed()]
        giving_up = [_unattended.pop(each) for each in late]
    for give_up in giving_up:
        give_up()
    return bool(_unattended)


async def wait_for(calls: Callable[[], Iterable[Lease]], seconds: float = float("inf")) -> None:
    def awaited() -> list[Lease]:
        with LOCK:
            out = [each for each in calls() if each.is_awaited and not each.is_overdue()]
        return [each for each in out if not each.stands_still()]

    started, has_said = time.monotonic(), False
    try:
        while (left := awaited()) and time.monotonic() - started < seconds:
            if not has_said and time.monotonic() - started > _SILENT_SECONDS:
                has_said = True
                logger.warning(
                    "waiting for %s already sent, so that nothing paid for is lost; "
                    "Ctrl-C stops at once",
                    "1 call" if len(left) == 1 else f"{len(left):,} calls",
                )
            await sleep(_POLL_SECONDS)
    except BaseException:  # Whoever cut this wait short wants no other.
        for each in awaited():
            each.is_awaited = False
        raise


def end_process() -> None:
    """Stores what can still be stored, says what is lost, and leaves no claim behind."""
    with suppress(KeyboardInterrupt):
        run_blocking(wait_for(lambda: _unattended, EXIT_SECONDS))
    with LOCK:
        left = [each for each in _unattended if each.is_awaited]
        giving_up = list(_unattended.values())
        _unattended.clear()
    for give_up in giving_up:
        give_up()
    if left:
        calls = "1 call that was" if len(left) == 1 else f"{len(left):,} calls that were"
        logger.warning("the process ends before the answer to %s sent", calls)
    with suppress(KeyboardInterrupt):
        run_blocking(unwritten.flush_or_lose_all())
    leases.end_all_leases()


def _register_exit() -> None:
    global _registered_in
    if _registered_in == process_id():
        return
    if not _registered_in:  # A forked child inherits it.
        atexit.register(end_process)
    _registered_in = process_id()
    # A multiprocessing child runs no atexit handlers. It runs these, the stores' last.
    if helpers := sys.modules.get("multiprocessing.util"):
        helpers.Finalize(None, end_process, exitpriority=1)


_registered_in = ""
