"""What an adapter tells the cache that sends its call."""

import threading

import httpx2
import openai
import pytest

from lmcache.lm.remote import Dispatch, dispatch
from lmcache.providers import OpenAiLm
from tests.loopback import Reply, recorded
from tests.providers.exchanges import text_body, text_events
from tests.providers.helpers import adapter, ask, call, sdk_client


def dispatched():
    dispatch.set(sent := Dispatch({"x-lmcache-sample": "3"}))  # A test's task has its own context.
    return sent


async def test_loopback_headers_are_sent_with_that_call_alone(server, api, streamed):
    server.default, lm = recorded, adapter(api, server.url)
    receipt = dispatched().receipt
    metered = await call(lm, ask(), streamed)
    assert (receipt.usage, receipt.cost) == (metered.value.usage, metered.cost)
    assert (receipt.model, receipt.has_finish_reason) == ("smol", True)
    dispatch.set(None)
    await call(lm, ask(), streamed)
    assert [each.headers.get("x-lmcache-sample") for each in server.requests] == ["3", None]
    assert "authorization" not in server.requests[0].headers


@pytest.mark.parametrize(
    ("host", "is_sent"),
    [("localhost", True), ("[::1]", True), ("models.test", False), ("localhost.test", False)],
)
async def test_loopback_headers_go_to_no_other_machine(host, is_sent):
    seen = []
    mock = httpx2.MockTransport(
        lambda request: seen.append(request) or httpx2.Response(200, json=text_body("chat"))
    )
    client = sdk_client("chat", f"http://{host}", http_client=httpx2.AsyncClient(transport=mock))
    dispatched()
    await OpenAiLm(client=client).complete(ask())
    assert ("x-lmcache-sample" in seen[0].headers) == is_sent


async def test_an_abandoned_stream_leaves_what_it_had_reported_priced(server):
    message = {"model": "claude-sonnet-4-5", "usage": {"input_tokens": 1000}}
    start = {"type": "message_start", "message": message}
    server.script(Reply.sse(start, *text_events("messages", "Hi")[:2], threading.Event()))
    receipt = dispatched().receipt
    stream = adapter("messages", server.url).stream(ask())
    assert (await anext(stream)).text == "Hi"
    assert (receipt.usage.input_tokens, float(receipt.cost.usd)) == (1000, 0.003)
    assert not receipt.has_finish_reason
    await stream.aclose()


def test_an_adapter_says_whether_its_call_can_outlive_its_caller():
    class Logging(OpenAiLm):
        async def complete(self, request):
            return await super().complete(request)

    assert OpenAiLm()._only_sends() and not Logging()._only_sends()

    async def token():
        return "made-up"

    def suits(**options):
        client = openai.AsyncOpenAI(base_url="http://127.0.0.1:1", **{"api_key": "k"} | options)
        return OpenAiLm(client=client)._runs_on_any_loop()

    assert OpenAiLm()._runs_on_any_loop() and suits(timeout=3)
    assert not suits(http_client=httpx2.AsyncClient()) and not suits(api_key=token)
    assert "made-up" in OpenAiLm(api_key="made-up")._secrets()
