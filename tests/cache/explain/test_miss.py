"""What a CacheMissError says."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest
import trio

from lmcache import (
    CachedLm,
    CacheMissError,
    Image,
    InMemoryLmCache,
    JsonSchemaOutput,
    Message,
    ProviderHints,
    SamplingOptions,
    Tool,
    ToolCall,
    manage,
    open_store,
    scope,
)
from lmcache.cache.backend import catalog_of
from lmcache.cache.backend.search import Search
from lmcache.cache.explain import scan
from lmcache.cache.explain.nearest import find_nearest
from lmcache.lm.value import to_data
from lmcache.providers import OpenAiLm
from lmcache.support.waiting import run_blocking
from tests.helpers import PATIENCE, DictStore, ask, counting_lm, entry_for
from tests.loopback import Loopback, recorded


@pytest.fixture(autouse=True)
def patient_search(monkeypatch):
    """On a busy machine a search would run out of time."""
    monkeypatch.setattr("lmcache.cache.explain.miss._SEARCH_SECONDS", PATIENCE)
    monkeypatch.setattr("lmcache.cache.explain.scan._STALLED_SECONDS", PATIENCE)


async def miss(store, request, provider=None, **options):
    provider = provider or counting_lm()
    with pytest.raises(CacheMissError) as raised:
        await CachedLm(provider, store, "cache-only", **options).complete(request)
    assert provider.requests == []
    return str(raised.value)


async def record(store, *requests, **options):
    lm = CachedLm(counting_lm(), store, **options)
    return [(await lm.complete(request)).cache.key for request in requests]


async def difference(before, after):
    store = InMemoryLmCache()
    await record(store, before)
    return (await miss(store, after)).partition(" differs at ")[2].rpartition("\n")[0]


async def test_a_miss_names_the_nearest_entry_the_field_and_the_remedy(store):
    _, key, _ = await record(store, ask("Name a fruit."), ask("Grade it."), ask("Say hello."))
    with scope(role="judge"):
        assert await miss(store, ask("Grade it. ")) == (
            'no cached answer for role "judge" (policy cache-only)\n'
            f"nearest entry {key[:8]} differs at messages[0].content: "
            '"Grade it." -> "Grade it. " (whitespace only)\n'
            "run once with the policy read-write to record it"
        )


async def test_a_miss_says_when_only_the_endpoint_or_sample_differs(store):
    await record(store, ask(), ask("Another question"))
    elsewhere = counting_lm(fingerprint="elsewhere")
    assert 'only in its endpoint: "scripted" -> "elsewhere"' in await miss(store, ask(), elsewhere)
    assert "only in its sample: 0 -> 2" in await miss(store, ask(sample=2))


async def test_a_miss_shows_no_sign_of_another_namespace(store):
    asked = ask("The merger is on Friday.")
    while_empty = await miss(store, asked, namespace="rival")
    await record(store, asked, ask("The merger is on Monday."), namespace="acme")
    assert await miss(store, asked, namespace="rival") == while_empty
    (key,) = await record(store, asked, namespace="rival")
    assert [each.path for each in (await manage.why(store, key)).differences] == ["namespace"]


async def test_many_misses_at_once_each_get_their_diff(tmp_path, monkeypatch):
    store, readings, read = open_store(tmp_path / "recordings"), [], scan._Scan.read
    monkeypatch.setattr(scan._Scan, "read", lambda *given: readings.append(1) or read(*given))
    keys = await record(store, *(ask(f"Add {n} and {n + 1000}.") for n in range(80)))
    asked = (ask(f"Add {n} and {n + 1000}. ") for n in range(80))
    messages = await asyncio.gather(*(miss(store, request) for request in asked))
    for key, message in zip(keys, messages, strict=True):
        assert f"nearest entry {key[:8]} differs at messages[0].content" in message
    assert len(readings) < 20  # With a reading each, they would leave each other no time.


class Stalling(InMemoryLmCache):
    """Its first listing never ends."""

    def __init__(self):
        super().__init__()
        self.has_stalled = asyncio.Event()

    async def keys(self, prefix=""):
        if not self.has_stalled.is_set():
            self.has_stalled.set()
            await asyncio.Event().wait()
        async for key in super().keys(prefix):
            yield key


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_a_miss_does_not_wait_on_a_search_that_has_stopped(monkeypatch, is_cancelled):
    monkeypatch.setattr("lmcache.cache.explain.scan._STALLED_SECONDS", 60 if is_cancelled else 0.01)
    store = Stalling()
    await record(store, ask("Grade it."))
    first = asyncio.create_task(miss(store, ask("Grade this.")))
    await store.has_stalled.wait()
    second = asyncio.create_task(miss(store, ask("Grade that.")))
    if is_cancelled:
        asyncio.get_running_loop().call_soon(first.cancel)
    assert "differs at messages[0].content" in await second
    first.cancel()


@pytest.mark.parametrize("run", [trio.run, lambda work: run_blocking(work())], ids=["trio", "none"])
def test_the_nearest_entry_is_found_with_no_asyncio_loop(location, run):
    store = open_store(location)
    (key,) = asyncio.run(record(store, ask("Grade it.")))
    search = Search(None, to_data(ask("Grade that.")), "scripted", "")
    assert run(lambda: find_nearest(catalog_of(store), search)).entry.key == key


async def test_a_miss_says_that_the_entry_had_expired():
    store, made = InMemoryLmCache(), datetime(2020, 1, 1, tzinfo=UTC)
    entry = entry_for(ask(), created_at=made, ttl=timedelta(days=7))
    await store.put(entry.key, entry)
    assert "its entry expired on 2020-01-08 00:00 UTC" in await miss(store, ask())


async def test_a_miss_says_that_the_store_is_empty_or_cannot_be_searched(store):
    assert "there are no entries in" in await miss(store, ask())
    assert "a DictStore cannot be searched" in await miss(DictStore(), ask())


async def test_without_kept_requests_a_miss_still_names_the_field(location):
    store = open_store(location, keep_requests=False)
    turns = [Message.system("private"), Message.user("words")]
    key, _ = await record(store, ask(messages=turns), ask("other", model="n"))
    for reader in (store, open_store(location)):
        message = await miss(reader, ask(messages=[turns[0], Message.user("changed")]))
        assert f"{key[:8]} differs at messages[1] (kept only as a digest)" in message


def schema(*names):
    return JsonSchemaOutput(json_schema={"properties": {name: {} for name in names}})


def chat(*texts):
    return ask(messages=[Message.user(text) for text in texts])


def called(call_id, result):
    call = ToolCall(id=call_id, name="f")
    return ask(messages=[Message.assistant(call), Message.tool(call_id, result)])


def hinted(**extra):
    return ask(provider_hints=ProviderHints(extra=extra))


def pictured(data):
    return ask(messages=[Message.user("see", Image(data=data, media_type="image/png"))])


CHANGES = {
    'model: "m" -> "n"': (ask(), ask(model="n")),
    "sampling.temperature: (none) -> 0.2": (ask(), ask(sampling=SamplingOptions(temperature=0.2))),
    "provider_hints.extra.k: 1 -> true": (hinted(k=1), hinted(k=True)),
    "provider_hints.extra.api_key (kept only as a digest)": (
        hinted(api_key="old"),
        hinted(api_key="new"),
    ),
    'tools[0].name: "f" -> "g"': (ask(tools=[Tool(name="f")]), ask(tools=[Tool(name="g")])),
    'output.json_schema.properties: ["a", "b"] -> ["b", "a"] (order only)': (
        ask(output=schema("a", "b")),
        ask(output=schema("b", "a")),
    ),
    'messages[1]: (none) -> user: "new"': (chat("a", "b", "c"), chat("a", "new", "b", "c")),
    'messages[1].content[0].content: "4" -> "5"': (called("x1", "4"), called("y2", "5")),
    'messages[0].content[1].data: "YQ==" -> "Yg=="': (pictured(b"a"), pictured(b"b")),
    r'messages[0].content: "a\nb" -> "a\r\nb" (whitespace only)': (ask("a\nb"), ask("a\r\nb")),
    r'messages[0].content: "a b" -> "a\xa0b" (whitespace only)': (ask("a b"), ask("a\xa0b")),
    r'messages[0].content: "caf\xe9" -> "cafe\u0301"': (ask("caf\xe9"), ask("cafe\u0301")),
    r'messages[0].content: "a\nb" -> "a\\nb"': (ask("a\nb"), ask("a\\nb")),
    r'messages[0].content: "hi" -> "hi\x1b[2J\ud800"': (ask("hi"), ask("hi\x1b[2J\ud800")),
}


@pytest.mark.parametrize("expected", CHANGES)
async def test_each_change_is_shown_by_its_path_with_nothing_invisible(expected):
    assert await difference(*CHANGES[expected]) == expected


async def test_a_change_deep_in_a_long_text_is_shown_in_a_short_excerpt():
    before, after = (ask(f"{'lorem ' * 9000}on {day}{' ipsum' * 9000}") for day in ("Mon", "Tue"))
    shown = await difference(before, after)
    assert "on Mon ipsum" in shown and "on Tue ipsum" in shown and len(shown) < 200


ENGLISH = [f"word{number} " for number in range(3000)]
CHINESE = [chr(0x4E00 + number) for number in range(3000)]


@pytest.mark.parametrize("words", [ENGLISH, CHINESE], ids=["spaced", "unspaced"])
@pytest.mark.parametrize("name", ["memory:", "cache.sqlite"])
async def test_the_nearest_is_found_among_many_that_share_a_template(name, words):
    store, noise = open_store(name), random.Random(0)
    rubric = "".join(noise.choices(words, k=300))
    questions = [noise.choices(words, k=30) for _ in range(150)]

    def asking(question, opening="Grade it."):
        return ask(messages=[Message.system(opening + rubric), Message.user("".join(question))])

    keys = await record(store, *map(asking, questions))
    for key, question in list(zip(keys, questions, strict=True))[:3]:
        edited = [*question[:15], "changed", *question[16:]]
        for request in (asking(edited), asking(question, "Mark it."), asking(edited, "Mark it.")):
            assert f"nearest entry {key[:8]}" in await miss(store, request)


@pytest.mark.parametrize("name", ["memory:", "cache.sqlite"])
async def test_a_search_that_runs_out_of_time_says_so(name, monkeypatch):
    monkeypatch.setattr("lmcache.cache.explain.miss._SEARCH_SECONDS", 0)
    store = open_store(name)
    await record(store, *(ask(str(number)) for number in range(201)))
    assert "there was time to search only 200 entries" in await miss(store, ask())


class Unsearchable(InMemoryLmCache):
    searches = 0

    def keys(self, prefix=""):
        self.searches += 1
        raise RuntimeError("another's request")


async def test_only_a_cache_only_miss_searches_and_a_failed_search_is_still_a_miss():
    store = Unsearchable()
    lm = CachedLm(counting_lm(), store)
    for policy in ("read-only", "read-write", "refresh", "cache-only"):
        await lm.complete(ask(), policy)
    assert store.searches == 0
    message = await miss(store, ask("new"))
    assert "failed (RuntimeError)" in message and "another's" not in message


async def test_replay_needs_no_key_and_no_server(location):
    with Loopback(default=recorded) as server:
        paid = await CachedLm(OpenAiLm(server.url, "key"), open_store(location)).complete(ask())
    offline = CachedLm(OpenAiLm(server.url), open_store(location), "cache-only")
    assert (await offline.complete(ask())).value == paid.value
    with pytest.raises(CacheMissError, match=r"differs at model"):
        await offline.complete(ask(model="n"))
