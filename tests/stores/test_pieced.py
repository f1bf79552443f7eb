"""JSON and Redis stores keep once what long requests share."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest

from lmcache import (
    CachedLm,
    CacheMissError,
    Image,
    LmCacheError,
    LmRequest,
    Message,
    manage,
    open_store,
)
from lmcache.cache.backend import backend_of
from lmcache.cache.entry import Masking
from lmcache.testing import ScriptedLm
from tests.helpers import ask, counting_lm, entry_for, keys_of
from tests.stores.conversations import Folder, Prefix, assert_whole, noise, put, turns


@pytest.fixture(params=["json", "redis"])
def place(request, tmp_path):
    if request.param == "json":
        return Folder(tmp_path / "shards")
    return Prefix(*map(request.getfixturevalue, ("redis_server", "redis_url")))


async def test_a_conversation_grows_with_what_is_new(place):
    store, entries = place.open(), turns(160, opening=0)
    await put(store, entries[:80])
    half = place.size()
    await put(store, entries[80:])
    assert place.size() < 2.3 * half < 3_500_000  # Whole, they are 14 MB, and 4 times the half.
    await assert_whole(place.open(), entries[::40] + entries[-1:])


async def test_an_image_that_every_turn_repeats_is_kept_once_and_every_turn_hits(place):
    image = Image(media_type="image/png", data=random.Random(0).randbytes(200_000))
    messages = [Message.user(image), *(Message.user(f"turn {n}") for n in range(45))]
    lm = CachedLm(counting_lm(), place.open(max_bytes=2**30 // 100))
    for status in ("miss", "hit"):
        for end in range(2, 47):
            result = await lm.complete(LmRequest(model="m", messages=messages[:end]))
            assert result.cache.status == status
    assert place.size() < 1_000_000


async def test_requests_that_share_nothing_are_soon_kept_whole_until_some_do(place):
    store = place.open()
    await put(store, [turns(1, topic)[0] for topic in range(16)])
    per_request = len(place.pieces()) / 16
    await put(store, [turns(1, topic)[0] for topic in range(16, 32)])
    assert len(place.pieces()) == (16 + 2) * per_request

    conversation = turns(30)
    await put(store, conversation[:20])
    before = place.size()
    await put(store, conversation[20:])
    assert place.size() - before < 150_000  # Whole, they are 650,000.
    await assert_whole(store, conversation)


async def test_an_answer_needs_no_piece_and_no_other_entry(place):
    store, entries = place.open(), turns(3)
    await put(store, entries)
    await store.delete(entries[0].key)
    await assert_whole(store, entries[1:])
    assert place.pieces()
    for name in place.pieces():
        place.lose(name)
    assert (await store.get(entries[1].key)).response.text == "answer 1"
    with pytest.raises(LmCacheError, match=r"piece \w+ of its request is missing"):
        await store.read(entries[1].key)
    assert len((await manage.verify(store)).damaged) == 2
    assert (await manage.copy(store, open_store("memory:"))).written == 2

    await put(store, turns(4)[3:])  # A later turn brings the pieces back.
    await assert_whole(store, entries[1:])


async def test_an_entry_in_pieces_keeps_its_masks(place):
    store, (entry,) = place.open(), turns(1, masks=Masking(names=("uuid",)))
    await put(store, [entry])
    assert place.pieces() and (await store.get(entry.key)).masks == entry.masks
    await assert_whole(store, [entry])


async def test_a_piece_goes_with_the_last_entry_that_needs_it(place):
    store, kept, going = place.open(), turns(3, "kept"), turns(3, "going")
    await put(store, kept)
    before = place.pieces()
    await put(store, going)
    assert place.pieces() > before
    await manage.remove(store, going[0].key, going[1].key)
    await assert_whole(store, going[2:])
    await store.delete(going[2].key)
    assert place.pieces() == before
    await manage.clear(store)
    assert place.contents() == {}


async def test_a_write_that_is_replaced_or_loses_leaves_no_piece(place):
    (first,), (second,) = turns(1, "first"), turns(1, "second")
    short = entry_for(ask(), key=first.key)
    async with place.open() as store:
        await put(store, [first, short])
        assert await store.put_if_absent(first.key, second.model_copy(update={"key": first.key}))
    assert len(place.contents()) == 1


async def test_without_keep_requests_no_piece_holds_a_word(place):
    await put(place.open(keep_requests=False), turns(2))
    assert place.size() < 5000


async def test_eviction_counts_a_shared_piece_once_and_says_how_many_went(place):
    store = place.open(max_bytes=150_000)
    entries = [entry for topic in range(10) for entry in turns(3, topic)]
    writes = [backend_of(store).write(each.key, each, replace=False).result() for each in entries]
    kept = set(await keys_of(store))
    assert 6 <= len(kept) < 20 and kept == {each.key for each in entries[-len(kept) :]}
    assert sum(written.evicted for written in writes) == len(entries) - len(kept)
    assert place.size() < 170_000
    await assert_whole(store, entries[-len(kept) :])


async def test_sizes_count_a_shared_piece_once(place):
    store = place.open()
    await put(store, turns(10))
    assert (await manage.stats(store)).total.bytes == pytest.approx(place.size(), rel=0.15)
    assert not (await manage.prune(store, max_bytes=place.size())).keys


async def test_a_copy_is_measured_as_it_will_be_stored(place):
    source, entries = open_store("memory:"), turns(20)  # Whole, they are 1 MB.
    await put(source, entries)
    with pytest.raises(LmCacheError, match="has room for"):
        await manage.copy(source, place.open(max_bytes=20_000))
    assert place.contents() == {}
    assert (await manage.copy(source, place.open(max_bytes=400_000))).written == 20
    await assert_whole(place.open(), entries)


async def test_a_miss_is_compared_with_a_request_in_pieces(place):
    opening = noise("opening", 50_000)
    await CachedLm(counting_lm(), place.open()).complete(ask(f"{opening} Grade it."))
    with pytest.raises(CacheMissError, match=r"messages\[0\].*Grade it!"):
        await CachedLm(ScriptedLm([]), place.open(), "cache-only").complete(
            ask(f"{opening} Grade it!")
        )


async def test_writers_and_deleters_of_the_same_pieces_tear_nothing(place):
    entries = turns(4, created_at=datetime.now(UTC) - timedelta(days=1))

    async def churn(entry):
        store = place.open()
        for _ in range(10):
            await store.put(entry.key, entry)
            await store.delete(entry.key)
        await store.put(entry.key, entry)

    await asyncio.gather(*map(churn, entries))
    await assert_whole(place.open(), entries)
