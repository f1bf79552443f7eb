"""The way to a Redis server: opened late, opened anew after a fork, and skipped while it hangs."""

import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from operator import methodcaller
from typing import Any, TypeVar

from lmcache.cache.errors import DamagedEntryError, LmCacheError
from lmcache.stores.redis.client import FAILURES, Client, explain, is_unreachable, is_wrong_type
from lmcache.stores.redis.url import RedisAddress
from lmcache.support.process import LOCK, on_fork

T = TypeVar("T")
Command = tuple[object, ...]

_COMMANDS_PER_TRIP = 500
_SLOW_FAILURE_SECONDS = 0.2
_PROBE_SECONDS = 0.25
_EVERY_NODE = ""

_links: "weakref.WeakSet[RedisLink]" = weakref.WeakSet()
_inherited: list[object] = []


@dataclass
class _Outage:
    why: str
    spares_reads: bool = False  # As while a server pauses writes for a failover.


class RedisLink:
    """After a failure that took time, calls to that node fail at once until a probe gets through.

    A failure that is quick, such as a refused connection, costs nothing to try again.
    """

    def __init__(self, address: RedisAddress) -> None:
        self._address = address
        self._client: Client | None = None
        self._reset()
        with LOCK:
            _links.add(self)

    def _reset(self) -> None:
        if self._client:  # Closing it takes locks that the parent's threads may have held.
            _inherited.append(self._client)
        self._client = None
        self._connecting = threading.Lock()
        self._outages: dict[str, _Outage] = {}

    def command(self, *words: object) -> Any:
        """Raises DamagedEntryError for a key of the wrong type."""
        return raised(self.outcomes([words])[0])

    def commands(self, commands: Sequence[Command]) -> list[Any]:
        """Their replies. Any failure is raised, but for that of a key of the wrong type."""
        replies = self.outcomes(commands)
        return [each if isinstance(each, DamagedEntryError) else raised(each) for each in replies]

    def outcomes(self, commands: Sequence[Command]) -> list[Any]:
        """The reply or the LmCacheError of each, in a round trip for each node."""
        if not commands:
            return []
        client = self._client or self._connect()
        outcomes: list[Any] = [None] * len(commands)
        by_node: dict[str, list[int]] = {}
        for index, command in enumerate(commands):
            by_node.setdefault(client.node_of(_key_of(command)), []).append(index)
        # A node at a time, so that one that hangs is skipped and the others are not.
        for batch in chain.from_iterable(map(batches, by_node.values())):
            replies = self._on_one_node([commands[index] for index in batch])
            for index, reply in zip(batch, replies, strict=True):
                outcomes[index] = reply
        return outcomes

    def _on_one_node(self, commands: list[Command]) -> list[Any]:
        name, is_read = _key_of(commands[0]), all(each[0] == "GETRANGE" for each in commands)
        try:
            replies = self.run(methodcaller("commands", commands, name), name, is_read)
        except LmCacheError as failure:
            return [LmCacheError(str(failure)) for _ in commands]
        return [self._explained(each) if isinstance(each, Exception) else each for each in replies]

    def run(self, work: Callable[[Client], T], name: str | None = None, is_read: bool = False) -> T:
        """Raises LmCacheError for whatever goes wrong."""
        client = self._client or self._connect()
        node = client.node_of(name) if name else _EVERY_NODE
        return self._attempt(lambda: work(client), node, name, is_read)

    def _connect(self) -> Client:
        with self._connecting:
            client = self._client or self._attempt(lambda: Client(self._address))
            self._client = client
            return client

    def _attempt(
        self,
        work: Callable[[], T],
        node: str = _EVERY_NODE,
        name: str | None = None,
        is_read: bool = False,
    ) -> T:
        outage = self._outages.get(node)
        if outage and not (is_read and outage.spares_reads):
            raise LmCacheError(outage.why)
        started = time.monotonic()
        try:
            return work()
        except Exception as error:
            failure = self._failure(error, node, name, time.monotonic() - started)
        raise failure  # Outside the handler: redis-py's error can quote the password.

    def _failure(self, error: Exception, node: str, name: str | None, seconds: float) -> Exception:
        if not isinstance(error, FAILURES):
            return error
        failure = self._explained(error)
        if seconds >= _SLOW_FAILURE_SECONDS and is_unreachable(error):
            self._begin_outage(node, name or self._address.prefix, str(failure))
        return failure

    def _explained(self, error: Exception) -> LmCacheError:
        if is_wrong_type(error):
            return DamagedEntryError("it is not a string")
        why = explain(error, self._address.timeout)
        return LmCacheError(f"{self._address}: {self._address.without_secrets(why)}")

    def _begin_outage(self, node: str, name: str, why: str) -> None:
        with LOCK:
            outages = self._outages
            if node in outages:
                return
            outages[node] = _Outage(f"{why}; it is left alone until it answers again")
        arguments = (weakref.ref(self), outages, node, name)
        with suppress(RuntimeError):  # The interpreter is exiting, and starts no more threads.
            threading.Thread(
                target=_probe, args=arguments, name="lmcache-redis-probe", daemon=True
            ).start()

    def _is_still_out(self, outages: dict[str, _Outage], node: str, name: str) -> bool:
        if outages is not self._outages:  # The link was closed.
            return False
        could_read = False
        try:
            if client := self._client:
                client.command("GETRANGE", name, 0, 0)
                could_read = outages[node].spares_reads = True
                client.command("EVAL", "return 0", 1, name)  # It waits where a write would.
            else:  # Not under the lock, at which callers would wait.
                Client(self._address).close()
        except Exception as error:
            outages[node].spares_reads = could_read
            return is_unreachable(error)
        return False

    def close(self) -> None:
        with LOCK:
            client, self._client, self._outages = self._client, None, {}
        if client:
            client.close()


def raised(outcome: T | Exception) -> T:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def batches(items: Iterable[T]) -> Iterator[list[T]]:
    """As many at a time as go in one round trip."""
    rest = iter(items)
    while batch := list(islice(rest, _COMMANDS_PER_TRIP)):
        yield batch


def _key_of(command: Command) -> str:
    return str(command[3 if command[0] == "EVAL" else 1])


def _probe(
    link: "weakref.ref[RedisLink]", outages: dict[str, _Outage], node: str, name: str
) -> None:
    while (alive := link()) and alive._is_still_out(outages, node, name):
        del alive  # So that a store that nobody uses is collected, which ends this thread.
        time.sleep(_PROBE_SECONDS)
    del outages[node]


def _reset_in_child() -> None:
    for link in _links:
        link._reset()


on_fork(in_child=_reset_in_child)
