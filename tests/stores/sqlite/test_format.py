import random
import shutil
import sqlite3
from contextlib import closing
from zlib import crc32

import pytest

from lmcache import CachedLm, LmCacheError, LmRequest, Message, SqliteLmCache, Tool
from lmcache.testing import ScriptedLm
from tests.helpers import ask, counting_lm, entry_for, files_under, run_python
from tests.warm import COLD_PYTHON

FILE = "cache.sqlite"


def sql(statement, *parameters):
    with closing(sqlite3.connect(FILE)) as db, db:
        return db.execute(statement, parameters).fetchall()


async def record(*requests):
    async with SqliteLmCache(FILE) as store:
        lm = CachedLm(counting_lm(), store, on_error="raise")
        return [await lm.complete(request) for request in requests]


async def test_the_file_is_in_wal_mode_and_names_its_format():
    await record(ask())
    assert sql("PRAGMA journal_mode") == [("wal",)] and sql("PRAGMA user_version") == [(1,)]


async def test_200_turns_of_1_kb_take_under_1_mb_and_every_request_is_recoverable(tmp_path):
    noise = random.Random(0)
    tools = [Tool(name="f", description=noise.randbytes(2500).hex())]
    messages, asked = [], {}
    async with SqliteLmCache(FILE) as store:
        lm = CachedLm(ScriptedLm(lambda request: noise.randbytes(256).hex()), store)
        for _ in range(200):
            messages.append(Message.user(noise.randbytes(256).hex()))
            request = ask(messages=messages, tools=tools)
            result = await lm.complete(request)
            asked[result.cache.key] = request
            messages.append(result.value.assistant)
        for key, request in asked.items():
            assert LmRequest.model_validate((await store.read(key)).request) == request
    assert sum(map(len, files_under(tmp_path).values())) < 1_000_000


async def test_deleting_an_entry_drops_only_the_messages_that_no_other_needs():
    opening = [Message.system("shared")]
    requests = [ask(messages=[*opening, Message.user(word)]) for word in ("kept", "dropped")]
    kept, dropped = (result.cache.key for result in await record(*requests))
    async with SqliteLmCache(FILE) as store:
        await store.delete(dropped)
        assert LmRequest.model_validate((await store.read(kept)).request) == requests[0]
        assert sql("SELECT count(*) FROM texts") == [(2,)]
        await store.delete(kept)
    assert sql("SELECT (SELECT count(*) FROM texts), (SELECT count(*) FROM links)") == [(0, 0)]


async def test_hits_are_counted():
    await record(ask(), ask(), ask())
    await record(ask())
    assert sql("SELECT count FROM hits") == [(3,)]


def test_after_an_exit_without_closing_the_one_file_holds_everything():
    code = """
        lm = CachedLm(counting_lm(), SqliteLmCache(sys.argv[1]))
        print(*(lm.complete_sync(ask(str(n))).cache.status for n in (1, 2, 1)))
    """
    assert run_python(code, FILE, python=COLD_PYTHON) == "miss miss hit"
    shutil.copy(FILE, "copy.sqlite")
    assert run_python(code, "copy.sqlite") == "hit hit hit"


@pytest.mark.parametrize(
    ("is_ours", "statement", "message"),
    [
        (False, "CREATE TABLE people (name)", "is another program's database; give the cache"),
        (True, "PRAGMA user_version = 2", "has format 2, and this release reads 1; upgrade"),
    ],
)
async def test_a_foreign_or_newer_database_is_an_error_and_is_left_as_it_is(
    is_ours, statement, message, tmp_path
):
    if is_ours:
        await record(ask())
    sql(statement)
    before, entry = files_under(tmp_path), entry_for(ask())
    async with SqliteLmCache(FILE) as store:
        with pytest.raises(LmCacheError, match=f"{FILE} {message}"):
            await store.get(entry.key)
        with pytest.raises(LmCacheError, match=f"{FILE} {message}"):
            await store.put(entry.key, entry)
    assert files_under(tmp_path) == before


async def test_an_entry_of_a_newer_format_is_a_miss_and_is_left_as_it_is():
    await record(ask())
    newer = b'{"version": 2}'
    sql("UPDATE entries SET body = ?, checksum = ?", newer, crc32(newer))
    [result] = await record(ask())
    assert result.cache.status == "miss" and "newer format" in result.cache.reason
    assert sql("SELECT body FROM entries") == [(newer,)]
