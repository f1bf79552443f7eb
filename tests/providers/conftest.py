import os

import pytest

from tests.loopback import Loopback
from tests.providers.helpers import APIS


@pytest.fixture(autouse=True)
def no_provider_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")):
            monkeypatch.delenv(name)


@pytest.fixture
def server():
    with Loopback() as loopback:
        yield loopback


@pytest.fixture(params=APIS)
def api(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["plain", "streamed"])
def streamed(request):
    return request.param
