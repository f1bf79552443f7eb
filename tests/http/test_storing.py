"""What is stored: every finished answer, whole, and nothing else."""

import gzip
import json
import threading

import httpx2
import pytest

from lmcache import open_store
from lmcache.manage import readable
from tests.helpers import keys_of
from tests.http.helpers import (
    CHAT,
    CONTENTS,
    EMBEDDINGS,
    GEMINI,
    GEMINI_STREAM,
    MESSAGES,
    RESPONSES,
    chat,
    chat_reply,
    client_of,
    gemini_chunk,
    status,
    text_of,
)
from tests.loopback import Reply, wire_events

ANY = chat(input="Hi", **CONTENTS)  # A body that every API takes.
STREAMED = ANY | {"stream": True}
STREAMS = {
    CHAT: wire_events("chat_stream"),
    RESPONSES: wire_events("responses_stream"),
    MESSAGES: wire_events("messages_stream"),
    GEMINI_STREAM: [gemini_chunk("Hello"), gemini_chunk(" there", "STOP")],
}
ERROR = {"error": {"message": "overloaded"}}
every_stream = pytest.mark.parametrize("path", STREAMS)


def body_of(reply):
    return reply.body if isinstance(reply.body, bytes) else b"".join(reply.body)


NOT_ANSWERS = [
    *((CHAT, Reply.json(ERROR, status=code)) for code in (401, 429, 500)),
    (CHAT, chat_reply("accepted, not answered", status=202)),
    *(
        (path, reply)
        for path in (CHAT, RESPONSES, MESSAGES, EMBEDDINGS, GEMINI)
        for reply in (Reply.json(ERROR), Reply.json({}))
    ),
    (CHAT, Reply(b"<html>Sign in</html>")),
    (CHAT, Reply(b'{"choices": [{"message": {"content": "cut')),
    (CHAT, Reply(b'{"choices": [{"message": {"content": "\xff"}}]}')),
    (CHAT, Reply.json({"choices": [{"message": {"content": "a"}, "finish_reason": "error"}]})),
    (RESPONSES, Reply.json({"status": "failed", "output": []})),
    (RESPONSES, Reply.json({"status": "in_progress", "output": []})),
    (GEMINI, Reply.json(gemini_chunk("no finish reason"))),
]
NOT_WHOLE_STREAMS = [
    *((path, Reply.sse(*events[:-1])) for path, events in STREAMS.items()),
    *((path, Reply.sse(events[0], ERROR, *events[1:])) for path, events in STREAMS.items()),
    (CHAT, Reply.sse("[DONE]")),
    (CHAT, Reply.sse(STREAMS[CHAT][0], "{half an event", "[DONE]")),
    (RESPONSES, Reply.sse({"type": "response.failed", "response": {}}, "[DONE]")),
    (MESSAGES, Reply.sse(STREAMS[MESSAGES][0], b"event: error\ndata: {}\n\n", *STREAMS[MESSAGES])),
    (GEMINI_STREAM, Reply.sse(gemini_chunk("a"), gemini_chunk("b", "STOP", index=1))),
]


@pytest.mark.parametrize(
    ("body", "replies"),
    [(ANY, NOT_ANSWERS), (STREAMED, NOT_WHOLE_STREAMS)],
    ids=["plain", "stream"],
)
async def test_what_is_not_a_finished_answer_is_handed_on_and_not_stored(
    server, client, body, replies
):
    for path, reply in replies:
        server.script(reply)
        response = client.post(path, json=body)
        assert (response.status_code, response.content) == (reply.status, body_of(reply))
        assert await keys_of(client.cache.store) == [], (path, reply)
    assert len(server.requests) == len(replies)


def test_a_refusal_or_an_answer_cut_short_by_its_limit_is_stored(server, client):
    for path, body, reply in [
        (CHAT, ANY, Reply.json({"choices": [{"message": {"refusal": "No."}}]})),
        (MESSAGES, ANY, Reply.json({"content": [], "stop_reason": "refusal"})),
        (RESPONSES, ANY, Reply.json({"status": "incomplete", "error": None, "output": []})),
        (RESPONSES, STREAMED, Reply.sse({"type": "response.incomplete", "response": {}})),
        (GEMINI, ANY, Reply.json({"promptFeedback": {"blockReason": "SAFETY"}})),
        (GEMINI_STREAM, ANY, Reply.sse(gemini_chunk("a", "MAX_TOKENS"))),
    ]:
        server.script(reply)
        assert status(client.post(path, json=body)) == "miss"
        hit = client.post(path, json=body)
        assert (status(hit), hit.content) == ("hit", body_of(reply))


def test_a_stream_replays_byte_for_byte_however_it_was_cut_into_chunks(server, client):
    delta = {"reasoning": "hm", "content": "é\u2028😀", "never_heard_of": [1]}
    event = json.dumps({"choices": [{"delta": delta, "finish_reason": "stop"}]}, ensure_ascii=False)
    sent = f": keep-alive\n\nid: 1\r\ndata: {event}\r\n\r\ndata: [DONE]\n\n".encode()
    server.script(Reply.sse(*(bytes([byte]) for byte in sent)))
    live, hit = (client.post(CHAT, json=STREAMED) for _ in range(2))
    assert live.content == hit.content == sent
    assert hit.headers["content-type"] == "text/event-stream"
    assert len(server.requests) == 1


def test_what_gemini_sends_after_its_finish_reason_is_kept(server, client):
    trailer = {"usageMetadata": {"promptTokenCount": 9}}
    server.script(reply := Reply.sse(*STREAMS[GEMINI_STREAM], trailer))
    live, hit = (client.post(GEMINI_STREAM, json=ANY) for _ in range(2))
    assert live.content == hit.content == body_of(reply)
    assert client.cache.report().total.saved.input_tokens == 9


@every_stream
async def test_events_are_handed_on_as_they_come_and_stored_before_the_last(server, client, path):
    go_on, end = threading.Event(), threading.Event()
    first, *rest = Reply.sse(*STREAMS[path]).body
    server.script(Reply.sse(first, go_on, *rest, *([] if path == GEMINI_STREAM else [end])))
    with client.stream("POST", path, json=STREAMED) as response:
        chunks = response.iter_bytes()
        received = next(chunks)
        assert received == first
        go_on.set()
        while not received.endswith(rest[-1]):
            received += next(chunks)
        assert await keys_of(client.cache.store) == [response.headers["x-lmcache-key"]]


@every_stream
def test_a_stream_left_early_is_not_stored_and_the_upstream_is_let_go(server, client, path):
    server.script(Reply.sse(STREAMS[path][0], threading.Event(), *STREAMS[path][1:]))
    with client.stream("POST", path, json=STREAMED) as response:
        next(response.iter_bytes())
    assert server.wait_for_hang_up()
    assert status(client.post(path, json=STREAMED)) == "miss"
    assert client.cache.report().total.spent.llm_calls == 2


@every_stream
def test_a_stream_that_is_cut_off_is_an_error_and_is_not_stored(server, client, path):
    server.script(Reply.sse(*STREAMS[path][:-1], cut_off=True))
    with pytest.raises(httpx2.RemoteProtocolError):
        client.post(path, json=STREAMED)
    assert status(client.post(path, json=STREAMED)) == "miss"


@every_stream
def test_a_cut_after_the_last_event_loses_nothing(server, client, path):
    server.script(reply := Reply.sse(*STREAMS[path], cut_off=True))
    live, hit = (client.post(path, json=STREAMED) for _ in range(2))
    assert (status(hit), live.content, hit.content) == ("hit", body_of(reply), body_of(reply))


def test_a_compressed_answer_is_stored_as_text(server, client):
    plain = chat_reply("squeezed")
    server.script(Reply(gzip.compress(plain.body), headers={"content-encoding": "gzip"}))
    asks = {"accept-encoding": "unheard-of, gzip"}
    live, hit = (client.post(CHAT, json=ANY, headers=asks) for _ in range(2))
    assert live.content == hit.content == plain.body
    assert [each.headers["accept-encoding"] for each in server.requests] == ["gzip"]


def test_any_text_comes_back_from_every_store(server, store):
    text = "\ud83d \0 \uffff 😀 \x1b[31m"
    server.script(chat_reply(text))
    with client_of(server, store) as client:
        answers = [client.post(CHAT, content=json.dumps(chat(text))) for _ in range(2)]
    assert [(status(each), text_of(each)) for each in answers] == [("miss", text), ("hit", text)]


async def test_an_entry_tells_what_was_asked_and_answered(server, tmp_path):
    with client_of(server, tmp_path / "shards") as client:
        headers = {"anthropic-version": "2023-06-01", "x-lmcache-role": "judge"}
        response = client.post(f"{MESSAGES}?beta=true", json=chat(), headers=headers)
    entry = await open_store(tmp_path / "shards").read(response.headers["x-lmcache-key"])
    assert (entry.provider, entry.model, entry.role) == ("anthropic", "m", "judge")
    assert entry.request == {
        "method": "POST",
        "url": f"{server.url}{MESSAGES}?beta=true",
        "headers": {"anthropic-version": "2023-06-01"},
        "body": chat(),
        "sample": 0,
    }
    assert (entry.response.model, entry.response.usage.cached_input_tokens) == ("smol", 36)


@pytest.mark.parametrize("stream", [False, True])
async def test_every_apis_answer_has_readable_text(server, stream):
    client = client_of(server)

    async def text(path, **fields):
        key = client.post(path, json=ANY | {"stream": stream} | fields).headers["x-lmcache-key"]
        return readable.answer(await client.cache.store.get(key))

    for path in (CHAT, RESPONSES, MESSAGES):
        said = "The capital of France is Paris. It is a city known for its historical landmarks"
        assert await text(path) == said
        assert "".join((await text(path, tools=[{}])).split()) == 'weather({"city":"Paris"})'
    assert await text(GEMINI_STREAM if stream else GEMINI, stream=False) == "Hello there"
    assert await text(EMBEDDINGS, stream=False) == "[1 embedding]"
