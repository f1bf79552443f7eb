"""Work that is cheaper in bulk, such as commands that can share a round trip."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from copy import copy
from typing import Generic, TypeVar

from lmcache.support.process import LOCK, process_id
from lmcache.support.waiting import promise
from lmcache.support.workers import WorkerQueue

Item = TypeVar("Item")
T = TypeVar("T")

Work = Callable[[list[Item]], Sequence[T | Exception]]
"""Gives each item's result, or its own error. An error that it raises is every item's."""


class BatchQueue(Generic[Item, T]):
    """Gives a worker all the items that are waiting, up to `most`. None waits for company."""

    def __init__(self, width: int, most: int) -> None:
        self._workers, self._most = WorkerQueue(width), most
        self._owner = process_id()
        self._waiting: deque[tuple[Item, Future[T]]] = deque()

    def submit(self, work: Work[Item, T], item: Item) -> Future[T]:
        """`work` is the same each time. It is not kept, so that its owner can be collected."""
        future: Future[T] = promise()
        with LOCK:
            if self._owner != process_id():  # They are those of the process that forked this one.
                self._owner, self._waiting = process_id(), deque()
            self._waiting.append((item, future))
            has_a_job = len(self._waiting) <= self._most * self._workers.unstarted()
        if not has_a_job:
            self._workers.submit(self._run, work)
        return future

    def _run(self, work: Work[Item, T]) -> None:
        with LOCK:
            batch = [self._waiting.popleft() for _ in range(min(self._most, len(self._waiting)))]
        if not batch:
            return
        outcomes: Sequence[T | BaseException]
        try:
            outcomes = work([item for item, _ in batch])
        except BaseException as error:
            outcomes = [error] * len(batch)
        for (_, future), outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, BaseException):
                future.set_exception(_own_copy(outcome))
            else:
                future.set_result(outcome)


def _own_copy(error: BaseException) -> BaseException:
    """An error that a whole batch raised in turn would have all their frames in its traceback."""
    try:
        own = copy(error)
    except Exception:  # Its class takes other arguments than it keeps.
        return error
    own.__cause__ = error.__cause__
    return own.with_traceback(error.__traceback__)
