"""One run: its totals, its timeline and its calls."""

from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from lmcache import manage
from lmcache.cache.errors import LmCacheError
from lmcache.view.charts import timeline
from lmcache.view.paging import page_of
from lmcache.view.previews import Preview, preview_of
from lmcache.view.rendering import render
from lmcache.view.sources import Sources, sources_of

_Calls = Sequence[manage.RecordedCall]


def _cost(call: manage.RecordedCall) -> list[Decimal | int]:
    """What was spent and then what was saved, each in dollars and then in tokens."""
    sides = call.paid, call.spared
    return [-each for _, i, o, _, usd in sides for each in (Decimal(usd or 0), i + o)]


_ORDERS: dict[str, Callable[[manage.RecordedCall], Any]] = {
    "": lambda call: call.number,
    "latest": lambda call: -call.number,
    "cost": _cost,
    "time": lambda call: call.asked - call.answered,
}


async def one_run(request: Request) -> Response:
    sources, order = sources_of(request), request.query_params.get("sort", "")
    if order not in _ORDERS:
        raise HTTPException(400, f"sort is {order!r}; give cost, time or latest")
    run = await sources.run(request.path_params["run"])
    calls = _filtered(run.calls, request.query_params)
    page = page_of(request, sorted(calls, key=_ORDERS[order]))
    previews, store_fault = None, None
    try:
        name = run.summary.id, *((call.key, call.answer) for call in page.items)
        previews = await sources.slow.get(name, lambda: _previews(sources, run, page.items))
    except (LmCacheError, OSError, ValueError) as error:  # The record is still worth reading.
        store_fault = str(error)
    seconds = max((call.answered for call in run.calls), default=0)
    return render(
        request,
        "run",
        run=run,
        has_earlier=await sources.run_before(run.summary) is not None,
        matching=len(calls),
        page=page,
        previews=previews,
        store_fault=store_fault,
        tracks=timeline(calls, seconds),
        seconds=seconds,
    )


def _filtered(calls: _Calls, query: Mapping[str, str]) -> _Calls:
    role, model, status, label = (query.get(name) for name in ("role", "model", "status", "label"))
    if label:  # "7" is not also "17", unless no label is "7".
        exact = [call for call in calls if call.label == label]
        calls = exact or [call for call in calls if label.lower() in (call.label or "").lower()]
    return [
        call
        for call in calls
        if (not role or role == (call.role or "default"))
        and (not model or model == call.model)
        and (not status or status == call.status)
    ]


async def _previews(sources: Sources, run: manage.Run, calls: _Calls) -> list[Preview | None]:
    entries = await manage.read_answers(sources.store_of(run.summary), calls)
    return [preview_of(entry) if entry else None for entry in entries]
