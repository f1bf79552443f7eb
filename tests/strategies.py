"""Hypothesis strategies for requests and responses."""

from hypothesis import strategies as st

from lmcache import (
    Document,
    Image,
    JsonObjectOutput,
    JsonSchemaOutput,
    LmRequest,
    LmResponse,
    Message,
    Opaque,
    ProviderHints,
    Reasoning,
    SamplingOptions,
    Text,
    TextOutput,
    TokenUsage,
    Tool,
    ToolCall,
    ToolResult,
)
from lmcache.cache.limits import MAX_COUNT

_awkward = st.sampled_from(["\ud800", "\udc00", "\uffff", "\0", "\r\n", '"', "\\", "😀", "a", " "])
texts = st.one_of(st.text(max_size=8), st.lists(_awkward, max_size=5).map("".join))
_names = st.one_of(st.sampled_from(["properties", "type", "a", "b"]), texts)
_ids = st.sampled_from(["a", "b", "c"])
_binary = st.binary(max_size=8)
_counts = st.integers(0, MAX_COUNT)


def json_objects(floats=st.floats(allow_nan=False, allow_infinity=False)):  # noqa: B008
    values = st.recursive(
        st.none() | st.booleans() | st.integers() | floats | texts,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_names, inner, max_size=3),
        max_leaves=6,
    )
    return st.dictionaries(_names, values, max_size=3)


_media = st.one_of(
    st.builds(Text, text=texts),
    st.builds(Image, data=_binary, media_type=texts, detail=st.none() | texts),
    st.builds(Document, data=_binary, media_type=texts, name=st.none() | texts),
)
_parts = st.one_of(
    _media,
    st.builds(Reasoning, text=texts),
    st.builds(Opaque, provider=texts, data=json_objects()),
    st.builds(ToolCall, id=_ids, name=texts, arguments=texts | st.just("{}")),
    st.builds(
        ToolResult,
        call_id=_ids,
        content=texts | st.lists(_media, max_size=2),
        is_error=st.booleans(),
    ),
)
messages = st.builds(
    Message,
    role=st.sampled_from(["system", "developer", "user", "assistant", "tool"]),
    content=texts | st.lists(_parts, max_size=3),
)
_sampling_floats = st.none() | st.floats(0, 2)
requests = st.builds(
    LmRequest,
    model=st.text(min_size=1, max_size=4),
    messages=st.lists(messages, min_size=1, max_size=3),
    sampling=st.builds(
        SamplingOptions,
        temperature=_sampling_floats,
        top_p=_sampling_floats,
        max_output_tokens=st.none() | st.integers(1),
        seed=st.none() | st.integers(),
        stop=st.lists(texts, max_size=2),
        reasoning_effort=st.none() | texts,
    ),
    output=st.one_of(
        st.just(TextOutput()),
        st.just(JsonObjectOutput()),
        st.builds(JsonSchemaOutput, name=texts, json_schema=json_objects(), strict=st.booleans()),
    ),
    tools=st.lists(
        st.builds(Tool, name=texts, description=texts, parameters=json_objects()), max_size=2
    ),
    tool_choice=st.sampled_from(["auto", "none", "required"]),
    provider_hints=st.builds(
        ProviderHints,
        store=st.none() | st.booleans(),
        metadata=json_objects(),
        extra=json_objects(),
    ),
    sample=st.integers(0, 300),
)
responses = st.builds(
    LmResponse,
    assistant=messages,
    usage=st.builds(TokenUsage, input_tokens=_counts, output_tokens=_counts),
    finish_reason=texts,
    model=st.none() | texts,
    extra=json_objects(st.floats()),
)
