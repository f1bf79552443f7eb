"""The cache works wherever the SDK alone does."""

import subprocess
import sys

import pytest

from tests.helpers import PATIENCE, run_python
from tests.http.helpers import any_api
from tests.loopback import Loopback
from tests.warm import COLD_PYTHON, WARM_PYTHON_WITH_SDKS

SDKS = """
    import httpx2, openai
    from lmcache.http import CachingTransport
    from lmcache.providers import OpenAiLm

    url, turns = sys.argv[1], [{"role": "user", "content": "Hi"}]
    transport = CachingTransport("c.sqlite")

    def calls(gpt, claude=None):
        for stream in (False, True, False, True):
            yield stream, gpt.chat.completions.create(model="m", messages=turns, stream=stream)
            if claude:
                yield stream, claude.messages.create(
                    model="m", max_tokens=9, messages=turns, stream=stream
                )

    def blocking():
        options = {"api_key": "made-up", "http_client": httpx2.Client(transport=transport)}
        gpt = openai.OpenAI(base_url=f"{url}/v1", **options)
        for stream, reply in calls(gpt):  # Anthropic's blocks alike, and takes seconds to import.
            assert list(reply) if stream else reply.id
        lm = CachedLm(OpenAiLm(base_url=f"{url}/v1", api_key="made-up"), transport.store)
        report([lm.complete_sync(ask()) for _ in range(2)])

    async def awaiting():
        import anthropic
        options = {"api_key": "made-up", "http_client": httpx2.AsyncClient(transport=transport)}
        gpt = openai.AsyncOpenAI(base_url=f"{url}/v1", **options)
        for stream, call in calls(gpt, anthropic.AsyncAnthropic(base_url=url, **options)):
            reply = await call
            assert [each async for each in reply] if stream else reply.id
        await gpt.close()
        lm = CachedLm(OpenAiLm(base_url=f"{url}/v1", api_key="made-up"), transport.store)
        report([await lm.complete(ask()) for _ in range(2)])

    def report(results):
        total = transport.report().total
        print(total.misses, total.hits, *(each.cache.status for each in results), flush=True)
"""
PATCH = "from gevent import monkey; monkey.patch_all()"
HOSTS = {
    "gevent": "import gevent; gevent.spawn(blocking).get()",
    "trio": "import trio; trio.run(awaiting)",
    "uvloop": "import uvloop; uvloop.run(awaiting())",
    "a thread that outlives the main one": (
        "import threading; "
        "threading.Thread(target=lambda: (threading.main_thread().join(), blocking())).start()"
    ),
}


@pytest.mark.parametrize("host", HOSTS)
def test_the_sdks_miss_and_hit_on_any_host(host):
    if host == "uvloop" and sys.platform == "win32":
        pytest.skip("uvloop does not run on Windows")
    first = PATCH if host == "gevent" else ""
    # A patch must come before the imports, and some imports fail once the main thread has ended.
    python, sdks = (WARM_PYTHON_WITH_SDKS, 2) if host in ("trio", "uvloop") else (COLD_PYTHON, 1)
    with Loopback(default=any_api) as server:
        said = run_python(f"{SDKS}\n    {HOSTS[host]}", server.url, first=first, python=python)
        assert said == f"{2 * sdks} {2 * sdks} miss hit"
        assert len(server.requests) == 2 * sdks + 1


def test_lmcache_can_be_first_imported_after_the_main_thread_has_ended():
    code = """if True:
        import threading
        def late():
            threading.main_thread().join()
            from lmcache import Role, Runtime
            from lmcache.testing import ScriptedLm
            with Runtime({"a": Role(ScriptedLm(["Hi"]), "m")}, store="c.sqlite", name="a") as run:
                print(run["a"].complete_sync("Hello").value.text)
        threading.Thread(target=late).start()
    """
    command = [*COLD_PYTHON, "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.stdout == "Hi\n", done.stderr


def test_a_crowd_of_greenlets_pays_once_for_each_prompt():
    code = """
        import gevent
        lm = CachedLm(counting_lm(delay=0.01), open_store("c.sqlite"))
        jobs = [gevent.spawn(lm.complete_sync, ask(str(n % 10))) for n in range(50)]
        print(len({job.get().value.text for job in jobs}), len(lm.inner.requests))
    """
    assert run_python(code, first=PATCH, python=COLD_PYTHON) == "10 10"
