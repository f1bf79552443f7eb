"""Sample numbers, which give identical requests separate answers. See specs/keys.md."""

import logging
import os
import struct
import weakref
from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import IO, NamedTuple

from lmcache.cache.engine.context import PLAIN, CallContext
from lmcache.cache.engine.question import Question
from lmcache.support.process import LOCK, on_fork

logger = logging.getLogger("lmcache")

_PER_OUTER_SAMPLE = 2**32
_PER_REPEAT_IN_A_SCOPE = 2**64  # The small numbers are the scopes' own.
_CHANGE = struct.Struct(">?32sQ")  # Taken or given back, the series, and the repeat.
_ALONE = nullcontext()


class Numbering(NamedTuple):
    """The samples of a request's repeats: `first`, and then one every `step`, which may be 0."""

    first: int
    step: int


def numbering_of(question: Question, context: CallContext) -> Numbering:
    named, offset = question.sample, 0
    if context is PLAIN and named is None:
        return _ONLY_ZERO if question.temperature == 0 else _FROM_ZERO
    if context.outer and (outer := context.outer[-1]).sample:
        if question.fingerprint == outer.fingerprint:  # The same call, on its way inward.
            if named is None and context.sample is None:
                named = outer.sample
        elif question.temperature != 0:  # A part of the outer answer: each sample has its own.
            offset = outer.sample * _PER_OUTER_SAMPLE
    if named is not None:
        return Numbering(offset + named, 0)
    first, step = numbering_in(context)
    return Numbering(offset + first, 0 if question.temperature == 0 else step)


def numbering_in(context: CallContext) -> Numbering:
    if context.sample is None:
        return _FROM_ZERO
    return Numbering(context.sample, _PER_REPEAT_IN_A_SCOPE)


_FROM_ZERO, _ONLY_ZERO = Numbering(0, 1), Numbering(0, 0)


class RepeatCounter:
    """Gives each repeat in a series the lowest number that is free. A series is a first key.

    After a fork, the processes that have it go on counting together, through a file of changes.
    """

    def __init__(self) -> None:
        self._next: dict[str, int] = {}
        self._free: dict[str, list[int]] = {}  # Those given back or passed over, in order.
        self._changes: IO[bytes] | None = None
        self._read_to = 0
        with LOCK:
            _counters.add(self)

    def peek(self, series: str) -> int:
        with LOCK, self._up_to_date():
            return self._lowest_free(series)

    def take(self, series: str, preferred: Iterable[int] = ()) -> int:
        """The first of `preferred` that is free, or else the lowest."""
        with LOCK, self._up_to_date():
            for number in preferred:
                if self._is_free(series, number):
                    break
            else:
                number = self._lowest_free(series)
            self._change(True, series, number)
            return number

    def take_if_free(self, series: str, number: int) -> bool:
        with LOCK, self._up_to_date():
            if is_free := self._is_free(series, number):
                self._change(True, series, number)
            return is_free

    def give_back(self, series: str, number: int) -> None:
        with LOCK, self._up_to_date():
            self._change(False, series, number)

    def _is_free(self, series: str, number: int) -> bool:
        free = self._free.get(series, [])
        place = bisect_left(free, number)
        return number >= self._next.get(series, 0) or free[place : place + 1] == [number]

    def _lowest_free(self, series: str) -> int:
        free = self._free.get(series)
        return free[0] if free else self._next.get(series, 0)

    def _change(self, is_taken: bool, series: str, number: int) -> None:
        self._apply(is_taken, series, number)
        if self._changes:
            change = _CHANGE.pack(is_taken, bytes.fromhex(series), number)
            self._read_to += os.pwrite(self._changes.fileno(), change, self._read_to)

    def _apply(self, is_taken: bool, series: str, number: int) -> None:
        if not is_taken:
            insort(self._free.setdefault(series, []), number)
        elif number >= (first_unused := self._next.get(series, 0)):
            if number > first_unused:
                self._free.setdefault(series, []).extend(range(first_unused, number))
            self._next[series] = number + 1
        else:
            del self._free[series][bisect_left(self._free[series], number)]

    def _up_to_date(self) -> AbstractContextManager[None]:
        return self._with_changes(self._changes.fileno()) if self._changes else _ALONE

    @contextmanager
    def _with_changes(self, file: int) -> Iterator[None]:
        import fcntl  # Wherever there is a fork.

        fcntl.lockf(file, fcntl.LOCK_EX)
        try:
            news = os.pread(file, os.fstat(file).st_size - self._read_to, self._read_to)
            self._read_to += len(news)
            for is_taken, series, number in _CHANGE.iter_unpack(news):
                self._apply(is_taken, series.hex(), number)
            yield
        finally:
            fcntl.lockf(file, fcntl.LOCK_UN)

    def share(self) -> None:
        import tempfile

        if self._changes is None:
            self._changes = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._changes.close)


def _share_counters() -> None:
    with LOCK:
        for counter in list(_counters):
            counter.share()


_counters: weakref.WeakSet[RepeatCounter] = weakref.WeakSet()
on_fork(before=_share_counters, in_child=lambda: None)


class CollapseWatch:
    """Warns, once for each store, when calls that look like samples get one answer."""

    _REMEMBERED = 20_000

    def __init__(self) -> None:
        self._seen: set[tuple[Hashable, str]] = set()
        self.warned: set[Hashable] = set()

    def recurs(self, store_id: Hashable, key: str) -> bool:
        if store_id in self.warned:
            return False
        if (store_id, key) in self._seen:
            return True
        if len(self._seen) >= self._REMEMBERED:
            self._seen.clear()
        self._seen.add((store_id, key))
        return False

    def warn(self, store_id: Hashable) -> None:
        with LOCK:
            if store_id in self.warned:
                return
            self.warned.add(store_id)
        logger.warning(
            "identical requests whose temperature is not 0 are getting one cached answer; for "
            'separate samples use samples(request, n), set sample=, or pass repeats="distinct" '
            "(over HTTP: the header x-lmcache-sample, or --repeats distinct)"
        )


collapses = CollapseWatch()
