"""All three APIs against a real server that can call tools, such as llama.cpp's."""

import json
import os

import pytest

from lmcache.lm.errors import LmProviderError
from lmcache.lm.messages import Message
from lmcache.lm.request import JsonSchemaOutput
from tests.providers.helpers import WEATHER, adapter, ask, call

SERVER = os.environ.get("LMCACHE_TEST_SERVER", "").rstrip("/")
MODEL = os.environ.get("LMCACHE_TEST_MODEL", "smol")
pytestmark = pytest.mark.skipif(
    not SERVER, reason="set LMCACHE_TEST_SERVER to a model server's root URL, without /v1"
)
CAPITAL = Message.user("What is the capital of France?")


@pytest.fixture
def one_certificate():
    """None, since a real server may need the system's."""


def greedy(*messages, tokens=16, **fields):
    # Through `extra`, as the Messages API itself has no temperature.
    hints = {"extra": {"temperature": 0}}
    sampling = {"max_output_tokens": tokens}
    return ask(*messages, model=MODEL, sampling=sampling, provider_hints=hints, **fields)


async def test_text(api, streamed):
    request = greedy(Message.system("Answer briefly."), CAPITAL)
    metered = await call(adapter(api, SERVER), request, streamed)
    usage = metered.value.usage
    assert "Paris" in metered.value.text
    assert metered.value.finish_reason in ("stop", "length")
    assert usage.input_tokens > max(10, usage.cached_input_tokens)
    assert 0 < usage.output_tokens == metered.cost.output_tokens <= 16


async def test_a_tool_call_and_the_turn_after_it(api, streamed):
    lm = adapter(api, SERVER)
    question = Message.user("What is the weather in Paris? Use the tool.")
    request = greedy(question, tokens=60, tools=[WEATHER], tool_choice="required")
    first = (await call(lm, request, streamed)).value
    [tool_call] = first.tool_calls
    assert (tool_call.name, json.loads(tool_call.arguments)) == ("weather", {"city": "Paris"})
    assert first.finish_reason == "tool_calls"

    result = Message.tool(tool_call.id, "It is snowing in Paris.")
    request = greedy(question, first.assistant, result, tokens=60, tools=[WEATHER])
    second = (await call(lm, request, streamed)).value
    assert second.assistant.parts
    assert second.usage.input_tokens > first.usage.input_tokens + 10


async def test_structured_output(streamed):
    """Chat Completions only: llama.cpp ignores a schema on the other two."""
    output = JsonSchemaOutput(json_schema=WEATHER.parameters, strict=True)
    metered = await call(
        adapter("chat", SERVER), greedy(CAPITAL, tokens=40, output=output), streamed
    )
    assert json.loads(metered.value.text)["city"] in ("Paris", "Rome")


async def test_the_model_sees_the_earlier_turns_whether_or_not_continuations_work(streamed):
    lm = adapter("responses", SERVER)
    first = (await call(lm, greedy(CAPITAL), streamed)).value
    assert first.continuation
    messages = [CAPITAL, first.assistant, Message.user("And of Italy?")]
    second = (await call(lm, greedy(*messages, continuation=first.continuation), streamed)).value
    assert "Rome" in second.text
    assert second.usage.input_tokens > first.usage.input_tokens + first.usage.output_tokens


async def test_a_rejected_request(api, streamed):
    with pytest.raises(LmProviderError, match="context") as caught:
        await call(adapter(api, SERVER), greedy(Message.user("word " * 200_000)), streamed)
    assert caught.value.status == 400
