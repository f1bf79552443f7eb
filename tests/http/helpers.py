import json
import subprocess
from contextlib import contextmanager

import httpx2
import pytest

from lmcache import InMemoryLmCache
from lmcache.http import CachingTransport
from lmcache.http.proxy.app import Proxy
from lmcache.http.proxy.server import ProxyServer
from tests.helpers import PATIENCE, keys_of
from tests.loopback import Reply, recorded
from tests.redis_server import wait_until
from tests.warm import COLD_PYTHON, WARM_PYTHON

CHAT = "/v1/chat/completions"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
EMBEDDINGS = "/v1/embeddings"
GEMINI = "/v1beta/models/gemini-2.5-flash:generateContent"
GEMINI_STREAM = "/v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse"

LMCACHE = [*WARM_PYTHON, "-m", "lmcache"]
COLD_LMCACHE = [*COLD_PYTHON, "-m", "lmcache"]  # It is the very process that the test started.

TURNS = [{"role": "user", "content": "Hi"}]
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}
GEMINI_USAGE = {
    "promptTokenCount": 10,
    "cachedContentTokenCount": 4,
    "candidatesTokenCount": 3,
    "thoughtsTokenCount": 5,
}


def chat(prompt="Hi", **fields):
    return {"model": "m", "messages": [{"role": "user", "content": prompt}], **fields}


def gemini_chunk(text, finish=None, index=0, **fields):
    candidate = {"index": index, "content": {"role": "model", "parts": [{"text": text}]}}
    return {"candidates": [candidate | ({"finishReason": finish} if finish else {})], **fields}


def chat_reply(text, tokens=50, **options):
    message = {"role": "assistant", "content": text}
    usage = {"prompt_tokens": tokens, "completion_tokens": tokens}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return Reply.json({"choices": [choice], "usage": usage}, **options)


def text_of(response):
    return response.json()["choices"][0]["message"]["content"]


def any_api(request):
    """The recorded reply, or a scripted one for the APIs that the recorded server lacks."""
    if request.path.endswith("/embeddings"):
        vector = {"object": "embedding", "index": 0, "embedding": [0.25, -0.5]}
        return Reply.json({"data": [vector], "usage": {"prompt_tokens": 7, "total_tokens": 7}})
    if ":generateContent" in request.path:
        return Reply.json(gemini_chunk("Hello there", "STOP", usageMetadata=GEMINI_USAGE))
    if ":streamGenerateContent" in request.path:
        last = gemini_chunk(" there", "STOP", usageMetadata=GEMINI_USAGE)
        events = (gemini_chunk("Hello"), last)
        return Reply.sse(*(f"data: {json.dumps(event)}\r\n\r\n".encode() for event in events))
    return recorded(request)


def client_of(server, store=None, policy=None, **options):
    """A plain client whose `.cache` is its transport."""
    transport = CachingTransport(InMemoryLmCache() if store is None else store, policy, **options)
    client = httpx2.Client(transport=transport, base_url=server.url, timeout=PATIENCE)
    client.cache = transport
    return client


class CountingProxy(Proxy):
    """`open_calls` are those whose client, as far as it knows, still waits."""

    open_calls = 0

    async def __call__(self, scope, receive, send):
        self.open_calls += 1
        try:
            await super().__call__(scope, receive, send)
        finally:
            self.open_calls -= 1


@contextmanager
def proxied_client_of(server, store=None, policy=None, *, proxy_options=None, **options):
    """As `client_of`, with the transport behind a proxy."""
    transport = CachingTransport(InMemoryLmCache() if store is None else store, policy, **options)
    proxy = CountingProxy(transport, {"up": httpx2.URL(server.url)}, **proxy_options or {})
    with (
        ProxyServer(proxy) as running,
        httpx2.Client(base_url=f"{running.url}/up", timeout=PATIENCE, trust_env=False) as client,
    ):
        client.cache, client.proxy = transport, proxy
        yield client


def hasty_once_forwarded(server):
    """Extensions that make a proxy's client give up, but not before the upstream has its call."""

    def wait_before_reading(event, _):
        if event == "http11.receive_response_headers.started":
            assert server.wait_for_requests(1)

    return {"timeout": httpx2.Timeout(PATIENCE, read=0.05).as_dict(), "trace": wait_before_reading}


def time_out_once_forwarded(client, server, body):
    with pytest.raises(httpx2.ReadTimeout):
        client.post(CHAT, json=body, extensions=hasty_once_forwarded(server))
    wait_until_noticed(client)


def wait_until_noticed(client):
    """An answer that comes before the proxy has seen its client leave counts as delivered."""
    wait_until(lambda: not client.proxy.open_calls, "the proxy's notice of the hang-up")


def status(response):
    return response.headers["x-lmcache-status"]


async def stored_text(store):
    """Every entry in full. A store's own bytes may be compressed, and so hide a secret."""
    return "".join([(await store.read(key)).to_bytes().decode() for key in await keys_of(store)])


def lmcache(*arguments, start=LMCACHE, **options):
    """One command, run to its end in a process of its own."""
    command = [*start, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
