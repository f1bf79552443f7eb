"""All that touches redis-py: one server or a cluster, behind one face."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.cluster import RedisCluster
from redis.exceptions import AskError, RedisClusterException, SlotNotCoveredError
from redis.retry import Retry

from lmcache.stores.redis.url import RedisAddress

FAILURES = (redis.RedisError, RedisClusterException, OSError)

_SEND_BYTES = 2**18


class _Connection(redis.Connection):
    def send_packed_command(self, command: Iterable[bytes], check_health: bool = True) -> None:
        # The timeout is for a whole send, which a large entry on a slow link would outlast.
        data = memoryview(b"".join(command))
        parts = [data[start : start + _SEND_BYTES] for start in range(0, len(data), _SEND_BYTES)]
        super().send_packed_command(parts, check_health)  # type: ignore[no-untyped-call]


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
                dynamic_startup_nodes=False,  # Its name may outlive every address that it had.
                **options,
            )

    def _asks_for_a_cluster(self) -> bool:
        try:
            self._redis.execute_command("CLUSTER", "SLOTS")
        except redis.ResponseError:
            return False
        return True

    def command(self, *words: object) -> Any:
        """Follows a cluster's redirections, and reads its map again after a failure."""
        return self._redis.execute_command(*words)

    def commands(self, commands: Sequence[tuple[object, ...]], name: str) -> list[Any]:
        """In one round trip to the node of the key `name`. A refusal is that command's reply."""
        try:
            replies = self._exchange(commands, name)
        except (redis.ConnectionError, SlotNotCoveredError):
            if self._is_cluster:
                self._redis.nodes_manager.initialize(last_failed_node_name=self.node_of(name))
            replies = self._exchange(commands, name)
        return [
            self._sent_again(command, reply) if isinstance(reply, Exception) else reply
            for command, reply in zip(commands, replies, strict=True)
        ]

    def _exchange(self, commands: Sequence[tuple[object, ...]], name: str) -> list[Any]:
        # Not redis-py's pipeline, which on a cluster waits several times for a node that hangs.
        pool = self._server(self.node_of(name)).connection_pool
        connection = pool.get_connection()
        try:
            connection.send_packed_command(connection.pack_commands(commands))
            return [_reply_from(connection) for _ in commands]
        except BaseException:
            connection.disconnect()  # Or its unread replies would answer the next commands.
            raise
        finally:
            pool.release(connection)

    def _sent_again(self, command: tuple[object, ...], refusal: Exception) -> Any:
        """Its reply from where it should have gone, or else the refusal."""
        if isinstance(refusal, redis.ReadOnlyError) and not self._is_cluster:
            # After a failover the name leads to the new primary, and old connections do not.
            self._redis.connection_pool.disconnect(inuse_connections=False)
        elif not (self._is_cluster and isinstance(refusal, AskError)):  # MOVED is one too.
            return refusal
        try:
            return self.command(*command)
        except redis.ResponseError as error:
            return error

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
        if not node:
            raise SlotNotCoveredError("no node of the cluster serves this key")
        if not (found := self._redis.get_node(node_name=node)):
            raise RedisClusterException(f"node {node} left the cluster; try again")
        return self._redis.get_redis_connection(found)

    def close(self) -> None:
        self._redis.close()


def _reply_from(connection: Any) -> Any:
    try:
        return connection.read_response()
    except redis.ResponseError as refusal:
        return refusal.with_traceback(None)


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
