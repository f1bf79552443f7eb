"""One list says what a secret is, and it holds for every way in."""

import json

import pytest

from lmcache import CachedLm, InMemoryLmCache, LmProviderError, Role, Runtime
from lmcache.providers import FunctionLm
from lmcache.testing import ScriptedLm
from tests.helpers import ask, counting_lm
from tests.http.helpers import CHAT, any_api, chat, chat_reply, client_of, status, stored_text
from tests.loopback import Loopback, Reply
from tests.providers.helpers import adapter

KEY = "sk-MARKER-0123456789abcdef"


@pytest.fixture
def server():
    with Loopback(default=any_api) as running:
        yield running


async def stored_by_each_way_in(server, prompt="Hi", **extra):
    """What a `CachedLm`, a role and the transport keep of one request, which each then hits."""
    stores = [InMemoryLmCache() for _ in range(3)]
    request = ask(prompt, provider_hints={"extra": extra})
    async with Runtime({"role": Role(counting_lm(), "m")}, store=stores[0]) as run:
        for lm in (run["role"], CachedLm(counting_lm(), stores[1])):
            assert [(await lm.complete(request)).cache.status for _ in "ab"] == ["miss", "hit"]
    with client_of(server, stores[2]) as client:
        body = chat(prompt, **extra)
        assert [status(client.post(CHAT, json=body)) for _ in "ab"] == ["miss", "hit"]
    return [await stored_text(store) for store in stores]


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
@pytest.mark.parametrize("is_wrapped", [False, True])
async def test_an_adapters_own_key_in_a_prompt_is_sent_but_not_stored(server, api, is_wrapped):
    inner = adapter(api, server.url, api_key=KEY)

    async def wrapper(request):
        return await inner.complete(request)

    lm = CachedLm(FunctionLm(wrapper, fingerprint="v1") if is_wrapped else inner, InMemoryLmCache())
    await lm.complete(ask(f"$ env\nKEY={KEY}\n"))
    stored = await stored_text(lm.store)
    assert KEY.encode() in server.requests[0].body
    assert "KEY=blake3:" in stored and "MARKER" not in stored


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HF_TOKEN", KEY),
        ("AWS_SECRET_ACCESS_KEY", "MARKER/0123456789+abcdef"),
        ("AWS_SESSION_TOKEN", "MARKER0123456789abcdef=="),
        ("DB_PASSWORD", 'MARKER"\\é 0123456789'),
        ("DATABASE_URL", "postgres://me:MARKER0123456789@db/app"),
    ],
)
async def test_the_value_of_a_secret_variable_is_not_stored(server, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    for stored in await stored_by_each_way_in(server, f"{value} and {json.dumps([value])} it is"):
        assert "it is" in stored and "MARKER" not in stored


async def test_an_answer_that_quotes_a_secret_variable_is_given_but_not_stored(server, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", KEY)
    lm = CachedLm(ScriptedLm(lambda request: f"It is {KEY}"), InMemoryLmCache())
    answer = await lm.complete(ask())
    assert (answer.value.text, answer.cache.reason) == (
        f"It is {KEY}",
        "the answer holds a credential",
    )
    server.script(chat_reply(f"It is {KEY}"))
    with client_of(server, lm.store) as client:
        assert KEY in client.post(CHAT, json=chat()).text
    assert await stored_text(lm.store) == ""


async def test_a_variable_that_only_looks_secret_hides_nothing(server, monkeypatch, tmp_path):
    plain = {
        "TOKENIZERS_PARALLELISM": "false",
        "MAX_TOKENS": "100000000",
        "USE_AUTH": "disabled",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path),
        "SECRET_NAME": "prod-database-2024",
        "LOCAL_API_KEY": "sk-no-key-required",
    }
    for name, value in plain.items():
        monkeypatch.setenv(name, value)
    prompt = " ".join(plain.values())
    assert all(prompt in stored for stored in await stored_by_each_way_in(server, prompt))


async def test_a_variable_that_names_the_model_costs_no_answer(server, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", model := "gpt-4o-2024-08-06")
    reply = json.loads(chat_reply("Hello").body)
    server.default = Reply.json(reply | {"model": model})
    lm = CachedLm(adapter("chat", server.url), InMemoryLmCache())
    assert [(await lm.complete(ask(model=model))).cache.status for _ in "ab"] == ["miss", "hit"]
    with client_of(server) as client:
        assert [status(client.post(CHAT, json=chat(model=model))) for _ in "ab"] == ["miss", "hit"]


async def test_a_field_that_is_named_like_a_secret_is_a_digest(server):
    names = ["api_key_string", "openai_key", "embeddingKey", "x-api-key", "clientSecret", "db_pwd"]
    fields = {name: f"MARKER-{name}" for name in names}
    fields |= {"api_keys": ["MARKER-1", "MARKER-2"], "source": {"api_key": {"value": "MARKER-3"}}}
    for stored in await stored_by_each_way_in(server, **fields):
        assert all(name in stored for name in fields) and "MARKER" not in stored


async def test_a_field_that_is_not_stays_readable(server):
    names = ["stop_token", "prompt_cache_key", "key", "code", "api_key_name", "author", "keyword"]
    for stored in await stored_by_each_way_in(server, **{name: f"plain-{name}" for name in names}):
        assert all(f"plain-{name}" in stored for name in names)


async def test_a_functions_error_is_shown_without_a_secret(monkeypatch):
    async def refused(request):
        raise OSError(f"{KEY} was refused at https://me:MARKER@example.com/?sig=MARKER&page=2")

    monkeypatch.setenv("MY_API_KEY", KEY)
    with pytest.raises(LmProviderError, match=r"was refused at .*page=2") as caught:
        await FunctionLm(refused, fingerprint="v1").complete(ask())
    assert "MARKER" not in str(caught.value)
