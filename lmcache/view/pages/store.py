"""The store: its entries, searched by text, model and role."""

import asyncio

from starlette.requests import Request
from starlette.responses import Response

from lmcache import manage
from lmcache.cache.backend import catalog_of
from lmcache.cache.backend.catalog import Filter
from lmcache.view.paging import page_number
from lmcache.view.rendering import render
from lmcache.view.search import Query
from lmcache.view.sources import sources_of


async def search(request: Request) -> Response:
    sources, given = sources_of(request), request.query_params
    store = await sources.store(given.get("run"))
    wanted = Filter(model=given.get("model") or None, role=given.get("role") or None)
    query = Query(store, wanted, given.get("text", "").strip(), page_number(request))
    page, stats = await asyncio.gather(
        sources.slow.get(query, lambda: sources.searcher.page(query)),
        sources.slow.get((store, "stats"), lambda: manage.stats(store)),
    )
    return render(request, "store", location=catalog_of(store).location, page=page, stats=stats)
