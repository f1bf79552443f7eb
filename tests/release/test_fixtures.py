"""What was stored in a released format opens whole, and its keys still hit."""

import json
import shutil

import pytest

from lmcache import manage
from lmcache.support import jsontext
from lmcache.testing import ScriptedLm
from tests.helpers import keys_of
from tests.release import program
from tests.release.opening import opened
from tests.release.record import FIXTURES, upstream


@pytest.fixture(params=sorted(path.name for path in FIXTURES.iterdir()))
def folder(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / "fixture")


@pytest.fixture(params=["cache.sqlite", "shards", "export.jsonl", "redis.json"])
async def released(request, folder):
    async with opened(folder / request.param, request) as store:
        yield store


@pytest.mark.parametrize("masks", ["", "uuid,tmp,cwd,date,timestamp,re:[A-Za-z]{2,}"])
async def test_a_released_store_opens_whole_and_hits(released, folder, masks, monkeypatch):
    monkeypatch.setenv("LMCACHE_MASKS", masks)
    seen = await program.run(released, "cache-only")
    assert seen == json.loads((folder / "answers.json").read_bytes())

    written = [jsontext.load(path.read_bytes()) for path in folder.glob("shards/*/*.json")]
    assert sorted(await keys_of(released)) == sorted(each["key"] for each in written)
    assert len(written) == len(seen)
    for document in written:
        entry = jsontext.load((await released.read(document["key"])).to_bytes())
        assert {name: entry[name] for name in document} == document


async def test_a_released_store_can_still_be_written(released):
    before = await keys_of(released)

    def answering(adapter):
        return ScriptedLm(lambda request: '{"correct": false}', fingerprint=adapter.fingerprint())

    await program.run(released, "refresh", answering, upstream)
    assert sorted(await keys_of(released)) == sorted(before)
    assert (await program.run(released, "cache-only"))["parsed"] == "False"
    assert not (await manage.verify(released)).damaged
