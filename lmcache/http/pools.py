"""The httpx2 clients that carry live calls, and when each may be used or closed."""

import asyncio
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import httpx2

from lmcache.support.process import LOCK, process_id

C = TypeVar("C")
Loop = asyncio.AbstractEventLoop | None


@dataclass
class Pool(Generic[C]):
    client: C
    sending: int = 0
    responses: "weakref.WeakSet[httpx2.Response]" = field(default_factory=weakref.WeakSet)

    def watched(self, response: httpx2.Response) -> httpx2.Response:
        with LOCK:
            self.responses.add(response)
        return response


class Pools(Generic[C]):
    """One for each process and loop. Processes that shared a socket would swap their answers."""

    def __init__(self, make: Callable[[], C]) -> None:
        self._make = make
        self._pools: dict[tuple[str, Loop], Pool[C]] = {}

    @property
    def is_inherited(self) -> bool:
        """Whether all were opened by a process that forked this one."""
        with LOCK:
            return bool(self._pools) and all(opener != process_id() for opener, _ in self._pools)

    @contextmanager
    def sending(self, loop: Loop) -> Iterator[Pool[C]]:
        place = (process_id(), loop)
        with LOCK:
            if pool := self._pools.get(place):
                pool.sending += 1
        if pool is None:
            made = Pool(self._make())  # Outside the lock: it loads certificates.
            with LOCK:
                self._pools = {p: each for p, each in self._pools.items() if not _has_closed(p[1])}
                pool = self._pools.setdefault(place, made)
                pool.sending += 1
        try:
            yield pool
        finally:
            with LOCK:
                pool.sending -= 1

    def take_if_idle(self, loop: Loop) -> C | None:
        """Several clients may share a transport, and one that closes must spare the others."""
        with LOCK:
            pool = self._pools.get((process_id(), loop))
            if not pool or pool.sending or not all(each.is_closed for each in pool.responses):
                return None
            return self._pools.pop((process_id(), loop)).client


def _has_closed(loop: Loop) -> bool:
    return loop is not None and loop.is_closed()
