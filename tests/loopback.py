"""A scripted HTTP server on the loopback interface, and some recorded exchanges.

with Loopback(wire_reply("chat"), Reply.json({"error": "busy"}, status=429)) as server:
    ...  # call server.url
    assert server.requests[0].json["model"] == "smol"
"""

import json
import select
import socket
import ssl
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

WIRE = Path(__file__).parent / "wire" / "recorded"
PATIENCE = 30  # Seconds after which a wait fails its test. No passing test waits this long.


@dataclass(frozen=True)
class Request:
    method: str
    path: str  # With the query.
    headers: dict[str, str]  # Names are in lower case.
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class Reply:
    """`body` is bytes, or chunks to send one by one, where an Event holds the rest until set.

    `hold` keeps back the whole reply until it is set. `cut_off` drops the connection after `body`,
    while the client still expects more.
    """

    body: bytes | Sequence[bytes | threading.Event] = b""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)
    hold: threading.Event | None = None
    cut_off: bool = False

    @classmethod
    def json(cls, data: object, *, headers: Mapping[str, str] = {}, **options: Any) -> Self:
        headers = {"content-type": "application/json", **headers}
        return cls(json.dumps(data).encode(), headers=headers, **options)

    @classmethod
    def sse(cls, *events: Any, headers: Mapping[str, str] = {}, **options: Any) -> Self:
        """Each event is JSON data, a string such as "[DONE]", raw bytes, or an Event to wait on."""
        headers = {"content-type": "text/event-stream", **headers}
        return cls([_sse_chunk(event) for event in events], headers=headers, **options)


def _sse_chunk(event: Any) -> bytes | threading.Event:
    if isinstance(event, bytes | threading.Event):
        return event
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def wire_json(name: str) -> Any:
    """A recorded body, such as "chat.request" or "chat.response"."""
    return json.loads((WIRE / f"{name}.json").read_bytes())


def wire_events(name: str) -> list[bytes]:
    """The events of a recorded stream, such as "chat_stream", as they were sent."""
    recorded = (WIRE / f"{name}.response.sse").read_text(encoding="utf-8")
    return [f"{event}\n\n".encode() for event in recorded.split("\n\n") if event.strip()]


def wire_reply(name: str) -> Reply:
    """The recorded reply of an exchange, such as "chat" or "messages_tools_stream"."""
    if name.endswith("_stream"):
        return Reply.sse(*wire_events(name))
    return Reply.json(wire_json(f"{name}.response"), status=400 if name == "error_400" else 200)


def recorded(request: Request) -> Reply:
    """The recorded reply that suits a request: by its API, and by its tools, schema and stream."""
    name = request.path.partition("?")[0].rpartition("/")[2].replace("completions", "chat")
    body = request.json
    if body.get("tools"):
        name += "_tools"
    elif ("response_format" in body or "text" in body) and not body.get("stream"):
        name += "_schema"
    return wire_reply(f"{name}_stream" if body.get("stream") else name)


Script = Reply | Callable[[Request], Reply]


class Loopback:
    """Gives each request the next of `replies`, and `default` once they are used up."""

    def __init__(
        self, *replies: Script, default: Script | None = None, tls: ssl.SSLContext | None = None
    ) -> None:
        self.requests: list[Request] = []
        self.connections = 0  # Accepted so far.
        self.default = default or Reply.json({"error": "no reply is scripted"}, status=418)
        self._replies = deque(replies)
        self._open: set[socket.socket] = set()
        self._changed = threading.Condition()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.loopback = self
        if tls:  # Each handshake is left to its connection's own thread.
            listener = self._server.socket
            self._server.socket = tls.wrap_socket(listener, True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        with self._changed:
            for connection in self._open:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

    def script(self, *replies: Script) -> None:
        self._replies.extend(replies)

    def wait_for_requests(self, count: int) -> bool:
        """Whether `count` requests came. It blocks: from async code use asyncio.to_thread."""
        with self._changed:
            return self._changed.wait_for(lambda: len(self.requests) >= count, PATIENCE)

    def wait_for_hang_up(self) -> bool:
        """Whether every connection was closed. It blocks, too."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._open, PATIENCE)

    def _track(self, connection: socket.socket, is_open: bool) -> None:
        with self._changed:
            self.connections += is_open
            (self._open.add if is_open else self._open.discard)(connection)
            self._changed.notify_all()

    def _reply_to(self, request: Request) -> Reply:
        with self._changed:
            self.requests.append(request)
            script = self._replies.popleft() if self._replies else self.default
            self._changed.notify_all()
        return script(request) if callable(script) else script


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    loopback: Loopback


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps test output clean."""

    def handle(self) -> None:
        self.server.loopback._track(self.connection, True)
        try:
            with suppress(ConnectionError, ssl.SSLError):
                super().handle()
        finally:
            self.server.loopback._track(self.connection, False)

    def _serve(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self._read_body())
        reply = self.server.loopback._reply_to(request)
        if reply.hold:
            self._wait(reply.hold)
        self.send_response(reply.status)
        for name, value in reply.headers.items():
            self.send_header(name, value)
        if isinstance(reply.body, bytes):
            self.send_header("content-length", str(len(reply.body) + reply.cut_off))
            self.end_headers()
            self.wfile.write(reply.body)
        else:
            self.send_header("transfer-encoding", "chunked")
            self.end_headers()
            for chunk in reply.body:
                if isinstance(chunk, threading.Event):
                    self._wait(chunk)
                elif chunk:
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            if not reply.cut_off:
                self.wfile.write(b"0\r\n\r\n")
        self.close_connection |= reply.cut_off

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = _serve

    def _read_body(self) -> bytes:
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _wait(self, event: threading.Event) -> None:
        while not event.wait(0.01):
            # A client that awaits its reply sends nothing, so a readable socket is a closed one.
            if select.select([self.connection], [], [], 0)[0]:
                raise ConnectionAbortedError
