import io
import json
import os
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from lmcache import (
    CachedLm,
    Cost,
    Image,
    InMemoryLmCache,
    JsonShardLmCache,
    LmCacheError,
    LmResponse,
    Message,
    SqliteLmCache,
    manage,
    open_store,
)
from tests.helpers import ask, counting_lm, entry_for, files_under, keys_of, stored_bytes
from tests.manage.helpers import (
    DAY,
    aged,
    contents,
    damage,
    is_redis,
    make_newer,
    prompts_in,
    put,
    sql,
)

FILE = Path("export.jsonl")


def varied():
    odd = "line\r\nbreaks \u2028\x85\x0c \x00 \ud800 \ud83d\ude00 😀 \ufeff"
    floats = LmResponse(assistant=Message.assistant(odd), extra={"p": [float("nan"), -0.0, 1e-320]})
    picture = Message.user("see", Image(data=b"\x89PNG\xff", media_type="image/png"))
    abroad = datetime(2020, 1, 2, 3, 4, 5, 678901, timezone(timedelta(hours=5, minutes=30)))
    return [
        aged("old", 400, role="judge", namespace=odd, cost=Cost(llm_calls=3, usd="0.000000123")),
        entry_for(ask(odd), response=floats, created_at=abroad),
        entry_for(ask(messages=[picture]), format="fallback", ttl=timedelta(days=9, seconds=0.25)),
        aged("no request").model_copy(update={"request": None}),
    ]


async def holding(*entries):
    store = InMemoryLmCache()
    await put(store, *entries)
    return store


async def exported(*entries):
    await manage.export_entries(await holding(*entries), FILE)
    return FILE.read_bytes()


async def test_a_copy_into_and_out_of_any_store_is_lossless(store):
    source, back = await holding(*varied()), InMemoryLmCache(ttl=DAY)
    assert (await manage.copy(source, store)).written == 4
    await manage.copy(store, back)
    assert await contents(source) == await contents(store) == await contents(back)


async def test_an_export_is_one_entry_a_line_and_imports_losslessly(store):
    source = await holding(*varied())
    await manage.export_entries(source, FILE)
    assert (await manage.import_entries(store, FILE)).written == 4
    again = io.BytesIO()
    assert (await manage.export_entries(store, again)).written == 4
    assert sorted(again.getvalue().splitlines()) == sorted((await contents(source)).values())


async def test_a_line_of_the_first_release_still_imports_and_hits(store):
    page = (Path(__file__).parents[2] / "specs/export.md").read_text(encoding="utf-8")
    line = next(line for line in page.splitlines() if line.startswith('{"version"'))
    await manage.import_entries(store, io.BytesIO(line.encode()))
    assert (await CachedLm(counting_lm(), store, "cache-only").complete(ask())).value.text == "391"


async def test_a_transfer_is_safe_to_repeat_and_resumes(store):
    source = await holding(*(aged(str(n)) for n in range(260)))

    def stop(done, total):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        await manage.copy(source, store, progress=stop)
    seen, early = [], len(await keys_of(store))
    done = await manage.copy(source, store, progress=lambda *counts: seen.append(counts))
    assert 0 < early < 260 and (done.present, done.written) == (early, 260 - early)
    assert seen[-1] == (260, 260) and await contents(store) == await contents(source)


async def test_the_targets_own_answer_stays_unless_it_is_to_be_replaced(store):
    (own,) = await put(store, aged("q", 1, "own"))
    source = await holding(aged("q", 0, "theirs"))
    assert (await manage.copy(source, store)).conflicts == 1
    assert await store.read(own.key) == own
    assert (await manage.copy(source, store, replace=True)).written == 1
    assert await contents(store) == await contents(source)


async def test_a_live_answer_replaces_an_expired_one_and_never_the_reverse(store):
    live, expired = aged("q", 9, "live"), aged("q", 2, "expired", ttl=DAY)
    first = await manage.copy(await holding(expired), store)
    assert (first.written, first.expired) == ((0, 1) if is_redis(store) else (1, 0))
    assert (await manage.copy(await holding(live), store)).written == 1
    assert (await manage.copy(await holding(expired), store, replace=True)).expired == 1
    assert await store.read(live.key) == live


async def test_a_copy_heals_a_damaged_entry_and_leaves_a_newer_one():
    store = JsonShardLmCache("shards")
    bad, newer = await put(store, aged("a"), aged("b"))
    damage(store, bad.key)
    make_newer(store, newer)
    done = await manage.copy(await holding(bad, newer), store, replace=True)
    assert (done.written, list(done.faults)) == (1, [newer.key])
    assert await store.read(bad.key) == bad and (await manage.verify(store)).newer


async def test_a_damaged_entry_is_named_and_the_rest_are_moved(store):
    _, bad = await put(store, aged("good"), aged("bad"))
    damage(store, bad.key)
    target = InMemoryLmCache()
    for done in (await manage.export_entries(store, FILE), await manage.copy(store, target)):
        assert (done.written, list(done.faults)) == (1, [bad.key])
    assert await prompts_in(target) == ["good"]


async def test_an_answer_is_saved_even_if_its_request_is_damaged():
    store, target = SqliteLmCache("cache.sqlite"), InMemoryLmCache()
    (entry,) = await put(store, aged("a"))
    sql(store, "DELETE FROM texts")
    assert "its answer was saved" in (await manage.copy(store, target)).faults[entry.key]
    assert (await target.get(entry.key)).response == entry.response


@pytest.mark.parametrize("bulk", ["prompt", "answer"])
@pytest.mark.parametrize("name", ["memory:", "cache.sqlite", "shards", "redis"])
async def test_a_target_that_is_too_small_refuses_and_evicts_nothing(name, bulk, request):
    place = request.getfixturevalue("redis_url") if name == "redis" else name
    target = open_store(place, max_bytes=200_000)
    await put(target, aged("own", 9))
    noise = [{"prompt": str(n), bulk: os.urandom(20_000).hex()} for n in range(20)]
    with pytest.raises(LmCacheError, match="room"):
        await manage.copy(await holding(*(aged(**each) for each in noise)), target)
    assert (await prompts_in(target))[-1] == "own"
    assert (await manage.stats(target)).total.bytes <= 200_000


async def test_a_target_that_keeps_no_requests_is_given_none(tmp_path):
    async with SqliteLmCache("cache.sqlite", keep_requests=False) as target:
        assert (await manage.copy(await holding(aged("private words")), target)).written == 1
    assert b"private words" not in stored_bytes(tmp_path)


async def test_a_store_is_not_copied_onto_itself():
    with pytest.raises(ValueError, match="both the source and the target"):
        await manage.copy(open_store("a.sqlite"), open_store("./b/../a.sqlite"))


@pytest.mark.parametrize(
    "saved",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: b"\n" + data.replace(b"\n", b"\n \t\n\n"),
        lambda data: data.rstrip(),
        lambda data: 2 * (b"\xef\xbb\xbf" + data),
        lambda data: 2 * (b"\xef\xbb\xbf\r\n" + data),
    ],
    ids=["crlf", "bom", "blank lines", "no last newline", "joined", "joined and blank"],
)
async def test_a_file_as_people_save_it_gives_the_same_entries(saved):
    entries, store = varied(), InMemoryLmCache()
    FILE.write_bytes(saved(await exported(*entries)))
    assert (await manage.import_entries(store, FILE)).written == 4
    assert await contents(store) == await contents(await holding(*entries))


def changed(**fields):
    return json.dumps(json.loads(aged("q").to_bytes()) | fields).encode()


BROKEN = {
    "not JSON": b'{"version":1,"key"',
    "entry: Input should be": b"[1]",
    "key: String should match": changed(key="../../x"),
    "created_at: Input should have timezone": changed(created_at="2026-01-01T00:00:00"),
    "colour: Extra inputs": changed(colour="red"),
    "upgrade lmcache": changed(version=2),
    "nests too deeply": b"[" * 100_000,
}


@pytest.mark.parametrize("complaint", BROKEN)
async def test_a_broken_line_is_named_and_nothing_is_written(complaint, tmp_path):
    FILE.write_bytes(await exported(aged("a"), aged("b")) + b"\n" + BROKEN[complaint])
    with pytest.raises(ValueError, match=f"line 4 of export.jsonl.*{complaint}"):
        await manage.import_entries(open_store("new/cache.sqlite"), FILE)
    assert os.listdir(tmp_path) == [FILE.name]


async def test_an_export_replaces_only_an_export_and_only_when_it_is_whole(tmp_path):
    async with SqliteLmCache("cache.sqlite") as store:
        await put(store, aged("a"))
    await exported(aged("earlier"))
    (tmp_path / "app.js.map").write_text('{"version":3,"sources":[]}')
    before = files_under(tmp_path)

    def stop(done, total):
        raise InterruptedError

    async with store:
        for other in ("cache.sqlite", "app.js.map"):
            with pytest.raises(ValueError, match="is not an export"):
                await manage.export_entries(store, other)
        with pytest.raises(ValueError, match="the store is empty"):
            await manage.export_entries(InMemoryLmCache(), FILE)
        with pytest.raises(InterruptedError):
            await manage.export_entries(store, FILE, progress=stop)
    assert files_under(tmp_path) == before
    await manage.export_entries(store, FILE)
    assert b"earlier" not in FILE.read_bytes()
    assert os.name == "nt" or FILE.stat().st_mode & 0o077 == 0
