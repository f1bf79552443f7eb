"""A caught call and its reply, in no library's terms.

All is written once, as coroutines. Those of a call that blocks never suspend, and `drive` runs
them with no event loop.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator

    Headers = list[tuple[str, str]]
    Send = Callable[["Call"], Awaitable["Reply"]]
    Hooks = list[tuple[object, str, object]]

T = TypeVar("T")

# How much of a request a cache wants to see.
NOTHING, HEAD, BODY = 0, 1, 2


class Call(NamedTuple):
    method: str
    url: str
    headers: Headers
    body: bytes | None  # None if it was left unread, as an upload is.
    read_timeout: float | None
    blocks: bool
    unix_socket: str | None = None
    is_handled: bool = False  # A cache further out is sending it.
    worker: str | None = None  # The thread that made it, for a run in another process.


class Reply(NamedTuple):
    """`read` gives the next piece of the body, decompressed, and None at its end."""

    status: int
    headers: Headers
    read: Callable[[], Awaitable[bytes | None]]
    close: Callable[[], Awaitable[None]]


class TimedOut(Exception):
    """The caller's read timeout has passed. Each hook raises its library's own error for it."""


class Broken(Exception):
    """The call failed, though not in the client's own library."""


class Cache(Protocol):
    def wants(self, method: str, url: str) -> int: ...

    async def answer(self, call: Call, send: Send) -> Reply | None:
        """None leaves the call to its client. `send` makes it live, on the client's connection."""

    def cannot_hook(self, library: str) -> None:
        """Warns once, or raises if the cache is offline."""

    def refuses_connection(self, address: str) -> bool:
        """Whether the cache is offline and this host and port are a model's. If so, it says so."""


def drive(work: Coroutine[Any, Any, T] | Awaitable[T]) -> T:
    try:
        next(work.__await__())
    except StopIteration as end:
        result: T = end.value
        return result
    raise RuntimeError("a blocking call tried to wait on an event loop")


def blocking_reply(
    status: int, headers: Headers, chunks: Iterator[bytes], close: Callable[[], object]
) -> Reply:
    async def read() -> bytes | None:
        return next(chunks, None)

    async def aclose() -> None:
        close()

    return Reply(status, headers, read, aclose)


def as_text(headers: Iterable[tuple[Any, Any]]) -> Headers:
    return [
        (
            name.decode("latin-1") if isinstance(name, bytes) else str(name),
            value.decode("latin-1") if isinstance(value, bytes) else str(value),
        )
        for name, value in headers
    ]


def as_bytes(headers: Headers) -> list[tuple[bytes, bytes]]:
    try:
        return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers]
    except UnicodeEncodeError:
        return [(_encoded(name), _encoded(value)) for name, value in headers]


def _encoded(text: str) -> bytes:
    return text.encode("latin-1" if text.isascii() or max(text) < "\u0100" else "utf-8")


def decompressed(headers: Iterable[tuple[Any, Any]]) -> Headers:
    """A reply's headers, for a body that its library has taken out of its coding."""
    dropped = {"transfer-encoding"}
    found = as_text(headers)
    if any(name.lower() == "content-encoding" for name, _ in found):
        dropped |= {"content-encoding", "content-length"}
    return [(name, value) for name, value in found if name.lower() not in dropped]
