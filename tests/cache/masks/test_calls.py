"""Masks with the policies, samples, merging and stores."""

import asyncio
import json

import pytest
from pydantic import BaseModel

from lmcache import (
    CachedLm,
    CacheMissError,
    InMemoryLmCache,
    JsonShardLmCache,
    LmCacheEntry,
    Message,
    Opaque,
    ProviderHints,
    Role,
    Runtime,
    Tool,
)
from lmcache.testing import ScriptedLm
from tests.helpers import DictStore, ask, counting_lm, keys_of, stored_bytes

A = "f76b59cc-0c72-4122-9af4-f4eb74e9d8b1"
B = "50ef6520-0623-416e-afc0-730ec469c187"
C = "8d2f8c4b-6a0f-4a02-9b7f-e4d270e26702"


def echoing(form=str):
    """Answers "N: " and the prompt's last word."""
    lm = ScriptedLm(
        lambda asked: f"{len(lm.requests)}: {form(asked.messages[-1].text.split()[-1])}"
    )
    return lm


def cached(inner, store=None, **options):
    return CachedLm(inner, store or InMemoryLmCache(), **{"masks": ["uuid"], **options})


async def said(lm, prompt, policy=None):
    return (await lm.complete(ask(prompt), policy)).value.text


async def test_the_provider_is_sent_the_real_text_and_a_hit_has_todays_in_every_store(store):
    lm = cached(inner := echoing(), store)
    assert [await said(lm, f"Run {each}") for each in (A, B)] == [f"1: {A}", f"1: {B}"]
    assert inner.requests == [ask(f"Run {A}")]
    (key,) = await keys_of(store)
    entry = await store.read(key)
    assert (entry.version, entry.masks.names, key) == (2, ("uuid",), lm.key_for(ask(f"Run {C}")))
    assert LmCacheEntry.from_bytes(entry.to_bytes()) == entry


def test_which_values_are_equal_counts_except_for_timestamps():
    key = cached(counting_lm(), masks=["uuid", "timestamp"]).key_for
    assert key(ask(f"{A} {A}")) == key(ask(f"{B} {B}")) != key(ask(f"{A} {B}"))
    assert key(ask("Mar  9 10:00, Mar  9 10:00")) == key(ask("Mar  9 10:59, Mar  9 11:00"))


def test_a_value_is_masked_wherever_else_it_stands_if_it_has_six_characters():
    def key(code):
        tool = Tool(name=f"submit_{code}", description=f"For {code}.")
        turns = [Message.system(f"[{code}]"), Message.user(f"The code is {code}")]
        return lm.key_for(ask(messages=turns, tools=[tool]))

    lm = cached(counting_lm(), masks=[r"re:code is (\w+)"])
    assert key("ab12cd") == key("zz99yy88")
    assert key("ab12c") != key("zz99y")


def test_a_request_that_no_mask_matches_has_the_key_that_it_always_had():
    masked = cached(counting_lm(), masks=["uuid", "date"]).key_for
    plain = CachedLm(counting_lm(), InMemoryLmCache()).key_for
    signed = Opaque(provider="p", data={"text": A})
    for request in (
        ask("Hi \0"),
        ask(model="gpt-4o-2024-08-06"),
        ask(provider_hints=ProviderHints(prompt_cache_key=A)),
        ask(messages=[Message.assistant(signed), Message.user("Go on")]),
    ):
        assert masked(request) == plain(request)
    assert masked(ask(A)) == cached(counting_lm()).key_for(ask(A)) != plain(ask(A))


async def test_the_exact_key_is_tried_first():
    store, inner = InMemoryLmCache(), echoing()
    masked, plain = cached(inner, store), CachedLm(inner, store)
    assert (await said(masked, A), await said(plain, B)) == (f"1: {A}", f"2: {B}")
    assert (await said(masked, B), await said(masked, C)) == (f"2: {B}", f"1: {C}")


async def test_each_repeat_that_was_stored_under_an_exact_key_still_hits():
    store, prompts = InMemoryLmCache(), [A, B, A]
    plain = CachedLm(echoing(), store, repeats="distinct")
    first = [await said(plain, each) for each in prompts]
    masked = cached(ScriptedLm([]), store, repeats="distinct")
    assert [await said(masked, each) for each in prompts] == first
    with pytest.raises(CacheMissError):  # A further repeat gets none of theirs.
        await said(masked, C, "cache-only")


async def test_a_refresh_replaces_what_is_under_the_exact_key_too():
    store, inner = InMemoryLmCache(), echoing()
    masked, plain = cached(inner, store), CachedLm(inner, store)
    await said(plain, A)
    await said(masked, A, "refresh")
    assert [await said(masked, A), await said(plain, A)] == [f"2: {A}"] * 2
    assert await said(masked, B) == f"2: {B}"


async def test_an_answer_that_cannot_be_rewritten_is_a_miss_and_neither_answer_is_lost():
    lm = cached(inner := echoing(str.upper))
    answers = [await said(lm, each) for each in (A, B, A, B)]
    assert (answers, len(inner.requests)) == ([f"1: {A.upper()}", f"2: {B.upper()}"] * 2, 2)
    with pytest.raises(CacheMissError, match="cannot be given this call's masked values"):
        await said(lm, C, "cache-only")


async def test_calls_in_flight_that_differ_only_in_masked_values_pay_once():
    async def answer(request):
        await asyncio.sleep(0.01)
        return request.messages[0].text

    lm = cached(inner := ScriptedLm(answer))
    assert await asyncio.gather(*(said(lm, each) for each in (A, B, C))) == [A, B, C]
    assert len(inner.requests) == 1


async def test_those_that_the_leaders_answer_does_not_fit_go_live_side_by_side():
    both = asyncio.Barrier(2)

    async def answer(request):
        await (both.wait() if len(inner.requests) > 1 else asyncio.sleep(0.01))
        return request.messages[0].text.upper()

    lm = cached(inner := ScriptedLm(answer))
    async with asyncio.timeout(30):
        answers = await asyncio.gather(*(said(lm, each) for each in (A, B, C)))
    assert answers == [await said(lm, each, "cache-only") for each in (A, B, C)]
    assert answers == [A.upper(), B.upper(), C.upper()]


async def test_accept_and_parse_see_todays_values():
    class Job(BaseModel):
        id: str

    store = InMemoryLmCache()
    await said(cached(echoing(), store), A)
    assert await said(cached(ScriptedLm([]), store, accept=lambda r: B in r.text), B) == f"1: {B}"
    role = Role(ScriptedLm([json.dumps({"id": A})]), "m")
    async with Runtime({"r": role}, store=store, masks=["uuid"]) as run:
        assert [(await run["r"].parse(each, Job)).value.id for each in (A, B)] == [A, B]


async def test_an_entry_whose_store_has_dropped_its_masks_is_not_served():
    class Forgetful(DictStore):
        async def put(self, key, entry):
            self.entries[key] = entry.model_copy(update={"masks": None})

    lm = cached(echoing(), Forgetful())
    assert [await said(lm, each) for each in (A, B)] == [f"1: {A}", f"2: {B}"]


async def test_a_store_that_keeps_no_requests_has_no_value_that_the_answer_lacks(tmp_path):
    store = JsonShardLmCache(tmp_path / "shards", keep_requests=False)
    lm = cached(echoing(), store, masks=["uuid", "cwd"])
    await said(lm, f"{tmp_path} {C} {A}")
    assert await said(lm, f"{tmp_path} {A} {B}") == f"1: {B}"
    stored = stored_bytes(tmp_path / "shards").decode()
    assert (A in stored, C in stored, str(tmp_path) in stored) == (True, False, False)
