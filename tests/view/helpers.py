"""The viewer with no server, and what its pages say."""

import re
from contextlib import asynccontextmanager
from html import unescape

import httpx2

from lmcache import SqliteLmCache
from lmcache.view.app import make_app
from lmcache.view.slow import SlowReads
from lmcache.view.sources import Sources
from tests.helpers import PATIENCE

ROOT = "http://127.0.0.1:8000/secret"


@asynccontextmanager
async def viewing(store=None, *runs, patience=PATIENCE):
    """A client of the viewer, which waits for slow reads however loaded the machine is."""
    async with store or SqliteLmCache.open_workspace() as store:
        sources = Sources(store, runs)
        sources.slow = SlowReads(patience)
        transport = httpx2.ASGITransport(make_app(sources, "secret"))
        async with httpx2.AsyncClient(
            transport=transport, base_url=ROOT, follow_redirects=True
        ) as client:
            yield client
        await sources.aclose()


def words_of(reply):
    return " ".join(unescape(re.sub("<[^>]*>", " ", reply.text)).split())


def links_of(reply):
    """The pages that it links to, as paths under the secret."""
    found = re.findall('<a [^>]*href="/secret([^"#]*)', reply.text)
    return list(dict.fromkeys(map(unescape, found)))


def keys_listed(reply):
    return re.findall('href="/secret/entries/([0-9a-f]{64})', reply.text)
