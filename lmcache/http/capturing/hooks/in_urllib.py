"""The hook in the standard library's `urllib.request`."""

from __future__ import annotations

import copy
import http.client
import socket
from functools import wraps

from .mocks import is_mock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from .calls import Call, Hooks, Reply


def hooks(urllib: Any) -> Hooks:
    original = urllib.AbstractHTTPHandler.do_open

    @wraps(original)
    def do_open(handler: Any, http_class: Any, req: Any, **options: Any) -> Any:
        from . import asking, calls, http_client  # Many programs import urllib and never use it.

        async def send(live: Call) -> Reply:
            request = copy.copy(req)
            request.headers, request.unredirected_hdrs = {}, {}  # The copy shares them.
            request.data, request.timeout = live.body or None, live.read_timeout
            request.headers = dict(live.headers)
            with asking.sending():
                response = original(handler, http_class, request, **options)
            # It cannot decompress, so the reply is handed on as it is.
            headers = [h for h in response.getheaders() if h[0].lower() != "transfer-encoding"]
            return calls.blocking_reply(response.status, headers, _chunks(response), response.close)

        method, url = req.get_method(), req.full_url
        wanted = asking.wanted(method, url)
        if wanted and not is_mock(original, http_class):
            body = http_client.body_of(req.data, "latin-1") if wanted == calls.BODY else None
            headers = calls.as_text(req.header_items())
            timeout = http_client.seconds(req.timeout)
            call = calls.Call(method, url, headers, body, timeout, blocks=True)
            try:
                reply = calls.drive(asking.ask(call, send))
            except calls.TimedOut:
                raise socket.timeout("timed out") from None
            except calls.Broken as error:
                raise urllib.URLError(str(error)) from None
            if reply:
                response: Any = http_client.response_for(reply, method)
                response.url, response.msg = url, response.reason
                return response
            if body:
                req._data = body  # A file has been read. The setter would drop its length.
        return original(handler, http_class, req, **options)

    return [(urllib.AbstractHTTPHandler, "do_open", do_open)]


def _chunks(response: http.client.HTTPResponse) -> Iterator[bytes]:
    yield from iter(lambda: response.read1(1 << 16), b"")
    if response.length:
        raise http.client.IncompleteRead(b"", response.length)
