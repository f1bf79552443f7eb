"""What the libraries that build on `http.client` share: its bodies and its responses."""

from __future__ import annotations

import http.client
import io
import socket
from typing import TYPE_CHECKING, Any

from . import calls

if TYPE_CHECKING:
    from .calls import Reply


def body_of(body: Any, encoding: str) -> bytes:
    """Reads a request's body, which may be text, a buffer, a file or an iterable."""
    if hasattr(body, "read"):
        body = body.read()
    if isinstance(body, str):
        return body.encode(encoding)
    try:
        return bytes(memoryview(body or b""))
    except TypeError:
        return b"".join(body_of(piece, encoding) for piece in body)


def seconds(timeout: object) -> float | None:
    """A timeout may be a marker that stands for the sockets' default."""
    if timeout is None or isinstance(timeout, (int, float)):
        return timeout
    return socket.getdefaulttimeout()


def response_for(reply: Reply, method: str) -> http.client.HTTPResponse:
    """A real response, parsed from the reply as from a socket, so that all its ways work."""
    response = http.client.HTTPResponse(_Wire(reply), method=method)  # type: ignore[arg-type]
    response.begin()
    return response


class _Wire(io.RawIOBase):
    """A reply, as the bytes of HTTP/1.1."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._has_ended = False
        self._is_chunked = all(name.lower() != "content-length" for name, _ in reply.headers)
        reason = http.client.responses.get(reply.status, "")
        lines = [f"HTTP/1.1 {reply.status} {reason}".encode()]
        lines += [b"%b: %b" % header for header in calls.as_bytes(reply.headers)]
        lines += [b"transfer-encoding: chunked"] if self._is_chunked else []
        self._unread = memoryview(b"\r\n".join([*lines, b"", b""]))

    def makefile(self, mode: str) -> io.BufferedReader[Any]:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._unread and not self._has_ended:
            self._unread = memoryview(self._next())
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    def _next(self) -> bytes:
        try:
            chunk = calls.drive(self._reply.read())
        except calls.TimedOut:
            raise socket.timeout("timed out") from None
        except calls.Broken as error:
            raise ConnectionResetError(str(error)) from None
        if chunk is None:
            self._has_ended = True
            return b"0\r\n\r\n" if self._is_chunked else b""
        return b"%x\r\n%b\r\n" % (len(chunk), chunk) if chunk and self._is_chunked else chunk

    def close(self) -> None:
        if not self.closed:
            super().close()
            calls.drive(self._reply.close())
