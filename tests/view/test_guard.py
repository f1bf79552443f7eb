"""Only the user who started the viewer is answered, and only from its own pages."""

import pytest

from lmcache import SqliteLmCache
from tests.helpers import ask, entry_for
from tests.manage.helpers import put
from tests.view.helpers import ROOT, viewing

ELSEWHERE = ROOT.removesuffix("secret")


@pytest.fixture
async def client(tmp_path):
    store = SqliteLmCache(tmp_path / "cache.sqlite")
    await put(store, entry_for(ask("private words")))
    async with viewing(store) as client:
        yield client


@pytest.mark.parametrize(
    ("url", "headers"),
    [
        (f"{ELSEWHERE}entries", {}),
        (f"{ELSEWHERE}secre/entries", {}),
        (f"{ELSEWHERE}secrets/entries", {}),
        (f"{ELSEWHERE}é/secret/entries", {}),
        (f"{ROOT}/entries", {"host": "rebound.example:8000"}),
        (f"{ROOT}/entries", {"host": "127.0.0.1.example"}),
        (f"{ROOT}/entries", {"origin": "http://site.example"}),
        (f"{ROOT}/entries", {"origin": "http://127.0.0.1:9000"}),
        (f"{ROOT}/entries", {"origin": "null"}),
    ],
)
async def test_a_wrong_secret_host_or_origin_is_refused(client, url, headers):
    reply = await client.get(url, headers=headers)
    assert reply.status_code == 403
    assert "private words" not in reply.text and "secret" not in reply.text


async def test_a_tunnel_to_another_port_of_loopback_is_answered(client):
    headers = {"host": "localhost:9000", "origin": "http://localhost:9000"}
    assert "private words" in (await client.get("/entries", headers=headers)).text


@pytest.mark.parametrize("path", ["/", "/entries", "/static/view.js", "/no-such-page"])
async def test_every_reply_forbids_inline_script_other_hosts_and_referrers(client, path):
    headers = (await client.get(path)).headers
    policy = headers["content-security-policy"]
    sources = {word for rule in policy.split(";") for word in rule.split()[1:]}
    assert policy.startswith("default-src 'none';") and sources == {"'none'", "'self'", "data:"}
    assert (headers["referrer-policy"], headers["cache-control"]) == ("no-referrer", "no-store")


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
async def test_only_reading_is_allowed(client, method):
    assert (await client.request(method, "/entries")).status_code == 405
