import asyncio

import httpx2

from lmcache import InMemoryLmCache
from lmcache.http import CachingTransport
from tests.helpers import keys_of


def client_for(chunks, headers, store=None, policy=None, **options):
    """A client whose every live call gets this reply, and is added to `.sent`."""

    def provider(request):
        client.sent.append(request)
        return httpx2.Response(200, headers=headers, content=iter(chunks))

    store = InMemoryLmCache() if store is None else store
    transport = CachingTransport(store, policy, transport=httpx2.MockTransport(provider), **options)
    client = httpx2.Client(transport=transport)
    client.cache, client.sent = transport, []
    return client


def entries_of(client):
    async def read(store):
        return [await store.read(key) for key in await keys_of(store)]

    return asyncio.run(read(client.cache.store))
