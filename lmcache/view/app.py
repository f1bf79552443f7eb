"""The viewer's addresses, and its page for errors."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from lmcache.cache.errors import LmCacheError
from lmcache.view.guard import Guard
from lmcache.view.pages import call, compare, run, runs, store
from lmcache.view.rendering import render
from lmcache.view.sources import Sources

_PAGES = {
    "/": runs.all_runs,
    "/runs/{run}": run.one_run,
    "/runs/{run}/calls/{call:int}": call.one_call,
    "/runs/{run}/calls/{call:int}/{tab}": call.one_call,
    "/compare": compare.picked,
    "/compare/{before}/{after}": compare.two_runs,
    "/compare/{before}/{after}/calls/{old:int}/{new:int}": compare.two_answers,
    "/entries": store.search,
    "/entries/{key}": call.one_entry,
    "/entries/{key}/{tab}": call.one_entry,
}


def make_app(sources: Sources, secret: str) -> ASGIApp:
    """Every page is under `/secret`, and is only for reading."""

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        await sources.aclose()

    root = f"/{secret}"
    routes = [Route(root + path, page) for path, page in _PAGES.items()]
    app = Starlette(
        routes=[
            *routes,
            Mount(f"{root}/static", StaticFiles(packages=[("lmcache.view", "static")])),
        ],
        exception_handlers=dict.fromkeys(
            (HTTPException, ValueError, OSError, LmCacheError), _error
        ),
        lifespan=lifespan,
    )
    app.state.root, app.state.sources = root, sources
    return Guard(app, secret)


async def _error(request: Request, error: Exception) -> Response:
    """`manage` raises ValueError for what is not there, and the others for what cannot be read."""
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    else:
        status, message = 404 if isinstance(error, ValueError) else 500, str(error)
    title = "This cannot be read" if status == 500 else HTTPStatus(status).phrase.capitalize()
    return render(request, "error", status, title=title, message=message)
