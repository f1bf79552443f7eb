"""The record of a `capture` and of `lmcache run`, and of the caches inside them."""

import asyncio
import itertools
import json
import os
import pty
import subprocess
import sys
import termios
import threading

import httpx2
import pytest

from lmcache import CachedLm, InMemoryLmCache, Role, Runtime, manage, scope
from lmcache.http import capture
from lmcache.runs.arrival import AFTER_DIGITS
from lmcache.runs.folder import find_run, workspace_folder
from lmcache.runs.reading import read_calls
from lmcache.testing import ScriptedLm
from tests.helpers import PATIENCE, ask, counting_lm, stored_bytes
from tests.http.helpers import CHAT, LMCACHE, chat, chat_reply, lmcache, text_of
from tests.loopback import Loopback, Reply, wire_reply
from tests.redis_server import wait_until

KEY = "sk-" + "a1B2" * 10

PROGRAM = """
import json, sys, urllib.request
from lmcache import Role, Runtime, scope
from lmcache.testing import ScriptedLm

body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "Hi"}]}).encode()
headers = {"content-type": "application/json", "authorization": f"Bearer {sys.argv[3]}"}
with scope(label="über"):
    reply = urllib.request.urlopen(urllib.request.Request(sys.argv[1], body, headers))
print(json.load(reply)["choices"][0]["message"]["content"])
with Runtime({"judge": Role(ScriptedLm([sys.argv[2]], usd="0.5"), "m")}) as run:
    print(run["judge"].complete_sync("Right?").value.text)
"""


@pytest.fixture
def server():
    numbers = itertools.count(1)
    with Loopback(default=lambda request: chat_reply(f"answer {next(numbers)}")) as running:
        yield running


def post(server, body, **headers):
    return httpx2.post(server.url + CHAT, json=body, headers=headers, trust_env=False)


async def test_a_capture_replays_errors_and_streams_as_they_came(server):
    def program():
        replies = [post(server, chat(stream=True)) for _ in range(3)]
        return [(each.status_code, each.text) for each in replies]

    busy = Reply.json({"error": {"message": "busy"}}, status=429)
    replies = iter([busy, Reply.sse({"choices": []}), wire_reply("chat_stream")])
    server.default = lambda request: next(replies)
    with capture(name="first") as run:
        first = program()
    with capture(replay="first"):
        assert program() == first
        assert "did not make this call" in post(server, chat("New.")).text
    assert [status for status, _ in first] == [429, 200, 200] and len(server.requests) == 3
    assert run.report().run == find_run("first").id


async def test_the_label_header_is_recorded_and_neither_keyed_nor_sent(server):
    for labels in ("ab", "ba"):
        with capture():
            got = {
                each: text_of(post(server, chat(), **{"x-lmcache-label": each})) for each in labels
            }
        assert got == {"a": "answer 1", "b": "answer 2"}
    assert [call.label for call in (await manage.runs("last")).calls] == ["b", "a"]
    assert "x-lmcache-label" not in server.requests[0].headers


async def test_answers_that_differ_only_in_their_ids_are_the_same(server):
    for number in range(2):
        body = json.loads(chat_reply("same").body) | {"id": f"reply-{number}"}
        server.default = Reply.json(body)
        with capture(policy="refresh"):
            post(server, chat())
    assert (await manage.diff("last~1", "last")).same == 1


async def test_the_caches_inside_a_capture_are_in_its_record_once():
    async def program(lm):
        async with Runtime({"a": Role(lm, "m")}, store="memory:", name="inner") as inner:
            return (await inner["a"].complete("A")).value.text

    with capture(name="outer"):
        await program(counting_lm(usd="0.5"))
        with scope(label="bare"):
            await CachedLm(counting_lm(usd="0.25"), InMemoryLmCache()).complete(ask())
    run = await manage.runs("outer")
    assert [(call.role, call.label) for call in run.calls] == [("a", None), (None, "bare")]
    assert run.summary.totals.spent.usd == 0.75
    with capture(replay="outer"):
        assert await program(ScriptedLm([])) == "answer 1"


async def test_a_named_runtime_inside_a_capture_has_its_own_record_too():
    with capture(name="outer"), Runtime({"a": Role(counting_lm(), "m")}, name="inner") as run:
        await run["a"].complete("A")
    assert [find_run(name).totals.misses for name in ("outer", "inner")] == [1, 1]


async def test_an_exported_command_replays_in_an_empty_folder(server, tmp_path, monkeypatch):
    (tmp_path / "eval.py").write_text(PROGRAM, encoding="utf-8")
    program = [sys.executable, str(tmp_path / "eval.py"), server.url + CHAT]
    first = lmcache("run", "--", *program, "yes", KEY)
    assert first.stdout == "answer 1\nyes\n", first.stderr
    run = await manage.runs("last")
    assert run.summary.name.endswith(" eval.py") and run.summary.state == "finished"
    assert [(call.label, call.role) for call in run.calls] == [("über", None), (None, "judge")]
    assert run.summary.totals.calls == 2 and f"run {run.summary.id[:8]}" in first.stderr
    await manage.export_run("last", tmp_path / "run.jsonl")
    assert (
        KEY.encode() not in stored_bytes(workspace_folder()) + (tmp_path / "run.jsonl").read_bytes()
    )

    (tmp_path / "empty" / ".git").mkdir(parents=True)
    monkeypatch.chdir("empty")
    again = lmcache("run", "--replay", "../run.jsonl", *program, "no", KEY)
    assert (again.stdout, again.returncode, len(server.requests)) == (first.stdout, 0, 1)


def test_progress_keeps_to_the_last_row_and_gives_it_back():
    outer, inner = pty.openpty()
    termios.tcsetwinsize(inner, (24, 80))
    command = [*LMCACHE, "run", "--progress", "sh", "-c", "read line; echo own $line"]
    environment = os.environ | {"TERM": "xterm"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": inner}
    with subprocess.Popen(command, env=environment, **pipes) as running:
        os.close(inner)
        shown = b""
        while b"\x1b8" not in shown:
            shown += os.read(outer, 1000)
        assert running.communicate(b"output\n", PATIENCE)[0] == b"own output\n"
    assert b"\x1b7\x1b[1;23r\x1b[24;1H" in shown and b"0 calls, 0 hits, spent $0" in shown
    assert b"\x1b7\x1b[r\x1b[24;1H\x1b[2K\x1b8" in os.read(outer, 10_000)
    os.close(outer)


THREADS = """
import json, sys, threading, urllib.request
from concurrent.futures import ThreadPoolExecutor

def ask(prompt):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": prompt}]}).encode()
    request = urllib.request.Request(sys.argv[1], body, {"content-type": "application/json"})
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]

with ThreadPoolExecutor(1) as pool:
    jobs = {name: pool.submit(lambda n: (ask(n), ask("shared")), name) for name in sys.argv[2]}
print(sorted((name, job.result()) for name, job in jobs.items()))
"""


def test_the_threads_of_a_command_keep_their_samples(server):
    first, second = (
        lmcache("run", sys.executable, "-c", THREADS, server.url + CHAT, order).stdout
        for order in ("abc", "cab")
    )
    assert first == second and "answer 6" in first and len(server.requests) == 6


async def timed_out(client, body):
    """Posts, and gives up once the request is with the provider or held by a replay."""
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.2):
            await client.post(CHAT, json=body)


async def test_a_retry_is_recorded_as_coming_after_what_its_left_attempt_did(server):
    release = threading.Event()
    server.script(chat_reply("first"), chat_reply("slow", hold=release))
    with capture(name="first"):
        async with httpx2.AsyncClient(base_url=server.url, trust_env=False) as client:
            first = await client.post(CHAT, json=chat("A"))
            await timed_out(client, chat("B"))
            asyncio.get_running_loop().call_soon(release.set)
            await client.post(CHAT, json=chat("B"))
    afters = [call.after for call in read_calls(find_run("first").path)]
    assert afters == [None, *[first.headers["x-lmcache-key"][:AFTER_DIGITS]] * 2]


async def test_a_stream_that_its_caller_gave_up_on_is_given_up_on_again(server):
    server.default = Reply.sse(threading.Event())
    for options in ({"name": "first"}, {"replay": "first"}):
        with capture(**options) as run:
            async with httpx2.AsyncClient(base_url=server.url, trust_env=False) as client:
                await timed_out(client, chat(stream=True))
            await asyncio.to_thread(wait_until, lambda run=run: run.report().total.failed)
