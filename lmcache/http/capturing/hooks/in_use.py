"""Puts off closing a client's connections until the calls that outlive their callers have ended."""

from __future__ import annotations

import os
import sys
import threading
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from .calls import Call, Reply, Send

    Close = Callable[[], Awaitable[object]]

_lock = threading.RLock()
_calls: dict[int, set[object]] = {}  # By the id of a pool of connections.
_put_off: dict[int, Close] = {}


def using(pool: object, send: Send) -> Send:
    """`send`, with `pool` in use until the reply is closed."""

    async def counted(call: Call) -> Reply:
        ticket = object()
        with _lock:
            _calls.setdefault(id(pool), set()).add(ticket)
        try:
            reply = await send(call)
        except BaseException:
            await _done_with(pool, ticket)
            raise

        async def close() -> None:
            try:
                await reply.close()
            finally:
                await _done_with(pool, ticket)

        return reply._replace(close=close)

    return counted


def closing_late(owner: type, name: str) -> tuple[type, str, object]:
    """The hook for a method that closes a pool."""
    original = getattr(owner, name)

    @wraps(original)
    def close(pool: object, *arguments: Any) -> None:
        async def later() -> None:
            original(pool, *arguments)

        if not _is_put_off(pool, later):
            original(pool, *arguments)

    return owner, name, close


def aclosing_late(owner: type, name: str) -> tuple[type, str, object]:
    """The same for one whose result is awaited."""
    original = getattr(owner, name)

    @wraps(original)
    def aclose(pool: object, *arguments: Any, **options: Any) -> Any:
        close = partial(original, pool, *arguments, **options)
        return _nothing() if _is_put_off(pool, close) else close()

    return owner, name, aclose


async def _nothing() -> None:
    pass


def _is_put_off(pool: object, close: Close) -> bool:
    """If `pool` is in use, its last call will `close` it."""
    with _lock:
        if id(pool) in _calls:
            _put_off[id(pool)] = close
        return id(pool) in _calls


async def _done_with(pool: object, ticket: object) -> None:
    with _lock:
        left = _calls.get(id(pool), set())
        left.discard(ticket)
        if left:
            return
        _calls.pop(id(pool), None)
        close = _put_off.pop(id(pool), None)
    if close:
        await close()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)
