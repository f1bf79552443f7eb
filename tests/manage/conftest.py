import pytest

from lmcache import InMemoryLmCache, open_store
from tests.manage.helpers import OwnStore


@pytest.fixture(params=["memory", "sqlite", "json", "redis", "own"])
def store(request, tmp_path):
    """An empty store of each built-in kind, and a user's own."""
    if request.param == "redis":
        return open_store(request.getfixturevalue("redis_url"))
    return {
        "memory": InMemoryLmCache(),
        "sqlite": open_store(tmp_path / "cache.sqlite"),
        "json": open_store(tmp_path / "shards"),
        "own": OwnStore(),
    }[request.param]
