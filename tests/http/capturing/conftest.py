import itertools
import os
import shutil
import ssl
from types import SimpleNamespace

import pytest
import trustme

from tests.http.helpers import chat_reply
from tests.loopback import Loopback, wire_reply


@pytest.fixture(autouse=True)
def no_web_proxy(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def node():
    if not (program := shutil.which("node")):
        give_up = pytest.fail if os.environ.get("LMCACHE_TEST_NEEDS_NODE") else pytest.skip
        give_up("these tests need node on the PATH")
    return program


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    """A private CA: its file, a client's certificate, and the contexts of two servers."""
    folder, ca = tmp_path_factory.mktemp("authority"), trustme.CA()
    ca.cert_pem.write_to_path(folder / "ca.pem")
    ca.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(folder / "client.pem")
    open_to_all, demanding = (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) for _ in range(2))
    for context in (open_to_all, demanding):
        ca.issue_cert("127.0.0.1").configure_cert(context)
    ca.configure_trust(demanding)
    demanding.verify_mode = ssl.CERT_REQUIRED
    files = {"ca": str(folder / "ca.pem"), "cert": str(folder / "client.pem")}
    return SimpleNamespace(**files, open_to_all=open_to_all, demanding=demanding)


@pytest.fixture
def numbering():
    numbers = itertools.count(1)

    def reply(request):
        is_stream = request.method == "POST" and b'"stream":true' in request.body.replace(b" ", b"")
        return wire_reply("chat_stream") if is_stream else chat_reply(f"answer {next(numbers)}")

    return reply


@pytest.fixture
def server(numbering):
    with Loopback(default=numbering) as running:
        yield running


@pytest.fixture
def tls_server(numbering, authority):
    with Loopback(default=numbering, tls=authority.open_to_all) as running:
        yield running


@pytest.fixture
def mutual_tls_server(numbering, authority):
    with Loopback(default=numbering, tls=authority.demanding) as running:
        yield running
