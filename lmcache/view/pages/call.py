"""One call of a run, or one entry of a store: its conversation, why it missed, and its JSON."""

import json
from functools import partial
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from lmcache import manage
from lmcache.cache.entry import HttpResponse, LmCacheEntry
from lmcache.cache.errors import LmCacheError
from lmcache.cache.store import LmCacheStore
from lmcache.manage import readable
from lmcache.view.paging import Page, page_number, page_of
from lmcache.view.rendering import render, url
from lmcache.view.sources import sources_of
from lmcache.view.transcript import blocks_of, in_pages, with_results_beside_calls
from lmcache.wire.fields import read_object

_PAGE_CHARACTERS = 100_000


async def one_entry(request: Request) -> Response:
    run_id = request.query_params.get("run")
    store = await sources_of(request).store(run_id)
    entry = await manage.read_entry(store, request.path_params["key"])
    link = partial(url, request, "entries", entry.key, run=run_id)
    shown = await _tab(request, store, entry, is_miss=False)
    return render(request, "entry", entry=entry, link=link, run_id=run_id, **shown)


async def one_call(request: Request) -> Response:
    sources = sources_of(request)
    run = await sources.run(request.path_params["run"])
    call = call_numbered(run, request.path_params["call"])
    # While a run goes on, a slow call takes its place among those that were answered before it.
    if (asked := request.query_params.get("asked")) and asked != str(call.asked):
        call = next((each for each in run.calls if str(each.asked) == asked), call)
        return RedirectResponse(url(request, "runs", run.summary.id, "calls", call.number))
    link = partial(url, request, "runs", run.summary.id, "calls", call.number, asked=asked)
    shown: dict[str, Any] = {"entry": None, "is_stored": False, "fault": None}
    try:
        store = sources.store_of(run.summary)
        (shown["entry"],) = await manage.read_answers(store, [call])
        if shown["entry"]:
            shown |= await _tab(request, store, shown["entry"], is_miss=call.status == "miss")
        elif call.key:
            shown["is_stored"] = await _is_stored(store, call.key)
    except (LmCacheError, OSError) as error:
        shown |= {"entry": None, "fault": str(error)}
    return render(request, "call", run=run, call=call, link=link, run_id=run.summary.id, **shown)


def call_numbered(run: manage.Run, number: int) -> manage.RecordedCall:
    if not 1 <= number <= len(run.calls):
        raise HTTPException(404, f"there is no call {number}: this run has {len(run.calls):,}")
    return run.calls[number - 1]


async def _is_stored(store: LmCacheStore, key: str) -> bool:
    try:
        await manage.read_entry(store, key)
    except ValueError:
        return False
    return True


async def _tab(
    request: Request, store: LmCacheStore, entry: LmCacheEntry, *, is_miss: bool
) -> dict[str, Any]:
    """What the tab that the address names has to show."""
    tab = request.path_params.get("tab", "")
    shown: dict[str, Any] = {"tab": tab}
    if tab == "why" or (is_miss and entry.request and not tab):
        why = shown["why"] = await sources_of(request).slow.get(
            (store, entry.key, "why"), lambda: _why(store, entry)
        )
        shown["turns_added"] = isinstance(why, manage.Explanation) and not tab and _turns_added(why)
    if not tab:
        blocks = blocks_of(entry)
        pages = in_pages(with_results_beside_calls(blocks))
        number = min(page_number(request, len(pages)), len(pages))
        shown["page"] = Page(pages[number - 1], number, len(pages))
        shown["has_request"] = any(not block.is_answer for block in blocks)
        shown["options"] = {
            name: json.dumps(option, ensure_ascii=False)
            for name, option in readable.options(entry).items()
        }
    elif tab == "json":
        shown["page"] = page_of(request, _as_json(entry), _PAGE_CHARACTERS)
    elif tab == "text":
        blocks, number = blocks_of(entry), page_number(request, name="part")
        if number > len(blocks):
            raise HTTPException(404, f"there is no part {number}: this entry has {len(blocks):,}")
        shown["block"] = blocks[number - 1]
        shown["page"] = page_of(request, blocks[number - 1].part.text, _PAGE_CHARACTERS)
    elif tab != "why":
        raise HTTPException(404)
    return shown


async def _why(store: LmCacheStore, entry: LmCacheEntry) -> manage.Explanation | str:
    """The explanation, or why there is none."""
    try:
        return await manage.why(store, entry.key)
    except (ValueError, LmCacheError) as error:
        return str(error)


def _turns_added(why: manage.Explanation) -> int:
    """By how many turns a request carries the nearest one on, if that is all that differs."""
    earlier = readable.conversation(why.nearest) if why.nearest else []
    turns = readable.conversation(why.entry)
    added = len(turns) - len(earlier)
    return added if turns[: len(earlier)] == earlier and len(why.differences) == added else 0


def _as_json(entry: LmCacheEntry) -> str:
    """As `lmcache show --json` has it, but with a provider's reply opened out of its string."""
    data = json.loads(entry.to_bytes())
    if isinstance(entry.response, HttpResponse):
        body = entry.response.body
        data["response"]["body"] = read_object(body) or body.split("\n")
    return json.dumps(data, indent=2, ensure_ascii=False)
