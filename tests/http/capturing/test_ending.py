"""A call that was sent is seen through, however its program ends."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import pytest

from lmcache import open_store
from lmcache.http import capture
from tests.helpers import PATIENCE, keys_of
from tests.http.capturing.clients import AWAITING, body_for, post
from tests.http.capturing.running import hooked, javascript, python, serving
from tests.http.helpers import CHAT, COLD_LMCACHE, LMCACHE, chat_reply
from tests.loopback import Reply, wire_events

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

# Each has three calls out, and fails when it is given a line.
IN_THREADS = """
    import threading
    for prompt in "abc":
        asking = "urllib", os.environ["URL"], body_for(prompt)
        threading.Thread(target=post, args=asking, daemon=True).start()
    input()
    raise ZeroDivisionError
"""
IN_TASKS = """
    async def main():
        ask = lambda library: AWAITING[library](os.environ["URL"], body_for(library), print)
        calls, given = asyncio.gather(*map(ask, AWAITING)), asyncio.Event()
        asyncio.get_running_loop().add_reader(0, given.set)
        await given.wait()
        asyncio.get_running_loop().remove_reader(0)
        raise ZeroDivisionError
    asyncio.run(main())
"""
IN_NODE = """
    const url = process.env.URL;
    [clients.fetch, clients.fetch, clients.http].map((ask, n) => ask({url}, bodyFor(`${n}`)));
    process.stdin.on("data", async () => { throw new Error("ZeroDivisionError") });
"""


@pytest.fixture
def answering(server):
    """The server answers once this is set."""
    event = threading.Event()
    server.default = chat_reply("late", hold=event)
    yield event
    event.set()


@pytest.fixture
def program(request, server, monkeypatch):
    monkeypatch.setenv("URL", server.url + CHAT)
    if request.param == "node":
        return javascript(request.getfixturevalue("node"), IN_NODE)
    return python({"threads": IN_THREADS, "tasks": IN_TASKS}[request.param])


@contextmanager
def started(command, **options):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    options |= {"start_new_session": True, "text": True}
    with subprocess.Popen(command, **pipes, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


def says_that_it_waits(process):
    return any("waiting for 3 calls" in line for line in process.stderr)


@pytest.fixture
def said_waiting(monkeypatch):
    said = threading.Event()
    monkeypatch.setattr("logging.Logger.warning", lambda _, text, *more: said.set())
    return said


@posix_only
@pytest.mark.parametrize("program", ["threads", "tasks", "node"], indirect=True)
def test_a_program_that_fails_with_calls_out_loses_none(program, server, answering, said_waiting):
    with serving() as run, started(program, env=run.environment) as process:
        assert server.wait_for_requests(3)
        print(file=process.stdin, flush=True)
        assert said_waiting.wait(PATIENCE)
        answering.set()
        assert process.wait(PATIENCE) == 1 and "ZeroDivisionError" in process.stderr.read()
        run.finish().result()
    assert len(asyncio.run(keys_of(run.store))) == 3


@posix_only
@pytest.mark.parametrize(
    ("program", "name", "to_all"),
    [
        ("threads", "SIGTERM", False),
        ("threads", "SIGTERM", True),
        ("tasks", "SIGINT", True),
        ("node", "SIGINT", True),
    ],
    indirect=["program"],
)
def test_a_first_signal_waits_for_the_calls_that_were_sent(
    program, name, to_all, server, answering
):
    number = getattr(signal, name)
    command = COLD_LMCACHE if to_all else LMCACHE
    with started([*command, "run", "--store", "cache.sqlite", *program]) as process:
        assert server.wait_for_requests(3)
        (os.killpg if to_all else os.kill)(process.pid, number)
        assert says_that_it_waits(process)
        answering.set()
        assert process.wait(PATIENCE) == 128 + number
    assert len(asyncio.run(keys_of(open_store("cache.sqlite")))) == 3


@posix_only
@pytest.mark.parametrize("program", ["threads"], indirect=True)
def test_a_second_signal_stops_at_once(program, server, answering):
    with started([*LMCACHE, "run", *program]) as process:
        assert server.wait_for_requests(3)
        process.terminate()
        assert says_that_it_waits(process)
        process.terminate()
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM


@posix_only
@pytest.mark.parametrize("program", ["threads", "node"], indirect=True)
def test_a_process_that_is_signalled_alone_is_not_kept_alive(program, server, answering):
    with serving() as run, started(program, env=run.environment) as process:
        assert server.wait_for_requests(3)
        process.terminate()
        assert process.wait(PATIENCE) == -signal.SIGTERM


def test_a_hung_call_whose_retry_was_answered_does_not_hold_up_the_exit(server, answering):
    server.script(server.default)
    server.default = chat_reply("retried")
    code = f"""
        from contextlib import suppress
        while True:
            with suppress(TimeoutError):
                status, _ = post("urllib", {server.url + CHAT!r}, body_for("a"), timeout=0.2)
                sys.exit(status != 200)
    """
    hooked(python(code))
    assert len(server.requests) >= 2 and not answering.is_set()


def test_a_stream_that_a_program_leaves_is_closed(server, answering):
    server.default = Reply.sse(wire_events("chat_stream")[0], answering)
    code = f"""
        try:
            post("urllib", {server.url + CHAT!r}, body_for("a", stream=True), lambda: 1 / 0)
        except ZeroDivisionError:
            pass
    """
    assert hooked(python(code))[1].report().total.misses == 0
    assert server.wait_for_hang_up()


def test_a_block_whose_loop_ends_with_calls_out_loses_none(server, answering, monkeypatch):
    monkeypatch.setattr("logging.Logger.warning", lambda *_: answering.set())

    async def main():
        url, got = server.url + CHAT, []
        calls = asyncio.gather(*(ask(url, body_for(n), got.append) for n, ask in AWAITING.items()))
        await asyncio.to_thread(server.wait_for_requests, 3)
        calls.cancel()
        await asyncio.wait([calls])

    with capture("memory:") as run:
        asyncio.run(main())
    assert len(asyncio.run(keys_of(run.store))) == 3


def test_leaving_a_block_waits_for_a_call_that_timed_out(server, answering, monkeypatch):
    monkeypatch.setattr("logging.Logger.warning", lambda *_: answering.set())
    with capture("memory:") as run, pytest.raises(Exception, match="timed out"):
        post("httpx2", server.url + CHAT, body_for("a"), timeout=0.2)
    assert len(asyncio.run(keys_of(run.store))) == 1
