"""Two runs, as `lmcache diff` compares them, and two of their answers side by side."""

import asyncio
from collections.abc import Sequence

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from lmcache import manage
from lmcache.manage import readable
from lmcache.runs.compare import wording
from lmcache.view.pages.call import call_numbered
from lmcache.view.paging import page_number, page_of
from lmcache.view.rendering import render, url
from lmcache.view.sources import sources_of

_CAUSES, _PAIRS = 5, 15


async def picked(request: Request) -> Response:
    """Sends two picked runs to their page. One alone is compared with the run before it."""
    sources, ids = sources_of(request), set(request.query_params.getlist("run"))
    runs = [run for run in reversed((await sources.runs()).runs) if run.id in ids]
    if len(runs) == len(ids) == 1:
        if (before := await sources.run_before(runs[0])) is None:
            raise HTTPException(400, "That is the oldest run. Pick a second to compare it with.")
        runs.insert(0, before)
    if len(runs) != 2:
        raise HTTPException(400, f"Pick two runs to compare. You picked {len(runs)}.")
    return RedirectResponse(url(request, "compare", runs[0].id, runs[1].id))


async def two_runs(request: Request) -> Response:
    sources = sources_of(request)
    before, after = [await sources.summary(request.path_params[s]) for s in ("before", "after")]
    store = sources.store_shared_by(before, after)
    found = await sources.slow.get(
        (before.id, before.ended, after.id, after.ended),
        lambda: manage.diff(before, after, store=store),
    )
    if found is None:
        return render(request, "compare", before=before, after=after, found=None)
    show = request.query_params.get("show", "")
    calls = {"added": found.added, "dropped": found.dropped}.get(show)
    return render(
        request,
        "compare",
        before=found.before,
        after=found.after,
        found=found,
        wording=wording,
        show=show,
        causes=page_of(request, list(enumerate(found.causes, 1)), _CAUSES, name="causes"),
        page=page_of(request, _pairs(request, found), _PAIRS)
        if calls is None
        else page_of(request, calls),
    )


def _pairs(request: Request, found: manage.RunDiff) -> Sequence[manage.CallPair]:
    """The changed answers, or all the calls of one cause."""
    if not (number := page_number(request, 0, name="cause")):
        return wording.verdicts_first(found.changed_answers)
    if number > len(found.causes):
        raise HTTPException(404, f"there is no cause {number}")
    return found.causes[number - 1].pairs


async def two_answers(request: Request) -> Response:
    sources, given = sources_of(request), request.path_params

    async def side(
        run_id: str, number: int
    ) -> tuple[manage.RunSummary, manage.RecordedCall, str | None]:
        run = await sources.run(run_id)
        call = call_numbered(run, number)
        (entry,) = await manage.read_answers(sources.store_of(run.summary), [call])
        return run.summary, call, None if entry is None else readable.answer(entry)

    sides = await asyncio.gather(
        side(given["before"], given["old"]), side(given["after"], given["new"])
    )
    return render(request, "answers", sides=sides)
