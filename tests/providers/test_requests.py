"""What the adapters send."""

import pytest

from lmcache.lm.errors import LmError
from lmcache.lm.messages import Document, Image, Message, ToolCall
from lmcache.lm.request import (
    JsonObjectOutput,
    JsonSchemaOutput,
    LmRequest,
    ProviderHints,
    SamplingOptions,
)
from tests.loopback import recorded
from tests.providers.helpers import APIS, WEATHER, adapter, ask, call, fits_sdk_params

IMAGE = Image(data=b"png", media_type="image/png")
PDF = Document(data=b"pdf", media_type="application/pdf", name="a.pdf")
IMAGE_URL, PDF_URL = "data:image/png;base64,cG5n", "data:application/pdf;base64,cGRm"
SCHEMA = WEATHER.parameters
CONVERSATION = [
    Message.system("Be brief."),
    Message.user("Where?", IMAGE, PDF),
    Message.assistant(
        "Looking.",
        ToolCall(id="a", name="weather", arguments='{"city":"Paris"}'),
        ToolCall(id="b", name="weather"),
    ),
    Message.tool("a", "sunny"),
    Message.tool("b", "no city", is_error=True),
    Message(role="developer", content="In French."),
]
FUNCTION = {"name": "weather", "description": "Get weather"}
BODIES = {
    "chat": {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Where?"},
                    {"type": "image_url", "image_url": {"url": IMAGE_URL}},
                    {"type": "file", "file": {"filename": "a.pdf", "file_data": PDF_URL}},
                ],
            },
            {
                "role": "assistant",
                "content": "Looking.",
                "tool_calls": [
                    {"id": id, "type": "function", "function": {"name": "weather", "arguments": a}}
                    for id, a in [("a", '{"city":"Paris"}'), ("b", "{}")]
                ],
            },
            {"role": "tool", "tool_call_id": "a", "content": "sunny"},
            {"role": "tool", "tool_call_id": "b", "content": "Error: no city"},
            {"role": "developer", "content": "In French."},
        ],
        "max_tokens": 9,
        "reasoning_effort": "low",
        "tools": [{"type": "function", "function": {**FUNCTION, "parameters": SCHEMA}}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "place", "schema": SCHEMA, "strict": True},
        },
    },
    "responses": {
        "input": [
            {"type": "message", "role": "system", "content": "Be brief."},
            {
                "type": "message",
                "role": "user",
                "content": [
                    {"type": "input_text", "text": "Where?"},
                    {"type": "input_image", "image_url": IMAGE_URL, "detail": "auto"},
                    {"type": "input_file", "filename": "a.pdf", "file_data": PDF_URL},
                ],
            },
            {"type": "message", "role": "assistant", "content": "Looking."},
            *(
                {"type": "function_call", "call_id": id, "name": "weather", "arguments": a}
                for id, a in [("a", '{"city":"Paris"}'), ("b", "{}")]
            ),
            {"type": "function_call_output", "call_id": "a", "output": "sunny"},
            {"type": "function_call_output", "call_id": "b", "output": "Error: no city"},
            {"type": "message", "role": "developer", "content": "In French."},
        ],
        "max_output_tokens": 9,
        "reasoning": {"effort": "low"},
        "tools": [{"type": "function", **FUNCTION, "parameters": SCHEMA, "strict": False}],
        "tool_choice": {"type": "function", "name": "weather"},
        "text": {
            "format": {"type": "json_schema", "name": "place", "schema": SCHEMA, "strict": True}
        },
    },
    "messages": {
        "system": "Be brief.",
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Where?"},
                    {
                        "type": "image",
                        "source": {"type": "base64", "media_type": "image/png", "data": "cG5n"},
                    },
                    {
                        "type": "document",
                        "source": {"type": "base64", "media_type": PDF.media_type, "data": "cGRm"},
                        "title": "a.pdf",
                    },
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "text", "text": "Looking."},
                    {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Paris"}},
                    {"type": "tool_use", "id": "b", "name": "weather", "input": {}},
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "a", "content": "sunny"},
                    {
                        "type": "tool_result",
                        "tool_use_id": "b",
                        "content": "no city",
                        "is_error": True,
                    },
                ],
            },
            {"role": "system", "content": "In French."},
        ],
        "max_tokens": 9,
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
        "tools": [{**FUNCTION, "input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "weather"},
    },
}


@pytest.fixture
def sent(server):
    async def body_of(api, request, streamed=False):
        server.default = recorded
        await call(adapter(api, server.url), request, streamed)
        return server.requests[-1].json

    return body_of


async def test_a_whole_conversation_is_sent_as_the_sdks_types_have_it(server, sent, api, streamed):
    request = ask(
        *CONVERSATION,
        sampling=SamplingOptions(max_output_tokens=9, reasoning_effort="low"),
        output=JsonSchemaOutput(name="place", json_schema=SCHEMA, strict=True),
        tools=[WEATHER],
        tool_choice="weather",
        provider_hints=ProviderHints(metadata={"user_id": "u"}),
        sample=3,
    )
    expected = {"model": "smol", "metadata": {"user_id": "u"}, **BODIES[api]}
    if streamed:
        expected["stream"] = True
        if api == "chat":
            expected["stream_options"] = {"include_usage": True}
    body = await sent(api, request, streamed)
    assert body == expected
    assert server.requests[0].path == "/v1/" + api.replace("chat", "chat/completions")
    assert fits_sdk_params(api, body)


@pytest.mark.parametrize("fault", [{"unheard_of": 1}, {"tools": [{}]}, {"tool_choice": "maybe"}])
def test_the_check_against_the_sdks_types_can_fail(api, fault):
    assert not fits_sdk_params(api, {"model": "smol", **BODIES[api], **fault})


async def test_options_left_unset_are_not_sent(sent, api):
    names = {"chat": {"messages"}, "responses": {"input"}, "messages": {"messages", "max_tokens"}}
    assert (await sent(api, ask(tool_choice="none"))).keys() == {"model", *names[api]}


OPTIONS = {
    ("sampling", "temperature"): (0.0, {"chat", "responses"}),
    ("sampling", "top_p"): (0.5, {"chat", "responses"}),
    ("sampling", "max_output_tokens"): (7, set(APIS)),
    ("sampling", "seed"): (0, {"chat"}),
    ("sampling", "stop"): (["END"], {"chat", "messages"}),
    ("sampling", "reasoning_effort"): ("none", set(APIS)),
    ("provider_hints", "prompt_cache_key"): ("k", {"chat", "responses"}),
    ("provider_hints", "store"): (False, {"chat", "responses"}),
    ("provider_hints", "metadata"): ({"user_id": "u"}, set(APIS)),
    ("provider_hints", "extra"): ({"service_tier": "auto"}, set(APIS)),
}


def test_the_table_of_options_is_whole():
    groups = {"sampling": SamplingOptions, "provider_hints": ProviderHints}
    assert OPTIONS.keys() == {(g, name) for g, kind in groups.items() for name in kind.model_fields}
    others = {"model", "messages", "output", "tools", "tool_choice", "continuation", "sample"}
    assert LmRequest.model_fields.keys() == others | groups.keys()


@pytest.mark.parametrize(("group", "name"), OPTIONS)
async def test_an_option_is_sent_or_refused_but_never_dropped(server, sent, api, group, name):
    value, expressed_by = OPTIONS[group, name]
    request = ask(**{group: {name: value}})
    if api in expressed_by:
        body = await sent(api, request)
        assert body != await sent(api, ask())
        assert fits_sdk_params(api, body)
    else:
        with pytest.raises(LmError, match=f"cannot express {name}="):
            await sent(api, request)
        assert not server.requests


@pytest.mark.parametrize(("mode", "anthropic"), [("none", "none"), ("required", "any")])
async def test_tool_choice_modes(sent, api, mode, anthropic):
    body = await sent(
        api, ask(tools=[WEATHER.model_copy(update={"strict": True})], tool_choice=mode)
    )
    assert body["tool_choice"] == ({"type": anthropic} if api == "messages" else mode)
    assert body["tools"][0].get("function", body["tools"][0])["strict"] is True
    assert fits_sdk_params(api, body)


@pytest.mark.parametrize(
    ("api", "request_", "marker"),
    [
        ("chat", ask(output=JsonObjectOutput()), "json_object"),
        ("responses", ask(output=JsonObjectOutput()), "json_object"),
        ("chat", ask(Message.user(IMAGE.model_copy(update={"detail": "low"}))), "low"),
        ("responses", ask(Message.user(IMAGE.model_copy(update={"detail": "low"}))), "low"),
        ("responses", ask(Message.tool("a", ["see", IMAGE, PDF], is_error=True)), "cG5n"),
        ("messages", ask(Message.tool("a", ["see", IMAGE, PDF])), "cG5n"),
        ("messages", ask(Message.user(Document(data=b"a,b", media_type="text/csv"))), "a,b"),
        ("chat", ask(Message.user(PDF.model_copy(update={"name": None}))), "document.pdf"),
        ("chat", ask(model="gpt-5", sampling={"max_output_tokens": 9}), "max_completion_tokens"),
    ],
)
async def test_what_only_some_apis_carry(sent, api, request_, marker):
    body = await sent(api, request_)
    assert marker in str(body)
    assert fits_sdk_params(api, body)


@pytest.mark.parametrize(
    ("apis", "request_", "complaint"),
    [
        (["messages"], ask(output=JsonObjectOutput()), "use JsonSchemaOutput"),
        (["messages"], ask(Message.user(IMAGE.model_copy(update={"detail": "low"}))), "detail"),
        (["messages"], ask(Message.user(Document(data=b"", media_type="a/zip"))), "a/zip"),
        (["messages"], ask(Message.assistant(ToolCall(id="a", name="f", arguments="{"))), "'f'"),
        (["chat"], ask(Message.tool("a", IMAGE)), "'image' in a message of role 'tool'"),
        (APIS, ask(Message.assistant(IMAGE)), "'image' in a message of role 'assistant'"),
        (APIS, ask(Message.user(ToolCall(id="a", name="f"))), "'tool_call'"),
        (APIS, ask(Message(role="tool", content="sunny")), "Message.tool"),
        (APIS, ask(tool_choice="required"), "no tools"),
        (APIS, ask(provider_hints={"extra": {"model": "other"}}), "'model'.* contradicts"),
        (APIS, ask(provider_hints={"extra": {"stream": True}}), "'stream'"),
        (APIS, ask(provider_hints={"extra": {"background": True}}), "'background'"),
    ],
)
async def test_what_an_api_cannot_express_is_refused_before_any_call(
    server, sent, apis, request_, complaint
):
    for api in apis:
        with pytest.raises(LmError, match=complaint):
            await sent(api, request_)
    assert not server.requests


async def test_extra_is_added_to_the_body_and_displaces_nothing(sent):
    extra = {"reasoning": {"summary": "auto"}, "tools": [{"type": "web_search"}], "novelty": None}
    request = ask(
        tools=[WEATHER], sampling={"reasoning_effort": "low"}, provider_hints={"extra": extra}
    )
    body = await sent("responses", request)
    assert body["reasoning"] == {"effort": "low", "summary": "auto"}
    assert [tool["type"] for tool in body["tools"]] == ["function", "web_search"]
    assert body["novelty"] is None


async def test_extra_takes_the_place_of_anthropics_defaults(sent):
    extra = {"max_tokens": 5000, "thinking": {"type": "enabled", "budget_tokens": 1024}}
    request = ask(sampling={"reasoning_effort": "low"}, provider_hints={"extra": extra})
    assert extra.items() <= (await sent("messages", request)).items()


async def test_a_long_anthropic_answer_is_fetched_as_a_stream_so_as_not_to_time_out(server):
    server.default = recorded
    metered = await adapter("messages", server.url, default_max_tokens=64_000).complete(ask())
    assert metered.value.text.startswith("The capital")
    assert {"stream": True, "max_tokens": 64_000}.items() <= server.requests[0].json.items()
