"""The way to a Redis server: opened late, opened anew after a fork, and skipped while it hangs."""

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from lmcache.cache.errors import DamagedEntryError, LmCacheError
from lmcache.stores.redis.url import RedisAddress
from lmcache.support.process import LOCK, on_fork

if TYPE_CHECKING:
    from lmcache.stores.redis.client import Client

T = TypeVar("T")

_SLOW_FAILURE_SECONDS = 0.2
_PROBE_SECONDS = 0.25
_EVERY_NODE = ""

_links: "weakref.WeakSet[RedisLink]" = weakref.WeakSet()
_inherited: list[object] = []
_importing = threading.Lock()  # A child that is forked in mid-import would get half a module.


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

    def command(self, name: str, *words: object) -> Any:
        """`name` is the Redis key that the command is about."""
        return self.run(lambda client: client.command(*words), name, words[0] == "GETRANGE")

    def run(
        self, work: "Callable[[Client], T]", name: str | None = None, is_read: bool = False
    ) -> T:
        """Raises LmCacheError for whatever goes wrong."""
        client = self._client or self._connect()
        node = client.node_of(name) if name else _EVERY_NODE
        return self._attempt(lambda: work(client), node, name, is_read)

    def _connect(self) -> "Client":
        with _importing:
            make = import_module("lmcache.stores.redis.client").Client
        with self._connecting:
            client: Client = self._client or self._attempt(lambda: make(self._address))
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
        from lmcache.stores.redis import client as redis_client

        if not isinstance(error, redis_client.FAILURES):
            return error
        if redis_client.is_wrong_type(error):
            return DamagedEntryError("it is not a string")
        address = self._address
        why = f"{address}: {address.without_secrets(redis_client.explain(error, address.timeout))}"
        if seconds >= _SLOW_FAILURE_SECONDS and redis_client.is_unreachable(error):
            self._begin_outage(node, name or address.prefix, why)
        return LmCacheError(why)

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
        from lmcache.stores.redis import client as redis_client

        if outages is not self._outages:  # The link was closed.
            return False
        could_read = False
        try:
            if client := self._client:
                client.command("GETRANGE", name, 0, 0)
                could_read = outages[node].spares_reads = True
                client.command("EVAL", "return 0", 1, name)  # It waits where a write would.
            else:  # Not under the lock, at which callers would wait.
                redis_client.Client(self._address).close()
        except Exception as error:
            outages[node].spares_reads = could_read
            return redis_client.is_unreachable(error)
        return False

    def close(self) -> None:
        with LOCK:
            client, self._client, self._outages = self._client, None, {}
        if client:
            client.close()


def _probe(
    link: "weakref.ref[RedisLink]", outages: dict[str, _Outage], node: str, name: str
) -> None:
    while (alive := link()) and alive._is_still_out(outages, node, name):
        del alive  # So that a store that nobody uses is collected, which ends this thread.
        time.sleep(_PROBE_SECONDS)
    del outages[node]


def _reset_in_child() -> None:
    _importing.release()
    for link in _links:
        link._reset()


on_fork(before=_importing.acquire, in_parent=_importing.release, in_child=_reset_in_child)
