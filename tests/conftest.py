import gc
import itertools
import os
import re
import shlex
import shutil
import signal
import sys
from importlib.util import find_spec

import pytest
import trustme
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from lmcache import InMemoryLmCache, open_store
from lmcache.cache.engine import unwritten
from lmcache.cache.engine.samples import collapses
from tests.redis_server import RedisServer, server_program
from tests.warm import WARM_PYTHON_WITH_SDKS, warm_servers

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=50,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")
# It would parse every module that is loaded for constants to try, which takes seconds, and makes a
# test's examples depend on the tests that ran before it.
providers._get_local_constants = providers.Constants

# Many tests start a process, and each would otherwise compile its imports again.
sys.dont_write_bytecode = False
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

DURABLE_STORES = ["sqlite", "json", "redis"]
LONG_FILES = ("tests/view/test_browser.py", "tests/reliability/", "tests/testing/", "tests/stores/")
_prefixes, _folders = itertools.count(), itertools.count()


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main():
    # Under nohup or in the background, every child would inherit an ignored signal.
    for number in (signal.SIGINT, getattr(signal, "SIGHUP", signal.SIGINT)):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    with warm_servers():
        return (yield)


def pytest_xdist_auto_num_workers(config):
    """The whole suite runs in parallel. A part of it would only wait for the workers to start."""
    is_whole = config.args_source is not pytest.Config.ArgsSource.ARGS
    return min((os.cpu_count() or 1) + 2, 8) if is_whole else 0


def pytest_xdist_setupnodes(specs):
    """The workers are forks too, so that the SDKs are imported once for all of them."""
    for spec in specs:
        if spec.popen and not spec.python and len(WARM_PYTHON_WITH_SDKS) > 1:
            spec.python = shlex.join(WARM_PYTHON_WITH_SDKS)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays to the end, so the garbage collector need not search it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """The long files go first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: not item.nodeid.startswith(LONG_FILES))


@pytest.fixture
def tmp_path(request, tmp_path_factory):
    """Kept only if its test fails. pytest would remove thousands at the end, on one core."""
    name = re.sub(r"\W", "_", request.node.name)[:30]
    folder = tmp_path_factory.mktemp(f"{name}_{next(_folders)}", numbered=False)
    failed = request.session.testsfailed
    yield folder
    if request.session.testsfailed == failed:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch, one_certificate):
    """Each test starts in an empty folder, with no settings or keys in its environment."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        is_ours = name.startswith("LMCACHE_") and not name.startswith("LMCACHE_TEST_")
        if is_ours or name.startswith(("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_")):
            monkeypatch.delenv(name)
    if one_certificate:
        monkeypatch.setenv("SSL_CERT_FILE", one_certificate)
    collapses.warned.clear()
    yield
    unwritten._backlogs.clear()  # Or a broken store would be tried again until the exit.


@pytest.fixture(scope="session")
def one_certificate(tmp_path_factory):
    """Each new HTTP client would take 30 ms to read the system's, which no test needs."""
    path = tmp_path_factory.mktemp("trusted") / "authority.pem"
    trustme.CA().cert_pem.write_to_path(path)
    return str(path)


@pytest.fixture(scope="session")
def needs_redis():
    if not (server_program() and find_spec("redis")):
        give_up = pytest.fail if os.environ.get("LMCACHE_TEST_NEEDS_REDIS") else pytest.skip
        give_up("the Redis tests need redis-server on the PATH, and the redis extra")


@pytest.fixture(scope="session")
def redis_server(needs_redis):
    """Shared by all tests: one that stops or configures a server starts its own."""
    with RedisServer() as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    """An empty store on the shared server."""
    return f"{redis_server.url}/0?prefix=test{next(_prefixes)}:"


def _location(kind, request):
    if kind == "redis":
        return request.getfixturevalue("redis_url")
    folder = request.getfixturevalue("tmp_path")
    return str(folder / {"sqlite": "cache.sqlite", "json": "shards"}[kind])


@pytest.fixture(params=DURABLE_STORES)
def location(request):
    """What `open_store` takes, for an empty store of each kind that outlives a process."""
    return _location(request.param, request)


@pytest.fixture(params=["memory", *DURABLE_STORES])
def store(request):
    """An empty store of each kind."""
    if request.param == "memory":
        return InMemoryLmCache()
    return open_store(_location(request.param, request))
