"""Policies, samples, roles, budgets and the calls that pass through."""

import asyncio
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import httpx2
import pytest

import lmcache
from lmcache import Budget, InMemoryLmCache, Price
from lmcache.http import CachingTransport
from tests.helpers import PATIENCE, DictStore, keys_of
from tests.http.helpers import (
    CHAT,
    CONTENTS,
    EMBEDDINGS,
    GEMINI,
    MESSAGES,
    RESPONSES,
    chat,
    chat_reply,
    client_of,
    status,
    text_of,
)
from tests.loopback import Reply, wire_events


@pytest.fixture
def counting(server):
    numbers = itertools.count(1)
    server.default = lambda request: chat_reply(str(next(numbers)))
    return server


def ask(client, body=None, **controls):
    headers = {f"X-Lmcache-{name}": str(value) for name, value in controls.items()}
    return client.post(CHAT, json=body or chat(), headers=headers)


def outcome(response):
    return status(response), text_of(response)


def test_headers_set_one_calls_policy_sample_and_role_and_are_not_forwarded(counting, client):
    assert outcome(ask(client, policy="read-only")) == ("miss", "1")
    assert outcome(ask(client)) == ("miss", "2")
    assert outcome(ask(client, policy="never")) == ("bypassed", "3")
    assert outcome(ask(client, policy="CacheOnly", role="judge")) == ("hit", "2")
    assert outcome(ask(client, policy="refresh")) == ("refreshed", "4")
    assert outcome(ask(client, sample=1)) == ("miss", "5")
    assert outcome(ask(client, sample=0)) == ("hit", "4")
    assert client.cache.report().roles["judge"].hits == 1
    assert not [name for each in counting.requests for name in each.headers if "lmcache" in name]


def test_a_scope_sets_them_too_and_a_header_beats_it(counting):
    client = client_of(counting)
    with lmcache.scope(sample=2, role="solver"):
        assert outcome(ask(client)) == ("miss", "1")
        with lmcache.scope(policy="refresh"):
            assert outcome(ask(client)) == ("refreshed", "2")
            assert outcome(ask(client, policy="read-write", role="judge")) == ("hit", "2")
    assert outcome(ask(client, sample=2)) == ("hit", "2")
    roles = client.cache.report().roles
    assert (roles["solver"].spent.llm_calls, roles["judge"].hits) == (2, 1)


def test_a_malformed_control_header_is_a_400_that_names_it(server, client):
    for name, value in [("policy", "sometimes"), ("sample", -1), ("sample", 1.5), ("polcy", "x")]:
        response = ask(client, **{name: value})
        assert response.status_code == 400
        assert f"x-lmcache-{name}" in response.json()["error"]["message"]
    assert not server.requests


@pytest.mark.parametrize("source", ["argument", "environment"])
def test_offline_nothing_at_all_goes_upstream(server, connect, monkeypatch, source):
    if source == "environment":
        monkeypatch.setenv("LMCACHE_POLICY", "cache-only")
    policy = "cache-only" if source == "argument" else "refresh"
    with connect(server, policy=policy) as client, lmcache.scope(policy="never"):
        responses = [
            *(ask(client, policy=each) for each in ("read-write", "refresh", "never")),
            client.post(RESPONSES, json={"input": "Hi", "background": True}),
            client.post(CHAT, content=b"{"),
            client.get("/v1/files"),
        ]
    assert {(each.status_code, each.headers["x-should-retry"]) for each in responses} == {
        (412, "false")
    }
    assert "GET" in responses[-1].text and "/v1/files was not sent" in responses[-1].text
    assert server.connections == 0


def test_an_offline_miss_names_the_nearest_entry_and_what_differs(server, client):
    recorded = ask(client, chat("Grade it.")).headers["x-lmcache-key"]
    miss = ask(client, chat("Grade it. "), policy="cache-only")
    assert (miss.status_code, status(miss)) == (412, "miss")
    message = miss.json()["error"]["message"]
    assert recorded[:8] in message and "messages[0].content" in message
    assert miss.headers["x-lmcache-key"] == ask(client, chat("Grade it. ")).headers["x-lmcache-key"]


def test_a_disabled_cache_creates_nothing_and_still_counts_what_is_spent(
    server, monkeypatch, tmp_path
):
    monkeypatch.setenv("LMCACHE_ENABLED", "false")
    transport = CachingTransport()
    client = httpx2.Client(transport=transport, base_url=server.url)
    assert [status(ask(client, policy="read-write")) for _ in range(2)] == ["bypassed"] * 2
    assert transport.report().total.spent.output_tokens == 32
    assert list(tmp_path.iterdir()) == []


STATEFUL = [
    (RESPONSES, {"conversation": "conv_1"}, "conversation"),
    (RESPONSES, {"background": True}, "background"),
    (RESPONSES, {"prompt": {"id": "pmpt_1"}}, "prompt with no version"),
    (RESPONSES, {"tools": [{"type": "code_interpreter", "container": "cntr_1"}]}, "container"),
    (RESPONSES, {"tools": [{"environment": {"container_id": "cntr_1"}}]}, "container"),
    (RESPONSES, {"prompt_cache_options": {"prewarm": True}}, "prewarm"),
    (RESPONSES, {"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]}, "file search"),
    (GEMINI, {**CONTENTS, "tools": [{"fileSearch": {"fileSearchStoreNames": []}}]}, "file search"),
    (MESSAGES, {"container": "container_1"}, "container"),
    (MESSAGES, {"thread": {"type": "create"}}, "thread"),
    (MESSAGES, {"resumption": {"type": "enabled"}}, "resumption"),
    (MESSAGES, {"max_tokens": 0}, "prewarm"),
    (GEMINI, {**CONTENTS, "tools": [{"retrieval": {"vertexRagStore": {}}}]}, "retrieval"),
    (GEMINI, {**CONTENTS, "tools": {"retrieval": {"vertex_ai_search": {}}}}, "retrieval"),
]


async def test_calls_that_touch_the_servers_state_pass_through_with_their_reason(server, client):
    for path, fields, why in STATEFUL:
        response = client.post(path, json=chat() | fields)
        assert status(response) == "bypassed"
        assert response.headers["x-lmcache-reason"] == f"state on the server: {why}"
    total = client.cache.report().total
    assert total.bypasses["state on the server: container"] == 3
    assert total.spent.llm_calls == len(server.requests) == len(STATEFUL)
    assert await keys_of(client.cache.store) == []


def test_a_field_that_turns_state_off_does_not_stop_caching(server, client):
    for path, fields in [
        (RESPONSES, {"background": False, "conversation": None, "previous_response_id": "resp_1"}),
        (RESPONSES, {"prompt": {"id": "pmpt_1", "version": "2"}}),
        (MESSAGES, {"resumption": {"type": "disabled"}}),
    ]:
        assert [status(client.post(path, json=chat() | fields)) for _ in "ab"] == ["miss", "hit"]


async def test_other_requests_pass_through_untouched(server, client):
    server.default = Reply(b"\xff its own", status=207, headers={"x-own": "1"})
    deep = b'{"messages": [], "x": ' + b"[" * 150 + b"]" * 150 + b"}"
    for method, path, body in [
        ("GET", "/v1/files?limit=2&after=a%2Fb", b""),
        ("GET", CHAT, b""),
        ("DELETE", "/v1/responses/resp_1", b""),
        ("POST", "/v1/files", b"\0\xff upload"),
        ("POST", "/v1/threads/t_1/messages", b'{"role": "user", "content": "Hi"}'),
        ("POST", CHAT, b'{"messages": ['),
        ("POST", CHAT, b'{"messages": [], "temperature": NaN}'),
        ("POST", CHAT, b"[" * 100_000),
        ("POST", CHAT, deep),
    ]:
        response = client.request(method, path, content=body, headers={"authorization": "mine"})
        sent = server.requests[-1]
        assert (sent.method, sent.path, sent.body) == (method, path, body)
        assert sent.headers["authorization"] == "mine"
        assert (response.status_code, response.content) == (207, b"\xff its own")
        assert (status(response), response.headers["x-own"]) == ("bypassed", "1")
    assert client.cache.report().total.bypasses == {
        "not a model call": 5,
        "body is not a JSON object": 3,
        "request nests deeper than 100 levels": 1,
    }
    assert await keys_of(client.cache.store) == []


def test_distinct_repeats_replay_in_order_and_a_failure_uses_up_no_number(counting, connect):
    store = InMemoryLmCache()
    counting.script(Reply.json({}, status=429))
    with connect(counting, store, repeats="distinct") as client:
        assert ask(client).status_code == 429
        assert [text_of(ask(client)) for _ in range(3)] == ["1", "2", "3"]
        assert [text_of(ask(client, chat(temperature=0))) for _ in range(2)] == ["4", "4"]
    with connect(counting, store, "cache-only", repeats="distinct") as client:
        assert [text_of(ask(client)) for _ in range(3)] == ["1", "2", "3"]


def test_repeated_embeddings_are_not_samples(server):
    client = client_of(server, repeats="distinct")
    assert [status(client.post(EMBEDDINGS, json={"input": "a"})) for _ in "ab"] == ["miss", "hit"]


def test_namespaces_and_ignored_headers_decide_who_shares_an_answer(counting):
    store = InMemoryLmCache()

    def answer(run, **options):
        client = client_of(counting, store, **options)
        return text_of(client.post(CHAT, json=chat(), headers={"x-run": run}))

    assert [answer("a"), answer("b"), answer("a", namespace="other")] == ["1", "2", "3"]
    assert [answer(run, ignore_headers=["X-Run"]) for run in "cd"] == ["4", "4"]
    assert counting.requests[-1].headers["x-run"] == "c"


@pytest.mark.parametrize("stream", [False, True])
def test_identical_calls_from_many_threads_pay_once(server, client, stream):
    go_on = threading.Event()
    events = wire_events("chat_stream")
    server.script(Reply.sse(*events, hold=go_on) if stream else chat_reply("once", hold=go_on))
    with ThreadPoolExecutor(12) as threads:
        asked = [threads.submit(ask, client, chat(stream=stream)) for _ in range(12)]
        assert server.wait_for_requests(1)
        go_on.set()
    assert sorted(status(each.result()) for each in asked) == ["hit"] * 11 + ["miss"]
    assert len({each.result().content for each in asked}) == len(server.requests) == 1


async def test_when_a_cancelled_call_hangs_one_of_its_retries_takes_over(server, monkeypatch):
    monkeypatch.setattr("lmcache.cache.merging.lease.SHORTEST_GRACE_SECONDS", 0)
    server.script(chat_reply("never sent", hold=threading.Event()), chat_reply("second"))
    transport = CachingTransport("memory:")
    async with httpx2.AsyncClient(transport=transport, base_url=server.url, timeout=PATIENCE) as c:
        leader = asyncio.create_task(ask(c))
        assert await asyncio.to_thread(server.wait_for_requests, 1)
        leader.cancel()
        await asyncio.wait([leader])
        retries = await asyncio.gather(*(ask(c) for _ in range(20)))
        assert {text_of(each) for each in retries} == {"second"}
    assert len(server.requests) == 2


def test_where_two_writers_race_both_callers_get_the_answer_that_was_stored(server, tmp_path):
    store = InMemoryLmCache()
    client = client_of(server, store)

    def after_a_refresh(request):
        assert text_of(ask(client_of(server, store), policy="refresh")) == "first"
        return chat_reply("second")

    server.script(after_a_refresh, chat_reply("first"))
    assert [outcome(ask(client)) for _ in range(2)] == [("miss", "first"), ("hit", "first")]


def test_a_budget_refuses_live_calls_once_spent_and_hits_go_on(counting, connect):
    prices = {"m": Price(input=10_000, output=10_000)}  # A dollar for each call.
    with connect(counting, budget=Budget(usd="1.5"), prices=prices) as client:
        assert [ask(client, chat(prompt)).status_code for prompt in "abca"] == [200, 200, 402, 200]
        assert "usd=1.5" in ask(client, chat("c")).json()["error"]["message"]
        total = client.cache.report().total
    assert (total.spent.usd, total.saved.usd, len(counting.requests)) == (2, 1, 2)


def test_listed_models_are_priced_in_every_api(server):
    client = client_of(server)
    client.post(GEMINI, json=CONTENTS, headers={"x-lmcache-role": "google"})
    client.post(CHAT, json=chat(model="gpt-4o"), headers={"x-lmcache-role": "openai"})
    client.post(MESSAGES, json=chat(model="claude-haiku-4-5"), headers={"x-lmcache-role": "claude"})
    spent = [role.spent.usd for role in client.cache.report().roles.values()]
    assert len(spent) == 3 and all(Decimal(0) < usd < Decimal("0.01") for usd in spent)


def test_a_stream_with_no_usage_is_unpriced_and_no_budget_lets_it_by(server):
    server.default = Reply.sse({"choices": [{"delta": {}, "finish_reason": "stop"}]}, "[DONE]")
    body = chat(model="gpt-4o", stream=True)
    client = client_of(server)
    ask(client, body)
    assert client.cache.report().total.spent.usd is None
    refused = ask(client_of(server, budget=Budget(usd=5)), body)
    assert (refused.status_code, len(server.requests)) == (402, 1)
    assert "include_usage" in refused.text


class BrokenStore(DictStore):
    async def put(self, key, entry):
        raise OSError("disk full")


def test_a_store_fault_does_not_cost_the_answer(counting):
    client = client_of(counting, BrokenStore())
    response = ask(client)
    assert (text_of(response), response.headers["x-lmcache-reason"]) == ("1", "store fault")

    strict = ask(client_of(counting, BrokenStore(), on_error="raise"))
    error = strict.json()["error"]
    assert (strict.status_code, error["answer"]) == (412, chat_reply("2").body.decode())
    assert "disk full" in error["message"]
