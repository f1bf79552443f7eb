"""Released masked entries, pieces, run records and exported runs open whole, and replay."""

import json
import shutil

import pytest

from lmcache import manage
from tests.helpers import keys_of
from tests.release import agent_program
from tests.release.opening import opened
from tests.release.record import FIXTURES


@pytest.fixture(params=sorted(path.parent.name for path in FIXTURES.glob("*/agent")))
def folder(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param / "agent", tmp_path / "fixture")


@pytest.fixture
def expected(folder):
    return json.loads((folder / "answers.json").read_bytes())


@pytest.fixture(params=["run/lm-cache.sqlite", "shards", "export.jsonl", "redis.json"])
async def released(request, folder):
    async with opened(folder / request.param, request, has_redis_dumps=True) as store:
        yield store


async def test_a_released_agents_store_opens_whole_and_hits(released, expected):
    assert await agent_program.converse(store=released, policy="cache-only") == expected["said"]
    texts = list(reversed(expected["vectors"]))
    posted = agent_program.post(released, "cache-only", expected["requests"], texts)
    assert posted == (expected["replies"], expected["vectors"])

    entries = [await released.read(key) for key in await keys_of(released)]
    assert len(entries) == expected["entries"]
    longest = max((entry.request.get("messages", ()) for entry in entries), key=len)
    assert [turn["content"] for turn in longest[::2]] == agent_program.PAGES


@pytest.mark.parametrize("run", ["run", "baseline.jsonl"])
async def test_a_released_run_is_listed_and_replays(folder, expected, run):
    recorded = await manage.runs(folder / run)
    assert recorded.summary.name == "baseline"
    assert [call.status for call in recorded.calls] == ["miss"] * 8 + ["failed"]
    assert [call.label for call in recorded.calls[:3]] == ["start", "start", None]
    assert await agent_program.converse(replay=folder / run) == expected["said"]
