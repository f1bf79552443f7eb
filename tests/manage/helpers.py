import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from lmcache import InMemoryLmCache, JsonShardLmCache, LmCacheEntry, SqliteLmCache, manage
from tests.helpers import DictStore, ask, entry_for, keys_of

DAY = timedelta(days=1)


class OwnStore(DictStore):
    """A user's own store, with the least that management needs."""

    async def keys(self, prefix=""):
        for key in list(self.entries):
            if key.startswith(prefix):
                yield key

    async def read(self, key):
        return self.entries.get(key)

    async def delete(self, key):
        return self.entries.pop(key, None) is not None


def aged(prompt, days=0, answer="stored", *, model="m", ttl=1000 * DAY, **fields):
    made = datetime.now(UTC) - days * DAY
    return entry_for(ask(prompt, model=model), answer, created_at=made, ttl=ttl, **fields)


async def put(store, *entries):
    for entry in entries:
        await store.put(entry.key, entry)
    return entries


async def prompts_in(store, **filters):
    """From the newest down."""
    entries = manage.list_entries(store, **filters)
    return [entry.request["messages"][-1]["content"] async for entry in entries]


async def contents(store):
    """As bytes, since an answer that holds NaN does not equal itself."""
    return {key: (await store.read(key)).to_bytes() for key in await keys_of(store)}


def is_redis(store):
    return type(store).__name__ == "RedisLmCache"


def shard_of(store, key):
    return Path(store._backend._path(key))


def damage(store, key):
    """Cuts the stored answer short, behind the store's back."""
    if isinstance(store, JsonShardLmCache):
        shard_of(store, key).write_bytes(shard_of(store, key).read_bytes()[:100])
    elif isinstance(store, SqliteLmCache):
        sql(store, "UPDATE entries SET body = substr(body, 1, 100) WHERE key = ?", str(key))
    elif isinstance(store, InMemoryLmCache):
        store._backend.slots[key].body = store._backend.slots[key].body[:100]
    elif is_redis(store):
        name, send = store._backend._name(key), store._backend.link.command
        send("SET", name, send("GETRANGE", name, 0, 60))
    else:
        store.entries[key] = aged("another")


def make_newer(store: JsonShardLmCache, entry: LmCacheEntry):
    shard_of(store, entry.key).write_text(json.dumps(json.loads(entry.to_bytes()) | {"version": 2}))


def sql(store, statement, *parameters):
    with closing(sqlite3.connect(store._backend.location)) as db, db:
        return db.execute(statement, parameters).fetchall()
