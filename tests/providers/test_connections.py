"""One adapter serves any loop, thread or process, and leaves no connection open."""

import asyncio
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing

import pytest

from lmcache.providers import exchange
from tests.loopback import PATIENCE, Reply, recorded
from tests.providers.exchanges import text_body, text_events
from tests.providers.helpers import adapter, ask, call, sdk_client
from tests.warm import COLD_PYTHON, WARM_PYTHON_WITH_SDKS


async def hung_up(server):
    return await asyncio.to_thread(server.wait_for_hang_up)


@pytest.mark.parametrize("with_client", [False, True])
def test_each_run_reuses_one_connection_and_closes_it(server, api, with_client):
    server.default = recorded
    client = sdk_client(api, server.url, max_retries=0) if with_client else None
    lm = adapter(api, server.url, client=client)

    async def twice():
        await lm.complete(ask())
        await lm.complete(ask())

    for runs in (1, 2, 3):
        asyncio.run(twice())
        assert server.wait_for_hang_up()
        assert (server.connections, len(server.requests)) == (runs, 2 * runs)


async def test_a_finished_stream_leaves_its_connection_for_the_next_call(server, api):
    events = Reply.sse(*text_events(api, "Hi"))
    server.default = Reply(b"".join(events.body), headers=events.headers)
    lm = adapter(api, server.url)
    for _ in range(2):
        await call(lm, ask(), True)
    assert server.connections == 1


def test_threads_with_their_own_loops_share_an_adapter(server, api):
    release = threading.Event()
    server.default = Reply.json(text_body(api), hold=release)
    lm = adapter(api, server.url)

    async def three():
        return await asyncio.gather(*(lm.complete(ask()) for _ in range(3)))

    with ThreadPoolExecutor(3) as threads:
        runs = [threads.submit(asyncio.run, three()) for _ in range(3)]
        all_in_flight = server.wait_for_requests(9)
        release.set()
        assert [metered.value.text for run in runs for metered in run.result()] == ["Hi"] * 9
    assert all_in_flight and server.wait_for_hang_up()


def run_script(code, api, server, python=WARM_PYTHON_WITH_SDKS):
    server.default = recorded
    prelude = f"""
import asyncio, os, sys, threading, warnings
warnings.simplefilter("always", ResourceWarning)
from tests.providers.helpers import adapter, ask
lm = adapter({api!r}, {server.url!r})
"""
    done = subprocess.run(
        [*python, "-c", prelude + code],
        capture_output=True,
        text=True,
        timeout=4 * PATIENCE,
        cwd=os.path.dirname(os.path.dirname(os.path.dirname(__file__))),
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_forked_child_opens_its_own_connection_and_spares_its_parents(server):
    code = """
warnings.filterwarnings("ignore", "This process .* is multi-threaded")

async def child():
    await lm.complete(ask())
    await lm.aclose()

async def parent():
    await lm.complete(ask())
    if not (pid := os.fork()):
        asyncio.run(child())
        os._exit(0)
    print(os.waitpid(pid, 0)[1])
    await lm.complete(ask())

asyncio.run(parent())
"""
    assert run_script(code, "chat", server) == ["0"]
    assert (len(server.requests), server.connections) == (3, 2)


@pytest.mark.parametrize("api", ["chat", "messages"])
def test_imports_are_off_the_loop_and_a_script_with_a_half_read_stream_ends_quietly(server, api):
    code = """
class Watch:
    def find_spec(self, name, *rest):
        if name in ("openai", "anthropic", "httpx2", "genai_prices", "genai_prices.data"):
            print(threading.current_thread() is threading.main_thread())
sys.meta_path.insert(0, Watch())

async def main():
    global kept
    await lm.complete(ask())
    await anext(kept := lm.stream(ask()))
    async for event in lm.stream(ask()):
        break

asyncio.run(main())
"""
    assert set(run_script(code, api, server, COLD_PYTHON)) == {"False"}


@pytest.mark.parametrize("how", ["close", "forget", "cancel"])
async def test_an_abandoned_stream_closes_its_connection(server, api, how):
    server.script(Reply.sse(*text_events(api, "Hi")[:-1], threading.Event()))
    lm = adapter(api, server.url)
    stream = lm.stream(ask())
    assert (await anext(stream)).text == "Hi"
    if how == "close":
        await stream.aclose()
    elif how == "forget":
        del stream
    else:
        reading = asyncio.ensure_future(anext(stream))
        await asyncio.sleep(0)  # Lets it start to read.
        reading.cancel()
        with pytest.raises(asyncio.CancelledError):
            await reading
    assert await hung_up(server)


async def test_closing_lets_calls_in_flight_finish_and_is_not_final(server, api):
    release = threading.Event()
    server.default = Reply.json(text_body(api), hold=release)
    lm = adapter(api, server.url)
    in_flight = asyncio.ensure_future(lm.complete(ask()))
    assert await asyncio.to_thread(server.wait_for_requests, 1)
    await lm.aclose()
    release.set()
    assert (await in_flight).value.text == "Hi"
    assert len(server.requests) == 1 and await hung_up(server)
    assert (await lm.complete(ask())).value.text == "Hi"
    await lm.aclose()
    assert await hung_up(server)


async def test_closing_reaches_the_connections_of_other_loops(server):
    server.default = recorded
    lm = adapter("chat", server.url)
    await lm.complete(ask())
    await asyncio.to_thread(asyncio.run, lm.aclose())
    assert await hung_up(server)


async def test_a_forgotten_adapter_closes_its_connections(server):
    server.default = recorded
    await adapter("chat", server.url).complete(ask())
    assert await hung_up(server)


async def test_a_users_own_http_client_is_used_and_left_open(server, api):
    import httpx2

    server.default = recorded
    async with httpx2.AsyncClient(headers={"x-mine": "yes"}) as pool:
        lm = adapter(api, client=sdk_client(api, server.url, http_client=pool))
        await lm.complete(ask())
        await lm.aclose()
        assert server.requests[0].headers["x-mine"] == "yes"
        assert not pool.is_closed


async def test_an_azure_client_keeps_its_routing(server):
    from openai import AsyncAzureOpenAI

    server.default = recorded
    client = AsyncAzureOpenAI(azure_endpoint=server.url, api_key="azure-key", api_version="v9")
    lm = adapter("chat", client=client)
    await lm.complete(ask())
    assert server.requests[0].path == "/openai/deployments/smol/chat/completions?api-version=v9"
    assert "azure-key" in str(server.requests[0].headers)
    assert lm.fingerprint() == f"openai/chat {server.url}/openai?api-version=v9"


def test_an_adapter_that_is_dropped_as_its_loop_ends_closes_every_connection(server, api):
    code = f"""
import gc
async def main():
    own = adapter({api!r}, {server.url!r})
    await asyncio.gather(*(own.complete(ask()) for _ in range(4)))
asyncio.run(main())
gc.collect()
print("done")
"""
    assert run_script(code, api, server) == ["done"]


async def test_a_streamed_answer_is_handed_over_before_its_connection_is_waited_for(
    server, api, monkeypatch
):
    monkeypatch.setattr(exchange, "_DRAIN_SECONDS", 2 * PATIENCE)
    stays_open = threading.Event()
    server.script(Reply.sse(*text_events(api, "Hi"), stays_open))
    async with aclosing(adapter(api, server.url).stream(ask())) as events:
        async with asyncio.timeout(PATIENCE / 2):
            while not (event := await anext(events)).metered:
                pass
        stays_open.set()
    assert event.metered.value.text == "Hi"
