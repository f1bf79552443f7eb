import pytest

from tests.http.helpers import any_api, client_of, proxied_client_of
from tests.loopback import Loopback


@pytest.fixture
def server():
    with Loopback(default=any_api) as running:
        yield running


@pytest.fixture(params=[client_of, proxied_client_of], ids=["transport", "proxy"])
def connect(request):
    """For a law that holds through the transport and through the proxy alike."""
    return request.param


@pytest.fixture
def client(server, connect):
    with connect(server) as connected:
        yield connected
