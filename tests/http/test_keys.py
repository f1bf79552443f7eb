"""The key of an HTTP request. If a test here fails, stored answers are orphaned or confused."""

import json
import re
import struct

import httpx2
import pytest
from blake3 import blake3
from hypothesis import given
from hypothesis import strategies as st

from lmcache.cache.keys.key import finish_key
from lmcache.http.question import HttpQuestion
from tests.helpers import REPO
from tests.http.helpers import CHAT, CONTENTS, EMBEDDINGS, GEMINI, MESSAGES, RESPONSES, chat

HOST = "https://api.example.com"


def key(body=None, path=CHAT, headers=None, host=HOST, namespace="", sample=0, ignored=()):
    body = chat() if body is None else body
    content = body if isinstance(body, str) else json.dumps(body)
    request = httpx2.Request("POST", host + path, headers=headers, content=content)
    question = HttpQuestion(request, ignored)
    question.read_body(request.content)
    return finish_key(question.draft(namespace), sample)


def test_the_golden_keys_in_the_specification_hold():
    text = (REPO / "specs" / "http.md").read_text(encoding="utf-8")
    goldens = json.loads(re.search(r"(?s)```json\n(.*?)```", text)[1])
    assert len(goldens) == 5
    for golden in goldens:
        options = {name: golden[name] for name in golden.keys() - {"url", "key"}}
        assert key(host="", path=golden["url"], **options) == golden["key"]


def test_a_key_is_the_bytes_that_the_specification_gives():
    def field(tag, size, *content):
        return struct.pack(">cQ", tag, size) + b"".join(content)

    def text(*values):
        return b"".join(field(b"s", len(value), value.encode()) for value in values)

    query = field(b"l", 1, field(b"l", 2, text("v", "1")))
    headers = field(b"m", 1, text("x-route", "eu"))
    body = field(b"m", 2, text("input", "Hi", "top_p"), field(b"b", 11, b"1.000000000"))
    document = field(b"l", 5, text("POST", HOST + RESPONSES), query, headers, body)
    hashed = text("lmcache-key-1", "http", "team", "") + document + field(b"i", 1, b"a")
    asked = {"top_p": 1, "input": "Hi"}, f"{RESPONSES}?v=1", {"X-Route": "eu"}
    assert key(*asked, namespace="team", sample=10) == blake3(hashed).hexdigest()


def test_all_that_can_shape_an_answer_is_keyed():
    keys = [
        key(),
        key(chat("Hi ")),
        key(chat(model="n")),
        key(chat(stream=True)),
        key(chat(temperature=0)),
        key(chat(temperature=None)),
        key(chat(temperature=False)),
        key(chat(temperature="0.000000000")),
        key(chat(temperature=10**400)),
        key(chat(never_heard_of=1)),
        key(chat(never_heard_of=1.0)),
        key(chat(never_heard_of=True)),
        key(chat(never_heard_of={"temperature": 1})),
        key(chat(never_heard_of={"temperature": 1.0})),
        key(chat(previous_response_id="a")),
        key(chat(previous_response_id="b")),
        key(chat(mcp_servers=[{"authorization_token": "alice"}])),
        key(chat(mcp_servers=[{"authorization_token": "bob"}])),
        key(chat("\ud83d")),
        key(chat("\ufffd")),
        key(host="http://api.example.com"),
        key(host="https://api.example.com:8443"),
        key(host="https://other.example.com"),
        key(path=f"/deployments/a{CHAT}"),
        key(path=f"/deployments/A{CHAT}"),
        key(path=MESSAGES),
        *(
            key(path=f"{CHAT}?{query}")
            for query in ("v=1", "v=", "v=1&v=2", "v=2&v=1", "v=1%26v=2")
        ),
        *(key(path=f"{CHAT}?{query}") for query in ("v=%ff", "v=%fe", "routing_key=a")),
        key(headers={"anthropic-version": "1"}),
        key(headers={"anthropic-beta": "a"}),
        key(headers={"OpenAI-Beta": "a"}),
        key(headers={"accept-language": "fr"}),
        key(headers={"x-unknown": "a"}),
        key(headers={"x-unknown": "b"}),
        key(headers=[("x-unknown", "a"), ("x-unknown", "b")]),
        key(headers={"x-portkey-virtual-key": "picks-a-provider"}),
        key(namespace="team"),
        key(sample=1),
    ]
    assert len(set(keys)) == len(keys)


# Written out, so that a name cannot leave the key's lists unnoticed.
LEFT_OUT = """
connection proxy-connection keep-alive te trailer transfer-encoding upgrade expect
http2-settings content-type accept accept-charset accept-encoding cache-control pragma priority date
via forwarded x-forwarded-for x-forwarded-host x-forwarded-port x-forwarded-proto x-real-ip
User-Agent X-Stainless-Retry-Count x-goog-api-client X-Server-Timeout Idempotency-Key
amz-sdk-invocation-id x-ms-useragent origin referer HTTP-Referer X-Title dnt sec-fetch-mode
anthropic-dangerous-direct-browser-access traceparent tracestate baggage b3 x-b3-traceid
sentry-trace x-datadog-trace-id newrelic uber-trace-id x-amzn-trace-id x-cloud-trace-context
langsmith-trace x-irid request-id x-request-id client-request-id x-client-request-id
x-ms-client-request-id x-correlation-id
Authorization proxy-authorization cf-aig-authorization x-api-key api-key api_key apikey
x-goog-api-key x-auth-token x-access-token x-amz-security-token Ocp-Apim-Subscription-Key
cf-access-client-id cf-access-client-secret Cookie helicone-auth x-amz-date x-amz-content-sha256
OpenAI-Organization OpenAI-Project anthropic-organization-id anthropic-workspace-id
anthropic-user-profile-id x-goog-user-project x-lmcache-role
"""


def test_noise_and_credentials_are_not_keyed():
    assert [name for name in LEFT_OUT.split() if key(headers={name: "7"}) != key()] == []
    parameters = "key KEY api_key api-key access_token token code sig signature password"
    assert [name for name in parameters.split() if key(path=f"{CHAT}?{name}=7") != key()] == []
    assert key(host="https://user:secret@api.example.com") == key()
    assert key(headers={"x-run": "7"}, ignored={"x-run"}) == key()


def test_other_spellings_of_one_request_share_its_key():
    spaced = '{ "messages" : [{"content": "\\u0048i", "role": "user"}],\n"model": "m"}'
    assert key(spaced) == key(chat(stream=False)) == key()
    assert key(host="HTTPS://API.Example.com:443", path=f"{CHAT}?#part") == key()
    assert key(path=f"{CHAT}?a=x+y&b=2") == key(path=f"{CHAT}?b=%32&a=x%20y")
    assert key(headers={"accept-language": "*"}) == key()
    assert key(headers={"anthropic-beta": "a,b"}) == key(
        headers=[("Anthropic-Beta", "b"), ("anthropic-beta", "a")]
    )
    for name in ("temperature", "top_p", "frequency_penalty", "presence_penalty"):
        assert key(chat(**{name: 1})) == key(chat(**{name: 1.0}))
        assert key(chat(**{name: -0.0})) == key(chat(**{name: 0}))
    assert key(CONTENTS | {"generationConfig": {"topP": 1}}, GEMINI) == key(
        CONTENTS | {"generationConfig": {"topP": 1.0}}, GEMINI
    )


def chat_tools(calls, results, arguments, result):
    asked = [{"id": each, "function": {"name": "f", "arguments": arguments}} for each in calls]
    told = [{"role": "tool", "tool_call_id": each, "content": result} for each in results]
    return CHAT, chat(messages=[{"role": "assistant", "tool_calls": asked}, *told])


def responses_tools(calls, results, arguments, result):
    asked = [{"type": "function_call", "call_id": each, "arguments": arguments} for each in calls]
    told = [{"type": "function_call_output", "call_id": i, "output": result} for i in results]
    return RESPONSES, {"input": asked + told}


def messages_tools(calls, results, arguments, result):
    asked = [{"type": "tool_use", "id": each, "input": arguments} for each in calls]
    told = [{"type": "tool_result", "tool_use_id": each, "content": result} for each in results]
    return MESSAGES, chat(messages=[{"content": asked}, {"content": told}])


def gemini_tools(calls, results, arguments, result):
    asked = [{"functionCall": {"id": each, "args": arguments}} for each in calls]
    told = [{"functionResponse": {"id": each, "response": result}} for each in results]
    return GEMINI, {"contents": [{"parts": asked}, {"parts": told}]}


@pytest.fixture(params=[chat_tools, responses_tools, messages_tools, gemini_tools])
def tools(request):
    def key_of(*arguments):
        path, body = request.param(*arguments)
        return key(body, path)

    return key_of


AB, BA = {"a": 1, "b": {"c": 2, "d": 3}}, {"a": 1, "b": {"d": 3, "c": 2}}


def test_the_pairing_of_tool_calls_is_keyed_and_their_spelling_is_not(tools):
    assert tools("ab", "ab", AB, "ok") == tools("xy", "xy", AB, "ok")
    assert tools("ab", "ab", AB, "ok") != tools("ab", "ba", AB, "ok")
    assert tools("aa", "a", AB, "ok") != tools("bb", "b", AB, "ok")  # Defined twice.
    assert tools("", "a", AB, "ok") != tools("", "b", AB, "ok")  # Defined elsewhere.
    assert tools("a", "a", AB, "ok") != tools([0], [0], AB, "ok")
    assert tools("a", "a", {"id": "a"}, "ok") != tools("b", "b", {"id": "b"}, "ok")


def test_order_counts_in_tool_arguments_and_results(tools):
    assert tools("a", "a", AB, "ok") != tools("a", "a", BA, "ok")
    assert tools("a", "a", {}, AB) != tools("a", "a", {}, BA)
    assert tools("a", "a", {}, [AB]) != tools("a", "a", {}, [BA])


def test_order_counts_in_a_schemas_properties_and_nowhere_that_the_model_cannot_see():
    def with_schema(schema):
        return key(chat(tools=[{"function": {"parameters": schema}}]))

    assert with_schema({"properties": AB["b"]}) != with_schema({"properties": BA["b"]})
    assert with_schema({"a": 1, "type": "object"}) == with_schema({"type": "object", "a": 1})
    part, reordered = {"type": "text", "text": "ok"}, {"text": "ok", "type": "text"}
    assert messages_tools("a", "a", {}, [part]) == messages_tools("a", "a", {}, [reordered])


NAMES = st.sampled_from(
    re.split(
        " ",
        "role type id call_id tool_call_id tool_use_id tool_calls function arguments content input "
        "output parts functionCall functionResponse args response tools temperature tool tool_use "
        "tool_result generationConfig properties",
    )
)
ODD_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=12,
)


@given(turns=st.lists(ODD_JSON, max_size=3), fields=st.dictionaries(NAMES, ODD_JSON, max_size=3))
def test_any_json_has_a_key_that_a_further_turn_changes(turns, fields):
    for path in (CHAT, RESPONSES, EMBEDDINGS, MESSAGES, GEMINI):
        shorter, longer = (
            fields | {"model": "m"} | dict.fromkeys(["messages", "input", "contents"], each)
            for each in (turns, [*turns, {}])
        )
        assert key(shorter, path) != key(longer, path)
