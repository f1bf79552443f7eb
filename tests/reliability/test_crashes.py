"""What `kill -9` leaves."""

import asyncio
import itertools
import os
import time

from lmcache import manage, open_store
from lmcache.cache.merging import lease
from tests.helpers import ask
from tests.redis_server import wait_until
from tests.reliability.helpers import (
    answers_to,
    append_line,
    billed_lm,
    kind_of,
    leftovers,
    lines_of,
)


async def write_for_ever(parent, location, name):
    lease.CLAIM_SECONDS = 0.2  # So that the test need not wait long for dead claims to run out.
    lm = billed_lm(location, padding=20_000)

    async def write(task):
        for number in itertools.count():
            prompt = f"{name}.{task}.{number}"
            answer = (await lm.complete(ask(prompt))).value.text
            append_line("returned", f"{prompt} {answer[:16]}")
            if (task, number) == (0, 2):
                parent.send("writing")

    await asyncio.gather(*map(write, range(8)))


def is_cleared_by_a_write(location):
    billed_lm(location).complete_sync(ask(os.urandom(4).hex()))
    return leftovers(location) == []


def grow_old(files):
    for file in files:
        os.utime(file, (time.time() - 61,) * 2)


async def test_after_kills_every_returned_answer_is_a_hit_and_nothing_is_torn_or_left(
    location, start
):
    for round_ in range(4):
        writers = [start(write_for_ever, location, f"{round_}.{each}") for each in range(2)]
        for writer in writers:
            writer.receive()
        for writer in writers:
            writer.kill()

    returned = dict(line.split() for line in lines_of("returned"))
    assert len(returned) >= 24
    replayed = await answers_to(billed_lm(location), returned, "cache-only")
    assert [answer[:16] for answer in replayed] == list(returned.values())
    checked = await manage.verify(open_store(location))
    assert checked.entries >= len(returned) and not (checked.damaged or checked.store_faults)

    if kind_of(location) == "json":
        grow_old(leftovers(location))
    wait_until(lambda: is_cleared_by_a_write(location), "the clearing")


def die_with_a_temp_file_written(parent, location):
    lease.CLAIM_SECONDS = 60
    os.link = lambda *paths: (parent.send("written"), parent.recv())
    billed_lm(location).complete_sync(ask())


def test_a_temp_file_is_no_entry_and_is_swept_up_only_when_old(start):
    writer = start(die_with_a_temp_file_written, "shards")
    writer.receive()
    writer.kill()
    assert asyncio.run(manage.verify(open_store("shards"))).entries == 0
    assert not is_cleared_by_a_write("shards")
    temp_file, claim = sorted(leftovers("shards"), key=lambda file: file.suffix, reverse=True)
    assert (temp_file.suffix, claim.suffix) == (".tmp", ".claim")
    claim.with_suffix(".lock").touch()  # As left by a process that was killed while it swept.
    grow_old(leftovers("shards"))
    assert is_cleared_by_a_write("shards")
