"""An answer that the store could not take is kept until it can."""

import asyncio
import sqlite3
from contextlib import closing

from lmcache import CachedLm, InMemoryLmCache, Role, Runtime, open_store
from tests.helpers import DictStore, ask, counting_lm, keys_of, run_python
from tests.redis_server import RedisServer, wait_until
from tests.reliability.helpers import answers_to
from tests.warm import COLD_PYTHON


class Outage(DictStore):
    is_down = True

    async def put(self, key, entry):
        if self.is_down:
            raise OSError("no room")
        await super().put(key, entry)


async def until_written(lm):
    await asyncio.to_thread(wait_until, lambda: not lm.report().total.not_stored)


async def test_answers_made_while_sqlite_is_locked_are_stored_afterwards():
    lm = CachedLm(counting_lm(), open_store("c.sqlite"))
    await lm.complete(ask("first"))
    with closing(sqlite3.connect("c.sqlite", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        answers = await answers_to(lm, range(50))
        assert await answers_to(lm, range(50)) == answers
    await until_written(lm)
    assert len(await keys_of(lm.store)) == len(lm.inner.requests) == 51


async def test_answers_made_while_redis_is_down_are_stored_when_it_is_back(needs_redis):
    with RedisServer() as server:
        lm = CachedLm(counting_lm(), open_store(server.url))
        server.kill()
        answers = await answers_to(lm, range(50))
        assert await answers_to(lm, range(50)) == answers
        server.start()
        await until_written(lm)
        assert len(await keys_of(lm.store)) == len(lm.inner.requests) == 50


async def test_leaving_a_run_writes_them():
    store = Outage()
    async with Runtime({"a": Role(counting_lm(), "m")}, store=store) as run:
        await run["a"].complete("hi")
        assert run.report().total.not_stored == {"store fault": 1}
        store.is_down = False
    assert len(store.entries) == 1 and not run.report().total.not_stored


async def test_past_the_bound_on_memory_a_loss_is_counted_and_said(monkeypatch, caplog):
    monkeypatch.setattr("lmcache.cache.engine.unwritten.MAX_BYTES", 25_000)
    lm = CachedLm(counting_lm(), Outage())
    await answers_to(lm, [f"{n}" * 10_000 for n in range(5)])
    assert lm.report().total.lost == 3 and "3 paid for and lost" in str(lm.report())
    assert caplog.text.count("paid answers are being lost") == 1


def test_at_exit_they_are_written_or_said_to_be_lost():
    code = """
        import logging
        from tests.reliability.test_unwritten import Outage
        logging.basicConfig(stream=sys.stdout, format="%(message)s")

        class Loud(Outage):
            async def put(self, key, entry):
                await super().put(key, entry)
                print("written")

        back, gone = Loud(), Outage()
        for store in (back, gone):
            asyncio.run(CachedLm(counting_lm(), store).complete(ask()))
        back.is_down = False
    """
    said = run_python(code, python=COLD_PYTHON).splitlines()
    assert said.count("written") == 1
    assert said[-1].startswith("1 paid answer is lost: Outage cannot be written")


async def test_evictions_are_counted_and_the_first_is_logged(caplog):
    lm = CachedLm(counting_lm(), InMemoryLmCache(max_bytes=50_000))
    await answers_to(lm, [f"{n:02}" * 5000 for n in range(20)])
    assert lm.report().total.evicted == 20 - len(await keys_of(lm.store)) > 0
    assert caplog.text.count("old answers are being evicted") == 1
