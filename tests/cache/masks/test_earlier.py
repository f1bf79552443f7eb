"""Once a mask is chosen, what was stored without it hits."""

import asyncio
from uuid import uuid4

import pytest

from lmcache import CachedLm, CacheMissError, InMemoryLmCache, Message
from lmcache.testing import ScriptedLm
from tests.cache.masks.test_calls import A, B, C, cached, echoing, said
from tests.helpers import ask, keys_of


def nobody():
    return ScriptedLm([])


async def test_an_answer_that_was_stored_before_the_mask_hits_and_is_copied_once(store):
    await said(CachedLm(echoing(), store), f"Run {A}")
    (original,) = await keys_of(store)
    lm = cached(nobody(), store)
    assert [await said(lm, f"Run {each}") for each in (B, C)] == [f"1: {B}", f"1: {C}"]
    copy = await store.read(lm.key_for(ask(f"Run {A}")))
    assert copy.created_at == (await store.read(original)).created_at
    assert len(await keys_of(store)) == 2


@pytest.mark.parametrize("policy", ["cache-only", "read-only"])
async def test_a_policy_that_does_not_write_copies_nothing(policy):
    store = InMemoryLmCache()
    first = await CachedLm(echoing(), store).complete(ask(A))
    again = await cached(nobody(), store).complete(ask(B), policy)
    assert (again.value.text, again.cache.key) == (f"1: {B}", first.cache.key)
    assert await keys_of(store) == [first.cache.key]


async def test_so_does_one_that_was_stored_under_fewer_masks():
    store = InMemoryLmCache()
    await said(cached(echoing(), store), f"2026-03-09 {A}")
    assert (
        await said(cached(nobody(), store, masks=["uuid", "date"]), f"2026-04-01 {B}") == f"1: {B}"
    )


async def test_the_newest_is_taken_and_no_two_repeats_get_the_same():
    store, plain = InMemoryLmCache(), echoing()
    for each in (A, B):
        await said(CachedLm(plain, store), each)

    async def numbers(count):
        lm = cached(plain, store, repeats="distinct")
        answers = await asyncio.gather(*(said(lm, str(uuid4())) for _ in range(count)))
        return [each[0] for each in answers]

    assert [await numbers(count) for count in (1, 3, 3)] == [
        ["2"],
        ["2", "1", "3"],
        ["2", "1", "3"],
    ]


@pytest.mark.parametrize(
    ("prompt", "fields", "options"),
    [
        (f"Run {B}!", {}, {}),
        (f"Run {B}", {"model": "other"}, {}),
        (f"Run {B}", {"sample": 1}, {}),
        (f"Run {B}", {}, {"namespace": "other"}),
        (f"Run {B}", {}, {"accept": lambda answer: False}),
    ],
)
async def test_one_that_differs_in_anything_else_is_not_taken(prompt, fields, options):
    store = InMemoryLmCache()
    await said(CachedLm(echoing(), store), f"Run {A}")
    with pytest.raises(CacheMissError):
        await cached(nobody(), store, **options).complete(ask(prompt, **fields), "cache-only")


async def test_requests_that_differ_in_a_secret_do_not_become_one_by_its_digest():
    def request(password):
        return ask(messages=[Message.user(f"{'a' * 32} at https://ann:{password}@db.test/")])

    store = InMemoryLmCache()
    await CachedLm(ScriptedLm(["Yes"]), store).complete(request("first"))
    with pytest.raises(CacheMissError):
        lm = cached(nobody(), store, masks=["re:[0-9a-f]{32}"])
        await lm.complete(request("second"), "cache-only")


async def test_one_run_with_cwd_in_the_recording_clone_carries_answers_to_others(
    tmp_path, monkeypatch
):
    store, one, other = InMemoryLmCache(), tmp_path / "one", tmp_path / "other"
    for clone in (one, other):
        (clone / ".git").mkdir(parents=True)
    await said(CachedLm(echoing(), store), f"Read {one}/a.py")
    for clone in (one, other):
        monkeypatch.chdir(clone)
        lm = cached(nobody(), store, masks=["cwd"])
        assert await said(lm, f"Read {clone}/a.py") == f"1: {clone}/a.py"
