"""How a SQLite store grows, and what it evicts."""

import os
import random
from zlib import crc32

import pytest

from lmcache import LmRequest, Message, SqliteLmCache, Tool, manage
from tests.helpers import ask, entry_for, keys_of
from tests.manage.helpers import aged, put, sql


def conversation(turns, changing):
    """Requests in which the message at `changing`, or else a tool, is new in every turn."""
    noise, messages = random.Random(0), []
    for turn in range(turns):
        messages.append(Message.user(noise.randbytes(100).hex()))
        asked, now = list(messages), f"It is minute {turn}."
        if changing is not None:
            asked.insert(changing, Message.system(now))
        yield ask(messages=asked, tools=[Tool(name="clock", description=now * 20)])


@pytest.mark.parametrize("changing", [0, 2, None])
async def test_a_conversation_whose_opening_changes_each_turn_takes_linear_space(changing):
    sizes = []
    for turns in (40, 160):
        requests = list(conversation(turns, changing))
        async with SqliteLmCache(f"{turns}.sqlite") as store:
            entries = await put(store, *map(entry_for, requests))
            for entry, request in list(zip(entries, requests, strict=True))[::7]:
                assert LmRequest.model_validate((await store.read(entry.key)).request) == request
        sizes.append(os.path.getsize(f"{turns}.sqlite"))
    assert sizes[1] < 4 * sizes[0]
    await manage.clear(store)
    assert sql(store, "SELECT count(*) FROM texts UNION SELECT count(*) FROM links") == [(0,)]


async def test_eviction_leaves_an_entry_of_a_newer_format():
    store, body = SqliteLmCache("cache.sqlite", max_bytes=300_000), b'{"version": 2}'
    newer, old = await put(store, aged("newer", 9), aged("old", 8))
    change = "UPDATE entries SET body = ?, checksum = ? WHERE key = ?"
    sql(store, change, body, crc32(body), str(newer.key))
    await put(store, *(aged(str(number), 0, "x" * 50_000) for number in range(10)))
    keys = await keys_of(store)
    assert newer.key in keys and old.key not in keys
