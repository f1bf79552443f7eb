"""A process that is killed, forks or exits in a catalog scan neither hangs nor blocks a writer."""

import asyncio
import os
import shutil
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

import pytest

from lmcache import manage, open_store
from lmcache.cache.backend import catalog_of
from lmcache.stores.sqlite.scan import Scan
from tests.helpers import PATIENCE, ask, run_python
from tests.redis_server import wait_until
from tests.reliability.helpers import answers_to, billed_lm, sql

FILE = "cache.sqlite"
ENDLESS = "WITH RECURSIVE n AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM entries, n"


async def endless_scan(store, started):
    """Counts the entries, but only if it is made to start a second time."""

    async def work(db):
        [(count,)] = await db.execute_fetchall("SELECT count(*) FROM entries")
        if not started.is_set():
            started.set()
            await db.execute_fetchall(ENDLESS)
        return count

    return await catalog_of(store)._scan(work)


async def in_mid_scan():
    lm, started = billed_lm(FILE), threading.Event()
    await answers_to(lm, ["before"])
    scan = asyncio.create_task(endless_scan(lm.store, started))
    assert await asyncio.to_thread(started.wait, PATIENCE)
    return lm, scan


async def write(lm, prompt):
    await answers_to(lm, [prompt])
    assert lm.report().total.store_faults == 0


def has_no_reader():
    with closing(sqlite3.connect(FILE, timeout=0)) as db:
        return db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0] == 0


async def scan_until_killed(parent):
    _, scan = await in_mid_scan()
    parent.send("scanning")
    await scan


async def test_a_scan_blocks_no_writer_and_a_killed_one_leaves_no_lock(start):
    scanner, lm = start(scan_until_killed), billed_lm(FILE)
    scanner.receive()
    await write(lm, "during")
    assert not has_no_reader()
    scanner.kill()
    await write(lm, "after")
    assert has_no_reader() and (await manage.verify(lm.store)).damaged == {}


async def fork_in_mid_scan(parent):
    lm, scan = await in_mid_scan()
    await write(lm, "during")
    if (child := os.fork()) == 0:
        lm.complete_sync(ask("in the child"))
        os._exit(lm.report().total.store_faults)
    assert os.waitpid(child, 0)[1] == 0
    return await scan, (await manage.stats(lm.store)).total.entries


def test_a_fork_in_mid_scan_leaves_both_processes_working(start):
    counted, entries = start(fork_in_mid_scan).result()
    assert counted in (2, 3) and entries == 3


@pytest.mark.parametrize(
    "scanning",
    [
        "asyncio.run(in_mid_scan())",
        "loop = asyncio.new_event_loop(); kept = loop.run_until_complete(in_mid_scan())",
    ],
    ids=["cancelled", "left running"],
)
def test_an_exit_in_mid_scan_does_not_hang_and_leaves_all_in_the_one_file(scanning):
    run_python(f"from tests.reliability.test_scans import in_mid_scan; {scanning}")
    shutil.copy(FILE, "copy.sqlite")
    assert sql("copy.sqlite", "SELECT count(*) FROM entries") == [(1,)]


async def test_a_cancelled_scan_lets_go_of_the_file():
    lm, scan = await in_mid_scan()
    await write(lm, "during")
    scan.cancel()
    await asyncio.wait([scan])
    wait_until(has_no_reader)


async def test_a_listing_that_is_half_read_holds_no_snapshot():
    lm = billed_lm(FILE)
    await answers_to(lm, range(60))
    for listing in (manage.list_entries(open_store(FILE)), catalog_of(lm.store).scan()):
        await anext(listing)
        await write(lm, id(listing))
        assert has_no_reader()
        await listing.aclose()


async def test_a_scan_that_is_abandoned_between_two_statements_ends():
    await answers_to(billed_lm(FILE), ["before"])

    async def work(db):
        scan.abandon()
        return await db.execute_fetchall(ENDLESS)

    scan = Scan(Path(FILE).absolute(), work)
    assert await asyncio.wait_for(asyncio.to_thread(scan.run, "ro"), PATIENCE) is None
