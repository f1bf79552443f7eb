"""The real SDKs read a hit of each later API as they read the live reply."""

import anthropic
import openai
import pytest
from botocore.parsers import RestJSONParser
from google import genai

from tests.wire.exchanges import ASKED, EXCHANGES, SAID, TURNS
from tests.wire.helpers import client_for

LOCAL = "http://127.0.0.1:9"  # Never dialled: the provider is a mock transport.
CLAUDE = {"model": "m", "messages": TURNS}


def on_openai(client):
    return openai.OpenAI(api_key="x", base_url=f"{LOCAL}/v1", http_client=client)


def on_bedrock(client):
    keys = {"api_key": "made-up", "aws_region": "us-east-1"}
    return anthropic.AnthropicBedrock(**keys, base_url=LOCAL, http_client=client).messages


def on_vertex(client):
    account = {"region": "r", "project_id": "p", "access_token": "made-up"}
    return anthropic.AnthropicVertex(**account, base_url=LOCAL, http_client=client).messages


def on_google(client):
    options = {"base_url": LOCAL, "httpx_client": client}
    client.sdk = genai.Client(api_key="x", vertexai=False, http_options=options)  # It must live on.
    return client.sdk.models


def streamed(messages):
    with messages.stream(**CLAUDE, max_tokens=9) as stream:
        return stream.get_final_text()


def completed(client):
    chunks = on_openai(client).completions.create(model="m", prompt=ASKED, stream=True)
    return "".join(chunk.choices[0].text for chunk in chunks)


CALLS = {
    "completions stream": (completed, SAID),
    "compaction": (
        lambda c: on_openai(c).responses.compact(model="m").output[0].type,
        "compaction",
    ),
    "count responses": (
        lambda c: on_openai(c).responses.input_tokens.count(input="a").input_tokens,
        7,
    ),
    "invoke claude": (lambda c: on_bedrock(c).create(**CLAUDE, max_tokens=9).content[0].text, SAID),
    "invoke claude stream": (lambda c: streamed(on_bedrock(c)), SAID),
    "count bedrock": (lambda c: on_bedrock(c).count_tokens(**CLAUDE).input_tokens, 7),
    "vertex claude stream": (lambda c: streamed(on_vertex(c)), SAID),
    "count on vertex": (lambda c: on_vertex(c).count_tokens(**CLAUDE).input_tokens, 7),
    "count gemini": (lambda c: on_google(c).count_tokens(model="m", contents="a").total_tokens, 7),
    "gemini batch embed": (
        lambda c: on_google(c).embed_content(model="m", contents="a").embeddings[0].values,
        [0.5],
    ),
}


@pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI says so of text completions.
@pytest.mark.parametrize("name", CALLS)
def test_an_sdk_reads_a_hit_as_it_read_the_miss(name):
    call, expected = CALLS[name]
    client = client_for(EXCHANGES[name].chunks, EXCHANGES[name].headers)
    assert (call(client), call(client), len(client.sent)) == (expected, expected, 1)


def test_botocore_finds_the_words_of_a_refusal():
    exchange, client = EXCHANGES["converse"], client_for([], {}, policy="cache-only")
    response = client.post(exchange.url, json={}, headers={"amz-sdk-invocation-id": "1"})
    reply = {"status_code": 412, "headers": response.headers, "body": response.content}
    error = RestJSONParser().parse(reply, None)["Error"]
    assert error["Code"] == "cache_miss" and "no cached answer" in error["Message"]


def test_a_header_that_is_signed_is_sent_as_it_was():
    exchange = EXCHANGES["converse"]
    client = client_for(exchange.chunks, exchange.headers)
    signed = "AWS4-HMAC-SHA256 SignedHeaders=accept-encoding;host, Signature=0"
    client.post(exchange.url, json={}, headers={"authorization": signed, "accept-encoding": "br"})
    assert client.sent[0].headers["accept-encoding"] == "br"
