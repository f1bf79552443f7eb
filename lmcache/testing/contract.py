"""The contract of a store, as tests. It needs pytest, and no plugin."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import pytest

from lmcache.cache.cached_lm import CachedLm
from lmcache.cache.entry import HttpResponse, LmCacheEntry
from lmcache.cache.keys.key import LmCacheKey
from lmcache.cache.store import CoordinatedStore, LmCacheStore, ManagedStore
from lmcache.lm.cost import Cost
from lmcache.lm.messages import Image, Message, Opaque, Reasoning, ToolCall
from lmcache.lm.request import LmRequest, Tool
from lmcache.lm.response import LmResponse, TokenUsage
from lmcache.testing.scripted import ScriptedLm

_HARD_TEXT = (
    "nul \0, CRLF \r\n, é e\u0301 😀, lone \ud800, pair \ud83d\ude00, \uffff, ' \" \\u0041 "
)


class StoreContract:
    """Subclass it under a name that starts with `Test`, with a `store` fixture that is empty.

    The tests of management and of coordination are skipped for a store that does not offer them.
    """

    def test_an_absent_key_is_none(self, store: LmCacheStore) -> None:
        assert asyncio.run(store.get(_key("absent"))) is None

    def test_an_entry_comes_back_as_it_was_put(self, store: LmCacheStore) -> None:
        entry = _put(store, _entry("a", role="judge", namespace="n", format="fallback"))
        assert _get(store, "a") == _without_request(entry)

    def test_any_text_and_any_float_come_back_unchanged(self, store: LmCacheStore) -> None:
        floats = [0.1, -0.0, 5e-324, 1e308, 1.0, float("-inf"), float("nan")]
        assistant = Message.assistant(
            Reasoning(text=_HARD_TEXT),
            Opaque(provider="p", data={"z": 1, "a": {_HARD_TEXT: None}}),
            _HARD_TEXT,
            ToolCall(id="1", name="f", arguments="{not json"),
        )
        response = LmResponse(assistant=assistant, extra={"floats": floats, "large": 2**70})
        _put(store, _entry("a", response=response, model=_HARD_TEXT, role=_HARD_TEXT))
        found = _get(store, "a")
        assert found and found.model == found.role == _HARD_TEXT
        assert repr(found.response) == repr(response)  # Unlike ==, it tells -0.0 and NaN apart.

    def test_a_providers_own_reply_comes_back(self, store: LmCacheStore) -> None:
        reply = HttpResponse(status=200, headers={"content-type": "a/b"}, body="data: {}\r\n\r\n")
        _put(store, _entry("a", response=reply))
        found = _get(store, "a")
        assert found and found.response == reply

    def test_put_replaces_that_entry_only(self, store: LmCacheStore) -> None:
        other = _put(store, _entry("b"))
        _put(store, _entry("a", "old"))
        new = _put(store, _entry("a", "new"))
        assert _get(store, "a") == _without_request(new)
        assert _get(store, "b") == _without_request(other)

    def test_a_second_call_is_a_free_hit(self, store: LmCacheStore) -> None:
        lm = CachedLm(ScriptedLm(["only once"]), store, on_error="raise")
        first, second = asyncio.run(lm.complete(_ask("a"))), asyncio.run(lm.complete(_ask("a")))
        assert (second.value, second.cost) == (first.value, Cost.zero())
        assert second.cache and second.cache.saved == first.cost

    def test_an_expired_entry_is_a_miss_that_is_replaced(self, store: LmCacheStore) -> None:
        _put(store, _expired("a"))
        lm = CachedLm(ScriptedLm(["fresh"]), store, on_error="raise")
        assert [lm.complete_sync(_ask("a")).value.text for _ in range(2)] == ["fresh", "fresh"]

    def test_an_entry_under_the_wrong_key_is_never_served(self, store: LmCacheStore) -> None:
        asyncio.run(store.put(_key("a"), _entry("b", "wrong")))
        lm = CachedLm(ScriptedLm(["right"]), store)
        assert [lm.complete_sync(_ask("a")).value.text for _ in range(2)] == ["right", "right"]

    def test_identical_calls_in_flight_pay_once(self, store: LmCacheStore) -> None:
        lm = CachedLm(ScriptedLm(["only once"], delay=0.02), store, on_error="raise")

        async def ask_together() -> set[str]:
            answers = await asyncio.gather(*(lm.complete(_ask("a")) for _ in range(50)))
            return {answer.value.text for answer in answers}

        assert asyncio.run(ask_together()) == {"only once"}

    def test_it_works_from_any_thread_and_loop(self, store: LmCacheStore) -> None:
        def round_trip(number: int) -> bool:
            entry = _put(store, _entry(str(number)))
            return _get(store, str(number)) == _without_request(entry)

        with ThreadPoolExecutor(4) as threads:
            assert all(threads.map(round_trip, range(20)))

    def test_read_gives_the_request_even_when_expired(self, store: LmCacheStore) -> None:
        managed = _offering(store, ManagedStore)
        request = LmRequest(
            model="m",
            messages=[Message.user(_HARD_TEXT, Image(data=b"\xff\0", media_type="image/png"))] * 2,
            tools=[Tool(name="f", description="long " * 100)],
        )
        entry = _put(store, _entry("a", request=request, ttl=timedelta(microseconds=1)))
        found = asyncio.run(managed.read(_key("a")))
        if found is not None:  # A server may drop expired entries by itself.
            assert found == entry
        entry = _put(store, _entry("b", request=request))
        assert asyncio.run(managed.read(_key("b"))) == entry
        assert LmRequest.model_validate(entry.request) == request

    def test_keys_lists_and_delete_removes(self, store: LmCacheStore) -> None:
        managed = _offering(store, ManagedStore)

        async def listed(prefix: str = "") -> list[str]:
            return sorted([key async for key in managed.keys(prefix)])

        assert asyncio.run(listed()) == []
        keys = sorted(_put(store, _entry(name)).key for name in "abc")
        assert asyncio.run(listed()) == keys
        assert asyncio.run(listed(keys[1][:9])) == asyncio.run(listed(keys[1])) == [keys[1]]
        assert asyncio.run(listed("*")) == []
        assert [asyncio.run(managed.delete(_key("a"))) for _ in range(2)] == [True, False]
        assert _get(store, "a") is None
        assert asyncio.run(listed()) == [key for key in keys if key != _key("a")]

    def test_a_claim_keeps_others_out_until_released(self, store: LmCacheStore) -> None:
        shared = _offering(store, CoordinatedStore)
        assert _claim(shared, "first") and _claim(shared, "first")
        asyncio.run(shared.release(_key("a"), "second"))
        assert not _claim(shared, "second")
        asyncio.run(shared.release(_key("a"), "first"))
        assert _claim(shared, "second")

    def test_a_claim_runs_out(self, store: LmCacheStore) -> None:
        shared = _offering(store, CoordinatedStore)
        assert _claim(shared, "first", seconds=0.01)
        time.sleep(0.05)
        assert _claim(shared, "second") and not _claim(shared, "first")

    def test_the_first_conditional_put_wins_and_ends_the_claim(self, store: LmCacheStore) -> None:
        shared: CoordinatedStore = _offering(store, CoordinatedStore)
        _put(store, _expired("a"))
        assert _claim(shared, "first")

        async def race() -> list[LmCacheEntry | None]:
            entries = [_entry("a", f"answer {number}") for number in range(8)]
            return await asyncio.gather(*(shared.put_if_absent(_key("a"), e) for e in entries))

        results = asyncio.run(race())
        assert results.count(None) == 1
        assert all(_without_request(each) == _get(store, "a") for each in results if each)
        assert _claim(shared, "second")


def _offering(store: object, protocol: Any) -> Any:
    if not isinstance(store, protocol):
        pytest.skip(f"the store is not a {protocol.__name__}")
    return store


def _ask(prompt: str) -> LmRequest:
    return LmRequest(model="m", messages=[Message.user(prompt)])


def _key(prompt: str) -> LmCacheKey:
    return LmCacheKey.for_request("scripted", _ask(prompt))


def _entry(prompt: str, answer: str = "answer", **fields: object) -> LmCacheEntry:
    usage = TokenUsage(input_tokens=3, output_tokens=2, reasoning_tokens=1)
    defaults = {
        "key": _key(prompt),
        "ttl": timedelta(days=2),
        "provider": "scripted",
        "fingerprint": "scripted",
        "model": "m",
        "cost": Cost(llm_calls=1, input_tokens=3, seconds=0.1, usd=Decimal("0.000000123")),
        "response": LmResponse(assistant=Message.assistant(answer), usage=usage),
        "request": _ask(prompt),
    }
    return LmCacheEntry.model_validate(defaults | fields)


def _expired(prompt: str) -> LmCacheEntry:
    return _entry(prompt, "stale", created_at=datetime.now(UTC) - timedelta(days=3))


def _put(store: LmCacheStore, entry: LmCacheEntry) -> LmCacheEntry:
    asyncio.run(store.put(LmCacheKey(entry.key), entry))
    return entry


def _get(store: LmCacheStore, prompt: str) -> LmCacheEntry | None:
    entry = asyncio.run(store.get(_key(prompt)))
    return entry and _without_request(entry)


def _without_request(entry: LmCacheEntry) -> LmCacheEntry:
    return entry.model_copy(update={"request": None})


def _claim(store: CoordinatedStore, owner: str, seconds: float = 60) -> bool:
    return asyncio.run(store.claim(_key("a"), owner, seconds))
