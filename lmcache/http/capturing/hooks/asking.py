"""A caught call's way through the caches that want it."""

from __future__ import annotations

from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from . import in_lmcache, patches
from .calls import NOTHING

if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from .calls import Cache, Call, Reply, Send

_is_sending: ContextVar[bool] = ContextVar("lmcache_is_sending", default=False)


def wanted(method: str, url: str) -> int:
    if _is_sending.get():
        return NOTHING
    return max((cache.wants(method, url) for cache in patches.caches), default=NOTHING)


@contextmanager
def sending() -> Iterator[None]:
    """Surrounds a live call, so that a library below the one that caught it leaves it alone."""
    token = _is_sending.set(True)
    try:
        yield
    finally:
        _is_sending.reset(token)


async def ask(call: Call, send: Send) -> Reply | None:
    if in_lmcache.is_handled():
        call = call._replace(is_handled=True)
    caches = [cache for cache in patches.caches if cache.wants(call.method, call.url)]
    return await _ask(caches, call, send)


async def _ask(caches: Sequence[Cache], call: Call, send: Send) -> Reply | None:
    """The innermost cache answers. What it sends is still under the others' policy and budget."""
    if not caches:
        return None

    async def send_on(live: Call) -> Reply:
        return await _ask(caches[:-1], live._replace(is_handled=True), send) or await send(live)

    return await caches[-1].answer(call, send_on) or await _ask(caches[:-1], call, send)
