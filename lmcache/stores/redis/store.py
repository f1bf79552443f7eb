"""A store on a Redis or Valkey server or cluster, which many machines can share."""

from datetime import timedelta
from importlib.util import find_spec

from lmcache.stores.backend import Retention
from lmcache.stores.base import BaseStore
from lmcache.stores.redis.url import parse_redis_url
from lmcache.support.extras import missing_extra


class RedisLmCache(BaseStore):
    """`url` is `redis://[[user]:password@]host[:port][/db][?prefix=...]`, or `rediss://` for TLS.

    For a cluster, name any one node. Every key starts with `prefix`, by default the URL's or else
    `lmcache:`. Past `max_bytes`, the oldest entries go first.
    """

    def __init__(
        self,
        url: str,
        *,
        prefix: str | None = None,
        ttl: timedelta | None = None,
        max_bytes: int | None = None,
        keep_requests: bool = True,
    ) -> None:
        address = parse_redis_url(url, prefix)
        if find_spec("redis") is None:
            raise missing_extra("redis", "a Redis store")
        # Now, since a thread that imported redis-py would hold up the calls then in flight.
        from lmcache.stores.redis.backend import RedisBackend
        from lmcache.stores.redis.catalog import RedisCatalog

        backend = RedisBackend(address, Retention(ttl, max_bytes, keep_requests))
        super().__init__(RedisCatalog(backend))
