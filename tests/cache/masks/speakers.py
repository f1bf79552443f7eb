"""A provider of each API that says what it is told to, whole or in the chunks that it is given."""

import json
from collections.abc import Callable
from typing import NamedTuple

import httpx2

from lmcache import InMemoryLmCache
from lmcache.http import CachingTransport
from lmcache.wire.apis import api_of
from lmcache.wire.framing.aws import AwsEvents

HOST = "http://127.0.0.1:9"
USAGE = {"input_tokens": 1, "output_tokens": 1}


class Speaker(NamedTuple):
    """`plain` and `events` take the answer's text and a tool's arguments: whole, or as chunks."""

    paths: tuple[str, str]
    body: Callable
    plain: Callable
    events: Callable
    encode: Callable
    has_tools: bool = True

    def request(self, prompt, streams):
        path, body = self.paths[streams], self.body(prompt)
        says_so = "model" in body or path.startswith(VERTEX)
        return path, body | {"stream": streams} if says_so else body

    def reply(self, texts, arguments, streams):
        if streams:
            return b"".join(map(self.encode, self.events(texts, arguments)))
        return json.dumps(self.plain("".join(texts), "".join(arguments))).encode()

    def said(self, response):
        """The text and the parsed arguments of a reply."""
        request = response.request
        api = api_of("POST", str(request.url).partition("?")[0], json.loads(request.content))
        is_plain = response.content.startswith(b"{")
        (turn,) = api.answers(response.content.decode("utf-8" if is_plain else api.framing.charset))
        text = "".join(part.text for part in turn.parts if part.kind == "text")
        return text, [json.loads(part.text) for part in turn.parts if part.kind == "tool_call"]


def sse(event):
    return f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()


def ndjson(event):
    return f"{json.dumps(event)}\n".encode()


def turns(prompt):
    return {"model": "m", "messages": [{"role": "user", "content": prompt}]}


def call(arguments, **more):
    return {"index": 0, "id": "c", "function": {"name": "f", "arguments": arguments}, **more}


def choice(finish=None, **fields):
    return {"choices": [{"index": 0, "finish_reason": finish, **fields}]}


def response(text, arguments):
    message = {"type": "message", "id": "m", "content": [{"type": "output_text", "text": text}]}
    function = {"type": "function_call", "id": "f", "name": "f", "arguments": arguments}
    return {"id": "resp_1", "status": "completed", "output": [message, function], "usage": USAGE}


def response_events(texts, arguments):
    whole = response("".join(texts), "".join(arguments))
    yield {"type": "response.created", "response": {"id": "resp_1", "output": []}}
    for at, (kind, field, chunks) in enumerate(
        [("output_text", "text", texts), ("function_call_arguments", "arguments", arguments)]
    ):
        item = whole["output"][at]
        place = {"item_id": item["id"], "output_index": at}
        yield from ({"type": f"response.{kind}.delta", "delta": each, **place} for each in chunks)
        yield {"type": f"response.{kind}.done", field: "".join(chunks), **place}
        yield {"type": "response.output_item.done", "item": item, "output_index": at}
    yield {"type": "response.completed", "response": whole}


def message(text, arguments):
    use = {"type": "tool_use", "id": "c", "name": "f", "input": json.loads(arguments)}
    return {"content": [{"type": "text", "text": text}, use], "stop_reason": "tool_use"}


def message_events(texts, arguments):
    yield {"type": "message_start", "message": {"content": [], "usage": USAGE}}
    use = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
    for at, (block, kind, field, chunks) in enumerate(
        [
            ({"type": "text", "text": ""}, "text_delta", "text", texts),
            (use, "input_json_delta", "partial_json", arguments),
        ]
    ):
        yield {"type": "content_block_start", "index": at, "content_block": block}
        for each in chunks:
            yield {"type": "content_block_delta", "index": at, "delta": {"type": kind, field: each}}
    yield {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": USAGE}
    yield {"type": "message_stop"}


def candidate(text=None, arguments=None):
    parts = [{"text": text}] if text is not None else []
    if arguments:
        function = {"name": "f", "args": json.loads(arguments)}
        parts.append({"functionCall": function, "thoughtSignature": "c2ln"})
    ending = {"finishReason": "STOP"} if arguments else {}
    return {"candidates": [{"content": {"role": "model", "parts": parts}, **ending}]}


def ollama(done=False, **fields):
    ending = {"done_reason": "stop", "eval_count": 1} if done else {}
    return {"model": "m", "done": done, **fields, **ending}


def converse(text, arguments):
    use = {"toolUse": {"toolUseId": "c", "name": "f", "input": json.loads(arguments)}}
    return {"output": {"message": {"content": [{"text": text}, use]}}, "stopReason": "tool_use"}


def converse_events(texts, arguments):
    for each in texts:
        yield "contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": each}}
    start = {"toolUse": {"toolUseId": "c", "name": "f"}}
    yield "contentBlockStart", {"contentBlockIndex": 1, "start": start}
    for each in arguments:
        yield "contentBlockDelta", {"contentBlockIndex": 1, "delta": {"toolUse": {"input": each}}}
    yield "messageStop", {"stopReason": "tool_use"}
    yield "metadata", {"usage": {"inputTokens": 1, "outputTokens": 1}}


def cohere_events(texts, arguments):
    def event(kind, **message):
        return {"type": kind, "index": 0, "delta": {"message": message}}

    yield from (event("content-delta", content={"text": each}) for each in texts)
    yield event("tool-call-start", tool_calls=call(""))
    for each in arguments:
        yield event("tool-call-delta", tool_calls={"function": {"arguments": each}})
    yield {"type": "message-end", "delta": {"finish_reason": "TOOL_CALL"}}


def chunk(event):
    return AwsEvents.encode("chunk", json.dumps(event))


GEMINI, VERTEX = "/v1beta/models/m:", "/v1/projects/p/publishers/anthropic/models/m:"
INVOKE = ("/model/m/invoke", "/model/m/invoke-with-response-stream")
METRICS = {"amazon-bedrock-invocationMetrics": {"inputTokenCount": 1, "outputTokenCount": 1}}


def claude(prompt):
    return {"anthropic_version": "2023-05-31", "messages": turns(prompt)["messages"]}


SPEAKERS = {
    "chat": Speaker(
        ("/v1/chat/completions",) * 2,
        turns,
        lambda text, given: choice("stop", message={"content": text, "tool_calls": [call(given)]}),
        lambda texts, given: [
            *(choice(delta={"content": each}) for each in texts),
            *(choice(delta={"tool_calls": [call(each)]}) for each in given),
            choice("stop", delta={}),
            "[DONE]",
        ],
        sse,
    ),
    "completions": Speaker(
        ("/v1/completions",) * 2,
        lambda prompt: {"model": "m", "prompt": prompt},
        lambda text, _: choice("stop", text=text),
        lambda texts, _: [
            *(choice(text=each) for each in texts),
            choice("stop", text=""),
            "[DONE]",
        ],
        sse,
        has_tools=False,
    ),
    "responses": Speaker(
        ("/v1/responses",) * 2,
        lambda prompt: {"model": "m", "input": prompt},
        response,
        response_events,
        sse,
    ),
    "messages": Speaker(("/v1/messages",) * 2, turns, message, message_events, sse),
    "vertex": Speaker(
        (f"{VERTEX}rawPredict", f"{VERTEX}streamRawPredict"), claude, message, message_events, sse
    ),
    "gemini": Speaker(
        (f"{GEMINI}generateContent", f"{GEMINI}streamGenerateContent?alt=sse"),
        lambda prompt: {"contents": [{"role": "user", "parts": [{"text": prompt}]}]},
        candidate,
        lambda texts, given: [*map(candidate, texts), candidate(None, "".join(given))],
        sse,
    ),
    "ollama chat": Speaker(
        ("/api/chat",) * 2,
        turns,
        lambda text, given: ollama(
            True, message={"content": text, "tool_calls": [call(json.loads(given))]}
        ),
        lambda texts, given: [
            *(ollama(message={"content": each}) for each in texts),
            ollama(True, message={"tool_calls": [call(json.loads("".join(given)))]}),
        ],
        ndjson,
    ),
    "ollama generate": Speaker(
        ("/api/generate",) * 2,
        lambda prompt: {"model": "m", "prompt": prompt},
        lambda text, _: ollama(True, response=text, context=[1, 2]),
        lambda texts, _: [*(ollama(response=each) for each in texts), ollama(True, context=[1, 2])],
        ndjson,
        has_tools=False,
    ),
    "converse": Speaker(
        ("/model/m/converse", "/model/m/converse-stream"),
        lambda prompt: {"messages": [{"role": "user", "content": [{"text": prompt}]}]},
        converse,
        converse_events,
        lambda event: AwsEvents.encode(event[0], json.dumps(event[1])),
    ),
    "claude on bedrock": Speaker(INVOKE, claude, message, message_events, chunk),
    "invoke": Speaker(
        INVOKE,
        lambda prompt: {"prompt": prompt, "max_gen_len": 9},
        lambda text, _: {"generation": text, "stop_reason": "stop"},
        lambda texts, _: [*({"generation": each} for each in texts), METRICS],
        chunk,
        has_tools=False,
    ),
    "cohere": Speaker(
        ("/v2/chat",) * 2,
        turns,
        lambda text, given: {
            "message": {"content": [{"type": "text", "text": text}], "tool_calls": [call(given)]},
            "finish_reason": "TOOL_CALL",
        },
        cohere_events,
        sse,
    ),
}


def client_with(*replies, store=None, **options):
    """A cached client of a mock provider. `.sent` has the bodies that reached it."""
    sent, left = [], list(replies)

    def provider(request):
        sent.append(json.loads(request.read()))
        reply = left.pop(0)
        is_data = not isinstance(reply, bytes)
        return httpx2.Response(200, content=json.dumps(reply).encode() if is_data else reply)

    store = InMemoryLmCache() if store is None else store
    transport = CachingTransport(store, transport=httpx2.MockTransport(provider), **options)
    client = httpx2.Client(transport=transport, base_url=HOST)
    client.sent = sent
    return client
