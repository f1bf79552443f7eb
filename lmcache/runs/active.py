"""A run in progress: it follows an earlier run, spaces its answers, and records its calls."""

import time
import weakref
from collections import OrderedDict
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic_ns

from lmcache.cache.backend import backend_of
from lmcache.cache.engine.enclosing import Outcome
from lmcache.cache.engine.events import CallEvent
from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.errors import LmCacheError
from lmcache.cache.report import Report
from lmcache.cache.store import LmCacheStore
from lmcache.runs.arrival import Arrival, last_arrival, remote_worker
from lmcache.runs.following.follower import Follower
from lmcache.runs.following.spacing import Spacing
from lmcache.runs.lines import told_call
from lmcache.runs.reading import RecordError, RunSummary, read_summary
from lmcache.runs.recorder import Recorder
from lmcache.runs.replay import RunReplay
from lmcache.runs.summary import why_it_paid
from lmcache.support.process import LOCK, on_fork
from lmcache.support.waiting import is_blocking, run_blocking, wait
from lmcache.support.workers import in_thread

_EXPLAINING_SECONDS = 5.0
_WORKERS_REMEMBERED = 10_000


class ActiveRun:
    """The engine's `CallOrder` for a run that has a record.

    Callers are remote if they are in other processes, where their tasks cannot be seen.
    """

    def __init__(
        self,
        recorder: Recorder,
        follower: Follower | None,
        replay: RunReplay | None,
        *,
        callers_are_remote: bool,
    ) -> None:
        self.recorder, self.follower, self.replay = recorder, follower, replay
        self.own_recorder: Recorder | None = None  # Of a named run inside another.
        self._id = recorder.header.id
        self._order = follower.order if follower else None
        self._callers_are_remote = callers_are_remote
        self._last_of_worker: OrderedDict[str | None, Arrival] = OrderedDict()
        self._spacing = Spacing()
        since_start = time.time() - recorder.header.started.timestamp()
        self._zero = monotonic_ns() // 1000 - round(since_start * 1e6)
        self._moment = 0
        self._why_it_paid: list[str] = []
        with LOCK:
            _active_runs.add(self)

    def _now(self) -> int:
        """No two moments of a run are equal, however coarse the clock is."""
        now = monotonic_ns() // 1000 - self._zero
        self._moment = now = now if now > self._moment else self._moment + 1
        return now

    def preferred(self, event: CallEvent, series: str) -> Iterable[int]:
        if self.follower is None or series not in self.follower.repeats.series:
            return ()
        return self.follower.repeats.preferred(series, event.label, self._after())

    def replayed_repeat(self, event: CallEvent, series: str) -> int | None:
        if self.follower is None or series not in self.follower.repeats.series:
            return None
        with LOCK:
            return self.follower.repeats.next_of(series, event.label, self._after())

    def _after(self) -> str | None:
        is_remote = self._callers_are_remote
        last = self._last_of_worker.get(remote_worker.get()) if is_remote else last_arrival.get()
        return Arrival(self._id, None, last, is_blocking.get()).after

    def asked(self, event: CallEvent) -> None:
        key, follower = event.key, self.follower
        if key is None and not event.question.model:  # It is no model call.
            return
        if self._callers_are_remote:
            arrival = self._remote_arrival(key)
        else:
            arrival = Arrival(self._id, key, last_arrival.get(), is_blocking.get())
            if not event.is_nested:
                last_arrival.set(arrival)
        event.arrival, event.run = arrival, self._id
        if follower is None or key is None:
            arrival.asked = self._now()
        else:
            with LOCK:
                arrival.asked, label, after = self._now(), event.label, arrival.after
                arrival.recorded, arrival.place = follower.match(key, label, after)
            if event.series and follower.why_stopped:
                event.may_be_swapped = follower.repeats.rests_on_order(event.series, label, after)
        if self._spacing.awaits_request:
            self._spacing.asked()

    def _remote_arrival(self, key: str | None) -> Arrival:
        worker, known = remote_worker.get(), self._last_of_worker
        with LOCK:
            arrival = Arrival(self._id, key, known.pop(worker, None), False)
            if worker:
                known[worker] = arrival
                if len(known) > _WORKERS_REMEMBERED:
                    known.popitem(last=False)
        return arrival

    def go_on_after_a_fork(self) -> None:
        """The calls that this process would wait for are made in others."""
        self._spacing, self._order = Spacing(), None
        if self.follower:
            self.follower.order = None
        for each in self._recorders():
            each.go_on_after_a_fork()

    def _recorders(self) -> list[Recorder]:
        return [self.recorder, self.own_recorder] if self.own_recorder else [self.recorder]

    def open_records(self) -> None:
        for each in self._recorders():
            each.open_unless_closed()

    async def going_live(self, event: CallEvent, replaces: bool) -> None:
        if not isinstance(arrival := event.arrival, Arrival):
            return
        arrival.is_live = True
        if self.follower and arrival.place is not None:
            self.follower.stop("a call that it made had to be paid for again")
        if replaces and event.key and self.recorder.keeper:
            with suppress(LmCacheError):
                if earlier := await backend_of(event.store).lookup(event.key):
                    self.recorder.keeper.keep(earlier)

    def made(self, event: CallEvent) -> None:
        """The record has the order, and so the entries need not."""

    def turn(self, event: CallEvent, hit: LmCacheEntry | None) -> Awaitable[None] | None:
        if hit is not None and self._order is None:  # It ends at once, which notes the time.
            return None
        if type(arrival := event.arrival) is not Arrival or event.is_nested:
            return None
        order, place = self._order, arrival.place
        # An event loop runs its tasks in the order in which it wakes them, and callers that get
        # hits with no order to follow race whatever is done here.
        is_spaced = (self._callers_are_remote or arrival.is_blocking) and (
            arrival.is_live or bool(order and not order.why_stopped)
        )
        if order and place is not None and not order.is_due(place):
            return self._wait(arrival, is_spaced, is_due=False)
        if is_spaced and not self._spacing.goes_at_once(arrival):
            return self._wait(arrival, is_spaced, is_due=True)
        self._answered(arrival)
        return None

    async def _wait(self, arrival: Arrival, is_spaced: bool, *, is_due: bool) -> None:
        if not is_due:
            assert self._order and arrival.place is not None
            await self._order.until_due(arrival.place)
        if is_spaced and (is_due or not self._spacing.goes_at_once(arrival)):
            await self._spacing.until_apart(arrival)
        self._answered(arrival)

    def _answered(self, arrival: Arrival) -> None:
        arrival.answered = self._now()
        if self._order and arrival.place is not None:
            self._order.answered(arrival.place)

    def left(self, event: CallEvent) -> None:
        if type(arrival := event.arrival) is Arrival:
            arrival.mark = arrival.after  # A rerun will not fail here, and makes no retry.

    def ended(self, event: CallEvent) -> None:
        if type(arrival := event.arrival) is not Arrival:
            return
        if not arrival.answered:
            self._answered(arrival)
        if event.error is not None or not event.was_received:
            self.left(event)
        self.recorder.add(event, arrival)
        if self.own_recorder:
            self.own_recorder.add(event, arrival)
        if self._spacing.awaits_request:
            self._spacing.ended(arrival)

    def heard(self, told: Outcome) -> None:
        """Records a call of a cache inside this run, unless that has recorded it here itself."""
        if told.get("run") != self._id and (told["model"] or told.get("key")):
            self.recorder.add_told(told_call(told, self._now()))

    def annotated(self, report: Report) -> Report:
        notes, follower = list(self._why_it_paid), self.follower
        if follower and follower.why_stopped and (self.replay or report.total.may_be_swapped):
            run, why = follower.run.id[:8], follower.why_stopped
            remedy = "; to keep workers' repeats apart, give their calls a label"
            notes.append(
                f"stopped following the order of run {run}: {why}"
                + remedy * bool(report.total.may_be_swapped)
            )
        return replace(report, run=self._id if self.recorder.is_written else None, notes=(*notes,))

    async def aclose(self, store: LmCacheStore) -> None:
        """Ends the record. The run can still go on, and be closed again."""
        for each in self._recorders():
            await each.aclose()
        if self.replay:
            await self.replay.answers.kept.aclose()
        elif self.follower and self.recorder.is_written and not self.recorder.by:
            explaining = in_thread(_why_it_paid, self.follower.run, self.recorder.path, store)
            if await wait(explaining, _EXPLAINING_SECONDS):
                self._why_it_paid = explaining.result()


def _why_it_paid(before: RunSummary, record: Path, store: LmCacheStore) -> list[str]:
    """A store of the user's own may belong to the caller's event loop, so it is left alone."""
    with suppress(OSError, RecordError, LmCacheError):
        after = read_summary(record)
        has_paid = after.totals.misses or after.totals.refreshed
        if has_paid and not backend_of(store).runs_users_code:
            return run_blocking(why_it_paid(before, after, store))
    return []


def _open_records() -> None:
    """A forked process adds to its parent's record, which must be there."""
    for run in list(_active_runs):
        run.open_records()


def _go_on_after_a_fork() -> None:
    for run in list(_active_runs):
        run.go_on_after_a_fork()


_active_runs: weakref.WeakSet[ActiveRun] = weakref.WeakSet()
on_fork(before=_open_records, in_child=_go_on_after_a_fork)
