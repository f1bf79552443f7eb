import json
import os
import struct

import pytest
from blake3 import blake3
from hypothesis import given
from hypothesis import strategies as st

from lmcache import (
    Document,
    Image,
    JsonObjectOutput,
    JsonSchemaOutput,
    LmCacheKey,
    LmContinuation,
    LmRequest,
    Message,
    Opaque,
    ProviderHints,
    Reasoning,
    SamplingOptions,
    Text,
    Tool,
    ToolCall,
    ToolResult,
)
from lmcache.lm.value import Value, defaults_of
from tests import strategies
from tests.helpers import REPO, ask, run_python
from tests.warm import COLD_PYTHON

GOLDEN = json.loads((REPO / "specs" / "golden-keys.json").read_text(encoding="utf-8"))


def key(request, fingerprint="f", namespace=""):
    return LmCacheKey.for_request(fingerprint, request, namespace)


def all_differ(*requests):
    return len({key(request) for request in requests}) == len(requests)


def chat(*messages):
    return LmRequest(model="m", messages=messages)


def extra(**options):
    return ask(provider_hints=ProviderHints(extra=options))


def sampled(**options):
    return ask(sampling=SamplingOptions(**options))


def tool_turns(calls, results):
    asked = Message.assistant(*(ToolCall(id=id, name=f"f{n}") for n, id in enumerate(calls)))
    return chat(asked, *(Message.tool(id, f"result {n}") for n, id in enumerate(results)))


@pytest.mark.parametrize("case", GOLDEN, ids=lambda case: case["name"])
def test_golden_keys_never_change(case):
    request = LmRequest.model_validate(case["request"])
    assert key(request, case["fingerprint"], case["namespace"]) == case["key"]


def key_as_specified(request, fingerprint, namespace):
    """specs/keys.md, followed to the letter and with none of the library's short cuts."""
    ids = [part.id for message in request.messages for part in message.tool_calls]

    def field(tag, size, content=b""):
        return tag.encode() + struct.pack(">Q", size) + content

    def spelled(tag, text):
        data = text.encode("utf-8", "surrogatepass")
        return field(tag, len(data), data)

    def mapping(pairs):
        return field("m", len(pairs), b"".join(spelled("s", name) + data for name, data in pairs))

    def member(owner, name, item):
        if name in ("temperature", "top_p"):
            return spelled("d", f"{item + 0.0:.9f}")
        if (
            isinstance(owner, ToolCall | ToolResult)
            and name.endswith("id")
            and ids.count(item) == 1
        ):
            return spelled("p", f"{ids.index(item):x}")
        return encode(item)

    def encode(item, is_properties=False):
        match item:
            case Value():
                defaults = defaults_of(type(item))
                return mapping(
                    [
                        (name, member(item, name, each))
                        for name, each in sorted(item, key=lambda pair: pair[0])
                        if name not in ("continuation", "sample")
                        and (name not in defaults or each != defaults[name])
                    ]
                )
            case dict():
                return mapping(
                    [
                        (name, encode(item[name], name == "properties" and not is_properties))
                        for name in (item if is_properties else sorted(item))
                    ]
                )
            case list() | tuple():
                return field("l", len(item), b"".join(map(encode, item)))
            case None | bool():
                return spelled("c", json.dumps(item))
            case int():
                return spelled("i", f"{item:x}")
            case float():
                return spelled("f", item.hex())
            case bytes():
                return field("b", len(item), item)
        return spelled("s", item)

    fields = ["lmcache-key-1", "lm", namespace, fingerprint, request, request.sample]
    return blake3(b"".join(map(encode, fields))).hexdigest()


@given(strategies.requests, strategies.texts, strategies.texts)
def test_the_key_is_the_one_that_the_spec_describes(request, fingerprint, namespace):
    assert key(request, fingerprint, namespace) == key_as_specified(request, fingerprint, namespace)


@given(st.text("ab", max_size=6), st.data())
def test_fields_cannot_run_together(text, data):
    keys = set()
    cuts = [(i, j) for j in range(len(text) + 1) for i in range(j + 1)]
    for i, j in cuts:
        keys.add(key(ask(text[j:]), fingerprint=text[i:j], namespace=text[:i]))
    assert len(keys) == len(cuts)
    cut = data.draw(st.integers(0, len(text)))
    assert all_differ(ask(text), chat(Message.user(text[:cut]), Message.user(text[cut:])))
    assert all_differ(sampled(stop=[text]), sampled(stop=[text[:cut], text[cut:]]))


CHANGES = {
    LmRequest: {
        "model": "other",
        "messages": [Message.user("other")],
        "sampling": SamplingOptions(seed=1),
        "output": JsonObjectOutput(),
        "tools": [Tool(name="f")],
        "tool_choice": "none",
        "provider_hints": ProviderHints(store=True),
        "sample": 1,
    },
    SamplingOptions: {
        "temperature": 0,
        "top_p": 0,
        "max_output_tokens": 1,
        "seed": 0,
        "stop": [""],
        "reasoning_effort": "low",
    },
    ProviderHints: {
        "prompt_cache_key": "",
        "store": False,
        "metadata": {"a": 1},
        "extra": {"a": 1},
    },
    JsonSchemaOutput: {"name": "n", "json_schema": {"a": 1}, "strict": True},
    Tool: {"name": "g", "description": "d", "parameters": {}, "strict": True},
    Message: {"role": "system", "content": "other"},
    Text: {"text": "other"},
    Image: {"data": b"other", "media_type": "other", "detail": "low"},
    Document: {"data": b"other", "media_type": "other", "name": "n"},
    Reasoning: {"text": "other"},
    Opaque: {"provider": "other", "data": {"a": 1}},
    ToolCall: {"id": "twice", "name": "g", "arguments": "{ }"},
    ToolResult: {"call_id": "other", "content": "other", "is_error": True},
}
LEFT_OUT = {LmRequest: {"continuation"}}


def in_message(part):
    return chat(Message.assistant(ToolCall(id="twice", name="f"), part))


@pytest.mark.parametrize(
    ("value", "request_with"),
    [
        (ask(), lambda request: request),
        (SamplingOptions(), lambda each: ask(sampling=each)),
        (ProviderHints(), lambda each: ask(provider_hints=each)),
        (JsonSchemaOutput(json_schema={}), lambda each: ask(output=each)),
        (Tool(name="f"), lambda each: ask(tools=[each])),
        (Message.user("hi"), chat),
        (Text(text="t"), in_message),
        (Image(data=b"", media_type="a"), in_message),
        (Document(data=b"", media_type="a"), in_message),
        (Reasoning(text="t"), in_message),
        (Opaque(provider="p", data={}), in_message),
        (ToolCall(id="once", name="f"), in_message),
        (ToolResult(call_id="twice", content=""), in_message),
    ],
    ids=lambda each: type(each).__name__ if isinstance(each, Value) else "",
)
def test_every_field_is_keyed_or_on_the_list_of_those_left_out(value, request_with):
    kind = type(value)
    assert set(kind.model_fields) - {"type"} == set(CHANGES[kind]) | LEFT_OUT.get(kind, set())
    changed = [value.model_copy(update={name: new}) for name, new in CHANGES[kind].items()]
    assert all_differ(*map(request_with, [value, *changed]))


def test_the_fingerprint_and_the_namespace_are_keyed():
    assert len({key(ask()), key(ask(), fingerprint="g"), key(ask(), namespace="f")}) == 3


def test_a_continuation_is_not_keyed():
    continuation = LmContinuation(provider="p", response_id="r", covered_messages=1)
    assert key(ask(continuation=continuation)) == key(ask())


def test_an_option_that_the_library_has_never_heard_of_is_keyed():
    assert all_differ(ask(), extra(top_k=1), extra(top_k=2), extra(min_p=1))


def test_equal_values_give_equal_keys():
    assert key(sampled(temperature=1)) == key(sampled(temperature=1.0))
    assert key(sampled(temperature=-0.0)) == key(sampled(temperature=0.0))
    assert key(sampled(top_p=0.1 + 0.2)) == key(sampled(top_p=0.3))
    assert key(extra(a=1, b={"c": 1, "d": 2})) == key(extra(b={"d": 2, "c": 1}, a=1))
    spelled_out = ask(
        sampling=SamplingOptions(stop=[], seed=None), tools=[], tool_choice="auto", sample=0
    )
    assert key(spelled_out) == key(ask())


def test_values_that_only_look_equal_give_different_keys():
    assert all_differ(
        *(extra(a=each) for each in [1, 1.0, True, "1", [1], None, 0, 0.0, -0.0, False])
    )
    assert all_differ(
        ask(), sampled(temperature=0), sampled(temperature=1), sampled(temperature=1e-9)
    )


def test_order_counts_where_the_model_reads_it():
    def schemas(*names):
        inner = {"properties": {name: {"type": "string"} for name in names}}
        return inner, {"$defs": {"Inner": inner}}, {"properties": {"properties": inner}}

    for one, other in zip(schemas("why", "verdict"), schemas("verdict", "why"), strict=True):
        assert all_differ(
            *(ask(output=JsonSchemaOutput(json_schema=each)) for each in (one, other))
        )
        assert all_differ(*(ask(tools=[Tool(name="f", parameters=each)]) for each in (one, other)))
    orders = [{"a": 1, "b": 2}, {"b": 2, "a": 1}]
    assert all_differ(*(chat(Message.tool("1", each)) for each in orders))
    assert all_differ(*(in_message(ToolCall(id="1", name="f", arguments=each)) for each in orders))


def test_text_is_never_trimmed_or_normalised():
    texts = [
        "é",
        "e\u0301",
        "é ",
        " é",
        "é\n",
        "é\r\n",
        "É",
        "at 0x7f3a",
        "at 0x7f3b",
        "\ud800",
        "?",
    ]
    assert all_differ(*map(ask, [*texts, "😀", "\ud83d\ude00"]))


def test_a_picture_is_keyed_by_its_content():
    def captioned(data):
        return chat(Message.user("What is this?", Image(data=data, media_type="image/png")))

    assert key(captioned(b"A")) == key(captioned(b"A")) != key(captioned(b"B"))


def test_tool_call_ids_count_by_position_and_their_pairing_is_keyed():
    assert key(tool_turns("ab", "ab")) == key(tool_turns("yx", "yx"))
    assert all_differ(tool_turns("ab", "ab"), tool_turns("ab", "ba"), tool_turns("ab", "aa"))


def test_any_other_id_is_keyed_as_written():
    assert all_differ(
        tool_turns("a", "x"), tool_turns("a", "y"), tool_turns("a", "0"), tool_turns("a", "a")
    )
    assert all_differ(tool_turns("aa", "a"), tool_turns("bb", "b"))


def test_a_new_optional_field_adds_nothing_while_it_is_unset(monkeypatch):
    class Later(SamplingOptions):
        top_k: int | None = None

    monkeypatch.setattr(Later, "__module__", "lmcache.lm.request")
    assert key(ask(sampling=Later(seed=1))) == key(sampled(seed=1))
    assert all_differ(ask(sampling=Later(seed=1, top_k=5)), sampled(seed=1))


def test_a_subclass_cannot_hide_an_option_behind_its_own_default():
    class Warm(SamplingOptions):
        temperature: float | None = 0.9

    assert key(ask(sampling=Warm())) == key(sampled(temperature=0.9))


def test_keys_are_the_same_in_every_process():
    request = 'ask(provider_hints={"extra": dict.fromkeys({*"abcdef"})})'
    code = f'print(LmCacheKey.for_request("f", {request}))'
    seeded = [os.environ | {"PYTHONHASHSEED": seed} for seed in ("1", "2")]
    keys = {run_python(code, python=COLD_PYTHON, env=each) for each in seeded}
    assert keys == {key(extra(**dict.fromkeys("abcdef")))}


@pytest.mark.parametrize("text", ["", "3fa8", "../" + "a" * 61, "A" * 64, "a" * 64 + "\n", None])
def test_only_64_hex_digits_are_a_key(text):
    with pytest.raises(ValueError, match="64 lower-case hex digits"):
        LmCacheKey(text)
