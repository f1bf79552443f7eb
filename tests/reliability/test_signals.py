"""A first signal waits for the calls that were sent. A second stops at once."""

import asyncio
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from lmcache import open_store
from tests.helpers import PATIENCE, keys_of, python_command
from tests.http.helpers import CHAT, chat, chat_reply, text_of
from tests.http.test_serve import serving
from tests.loopback import Loopback
from tests.warm import COLD_PYTHON, WARM_PYTHON_WITH_SDKS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

EVAL = """
    from lmcache.providers import OpenAiLm

    async def main():
        role = Role(OpenAiLm(base_url=sys.argv[1], api_key="made-up"), "m", max_concurrency=4)
        async with Runtime({"a": role}, store="c.sqlite") as run:
            await asyncio.gather(*(run["a"].complete(str(n)) for n in range(20)))

    asyncio.run(main())
"""


@pytest.fixture
def release():
    return threading.Event()


@pytest.fixture
def server(release):
    with Loopback(default=chat_reply("paid", hold=release)) as running:
        yield running


@contextmanager
def running_eval(server):
    command = python_command(EVAL, f"{server.url}/v1", python=WARM_PYTHON_WITH_SDKS)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert server.wait_for_requests(4)
            yield process
        finally:
            process.kill()


def stored():
    return len(asyncio.run(keys_of(open_store("c.sqlite"))))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_stopped_run_stores_what_it_had_sent_and_dies_of_its_signal(server, release, number):
    with running_eval(server) as process:
        process.send_signal(number)
        assert "waiting for 4 calls" in process.stderr.readline()
        release.set()
        assert process.wait(PATIENCE) == -number
    assert stored() == len(server.requests) == 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["SIGINT", "SIGTERM"])
def test_a_second_signal_stops_a_run_while_its_calls_still_hang(server, number):
    with running_eval(server) as process:
        process.send_signal(number)
        assert "waiting for 4 calls" in process.stderr.readline()
        process.send_signal(number)
        assert process.wait(15) == -number


@pytest.mark.parametrize("where", ["main", "child"])
def test_a_program_with_no_run_waits_at_its_exit_for_a_call_that_it_left(server, release, where):
    code = """
        import multiprocessing, httpx2
        from lmcache.http import CachingTransport

        def main():
            client = httpx2.Client(transport=CachingTransport("c.sqlite"))
            try:
                client.post(sys.argv[1], json={"model": "m", "messages": []}, timeout=0.2)
            except httpx2.ReadTimeout:
                pass

        child = multiprocessing.get_context("fork").Process(target=main)
        (child.start(), child.join()) if sys.argv[2] == "child" else main()
    """
    command = python_command(code, server.url + CHAT, where, python=COLD_PYTHON)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.readline()
        release.set()
        assert "waiting for 1 call" in said and process.wait(PATIENCE) == 0
    assert stored() == len(server.requests) == 1


def test_a_stopped_proxy_answers_and_stores_the_calls_in_flight(server, release):
    with (
        serving("--upstream", f"up={server.url}", "--store", "c.sqlite") as (process, client),
        ThreadPoolExecutor(10) as pool,
    ):
        calls = [pool.submit(client.post, f"/up{CHAT}", json=chat(str(n))) for n in range(10)]
        assert server.wait_for_requests(10)
        process.terminate()
        assert "waiting for 10 calls" in process.stderr.readline()
        release.set()
        assert [text_of(call.result()) for call in calls] == ["paid"] * 10
        assert process.wait(PATIENCE) == 0
    assert stored() == 10
