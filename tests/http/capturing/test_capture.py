"""`capture`, as a block."""

import socket
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from unittest import mock

import aiohttp
import httpx
import httpx2
import pytest
import urllib3
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.httpsession import URLLib3Session
from openai import OpenAI

from lmcache import InMemoryLmCache
from lmcache.http import capture
from lmcache.http.capturing import catcher
from lmcache.http.capturing.hooks.calls import BODY, HEAD, NOTHING
from lmcache.http.capturing.targets import targets_in
from lmcache.wire.apis.named_paths import NamedPaths
from tests.http.capturing.clients import HEADERS, body_for, post
from tests.http.helpers import CHAT, TURNS, chat, stored_text


def test_a_client_that_was_made_before_is_caught_in_any_thread_and_only_in_the_block(server):
    client, store = OpenAI(base_url=f"{server.url}/v1", api_key="made-up"), InMemoryLmCache()

    def ask(_=None):
        return client.chat.completions.create(model="m", messages=TURNS).choices[0].message.content

    def program():
        with capture(store), ThreadPoolExecutor(3) as pool:
            return set(pool.map(ask, range(3)))

    assert program() == program() == {"answer 1", "answer 2", "answer 3"}
    assert ask() == "answer 4"


def test_nothing_is_patched_before_or_left_patched_after():
    owners = [socket, aiohttp.ClientSession, aiohttp.BaseConnector, aiohttp.TCPConnector]
    owners += [urllib3.HTTPConnectionPool, urllib.request.AbstractHTTPHandler]
    for library in (httpx, httpx2):
        owners += [library.HTTPTransport, library.AsyncHTTPTransport]

    def state():
        return [list(sys.meta_path), *(dict(vars(owner)) for owner in owners)]

    before = state()
    with pytest.raises(ZeroDivisionError), capture("memory:"):
        assert all(now != then for now, then in zip(state(), before, strict=True))
        raise ZeroDivisionError
    assert state() == before


def test_a_tests_own_mock_is_not_touched(server):
    mocked = httpx2.MockTransport(lambda request: httpx2.Response(201))
    below_the_hook = mock.patch("httpcore.ConnectionPool.handle_request", side_effect=EOFError)
    with capture("memory:", "cache-only") as run:
        assert (
            httpx2.Client(transport=mocked).post(server.url + CHAT, json=chat()).status_code == 201
        )
        with below_the_hook, pytest.raises(EOFError):
            post("httpx", server.url + CHAT, body_for("Hi"))
    assert not run.report().roles


async def test_a_signed_request_stays_valid_and_no_part_of_its_signature_is_stored(server):
    secrets = "AKIAMARKER0123456789", "MARKER-secret-0123456789", "MARKER-session-0123456789"
    signed = AWSRequest(
        "POST", server.url + CHAT, HEADERS | {"Accept-Encoding": "br"}, body_for("a")
    )
    SigV4Auth(Credentials(*secrets), "bedrock", "us-east-1").add_auth(signed)
    URLLib3Session().send(signed.prepare())
    with capture("memory:") as run:
        URLLib3Session().send(signed.prepare())
    alone, caught = server.requests
    stored = await stored_text(run.store)
    assert caught == alone and "answer 2" in stored
    assert "MARKER" not in stored and alone.headers["authorization"][-64:] not in stored


def test_requests_that_differ_by_an_id_are_counted_together(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    with capture("memory:") as run:
        for batch in ("batch_0a1b2c", "batch_3d4e5f"):
            post("urllib", f"{server.url}/v1/batches/{batch}/cancel", b"{}")
    assert run.report().total.bypasses == {"POST /v1/batches/*/cancel": 2}


def test_offline_traces_are_not_sent_and_are_no_failure(server, monkeypatch, caplog):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    with capture("memory:", "cache-only"):
        assert post("urllib", f"{server.url}/v1/traces/ingest", b"{}")[0] == 412
    assert not server.requests and "refused" not in caplog.text


def test_an_inner_block_cannot_bring_an_offline_one_online(server):
    with capture("memory:", "cache-only"), capture("memory:"):
        assert post("httpx2", server.url + CHAT, body_for("Hi"))[0] == 412
    assert not server.requests


def test_a_version_that_cannot_be_hooked_is_one_warning_and_offline_an_error(monkeypatch, caplog):
    old = ModuleType("aiohttp")
    old.__version__ = "3.9"
    monkeypatch.setitem(sys.modules, "aiohttp", old)
    monkeypatch.setattr(catcher, "_warned", set())
    finders = list(sys.meta_path)
    with capture("memory:"), capture("memory:"):
        assert caplog.text.count("aiohttp 3.9 cannot be caught") == 1
    with pytest.raises(RuntimeError, match=r"aiohttp 3\.9"), capture("memory:", "cache-only"):
        pass
    assert sys.meta_path == finders


@pytest.mark.parametrize(
    ("url", "wanted"),
    [
        ("https://me.openai.azure.com/openai/deployments/d/chat/completions?api-version=1", BODY),
        ("https://us-east5-aiplatform.googleapis.com/v1/projects/p/models/m:generateContent", BODY),
        ("https://us-east5-aiplatform.googleapis.com/v1/projects/p/tuningJobs", HEAD),
        ("https://api.groq.com/openai/v1/audio/speech", HEAD),
        ("https://API.Mistral.ai:443/v1/ocr", HEAD),
        ("https://bedrock-runtime.us-east-1.amazonaws.com/async-invoke", HEAD),
        ("http://localhost:11434/api/pull", HEAD),
        ("https://s3.us-east-1.amazonaws.com/bucket/key", NOTHING),
        ("https://api.openai.com.example.org/v1/files", NOTHING),
        ("https://example.org/api.openai.com/?next=/chat/completions", NOTHING),
    ],
)
def test_calls_and_model_hosts_are_told_by_their_urls(url, wanted):
    assert targets_in({}, NamedPaths([])).wants("POST", url) == wanted
