"""All the runs, and what each cost."""

from starlette.requests import Request
from starlette.responses import Response

from lmcache.view.charts import cost_chart
from lmcache.view.paging import page_of
from lmcache.view.rendering import render
from lmcache.view.sources import sources_of

_ROWS = 250  # All that are usually kept, so that any two can be picked.


async def all_runs(request: Request) -> Response:
    listed, name = await sources_of(request).runs(), request.query_params.get("name")
    runs = [run for run in listed.runs if not name or run.name == name]
    page = page_of(request, runs, _ROWS)
    return render(request, "runs", listed=listed, page=page, chart=cost_chart(page.items))
