"""A program that uses lmcache itself, under `lmcache run` or `capture`."""

import sys

import pytest

import lmcache
from lmcache import Budget, CachedLm, CacheMissError, InMemoryLmCache, Role, Runtime
from lmcache.http import capture
from lmcache.providers import OpenAiLm
from tests.helpers import ask, keys_of
from tests.http.capturing.clients import body_for, post
from tests.http.capturing.running import hooked, python
from tests.http.helpers import CHAT, chat_reply, client_of
from tests.http.helpers import lmcache as command

PROGRAM = """
import sys
from lmcache import LmError, Role, Runtime
from lmcache.providers import OpenAiLm

with Runtime({"solver": Role(OpenAiLm(), model="gpt-4o")}) as run:
    for prompt in sys.argv[1]:
        try:
            print(run["solver"].complete_sync(prompt).cache.key)
        except LmError as error:
            print(type(error).__name__)
"""


@pytest.fixture(autouse=True)
def at_the_server(isolated, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")


def solver(**options):
    return Runtime({"solver": Role(OpenAiLm(), model="gpt-4o")}, **options)["solver"]


async def test_a_runtime_keeps_its_keys_and_is_under_the_runs_store_policy_and_budget(server):
    key = (await solver(store="memory:").complete("a")).cache.key
    server.default = chat_reply("dear", tokens=100_000)
    run = ["run", "--store", "cache.sqlite"]
    live = command(*run, "--budget-usd", "1", sys.executable, "-c", PROGRAM, "ab")
    assert live.stdout.split()[0] == key and "usd=1 is spent" in live.stderr
    assert await keys_of(lmcache.open_store("cache.sqlite")) == [key]
    offline = command(*run, "--policy", "cache-only", sys.executable, "-c", PROGRAM, "ab")
    assert offline.stdout.split() == [key, "CacheMissError"] and len(server.requests) == 2
    assert (live.returncode, offline.returncode) == (1, 1)
    assert 'refused a call: no cached answer for role "solver"' in offline.stderr
    assert "$1.2500" in live.stderr and "$1.2500" in offline.stderr  # Spent, and then saved.


async def test_a_runtime_in_a_block_takes_its_store_and_policy_and_is_counted_once(server):
    store = InMemoryLmCache()
    with capture(store) as run:
        first, again = [await solver().complete("a") for _ in range(2)]
    with capture(store, "cache-only"), pytest.raises(CacheMissError):
        await solver(policy="refresh").complete("b")
    counted = run.report().roles["solver"]
    assert (counted.misses, counted.hits, counted.bypasses) == (1, 1, {})
    assert (counted.spent.usd, counted.saved.usd) == (first.cost.usd, first.cost.usd)
    assert run.report().total.spent.llm_calls == len(server.requests) == 1
    assert await keys_of(store) == [again.cache.key]


async def test_a_call_that_an_inner_cache_has_handled_is_not_collapsed_or_stored_again(server):
    cached, request = CachedLm(OpenAiLm(), InMemoryLmCache()), ask()
    with capture("memory:", repeats="same") as run, client_of(server, policy="refresh") as client:
        await cached.samples(request, 2)
        for _ in range(2):
            client.post(CHAT, content=body_for("a"))
    assert len(server.requests) == 4 and await keys_of(run.store) == []
    assert (run.report().total.misses, run.report().total.refreshed) == (2, 2)


def test_the_budget_of_a_block_holds_for_a_block_inside_it(server):
    with capture("memory:", budget=Budget(llm_calls=1)) as outer, capture(InMemoryLmCache()):
        statuses = [post("httpx2", server.url + CHAT, body_for("a"))[0] for _ in range(2)]
    assert statuses == [200, 402] and outer.report().total.spent.llm_calls == 1


def test_a_scope_in_a_hooked_program_holds_for_its_sdk_calls(server):
    code = f"""
        from lmcache import scope
        with scope(role="juré"):
            post("urllib", {server.url + CHAT!r}, body_for("a"))
        with scope(policy="never"):
            post("urllib", {server.url + CHAT!r}, body_for("a"))
    """
    _, run = hooked(python(code))
    roles = run.report().roles
    assert roles["juré"].misses == sum(roles["default"].bypasses.values()) == 1
    assert not any(
        name.startswith("x-lmcache") for each in server.requests for name in each.headers
    )
