"""One table of replies goes through both the adapter and the transport, and they agree."""

import base64
import json
from dataclasses import replace
from typing import NamedTuple

import pytest

from lmcache import CachedLm, HttpResponse, InMemoryLmCache, LmProviderError
from lmcache.lm.remote import Dispatch, dispatch
from tests.helpers import keys_of
from tests.http.helpers import (
    CHAT,
    CONTENTS,
    GEMINI,
    GEMINI_STREAM,
    MESSAGES,
    RESPONSES,
    chat,
    client_of,
    gemini_chunk,
    status,
)
from tests.loopback import Loopback, Reply
from tests.providers.helpers import adapter, ask, call

PATHS = {"chat": CHAT, "responses": RESPONSES, "messages": MESSAGES}
MODELS = {"chat": "gpt-4o", "responses": "gpt-4o", "messages": "claude-sonnet-4-5"}


def chat_forms(reason, text, has_usage):
    usage = {"usage": {"prompt_tokens": 7, "completion_tokens": 3}} if has_usage else {}
    plain = {"choices": [{"message": {"content": text}, "finish_reason": reason}], **usage}
    return plain, [
        {"choices": [{"delta": {"role": "assistant", "content": text}}]},
        {"choices": [{"delta": {}, "finish_reason": reason}]},
        {"choices": [], **usage},
        "[DONE]",
    ]


def responses_forms(reason, text, has_usage):
    state, _, detail = (reason or "").partition("/")
    output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}] * bool(text)
    plain = {"status": state or None, "output": output, "incomplete_details": {"reason": detail}}
    plain |= {"usage": {"input_tokens": 7, "output_tokens": 3}} if has_usage else {}
    return plain, [
        {"type": "response.output_text.delta", "delta": text},
        {"type": "response.in_progress", "response": {"usage": plain.get("usage")}},
        {"type": f"response.{state or 'completed'}", "response": plain},
    ]


def messages_forms(reason, text, has_usage):
    inputs, outputs = ({"input_tokens": 7}, {"output_tokens": 3}) if has_usage else ({}, {})
    content = [{"type": "text", "text": text}] * bool(text)
    return {"content": content, "stop_reason": reason, "usage": inputs | outputs}, [
        {"type": "message_start", "message": {"content": [], "usage": inputs}},
        *({"type": "content_block_start", "content_block": block} for block in content),
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": outputs},
        {"type": "message_stop"},
    ]


FORMS = {"chat": chat_forms, "responses": responses_forms, "messages": messages_forms}


class Row(NamedTuple):
    """A reply, and whether it is an answer when plain and when streamed."""

    reason: str | None
    plain: bool
    streamed: bool
    text: str = "Hi"
    has_usage: bool = True
    is_cut: bool = False  # The stream lacks its last event.


def answers(*reasons):
    return [Row(reason, True, True) for reason in reasons]


def failures(*reasons):
    return [Row(reason, False, False) for reason in reasons]


NO_REASON = [
    Row(None, True, True),
    Row(None, True, False, has_usage=False),
    Row(None, False, False, text=""),
    Row(None, False, False, text="", has_usage=False),
]
TABLE = {
    "chat": [
        *answers("stop", "length", "content_filter", "sensitive", "eos", "ERROR_TOXIC"),
        *answers("malformed_function_call"),
        *failures("error", "abort", "insufficient_system_resource", "network_error", "cancelled"),
        *NO_REASON,
        Row("length", True, True, text=""),
        Row("stop", True, True, has_usage=False),
        Row("stop", True, False, is_cut=True),
    ],
    "responses": [
        *answers("completed", "incomplete/max_output_tokens", "incomplete/content_filter", None),
        *failures("failed", "cancelled", "queued", "in_progress", "incomplete/server_error"),
        Row(None, False, True, text=""),  # The stream's last event says that it is completed.
        Row("completed", True, False, is_cut=True),
    ],
    "messages": [
        *answers("end_turn", "max_tokens", "refusal", "pause_turn", "compaction"),
        *failures("schema_enforcement_failed", "server_timeout", "error"),
        *NO_REASON,
        Row("refusal", True, True, text=""),
        Row("end_turn", True, False, is_cut=True),
    ],
}


@pytest.fixture
def server():
    with Loopback() as running:
        yield running


async def through_the_adapter(lm, request, streamed):
    """Whether it gave an answer, and what its receipt says that it cost."""
    token = dispatch.set(sent := Dispatch({}))
    try:
        return bool(await call(lm, request, streamed)), sent.receipt.cost
    except LmProviderError:
        return False, sent.receipt.cost
    finally:
        dispatch.reset(token)


@pytest.mark.parametrize("streamed", [False, True], ids=["plain", "streamed"])
@pytest.mark.parametrize("api", TABLE)
async def test_the_adapter_and_the_transport_agree_on_every_reply(server, api, streamed):
    lm, model = adapter(api, server.url), MODELS[api]
    with client_of(server) as client:
        for number, row in enumerate(TABLE[api]):
            plain, events = FORMS[api](row.reason, row.text, row.has_usage)
            sent = events[:-1] if row.is_cut else events
            server.default = Reply.sse(*sent) if streamed else Reply.json(plain)
            is_answer, cost = await through_the_adapter(lm, ask(model=model), streamed)

            body, role = chat(str(number), model=model, stream=streamed), f"row {number}"
            response = client.post(PATHS[api], json=body, headers={"x-lmcache-role": role})
            is_stored = response.headers["x-lmcache-key"] in await keys_of(client.cache.store)
            spent = client.cache.report().roles[role].spent

            assert is_answer == is_stored == (row.streamed if streamed else row.plain), row
            tokens = (7, 3) if row.has_usage else (0, 0)
            assert (spent.input_tokens, spent.output_tokens) == tokens, row
            if row.has_usage:
                assert (cost.input_tokens, cost.output_tokens) == tokens, row
                assert cost.usd == spent.usd > 0, row
    assert len(server.requests) == 2 * len(TABLE[api])


@pytest.mark.parametrize("asks_for_a_stream", [False, True])
@pytest.mark.parametrize("api", TABLE)
async def test_an_answer_in_the_form_that_was_not_asked_for_is_an_answer(
    server, api, asks_for_a_stream
):
    plain, events = FORMS[api](TABLE[api][0].reason, "Hi", True)
    with_a_bom = replace(Reply.json(plain), body=json.dumps(plain).encode("utf-8-sig"))
    server.default = with_a_bom if asks_for_a_stream else Reply.sse(*events)
    assert (await call(adapter(api, server.url), ask(), asks_for_a_stream)).value.text == "Hi"
    with client_of(server) as client:
        live, hit = (client.post(PATHS[api], json=chat(stream=asks_for_a_stream)) for _ in range(2))
        assert (status(hit), hit.content) == ("hit", live.content)
        assert client.cache.report().total.spent.output_tokens == 3


async def test_a_failure_is_not_stored_through_an_adapter(server):
    server.default = Reply.json(chat_forms("insufficient_system_resource", "Half", True)[0])
    store = InMemoryLmCache()
    with pytest.raises(LmProviderError, match=r"broke off \(insufficient_system_resource"):
        await CachedLm(adapter("chat", server.url), store).complete(ask())
    assert await keys_of(store) == []


@pytest.mark.parametrize("path", [GEMINI, GEMINI_STREAM])
def test_a_gemini_reply_is_stored_unless_the_server_gave_up(server, path):
    stored = ["STOP", "MAX_TOKENS", "SAFETY", "MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE"]
    with client_of(server) as client:
        for reason in [*stored, "OTHER", "PUP_LIMITED_DISABLED", "FINISH_REASON_UNSPECIFIED"]:
            reply = gemini_chunk("Hi", reason)
            server.default = Reply.json(reply) if path == GEMINI else Reply.sse(reply)
            _, again = (client.post(path, json=CONTENTS | {"labels": reason}) for _ in range(2))
            assert status(again) == ("hit" if reason in stored else "miss"), reason


def test_a_gemini_answer_in_two_legs_replays_whole(server):
    from google import genai

    first = gemini_chunk("One, ", "CONTINUATION")
    first["candidates"][0]["continuationToken"] = base64.b64encode(b"leg").decode()
    server.script(Reply.json(first), Reply.json(gemini_chunk("two.", "STOP")))
    with client_of(server) as client:
        options = {"base_url": server.url, "httpx_client": client}
        sdk = genai.Client(api_key="made-up", vertexai=False, http_options=options)
        said = [sdk.chats.create(model="m").send_message("Count.").text for _ in range(2)]
    assert (said, len(server.requests)) == (["One, two."] * 2, 2)


@pytest.mark.parametrize(
    ("api", "reason", "streamed"),
    [
        ("chat", "network_error", False),
        ("chat", None, True),
        ("messages", "schema_enforcement_failed", False),
        ("messages", "server_timeout", True),
    ],
)
async def test_a_failure_that_the_first_release_stored_is_not_served(server, api, reason, streamed):
    def reply(reason):
        plain, events = FORMS[api](reason, "Hi", False)
        return Reply.sse(*events) if streamed else Reply.json(plain)

    server.default, body = reply("stop"), chat(stream=streamed)
    with client_of(server) as client:
        store, key = client.cache.store, client.post(PATHS[api], json=body).headers["x-lmcache-key"]
        failed = b"".join(reply(reason).body) if streamed else reply(reason).body
        response = HttpResponse(status=200, body=failed.decode())
        await store.put(key, (await store.read(key)).model_copy(update={"response": response}))
        assert [status(client.post(PATHS[api], json=body)) for _ in range(2)] == ["miss", "hit"]
