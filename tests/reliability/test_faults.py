"""Each fault leaves the caller with its answer, the fault counted, and the other entries whole."""

import asyncio
import os
import random
import resource
import shutil
import signal
import sqlite3
import tempfile
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from lmcache import CachedLm, LmCacheError, manage, open_store
from lmcache.stores.json import scratch as json_scratch
from lmcache.stores.sqlite import busy as sqlite_busy
from lmcache.stores.sqlite import file as sqlite_file
from lmcache.testing import ScriptedLm
from tests.helpers import ask, counting_lm, entry_for, files_under
from tests.redis_server import RedisServer, wait_until
from tests.reliability.helpers import (
    Gate,
    answers_to,
    bill,
    billed_lm,
    first_half,
    kind_of,
    leftovers,
    rewrite_entry,
    wait_for_the_others,
    with_a_bit_flipped,
)

OLD = range(10)
NOBODY = 65534
on_disk = pytest.mark.parametrize("name", ["cache.sqlite", "shards"])


async def record(location):
    lm = CachedLm(
        ScriptedLm(lambda request: f"old {request.messages[0].text}"), open_store(location)
    )
    async with lm.store:
        await answers_to(lm, OLD)


async def assert_old_answers_hit(lm):
    assert await answers_to(lm, OLD, "cache-only") == [f"old {number}" for number in OLD]


async def assert_answered_and_not_stored(lm, prompt="new"):
    faults = lm.report().total.store_faults
    result = await lm.complete(ask(prompt))
    assert result.value.text.startswith("answer") and result.cache.reason == "store fault"
    assert lm.report().total.store_faults > faults


async def assert_stores_again(lm):
    assert [(await lm.complete(ask("newer"))).cache.status for _ in range(2)] == ["miss", "hit"]
    await asyncio.to_thread(wait_until, lambda: not lm.report().total.not_stored)
    await lm.complete(ask("new"))  # It was kept and written, or is damaged and heals.
    assert await lm.store.get(lm.key_for(ask("new")))
    await assert_old_answers_hit(lm)
    checked = await manage.verify(lm.store)
    assert checked.entries > len(OLD) and not (checked.damaged or checked.store_faults)


@contextmanager
def no_file_may_pass(size):
    """The kernel refuses the writes, as on a full disk, and nothing needs mounting."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


async def run_on_a_full_disk(parent, location, room):
    lm = CachedLm(ScriptedLm(lambda request: "answer " * 50_000), open_store(location))
    with no_file_may_pass(room):
        await assert_old_answers_hit(lm)
        await assert_answered_and_not_stored(lm)
        await assert_old_answers_hit(lm)
    await assert_stores_again(lm)


@on_disk
@pytest.mark.parametrize("room", [0, 200_000], ids=["from the start", "in mid-write"])
async def test_a_full_disk(name, room, start):
    await record(name)
    start(run_on_a_full_disk, name, room).result()
    assert not list(Path("shards").glob("*.tmp"))


async def run_without_the_right_to_write(parent, location):
    await record(Path(location).name)  # Loads all the code, which another user may not read.
    if os.getuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    lm = CachedLm(counting_lm(), open_store(location))
    await assert_old_answers_hit(lm)
    await assert_answered_and_not_stored(lm)
    await assert_old_answers_hit(lm)


@on_disk
@pytest.mark.parametrize("file_mode", [0o444, 0o666], ids=["and files", "alone"])
async def test_a_read_only_folder(name, file_mode, start):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Others may not enter pytest's own.
        await record(f"{folder}/{name}")
        for path in [Path(folder), *Path(folder).rglob("*")]:
            path.chmod(0o555 if path.is_dir() else file_mode)
        before = files_under(folder)
        start(run_without_the_right_to_write, f"{folder}/{name}").result()
        assert files_under(folder) == before


@pytest.mark.parametrize(
    ("fault", "cure"),
    [
        ("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"),
        ("CONFIG SET min-replicas-to-write 1", "CONFIG SET min-replicas-to-write 0"),
        ("ACL SETUSER default -@write -@scripting", "ACL SETUSER default +@all"),
    ],
    ids=["full", "short of replicas", "read-only"],
)
async def test_a_redis_server_that_refuses_writes(needs_redis, fault, cure):
    with RedisServer() as server:
        await record(server.url)
        server.admin(*fault.split())
        lm = CachedLm(counting_lm(), open_store(server.url))
        await assert_answered_and_not_stored(lm)
        await assert_old_answers_hit(lm)
        server.admin(*cure.split())
        await assert_stores_again(lm)


async def test_a_redis_restart(needs_redis):
    with RedisServer(appendonly="yes", appendfsync="always") as server:
        await record(server.url)
        gate = Gate("answer in flight")
        lm = CachedLm(counting_lm(), open_store(server.url))
        await assert_old_answers_hit(lm)
        in_flight = asyncio.create_task(CachedLm(gate.lm, lm.store).complete(ask("in flight")))
        await gate.entered.wait()

        server.kill()
        await assert_answered_and_not_stored(lm, "while it is down")
        server.restart()
        wait_until(lambda: lm.complete_sync(ask("back")).cache.status == "hit")
        gate.open()
        assert (await in_flight).cache.reason is None
        await assert_stores_again(lm)


def hold_the_write_lock(parent, location):
    with closing(sqlite3.connect(location, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        wait_for_the_others(parent)


async def test_a_held_sqlite_lock_costs_one_wait_and_hits_go_on(start, monkeypatch):
    await record("cache.sqlite")
    clock = Clock()
    clock.install(monkeypatch)
    lm = CachedLm(counting_lm(), open_store("cache.sqlite"))
    holder = start(hold_the_write_lock, "cache.sqlite")
    holder.receive()
    for number in range(20):
        await assert_answered_and_not_stored(lm, f"new {number}")
    await assert_old_answers_hit(lm)
    assert 5 <= clock.now - Clock.now < 6
    holder.send()
    holder.result()
    await assert_stores_again(lm)


async def test_a_brief_lock_after_a_long_one_is_waited_for(monkeypatch):
    await record("cache.sqlite")
    store, entry = open_store("cache.sqlite"), entry_for(ask("new"))
    clock = Clock()
    clock.install(monkeypatch)
    with closing(sqlite3.connect("cache.sqlite", check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(LmCacheError, match="another program is holding it"):
            await store.put(entry.key, entry)
        clock.now += 1
        clock.on_sleep = other.rollback
        await store.put(entry.key, entry)
    assert await store.get(entry.key)


async def test_a_long_sqlite_reader_does_not_slow_each_write(monkeypatch):
    lm = billed_lm("cache.sqlite", max_bytes=2**20)
    await lm.complete(ask())
    clock = Clock()
    clock.install(monkeypatch)
    with closing(sqlite3.connect("cache.sqlite", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM entries").fetchall()
        await answers_to(lm, range(100))
    assert lm.report().total.store_faults == 0 and 0 < clock.now - Clock.now < 1


class Clock:
    """Stands for the `time` module."""

    now, on_sleep = 1000.0, None

    def install(self, monkeypatch):
        for module in (sqlite_busy, sqlite_file):
            monkeypatch.setattr(module, "time", self)

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        if self.on_sleep:
            self.on_sleep()


def hold_an_entrys_lock(parent, key):
    with json_scratch.Scratch(Path("shards")).lock(key):
        wait_for_the_others(parent)


@pytest.mark.parametrize("holder", ["is frozen", "died before it wrote its name"])
async def test_a_held_json_lock_is_broken_after_a_short_wait(holder, start, monkeypatch):
    monkeypatch.setattr(json_scratch, "_LOCK_SECONDS", 0.05)
    await record("shards")
    lm = CachedLm(counting_lm(), open_store("shards"))
    key = (await lm.complete(ask("new"))).cache.key
    rewrite_entry("shards", key, first_half)  # Only replacing a file takes the lock.
    if holder == "is frozen":
        start(hold_an_entrys_lock, key).receive()
    else:
        Path("shards", f".{key}.lock").touch()
    await assert_stores_again(lm)
    assert leftovers("shards") == []


async def test_a_slow_store_never_stalls_the_event_loop(location):
    loop_has_run = threading.Event()

    def slowed(primitive):
        def wait_for_the_loop(*arguments, **options):
            if not options:  # A read in the caller's thread, which comes only after a quick one.
                loop_has_run.clear()
                loop.call_soon_threadsafe(loop_has_run.set)
                assert loop_has_run.wait(10)
            return primitive(*arguments, **options)

        return wait_for_the_loop

    loop, store = asyncio.get_running_loop(), open_store(location)
    back = store._backend
    if "://" in location:
        back.link.run = slowed(back.link.run)
    elif location.endswith(".sqlite"):
        back.load, back._claim_all = slowed(back.load), slowed(back._claim_all)
        back._commit = slowed(back._commit)
    else:
        back.load, back._claim, back.save = map(slowed, (back.load, back._claim, back.save))
    result = await CachedLm(counting_lm(), store, on_error="raise").complete(ask())
    assert result.cache.reason is None and loop_has_run.is_set()


@pytest.mark.parametrize("cut", [first_half, lambda data: data[:-3], lambda data: data[:1]])
async def test_a_truncated_entry_misses_and_heals(location, cut):
    await record(location)
    lm = CachedLm(counting_lm(), open_store(location), on_error="raise")
    rewrite_entry(location, (await lm.complete(ask("new"))).cache.key, cut)
    await assert_stores_again(lm)
    assert lm.report().total.store_faults == 1


@pytest.mark.parametrize("location", ["sqlite", "redis"], indirect=True)
async def test_no_changed_byte_of_an_entry_is_served(location):
    store, entry, kept = open_store(location), entry_for(ask()), []
    await store.put(entry.key, entry)
    rewrite_entry(location, entry.key, lambda data: kept.append(data) or data)
    for place in range(len(kept[0])):
        rewrite_entry(location, entry.key, lambda _, at=place: with_a_bit_flipped(kept[0], at))
        assert await store.get(entry.key) is None
    rewrite_entry(location, entry.key, lambda _: kept[0])
    assert await store.get(entry.key)


async def test_no_changed_byte_of_a_sqlite_file_gives_a_wrong_answer():
    await record("whole.sqlite")
    whole, went_live = Path("whole.sqlite").read_bytes(), 0
    used = [place for place, byte in enumerate(whole) if byte]
    for place in [*range(16, 28), *random.Random(0).sample(used, 100)]:
        Path(f"{place}.sqlite").write_bytes(with_a_bit_flipped(whole, place))
        lm = CachedLm(ScriptedLm(lambda request: "live"), open_store(f"{place}.sqlite"))
        async with lm.store:
            answers = await answers_to(lm, OLD, "read-only")
        assert all(answers[number] in ("live", f"old {number}") for number in OLD)
        went_live += "live" in answers
    assert went_live


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: random.Random(0).randbytes(len(data)),
        lambda data: data[:4096] + random.Random(0).randbytes(len(data) - 4096),
        first_half,
    ],
    ids=["all of it", "after its first page", "cut in half"],
)
async def test_a_garbage_database_is_named_and_left_as_it_is(spoil, caplog):
    file = Path("cache.sqlite")
    await record(file)
    garbage = spoil(file.read_bytes())
    file.write_bytes(garbage)
    lm = CachedLm(counting_lm(), open_store(file))
    async with lm.store:
        await assert_answered_and_not_stored(lm)
    assert file.read_bytes() == garbage
    assert "cache.sqlite" in caplog.text and "move this file away" in caplog.text
    file.unlink()
    assert [(await lm.complete(ask())).cache.status for _ in range(2)] == ["miss", "hit"]


async def run_until_told(parent, location):
    lm = CachedLm(ScriptedLm(lambda request: request.messages[0].text), open_store(location))
    prompts = [str(number) for number in range(20)]
    while not parent.poll():
        assert await answers_to(lm, prompts) == prompts
        append_round()
    assert await answers_to(lm, ["last"]) == ["last"]
    return lm.report().total.store_faults


def append_round():
    with open("rounds", "ab") as file:
        file.write(b".")


def wait_for_a_round():
    before = Path("rounds").stat().st_size
    wait_until(lambda: Path("rounds").stat().st_size > before)


@pytest.mark.parametrize("removal", ["clear", "prune"])
async def test_a_cache_that_is_cleared_or_pruned_during_a_run(location, removal, start):
    append_round()
    runs, store, removed = (
        [start(run_until_told, location) for _ in range(2)],
        open_store(location),
        0,
    )
    while removed < 100:
        wait_for_a_round()
        done = manage.clear(store) if removal == "clear" else manage.prune(store, keep_last=5)
        removed += len((await done).keys)
    for run in runs:
        run.send()
    assert [run.result() for run in runs] == [0, 0]
    assert await answers_to(billed_lm(location), ["last"], "cache-only") == ["last"]
    assert not (await manage.verify(store)).damaged


def delete_all_of(location):
    if kind_of(location) == "json":
        shutil.rmtree(location, ignore_errors=True)
    else:
        Path(location).unlink(missing_ok=True)


@on_disk
async def test_a_cache_that_is_deleted_during_a_run(name, start):
    append_round()
    runs = [start(run_until_told, name) for _ in range(2)]
    for _ in range(10):
        wait_for_a_round()
        delete_all_of(name)
    for run in runs:
        run.send()
    for run in runs:
        run.result()
    assert await answers_to(billed_lm(name), ["last"]) == ["last"] and bill() == []
    checked = await manage.verify(open_store(name))
    assert not (checked.damaged or checked.store_faults)
