import re

import pytest

from lmcache import manage
from tests.runs.records import a_call, said, write_record, write_run
from tests.view.helpers import viewing, words_of


async def id_of(record):
    return (await manage.runs(record)).summary.id


def numbers_listed(reply):
    return [int(each) for each in re.findall(r'">Call (\d+)</a>', reply.text)]


async def test_calls_are_filtered_and_sorted():
    def costing(usd):
        return (1, 1, 1, 1.0, usd)

    calls = [
        a_call(1, role="solver", label="7", paid=costing("9")),
        a_call(2, role="judge", label="7", paid=costing("10"), answered=5),
        a_call(3, role="judge", label="17", model="big", paid=costing(None), answered=20),
        a_call(4, label="Q-8", status="failed", error="LmError", paid=costing("0.5")),
    ]
    path = f"/runs/{await id_of(write_record(calls))}"
    async with viewing() as client:
        for query, numbers in {
            "role=judge": [2, 3],
            "role=default": [4],
            "model=big": [3],
            "status=failed": [4],
            "label=7": [1, 2],
            "label=q-": [4],
            "role=solver&model=big": [],
            "sort=cost": [2, 1, 4, 3],
            "sort=time&role=judge": [3, 2],
            "sort=latest": [4, 3, 2, 1],
        }.items():
            assert numbers_listed(await client.get(f"{path}?{query}")) == numbers, query


async def test_a_run_of_10000_calls_is_paged_under_a_megabyte():
    statuses = ["hit", "miss", "refreshed", "bypassed", "failed"]
    calls = [a_call(n, status=statuses[n % 5], model=f"model {n}") for n in range(10_000)]
    run_id = await id_of(write_record(calls))
    async with viewing() as client:
        reply = await client.get(f"/runs/{run_id}?page=200")
    assert numbers_listed(reply) == list(range(9_951, 10_001)) and len(reply.content) < 10**6


@pytest.mark.parametrize(
    ("path", "status", "says"),
    [
        ("/runs/0123456789ab", 404, "there is 1 run: 'eval'"),
        ("/runs/last", 404, "'last' is not the id of a run"),
        ("/entries?run=../a.jsonl", 404, "is not the id of a run"),
        ("/runs/{}/calls/0", 404, "there is no call 0: this run has 1"),
        ("/runs/{}/calls/1/text?part=9", 404, "there is no part 9"),
        ("/runs/{}?page=-1", 400, "give a number from 1 up"),
        ("/runs/{}?sort=size", 400, "give cost, time or latest"),
        ("/entries/xyz", 404, "'xyz' is not a key"),
        ("/compare", 400, "Pick two runs"),
        ("/compare?run={}", 400, "the oldest run"),
    ],
)
async def test_a_bad_address_says_what_is_wrong(path, status, says):
    run_id = await id_of(await write_run("eval", [said("Hello")]))
    async with viewing() as client:
        reply = await client.get(path.format(run_id))
    assert reply.status_code == status and says in words_of(reply)


async def test_a_record_that_cannot_be_read_is_named_beside_the_others():
    write_record([a_call()], "whole")
    write_record([a_call()]).write_text("not a record\n")
    async with viewing() as client:
        words = words_of(await client.get("/"))
    assert "whole" in words and "cannot be read" in words
