"""No credential, cookie or account is in a stored byte, a log line or an error."""

import logging

import pytest

from tests.helpers import stored_bytes
from tests.http.helpers import CHAT, MESSAGES, RESPONSES, chat, chat_reply, status, stored_text
from tests.loopback import Reply

MARK = "MARKER-0123456789"
HEADERS = {
    name: f"{MARK}-{name}"
    for name in (
        *("x-api-key", "api-key", "x-goog-api-key", "openai-organization", "openai-project"),
        *("anthropic-workspace-id", "x-goog-user-project", "x-never-heard-of"),
    )
} | {"authorization": f"Bearer {MARK}", "cookie": f"session={MARK}-cookie"}
MCP = {
    "type": "mcp",
    "server_url": f"https://me:{MARK}@mcp.example.com/sse?token={MARK}",
    "authorization": f"{MARK}-mcp",
    "headers": {"X-Team": f"{MARK}-team", "X-Format": "json"},
}
SHELL = {
    "type": "shell",
    "environment": {"network_policy": {"domain_secrets": [{"name": "KEY", "value": MARK}]}},
}


async def test_none_is_stored_logged_or_shown(server, connect, location, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "lmcache")
    account = {"set-cookie": f"id={MARK}", "openai-organization": MARK, "x-request-id": "req_1"}
    server.script(chat_reply("Hello", headers=account))
    image = {"type": "image_url", "image_url": {"url": f"https://example.com/a.png?sig={MARK}"}}
    body = chat([image], mcp_servers=[{"authorization_token": MARK}])
    path = f"{CHAT}?key={MARK}&unknown={MARK}"
    with connect(server, location) as client:
        live, hit = (client.post(path, json=body, headers=HEADERS) for _ in range(2))
        offline = {"x-lmcache-policy": "cache-only", "x-never-heard-of": f"{MARK}-changed"}
        changed = body | {"mcp_servers": [{"authorization_token": f"{MARK}-changed"}]}
        miss = client.post(f"{path}-changed", json=changed, headers=HEADERS | offline)
        passing = client.get(path, headers=HEADERS | offline)
    sent = server.requests[0]
    assert sent.path == path and HEADERS.items() <= sent.headers.items()
    assert live.headers["openai-organization"] == MARK
    assert (status(hit), hit.headers["x-request-id"]) == ("hit", "req_1")
    assert miss.status_code == passing.status_code == 412
    stored = await stored_text(client.cache.store) + stored_bytes(tmp_path).decode("latin-1")
    assert "req_1" in stored and "example.com/a.png" in stored
    for text in (stored, str(hit.headers.raw), miss.text, passing.text, caplog.text):
        assert "MARKER" not in text


@pytest.mark.parametrize("stream", [False, True])
def test_those_that_responses_echoes_are_stored_as_digests(server, connect, tmp_path, stream):
    output = [{"type": "message", "content": [{"type": "output_text", "text": "Plain json."}]}]
    response = {"status": "completed", "tools": [MCP, SHELL], "output": output}
    events = [
        {"type": "response.created", "response": response | {"status": "in_progress"}},
        {"type": "response.output_text.delta", "delta": "Plain json."},
        {"type": "response.completed", "response": response},
    ]
    server.script(Reply.sse(*events) if stream else Reply.json(response))
    body = {"input": "Hi", "tools": [MCP, SHELL], "stream": stream}
    with connect(server, tmp_path / "shards") as client:
        live, hit = (client.post(RESPONSES, json=body) for _ in range(2))
    assert MARK in live.text and status(hit) == "hit"
    assert b"MARKER" not in stored_bytes(tmp_path)
    assert hit.content == live.content


@pytest.mark.parametrize("stream", [False, True])
def test_a_hit_equals_the_miss_whatever_responses_echoes(server, client, stream):
    echoed = {
        "metadata": {"stop_token": "END", "api_key": "é/é", "url": "https://example.com/?id=42"},
        "instructions": "Read https://example.com/a?id=42&key=name",
        "tools": [{"type": "mcp", "server_url": "https://example.com/sse?id=42"}],
    }
    response = {"status": "completed", "output": [], **echoed}
    last = {"type": "response.completed", "response": response}
    server.script(Reply.sse(last) if stream else Reply.json(response))
    body = {"input": "Hi", "stream": stream, **echoed}
    live, hit = (client.post(RESPONSES, json=body) for _ in range(2))
    assert (status(hit), hit.content) == ("hit", live.content)


def test_a_secret_in_a_reply_that_no_hit_could_be_given_back_keeps_it_out(server, client):
    saved_prompt = {"status": "completed", "output": [], "tools": [MCP]}
    server.script(Reply.json(saved_prompt))
    response = client.post(RESPONSES, json={"model": "m", "input": "Hi"})
    assert response.json() == saved_prompt
    assert response.headers["x-lmcache-reason"] == "the answer holds a credential"


def test_an_answer_that_quotes_one_is_handed_on_unchanged_and_not_stored(server, client):
    for path, headers, fields, quoted in [
        (CHAT, {"authorization": f"Bearer {MARK}"}, {}, MARK),
        (CHAT, {"authorization": f"bearer {MARK}"}, {}, MARK),
        (CHAT, {"cookie": f"a=b; session={MARK}"}, {}, MARK),
        (f"{CHAT}?key={MARK}", {}, {}, MARK),
        (MESSAGES, {}, {"mcp_servers": [{"authorization_token": f'{MARK}"é'}]}, f'{MARK}"é'),
    ]:
        message = {"content": f"I was sent {quoted}"}
        body = {"choices": [{"message": message}], "content": [], "stop_reason": "end_turn"}
        server.script(reply := Reply.json(body))
        response = client.post(path, json=chat(**fields), headers=headers)
        assert response.content == reply.body
        assert response.headers["x-lmcache-reason"] == "the answer holds a credential"


async def test_one_that_a_prompt_quotes_is_sent_and_keyed_but_not_stored(server, client):
    def ask(key, **more):
        headers = {"authorization": f"Bearer {key}", **more}
        return client.post(CHAT, json=chat(f"$ env\nOPENAI_API_KEY={key}\n"), headers=headers)

    assert [status(ask(MARK)) for _ in "ab"] == ["miss", "hit"]
    assert MARK.encode() in server.requests[0].body
    miss = ask(f"{MARK}-other", **{"x-lmcache-policy": "cache-only"})
    assert "messages[0].content" in miss.text and "MARKER" not in miss.text
    stored = await stored_text(client.cache.store)
    assert "OPENAI_API_KEY=blake3:" in stored and "MARKER" not in stored


def test_a_stream_that_spells_one_out_piece_by_piece_is_not_stored(server, client):
    pieces = [{"choices": [{"index": 0, "delta": {"content": each}}]} for each in MARK]
    last = {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    server.default = Reply.sse(*pieces, last, "[DONE]")
    request = {"json": chat(stream=True), "headers": {"authorization": f"Bearer {MARK}"}}
    assert [status(client.post(CHAT, **request)) for _ in "ab"] == ["miss", "miss"]


def test_a_stand_in_key_or_an_accounts_name_does_not_keep_an_answer_out(server, client):
    for name, value in [
        ("authorization", "Bearer ollama"),
        ("authorization", "Bearer sk-no-key-required"),
        ("x-api-key", "your-api-key-goes-here"),
        ("authorization", f"Bearer sk-{'1' * 48}"),
        ("x-goog-user-project", "acme-research-project-42"),
        ("openai-organization", "org-0123456789abcdef"),
    ]:
        server.script(chat_reply(f"You sent {value}."))
        request = {"json": chat(str(len(server.requests))), "headers": {name: value}}
        assert [status(client.post(CHAT, **request)) for _ in "ab"] == ["miss", "hit"], value
