import logging
from decimal import Decimal

import pytest

import lmcache
from lmcache import (
    CachedLm,
    CacheMissError,
    Cost,
    InMemoryLmCache,
    LmCacheFailure,
    LmCachePolicy,
    LmError,
    LmProviderError,
    LmResponse,
    Message,
    TokenUsage,
)
from lmcache.testing import ScriptedLm
from tests.helpers import DictStore, ask, counting_lm, entry_for, keys_of


async def by_complete(lm, request, policy=None):
    return await lm.complete(request, policy)


async def by_complete_sync(lm, request, policy=None):
    return lm.complete_sync(request, policy)


async def by_stream(lm, request, policy=None):
    return [event async for event in lm.stream(request, policy)][-1].metered


@pytest.fixture(params=[by_complete, by_complete_sync, by_stream])
def call(request):
    """Each way of calling: the laws are the same for all."""
    return request.param


async def stored_text(store, lm, request):
    entry = await store.get(lm.key_for(request))
    return entry and entry.response.text


@pytest.mark.parametrize(
    ("policy", "before", "answer", "status", "after"),
    [
        ("never", None, "live", "bypassed", None),
        ("never", "old", "live", "bypassed", "old"),
        ("read-write", None, "live", "miss", "live"),
        ("read-write", "old", "old", "hit", "old"),
        ("read-only", None, "live", "miss", None),
        ("read-only", "old", "old", "hit", "old"),
        ("cache-only", "old", "old", "hit", "old"),
        ("refresh", None, "live", "refreshed", "live"),
        ("refresh", "old", "live", "refreshed", "live"),
    ],
)
async def test_the_policy_table(store, call, policy, before, answer, status, after):
    inner = ScriptedLm(["live"])
    lm = CachedLm(inner, store, policy)
    if before:
        await store.put(lm.key_for(ask()), entry_for(ask(), before))
    result = await call(lm, ask())
    assert (result.value.text, result.cache.status) == (answer, status)
    assert len(inner.requests) == result.cost.llm_calls == (answer == "live")
    assert await stored_text(store, lm, ask()) == after


async def test_cache_only_fails_on_a_miss_and_calls_nothing(store, call):
    inner = counting_lm()
    lm = CachedLm(inner, store, "cache-only")
    with pytest.raises(CacheMissError, match="policy cache-only") as raised:
        await call(lm, ask())
    assert isinstance(raised.value, LmError) and raised.value.key == lm.key_for(ask())
    assert inner.requests == [] and await keys_of(store) == []


async def test_never_computes_no_key_and_touches_no_store(call, monkeypatch):
    monkeypatch.delattr("lmcache.cache.lm_question.draft_for_request")
    result = await call(CachedLm(counting_lm(), BrokenStore(), "never", on_error="raise"), ask())
    assert (result.cache.key, result.cache.reason) == (None, "policy never")


async def test_a_failed_refresh_leaves_the_old_entry(store, call):
    lm = CachedLm(ScriptedLm(["old", LmProviderError("down")]), store)
    await call(lm, ask())
    with pytest.raises(LmProviderError):
        await call(lm, ask(), "refresh")
    assert (await call(lm, ask())).value.text == "old"


async def test_a_calls_own_policy_beats_a_scopes_which_beats_the_objects(call):
    lm = CachedLm(counting_lm(), InMemoryLmCache(), "never")
    with lmcache.scope(policy="read-write"):
        statuses = [(await call(lm, ask(), each)).cache.status for each in (None, "refresh", None)]
    assert statuses == ["miss", "refreshed", "hit"]
    assert (await call(lm, ask())).cache.status == "bypassed"


@pytest.mark.parametrize(
    "text", ["ReadWrite", "read-write", "READ_WRITE", "read_write", "readwrite"]
)
def test_a_policy_is_read_in_any_usual_spelling(text):
    assert LmCachePolicy(text) is LmCachePolicy.READ_WRITE


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "readwrit"}, "'readwrit'; use one of never, read-write, read-only"),
        ({"on_error": "ignore"}, 'on_error is .ignore.; use "warn" or "raise"'),
        ({"repeats": True}, 'repeats is True; use "same" or "distinct"'),
        ({"namespace": 7}, "namespace is 7"),
        ({"store": "cache.sqlite"}, r"a str is not a store; pass open_store\("),
        ({"store": InMemoryLmCache}, "is not a store"),
        ({"inner": print}, "is not an Lm"),
        ({"accept": by_complete}, "accept must be a plain function"),
    ],
)
def test_a_bad_argument_names_the_value_and_the_fix(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        CachedLm(**{"inner": counting_lm(), "store": InMemoryLmCache(), **options})


async def test_a_prompt_that_is_not_a_request_is_an_error(call):
    with pytest.raises(TypeError, match="the request is a str; give an LmRequest"):
        await call(CachedLm(counting_lm(), InMemoryLmCache()), "hello")


async def test_a_hit_is_free_and_equal_to_the_original_usage_included(store, call):
    response = LmResponse(assistant=Message.assistant("a"), usage=TokenUsage(output_tokens=100))
    inner = ScriptedLm([response], usd="0.25")
    lm = CachedLm(inner, store)
    miss, hit, _ = [await call(lm, ask()) for _ in range(3)]
    assert hit.value == miss.value == response
    assert (hit.cost, hit.cache.saved, hit.cache.key) == (Cost.zero(), miss.cost, miss.cache.key)
    total = lm.report().total
    assert (total.misses, total.spent.output_tokens, total.spent.usd) == (1, 100, Decimal("0.25"))
    assert (total.hits, total.saved.output_tokens, total.saved.usd) == (2, 200, Decimal("0.50"))


async def test_a_bare_provider_has_no_cache_outcome():
    assert (await counting_lm().complete(ask())).cache is None


def test_it_stands_for_its_inner_lm():
    inner, store = counting_lm(id="p", fingerprint="p/1"), InMemoryLmCache()
    lm = CachedLm(inner, store)
    assert (lm.id(), lm.fingerprint(), lm.inner, lm.store) == ("p", "p/1", inner, store)


async def test_key_for_is_a_dry_run(store):
    lm = CachedLm(counting_lm(), store, namespace="n", repeats="distinct")
    for _ in range(2):
        assert lm.key_for(ask()) == lm.key_for(ask()) == (await lm.complete(ask())).cache.key
    assert len(lm.inner.requests) == 2


async def test_all_ways_of_calling_share_one_entry(store):
    lm = CachedLm(counting_lm(), store)
    results = [await call(lm, ask()) for call in (by_stream, by_complete_sync, by_complete)]
    assert [result.cache.status for result in results] == ["miss", "hit", "hit"]


async def test_a_chat_that_feeds_replies_back_replays(store):
    async def chat(lm):
        messages = []
        for turn in range(3):
            messages.append(Message.user(f"turn {turn}"))
            messages.append((await lm.complete(ask(messages=messages))).value.assistant)
        return messages

    recorded = await chat(CachedLm(counting_lm(), store))
    assert await chat(CachedLm(ScriptedLm([]), store, "cache-only")) == recorded


async def test_namespaces_and_fingerprints_never_share_an_answer(store):
    def lm(answer, fingerprint, namespace):
        return CachedLm(ScriptedLm([answer], fingerprint=fingerprint), store, namespace=namespace)

    asked = [lm("1", "a", ""), lm("2", "b", ""), lm("3", "a", "tenant"), lm("4", "a", "")]
    assert [(await each.complete(ask())).value.text for each in asked] == ["1", "2", "3", "1"]


async def test_provider_errors_are_never_stored(store, call):
    errors = [LmProviderError("no", status=status) for status in (401, 429, 500, 200)]
    lm = CachedLm(ScriptedLm([*errors, "at last"]), store)
    for error in errors:
        with pytest.raises(LmProviderError) as raised:
            await call(lm, ask())
        assert raised.value is error and await keys_of(store) == []
    assert (await call(lm, ask())).value.text == "at last"
    assert lm.report().total.failed == 4


@pytest.mark.parametrize("finish_reason", ["length", "refusal", "a provider's own word"])
async def test_any_finished_answer_is_stored_with_its_finish_reason(store, call, finish_reason):
    response = LmResponse(assistant=Message.assistant(""), finish_reason=finish_reason)
    lm = CachedLm(ScriptedLm([response]), store)
    assert [(await call(lm, ask())).value for _ in range(2)] == [response, response]


async def test_an_answer_that_is_not_accepted_is_returned_and_not_stored(store, call):
    lm = CachedLm(ScriptedLm(["bad", "good"]), store, accept=lambda r: r.text == "good")
    results = [await call(lm, ask()) for _ in range(3)]
    assert [(each.value.text, each.cache.status, each.cache.reason) for each in results] == [
        ("bad", "miss", "not accepted"),
        ("good", "miss", None),
        ("good", "hit", None),
    ]


async def test_a_stored_answer_that_is_not_accepted_is_a_miss(store, call):
    await call(CachedLm(ScriptedLm(["bad"]), store), ask())
    lm = CachedLm(ScriptedLm(["good"]), store, accept=lambda r: r.text == "good")
    with pytest.raises(CacheMissError, match="was not accepted"):
        await call(lm, ask(), "cache-only")
    assert [(await call(lm, ask())).value.text for _ in range(2)] == ["good", "good"]


async def test_an_accept_that_raises_does_not_cost_the_answer(call):
    lm = CachedLm(ScriptedLm(["not a number"]), InMemoryLmCache(), accept=lambda r: int(r.text))
    result = await call(lm, ask())
    assert (result.value.text, result.cache.reason) == ("not a number", "not accepted")


class BrokenStore(DictStore):
    def __init__(self, broken=("get", "put")):
        super().__init__()
        self.broken = broken

    async def get(self, key):
        if "get" in self.broken:
            raise OSError("cannot read")
        return await super().get(key)

    async def put(self, key, entry):
        if "put" in self.broken:
            raise OSError("cannot write")
        await super().put(key, entry)


async def test_a_store_fault_is_counted_and_logged_once_and_the_answer_returned(call, caplog):
    lm = CachedLm(counting_lm(), BrokenStore())
    results = [await call(lm, ask(str(n))) for n in range(20)]
    assert [each.value.text for each in results] == [f"answer {n}" for n in range(1, 21)]
    assert {each.cache.reason for each in results} == {"store fault"}
    assert lm.report().total.store_faults == 40
    assert [(each.levelno, "cannot read" in each.message) for each in caplog.records] == [
        (logging.WARNING, True)
    ]


async def test_with_raise_a_failed_read_fails_before_paying(call):
    lm = CachedLm(counting_lm(), BrokenStore(["get"]), on_error="raise")
    with pytest.raises(LmCacheFailure, match="cannot read") as raised:
        await call(lm, ask())
    assert raised.value.result is None and lm.inner.requests == []


async def test_with_raise_a_failed_write_carries_the_paid_answer(call):
    lm = CachedLm(counting_lm(), BrokenStore(["put"]), on_error="raise")
    with pytest.raises(LmCacheFailure, match="cannot write") as raised:
        await call(lm, ask())
    assert (raised.value.result.value.text, raised.value.result.cost.llm_calls) == ("answer 1", 1)


async def test_cache_only_always_raises_a_store_fault(call):
    with pytest.raises(LmCacheFailure, match="cannot read"):
        await call(CachedLm(counting_lm(), BrokenStore(), "cache-only"), ask())


async def test_a_store_that_returns_something_else_is_a_fault(call):
    lm = CachedLm(counting_lm(), DictStore())
    lm.store.entries[lm.key_for(ask())] = "not an entry"
    assert (await call(lm, ask())).value.text == "answer 1"
    assert lm.report().total.store_faults == 1


async def test_a_subclass_of_a_store_is_not_bypassed(call):
    seen = []

    class Audited(InMemoryLmCache):
        async def get(self, key):
            seen.append("get")
            return await super().get(key)

        async def put(self, key, entry):
            seen.append("put")
            await super().put(key, entry)

    lm = CachedLm(counting_lm(), Audited())
    await call(lm, ask())
    assert (await call(lm, ask())).cache.status == "hit"
    assert seen[-2:] == ["put", "get"]


def test_complete_sync_needs_no_event_loop(store):
    lm = CachedLm(counting_lm(), store)
    assert [lm.complete_sync(ask()).cache.status for _ in range(2)] == ["miss", "hit"]
