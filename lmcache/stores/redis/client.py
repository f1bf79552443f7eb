"""All that touches redis-py, which is slow to import: one server or a cluster, behind one face."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.cluster import RedisCluster
from redis.exceptions import RedisClusterException
from redis.retry import Retry

from lmcache.stores.redis.url import RedisAddress

FAILURES = (redis.RedisError, RedisClusterException, OSError)

_PIECE_BYTES = 2**18


class _Connection(redis.Connection):
    def send_packed_command(self, command: Iterable[bytes], check_health: bool = True) -> None:
        # The timeout is for a whole send, which a large entry on a slow link would outlast.
        pieces = [
            memoryview(part)[start : start + _PIECE_BYTES]
            for part in command
            for start in range(0, len(part), _PIECE_BYTES)
        ]
        super().send_packed_command(pieces, check_health)  # type: ignore[no-untyped-call]


class _TlsConnection(_Connection, redis.SSLConnection):
    pass


class Client:
    """Synchronous and safe in any thread. It holds as many connections as threads use it."""

    def __init__(self, address: RedisAddress) -> None:
        options: dict[str, Any] = address.options | {
            "connection_class": _TlsConnection if address.uses_tls else _Connection,
            "socket_timeout": address.timeout,
            "socket_connect_timeout": address.timeout,
            "socket_keepalive": True,
            "protocol": 2,  # Every server and proxy speaks it.
            "driver_info": None,
        }
        # Once, for a connection that was dropped while idle. Every command here may be repeated.
        retry = Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,))
        self._redis: Any = redis.Redis.from_pool(
            redis.ConnectionPool(
                host=address.host, port=address.port, db=address.db, retry=retry, **options
            )
        )
        try:
            self._is_cluster = self._asks_for_a_cluster()
        except BaseException:
            self._redis.close()
            raise
        if self._is_cluster:
            self._redis.close()
            if address.db:
                raise RedisClusterException("a cluster has only database 0; use a prefix instead")
            host = f"[{address.host}]" if ":" in address.host else address.host
            self._redis = RedisCluster.from_url(
                f"redis://{host}:{address.port}",
                retry=Retry(NoBackoff(), 0),
                require_full_coverage=False,
                **options,
            )

    def _asks_for_a_cluster(self) -> bool:
        try:
            self._redis.execute_command("CLUSTER", "SLOTS")
        except redis.ResponseError:
            return False
        return True

    def command(self, *words: object) -> Any:
        try:
            return self._redis.execute_command(*words)
        except redis.ConnectionError:
            if not self._is_cluster:
                raise
            # The cluster client's own retries would also wait again for a node that hangs.
            return self._redis.execute_command(*words)

    def commands(self, commands: Iterable[tuple[object, ...]]) -> list[Any]:
        """In one round trip for each node. A key of the wrong type gives its error."""
        with self._redis.pipeline(transaction=False) as pipeline:
            for words in commands:
                pipeline.execute_command(*words)
            replies: list[Any] = pipeline.execute(raise_on_error=False)
        for reply in replies:
            if isinstance(reply, Exception) and not is_wrong_type(reply):
                raise reply
        return replies

    def node_of(self, name: str) -> str:
        """Empty for a single server, and for a key that no node serves."""
        if self._is_cluster:
            with suppress(RedisClusterException):
                return str(self._redis.get_node_from_key(name).name)
        return ""

    def nodes(self) -> list[str]:
        if not self._is_cluster:
            return [""]
        self._redis.nodes_manager.initialize()  # A listing must not pass over a new node.
        return [node.name for node in self._redis.get_primaries()]

    def scan(self, node: str, cursor: int, pattern: str) -> tuple[int, list[bytes]]:
        page: tuple[int, list[bytes]] = self._server(node).scan(cursor, match=pattern, count=1000)
        return page

    def free_bytes(self) -> int | None:
        """What fits below `maxmemory`, if there is one and the server tells."""
        nodes, free = self.nodes(), []
        for node in nodes:
            with suppress(redis.ResponseError):
                memory = self._server(node).info("memory")
                if memory.get("maxmemory"):
                    free.append(int(memory["maxmemory"] - memory["used_memory"]))
        return min(free) * len(nodes) if free else None  # Keys spread evenly over the nodes.

    def _server(self, node: str) -> Any:
        if not self._is_cluster:
            return self._redis
        if not (found := self._redis.get_node(node_name=node)):
            raise RedisClusterException(f"node {node} left the cluster; try again")
        return self._redis.get_redis_connection(found)

    def close(self) -> None:
        self._redis.close()


def is_wrong_type(error: Exception) -> bool:
    return isinstance(error, redis.ResponseError) and "WRONGTYPE" in str(error)


def is_unreachable(error: Exception) -> bool:
    """False where the server answered at once, with a refusal."""
    is_refusal = isinstance(error, redis.ResponseError)
    return not is_refusal or isinstance(error, redis.exceptions.ClusterDownError)


def explain(error: Exception, timeout: float) -> str:
    if isinstance(error, redis.AuthenticationError):
        return "the server refused the user name or password; give them in the URL"
    if isinstance(error, redis.TimeoutError):
        return f"the server gave no answer in {timeout:g} s"
    if isinstance(error, redis.OutOfMemoryError):
        return "the server is at its maxmemory; raise that, prune, or let the server evict"
    return str(error).rstrip(".") or type(error).__name__
