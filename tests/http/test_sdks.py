"""The providers' own SDKs, recording from a server and replaying with it stopped."""

import inspect

import anthropic
import httpx2
import openai
import pytest
from google import genai

from lmcache.http import CachingTransport
from tests.http.helpers import TURNS

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}


def openai_at(url, transport, is_async):
    if is_async:
        http = httpx2.AsyncClient(transport=transport)
        return openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="k", http_client=http)
    http = httpx2.Client(transport=transport)
    return openai.OpenAI(base_url=f"{url}/v1", api_key="k", http_client=http)


def anthropic_at(url, transport, is_async):
    if is_async:
        http = httpx2.AsyncClient(transport=transport)
        return anthropic.AsyncAnthropic(base_url=url, api_key="k", http_client=http)
    http = httpx2.Client(transport=transport)
    return anthropic.Anthropic(base_url=url, api_key="k", http_client=http)


def google_at(url, transport, is_async):
    options = genai.types.HttpOptions(
        base_url=url,
        httpx_client=httpx2.Client(transport=transport),
        httpx_async_client=httpx2.AsyncClient(transport=transport),
    )
    client = genai.Client(api_key="k", http_options=options)
    client.aio.owner = client  # It closes its connections when it is collected.
    return client.aio if is_async else client


def chat(**more):
    return openai_at, lambda sdk: sdk.chat.completions.create(model="m", messages=TURNS, **more)


def responses(**more):
    return openai_at, lambda sdk: sdk.responses.create(model="m", input="Hi", **more)


def messages(**more):
    asked = {"model": "m", "messages": TURNS, "max_tokens": 16, **more}
    return anthropic_at, lambda sdk: sdk.messages.create(**asked)


def gemini(method):
    return google_at, lambda sdk: getattr(sdk.models, method)(model="g", contents="Hi")


# Each with the input and output tokens of its reply.
CALLS = {
    "chat": (*chat(), 37, 16),
    "chat stream": (*chat(stream=True), 37, 16),
    "responses": (*responses(), 37, 16),
    "responses stream": (*responses(stream=True), 37, 16),
    "responses tools": (
        *responses(tools=[{"type": "function", "name": "weather", "parameters": SCHEMA}]),
        135,
        39,
    ),
    "embeddings": (openai_at, lambda sdk: sdk.embeddings.create(model="m", input="Hi"), 7, 0),
    "messages": (*messages(), 37, 16),
    "messages stream": (*messages(stream=True), 37, 16),
    "gemini": (*gemini("generate_content"), 10, 8),
    "gemini stream": (*gemini("generate_content_stream"), 10, 8),
}


async def seen(result):
    """All that the SDK gave its caller, as data."""
    result = await result if inspect.isawaitable(result) else result
    if hasattr(result, "model_dump"):
        events = [result]
    else:
        events = [each async for each in result] if hasattr(result, "__aiter__") else list(result)
    return [each.model_dump(exclude={"sdk_http_response"}, warnings=False) for each in events]


@pytest.mark.parametrize("records_async", [False, True])
@pytest.mark.parametrize("name", CALLS)
async def test_an_sdk_replays_what_it_would_see_uncached(server, tmp_path, name, records_async):
    sdk_at, ask, input_tokens, output_tokens = CALLS[name]
    sdk = sdk_at(server.url, httpx2.HTTPTransport(), False)
    uncached = await seen(ask(sdk))
    sdk = sdk_at(server.url, CachingTransport(tmp_path / "c.sqlite"), records_async)
    live = await seen(ask(sdk))
    server.close()

    offline = CachingTransport(tmp_path / "c.sqlite", "cache-only")
    for is_async in (False, True):
        sdk = sdk_at(server.url, offline, is_async)
        assert await seen(ask(sdk)) == live == uncached
    assert len(server.requests) == 2
    assert server.requests[0].body == server.requests[1].body
    saved = offline.report().total.saved
    assert (saved.input_tokens, saved.output_tokens) == (2 * input_tokens, 2 * output_tokens)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("name", ["chat", "messages stream", "gemini"])
async def test_an_offline_miss_is_a_412_that_no_sdk_retries(server, name, is_async):
    sdk_at, ask, *_ = CALLS[name]
    transport = CachingTransport("memory:", "cache-only")
    sdk = sdk_at(server.url, transport, is_async)
    with pytest.raises(Exception, match=r"(?s)412.*no cached answer"):
        await seen(ask(sdk))
    assert transport.report().total.misses == 1
    assert not server.requests


def test_anthropics_stream_helper_builds_the_same_message_from_a_hit(server):
    sdk = anthropic_at(server.url, CachingTransport("memory:"), False)
    tools = [{"name": "weather", "input_schema": SCHEMA}]
    finals = []
    for _ in range(2):
        with sdk.messages.stream(model="m", messages=TURNS, max_tokens=9, tools=tools) as stream:
            finals.append(stream.get_final_message())
    assert finals[0].content[0].input == {"city": "Paris"}
    assert finals[0].content == finals[1].content
    assert len(server.requests) == 1
