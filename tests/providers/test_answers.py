"""What the adapters make of replies, plain and streamed."""

import json
import math
import threading
from decimal import Decimal

import pytest
from pydantic import TypeAdapter

from lmcache.lm.messages import Message, ToolCall
from lmcache.lm.protocol import StreamingLm
from lmcache.lm.response import TokenUsage
from tests.loopback import Reply, recorded
from tests.providers import exchanges
from tests.providers.exchanges import chat_chunk, rich_reply, text_body, text_events, text_reply
from tests.providers.helpers import WEATHER, adapter, ask, call, fits_sdk_params


def test_our_own_exchanges_fit_the_sdks_response_types(api):
    from anthropic.types import Message, RawMessageStreamEvent
    from openai.types.chat import ChatCompletion, ChatCompletionChunk
    from openai.types.responses import Response, ResponseStreamEvent

    plain, event = {
        "chat": (ChatCompletion, ChatCompletionChunk),
        "responses": (Response, ResponseStreamEvent),
        "messages": (Message, RawMessageStreamEvent),
    }[api]
    plain.model_validate(exchanges.PLAIN[api])
    events = [each for each in exchanges.EVENTS[api] if each != "[DONE]"]
    TypeAdapter(list[event]).validate_python(events)


async def test_a_recorded_text_answer(server, api, streamed):
    server.default = recorded
    lm = adapter(api, server.url)
    assert isinstance(lm, StreamingLm)
    metered = await call(lm, ask(), streamed)
    response, cost = metered.value, metered.cost
    assert response.assistant == Message.assistant(
        "The capital of France is Paris. It is a city known for its historical landmarks"
    )
    assert response.finish_reason == ("stop" if api == "responses" else "length")
    assert (response.usage.input_tokens, response.usage.output_tokens) == (37, 16)
    assert (cost.llm_calls, cost.input_tokens, cost.output_tokens, cost.usd) == (1, 37, 16, None)
    assert cost.seconds > 0
    assert metered.cache is None


async def test_a_recorded_tool_call(server, api, streamed):
    server.default = recorded
    response = (await call(adapter(api, server.url), ask(tools=[WEATHER]), streamed)).value
    [tool_call] = response.assistant.parts
    assert (tool_call.name, json.loads(tool_call.arguments)) == ("weather", {"city": "Paris"})
    assert (response.finish_reason, response.usage.input_tokens) == ("tool_calls", 135)


async def test_a_streamed_and_a_plain_call_give_the_same_whole_answer(server, api):
    server.script(rich_reply(api, False), rich_reply(api, True))
    lm = adapter(api, server.url)
    response = (await call(lm, ask(), False)).value
    assert (await call(lm, ask(), True)).value == response
    assert (response.text, response.assistant.reasoning) == ("Let me look.", "Two cities.")
    assert response.tool_calls == (
        ToolCall(id="call-1", name="weather", arguments=exchanges.PARIS),
        ToolCall(id="call-2", name="weather", arguments=exchanges.ROME),
    )
    assert response.usage == TokenUsage(
        input_tokens=100,
        output_tokens=50,
        cached_input_tokens=30,
        cache_write_tokens=20,
        reasoning_tokens=10,
    )
    assert (response.model, response.provider_response_id) == ("smol-2", "answer-1")
    assert response.finish_reason == "tool_calls"
    assert response.extra["novelty"] == {"a": 1}
    assert "echoed" not in json.dumps(response.extra)
    logprobs = {
        "chat": {"content": exchanges.LOGPROBS, "refusal": None},
        "responses": exchanges.LOGPROBS,
    }
    assert response.extra.get("logprobs") == logprobs.get(api)


async def test_opaque_items_go_back_unchanged_on_the_next_turn(server, api, streamed):
    server.script(rich_reply(api, streamed), text_reply(api, False))
    lm = adapter(api, server.url)
    assistant = (await call(lm, ask(), streamed)).value.assistant
    stored = Message.model_validate_json(assistant.model_dump_json())
    await lm.complete(ask(Message.user("Hello"), stored))
    body = server.requests[1].json
    assert body["input" if api == "responses" else "messages"][1:] == exchanges.SENT_BACK[api]
    assert api == "chat" or fits_sdk_params(api, body)  # Chat's are other vendors' fields.


@pytest.mark.parametrize(("api", "field"), [("responses", "output"), ("messages", "content")])
async def test_an_item_of_an_unknown_kind_goes_back_unchanged(server, api, field):
    item = {"type": "hologram", "z": None, "a": [1.0, {}]}
    server.default = Reply.json({field: [item]})
    lm = adapter(api, server.url)
    await lm.complete(ask((await lm.complete(ask())).value.assistant))
    assert json.dumps(item) in json.dumps(server.requests[1].json)


async def test_another_apis_opaque_items_are_not_sent(server, api):
    other = {"chat": "responses", "responses": "messages", "messages": "chat"}[api]
    server.script(rich_reply(other, False), text_reply(api, False))
    assistant = (await adapter(other, server.url).complete(ask())).value.assistant
    await adapter(api, server.url).complete(ask(assistant))
    sent = server.requests[1]
    assert fits_sdk_params(api, sent.json)
    assert b"Let me look." in sent.body and b"call-2" in sent.body
    assert b"Two cities." not in sent.body


async def test_deltas_arrive_before_the_stream_ends(server, api):
    go_on = threading.Event()
    *start, last = text_events(api, "Hi")
    server.script(Reply.sse(*start, go_on, last))
    stream = adapter(api, server.url).stream(ask())
    assert (await anext(stream)).text == "Hi"
    go_on.set()
    assert (await anext(stream)).metered.value.text == "Hi"


@pytest.mark.parametrize("ending", ["cut off", "held open"])
async def test_a_finished_stream_counts_whatever_becomes_of_its_connection(server, api, ending):
    after = [threading.Event()] if ending == "held open" else []
    server.script(Reply.sse(*text_events(api, "Hi"), *after, cut_off=True))
    assert (await call(adapter(api, server.url), ask(), True)).value.text == "Hi"


async def test_a_plain_reply_to_a_request_for_a_stream_is_streamed(server, api):
    server.script(rich_reply(api, False))
    assert (await call(adapter(api, server.url), ask(), True)).value.text == "Let me look."


@pytest.mark.parametrize(
    "usage",
    [
        None,
        "lots",
        {"prompt_tokens": None, "input_tokens": None, "prompt_tokens_details": None},
        {"completion_tokens": -1, "output_tokens": math.nan, "input_tokens_details": 3},
    ],
)
async def test_odd_fields_do_not_cost_a_finished_answer(server, api, streamed, usage):
    server.script(text_reply(api, streamed, finish="tired", usage=usage, id=7, model=None))
    metered = await call(adapter(api, server.url), ask(model="gpt-4o"), streamed)
    assert (metered.value.text, metered.value.finish_reason) == ("Hi", "tired")
    assert metered.value.usage == TokenUsage()
    assert metered.cost.usd is None  # Unknown, not free.


async def test_an_empty_answer_cut_off_by_the_limit_is_finished(server, api, streamed):
    finish = {"chat": "length", "responses": "max_output_tokens", "messages": "max_tokens"}[api]
    server.script(text_reply(api, streamed, "", finish=finish))
    response = (await call(adapter(api, server.url), ask(), streamed)).value
    assert (response.assistant, response.finish_reason) == (Message.assistant(""), "length")


async def test_a_refusal_is_an_answer(server, api):
    refusals = {
        "chat": {"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]},
        "responses": {
            "output": [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]
        },
        "messages": text_body("messages", "No.", "refusal"),
    }
    server.script(Reply.json(refusals[api]))
    response = (await adapter(api, server.url).complete(ask())).value
    assert (response.text, response.finish_reason) == ("No.", "refusal")


async def test_any_text_and_any_float_come_back_unchanged(server, api, streamed):
    text = " a\u2028b\x85\x00\r\n\ud800 é\U0001f600 "
    server.script(text_reply(api, streamed, text, score=-math.inf))
    response = (await call(adapter(api, server.url), ask(Message.user(text)), streamed)).value
    assert (response.text, response.extra["score"]) == (text, -math.inf)
    assert (
        server.requests[0].json["input" if api == "responses" else "messages"][0]["content"] == text
    )


async def test_a_character_split_between_deltas_is_made_whole(server, api):
    server.script(Reply.sse(*text_events(api, "\ud83d", "\ude00")))
    events = [event async for event in adapter(api, server.url).stream(ask())]
    assert events[-1].metered.value.text == "\U0001f600"


@pytest.mark.parametrize("answered_by", [None, "{}-20991231"])
async def test_a_listed_model_is_priced(server, api, answered_by):
    model, usd = ("claude-sonnet-4-5", "0.0045") if api == "messages" else ("gpt-4o", "0.0035")
    names = ("prompt", "completion") if api == "chat" else ("input", "output")
    usage = {f"{names[0]}_tokens": 1000, f"{names[1]}_tokens": 100}
    server.script(
        text_reply(api, False, usage=usage, model=answered_by and answered_by.format(model))
    )
    assert (await adapter(api, server.url).complete(ask(model=model))).cost.usd == Decimal(usd)


async def test_reasoning_counted_beside_the_output_is_added_to_it(server):
    usage = {"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 17}
    usage["completion_tokens_details"] = {"reasoning_tokens": 10}
    server.script(text_reply("chat", False, usage=usage))
    assert (await adapter("chat", server.url).complete(ask())).value.usage.output_tokens == 12


async def test_chat_calls_streamed_with_no_index_stay_apart(server):
    def whole(id, arguments):
        function = {"name": "weather", "arguments": arguments}
        return chat_chunk({"tool_calls": [{"id": id, "function": function}]})

    end = chat_chunk({}, finish_reason="stop")
    server.script(Reply.sse(whole("a", exchanges.PARIS), whole("b", exchanges.ROME), end, "[DONE]"))
    response = (await call(adapter("chat", server.url), ask(), True)).value
    assert [each.arguments for each in response.tool_calls] == [exchanges.PARIS, exchanges.ROME]
    assert response.finish_reason == "tool_calls"


async def test_further_chat_choices_are_kept_apart_from_the_answer(server):
    chunks = [chat_chunk({"content": "A"}), chat_chunk({"content": "B"}, index=1)]
    ends = [chat_chunk({}, index=index, finish_reason="stop") for index in (0, 1)]
    server.script(Reply.sse(*chunks, *chunks, *ends, "[DONE]"))
    response = (await call(adapter("chat", server.url), ask(), True)).value
    assert response.text == "AA"
    assert response.extra["other_choices"][0]["message"] == {"content": "BB"}


async def test_mistrals_thinking_parts_are_reasoning(server, streamed):
    def thought(text):
        return {"type": "thinking", "thinking": [{"type": "text", "text": text}]}

    said, source = {"type": "text", "text": "!"}, {"type": "reference", "reference_ids": [1]}
    stream = text_events("chat", [thought("H")], [thought("m.")], "Hi", [said, source])
    plain = text_body("chat", [thought("Hm."), {"type": "text", "text": "Hi"}, said, source])
    server.script(Reply.sse(*stream) if streamed else Reply.json(plain))
    response = (await call(adapter("chat", server.url), ask(), streamed)).value
    assert (response.assistant.reasoning, response.text) == ("Hm.", "Hi!")
    assert response.extra["other_content"] == [source]


async def test_arguments_cut_off_by_the_limit_are_kept_as_written(server):
    start = {"type": "tool_use", "id": "a", "name": "weather", "input": {}}
    ending = text_events("messages", finish="max_tokens")[-2:]
    server.script(
        Reply.sse(*exchanges.block_events(0, start, exchanges.json_delta('{"ci')), *ending)
    )
    response = (await call(adapter("messages", server.url), ask(), True)).value
    assert (response.tool_calls[0].arguments, response.finish_reason) == ('{"ci', "length")


async def test_an_answer_with_no_finish_reason_is_not_said_to_have_stopped(server):
    usage = {"usage": {"prompt_tokens": 3, "completion_tokens": 5}}
    server.script(Reply.sse(chat_chunk({"content": "The answer is 3"}), usage, "[DONE]"))
    assert (await call(adapter("chat", server.url), ask(), True)).value.finish_reason == "unknown"
