"""What the key of each later API sees, and which of its calls have none."""

import base64
import json
import re

import pytest

from tests.helpers import REPO
from tests.wire.exchanges import BEDROCK, BLOCKS, CLAUDE, COHERE, EXCHANGES, NOVA, OLLAMA, TO_CLAUDE
from tests.wire.helpers import client_for, entries_of

AB, BA = {"a": 1, "b": 2}, {"b": 2, "a": 1}


def outcome(url, body, **options):
    return client_for([], {}).post(url, json=body, **options).headers


def converse(call_id="x", arguments=AB, result=AB):
    call = {"toolUse": {"toolUseId": call_id, "name": "f", "input": arguments}}
    answer = {"toolResult": {"toolUseId": call_id, "content": [{"json": result}]}}
    return {"messages": [{"content": [call]}, {"content": [answer]}]}


def chat(call_id="x", arguments=AB, result=AB):
    call = {"id": call_id, "function": {"name": "f", "arguments": arguments}}
    document = {"type": "document", "document": {"data": result}}
    answer = {"role": "tool", "tool_call_id": call_id, "content": [document]}
    return {"model": "m", "messages": [{"role": "assistant", "tool_calls": [call]}, answer]}


@pytest.mark.parametrize(
    ("url", "body", "ordered"),
    [
        (f"{NOVA}/converse", converse, ["arguments", "result"]),
        (f"{NOVA}/invoke", converse, ["arguments", "result"]),
        (f"{COHERE}/v2/chat", chat, ["arguments", "result"]),
        (f"{OLLAMA}/chat", chat, ["arguments"]),
    ],
)
def test_call_ids_count_by_position_and_tool_data_in_order(url, body, ordered):
    def key(**changes):
        return outcome(url, body(**changes))["x-lmcache-key"]

    assert key() == key(call_id="y")
    assert all(key() != key(**{name: BA}) for name in ordered)


def test_the_golden_keys_of_the_later_apis_hold():
    text = (REPO / "specs" / "apis.md").read_text(encoding="utf-8")
    goldens = json.loads(re.search(r"(?s)```json\n(.*?)```", text)[1])
    keys = [outcome(each["url"], each["body"])["x-lmcache-key"] for each in goldens]
    assert keys == [each["key"] for each in goldens] and len(keys) == 7


def test_ollama_streams_unless_it_is_told_not_to():
    streams = ({}, {"stream": True}, {"stream": False})
    unsaid, streamed, plain = (outcome(f"{OLLAMA}/chat", chat() | each) for each in streams)
    assert unsaid["x-lmcache-key"] == streamed["x-lmcache-key"] != plain["x-lmcache-key"]


DRAFT = {"guardrailConfig": {"guardrailVersion": "DRAFT"}}
PROMPT = f"{BEDROCK}/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aprompt%2FAB12"


@pytest.mark.parametrize(
    ("url", "body", "headers", "state"),
    [
        (f"{NOVA}/converse", BLOCKS | DRAFT, {}, "draft guardrail"),
        (f"{CLAUDE}/invoke", TO_CLAUDE, {"X-Amzn-Bedrock-GuardrailVersion": "DRAFT"}, "draft"),
        (f"{CLAUDE}/invoke", TO_CLAUDE | {"container": "c"}, {}, "container"),
        (f"{PROMPT}/converse", {}, {}, "prompt with no version"),
        (f"{OLLAMA}/generate", {"model": "m", "keep_alive": 0}, {}, "loading or unloading"),
        (f"{OLLAMA}/chat", {"model": "m", "messages": []}, {}, "loading or unloading"),
        (f"{COHERE}/v1/chat", {"message": "Hi", "conversation_id": "c"}, {}, "conversation_id"),
    ],
)
def test_a_call_that_depends_on_the_servers_state_has_no_key(url, body, headers, state):
    marks = outcome(url, body, headers=headers)
    assert marks["x-lmcache-reason"].startswith(f"state on the server: {state}")
    assert "x-lmcache-key" in outcome(f"{PROMPT}%3A3/converse", {})


@pytest.mark.parametrize(
    "url", ["https://app.test/chain/invoke", "https://app.test/endpoints/7:predict"]
)
def test_another_services_path_that_ends_alike_is_not_a_call(url):
    assert outcome(url, {"instances": [{"content": "a"}]})["x-lmcache-status"] == "bypassed"


def test_no_part_of_an_aws_signature_is_keyed_or_stored_even_inside_base64():
    exchange, token = EXCHANGES["count bedrock"], "FwoGZXIvYXdzEBYaDHqa0AP1"
    inner = json.dumps({"prompt": f"my token is {token}"}).encode()
    body = {"input": {"invokeModel": {"body": base64.b64encode(inner).decode()}}}
    client = client_for(exchange.chunks, exchange.headers)
    for day in ("20260101", "20260102"):
        signed = f"AWS4-HMAC-SHA256 Credential=AKIAMADEUP1234567890/{day}, Signature={day * 8}"
        headers = {"authorization": signed, "x-amz-date": day, "x-amz-security-token": token}
        client.post(exchange.url, json=body, headers=headers)
    (entry,) = entries_of(client)
    stored = entry.to_bytes().decode()
    assert len(client.sent) == 1 and "my token is " in stored
    assert not any(
        text in stored
        for text in (token, "AKIA", "2026010120", body["input"]["invokeModel"]["body"])
    )
