"""Opens a released fixture as a store, whatever its form."""

import base64
import json
from contextlib import asynccontextmanager

from lmcache import manage, open_store
from tests.redis_server import RedisServer


@asynccontextmanager
async def opened(path, request, *, has_redis_dumps=False):
    """Redis's values are plain strings, or with `has_redis_dumps` what DUMP gave."""
    if path.name == "export.jsonl":
        store = open_store("memory:")
        await manage.import_entries(store, path)
        yield store
    elif path.name == "redis.json":
        request.getfixturevalue("needs_redis")
        with RedisServer() as server:
            for name, value in json.loads(path.read_bytes()).items():
                command = ("RESTORE", name, 0) if has_redis_dumps else ("SET", name)
                server.admin(*command, base64.b64decode(value))
            yield open_store(server.url)
    else:
        yield open_store(path)
