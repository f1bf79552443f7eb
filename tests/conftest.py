import os

import pytest
from hypothesis import HealthCheck, settings

from lmcache import InMemoryLmCache, open_store
from lmcache.cache.repeats import collapses

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

DURABLE_STORES = ["sqlite", "json"]


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test starts in an empty folder, with no settings or keys in its environment."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        is_ours = name.startswith("LMCACHE_") and not name.startswith("LMCACHE_TEST_")
        if is_ours or name.startswith(("OPENAI_", "ANTHROPIC_", "GOOGLE_", "GEMINI_")):
            monkeypatch.delenv(name)
    collapses.warned.clear()


def _location(kind, request):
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
