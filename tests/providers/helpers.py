"""What the adapter tests share: one way to build and call each of the three APIs."""

import collections.abc
import types
import typing
from functools import cache

import typing_extensions

from lmcache.lm.messages import Message
from lmcache.lm.request import LmRequest, Tool
from lmcache.providers import AnthropicLm, OpenAiLm

APIS = ["chat", "responses", "messages"]
NO_RETRY = {"x-should-retry": "false"}
WEATHER = Tool(
    name="weather",
    description="Get weather",
    parameters={
        "type": "object",
        "properties": {"city": {"type": "string", "enum": ["Paris", "Rome"]}},
        "required": ["city"],
        "additionalProperties": False,
    },
)


def base_url(api, root):
    return root if api == "messages" else f"{root}/v1"


def adapter(api, root=None, **options):
    if root is not None:
        options["base_url"] = base_url(api, root)
    return AnthropicLm(**options) if api == "messages" else OpenAiLm(api=api, **options)


def sdk_client(api, root, **options):
    import anthropic
    import openai

    kind = anthropic.AsyncAnthropic if api == "messages" else openai.AsyncOpenAI
    return kind(base_url=base_url(api, root), **{"api_key": "client-key", **options})


def ask(*messages, model="smol", **fields):
    return LmRequest(model=model, messages=messages or [Message.user("Hello")], **fields)


async def call(lm, request, streamed):
    """The answer. Streamed, it also checks that the deltas add up to it."""
    if not streamed:
        return await lm.complete(request)
    *deltas, last = [event async for event in lm.stream(request)]
    assistant = last.metered.value.assistant
    assert not any(delta.metered for delta in deltas)
    assert "".join(delta.text for delta in deltas) == assistant.text
    assert "".join(delta.reasoning for delta in deltas) == assistant.reasoning
    pieces = [delta.tool_call for delta in deltas if delta.tool_call]
    assert {piece.index for piece in pieces} == set(range(len(assistant.tool_calls)))
    for index, whole in enumerate(assistant.tool_calls):
        own = [piece for piece in pieces if piece.index == index]
        assert (own[0].id, own[0].name) == (whole.id, whole.name)
        assert "".join("".join(p.arguments for p in own).split()) == "".join(
            whole.arguments.split()
        )
    return last.metered


def fits_sdk_params(api, body):
    from anthropic.types.message_create_params import MessageCreateParams
    from openai.types.chat.completion_create_params import CompletionCreateParams
    from openai.types.responses.response_create_params import ResponseCreateParams

    kinds = [CompletionCreateParams, ResponseCreateParams, MessageCreateParams]
    return _fits(body, kinds[APIS.index(api)])


@cache
def _fields(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def _fits(value, kind):
    """pydantic would not do: it passes unknown fields, and checks an Iterable only when read."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if kind in (object, typing.Any):
        return True
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return _fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, each) for each in arguments)
    if origin is typing.Literal:
        return value in arguments
    if typing_extensions.is_typeddict(kind):
        fields = _fields(kind)
        required = {name for name, each in fields.items() if "Required[" in repr(each)[:30]}
        return (
            isinstance(value, dict)
            and required <= value.keys() <= fields.keys()
            and all(_fits(item, fields[name]) for name, item in value.items())
        )
    if origin in (dict, collections.abc.Mapping):
        return isinstance(value, dict) and all(_fits(v, arguments[1]) for v in value.values())
    if origin is not None:
        return isinstance(value, list) and all(_fits(item, arguments[0]) for item in value)
    return isinstance(value, (int, float) if kind is float else kind)
