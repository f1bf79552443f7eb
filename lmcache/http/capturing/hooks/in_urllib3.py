"""The hook in urllib3, and so in requests and botocore, below their mocks and after signing."""

from __future__ import annotations

import inspect
from functools import wraps
from typing import TYPE_CHECKING, Any

from . import asking, calls, http_client
from .calls import Call, Reply
from .mocks import is_mock
from .patches import CannotHook

if TYPE_CHECKING:
    from collections.abc import Iterator

_CHUNK_BYTES = 1 << 16
_UNTOUCHED = "@@@SKIP_HEADER@@@"  # urllib3's value for a header that is not to be sent.


def hooks(urllib3: Any) -> calls.Hooks:
    original = urllib3.HTTPConnectionPool.urlopen
    names = list(inspect.signature(original).parameters)[3:]
    if not {"body", "headers", "retries", "timeout", "release_conn"} <= set(names):
        raise CannotHook
    text_encoding = "latin-1" if urllib3.__version__.startswith("1.") else "utf-8"

    @wraps(original)
    def urlopen(pool: Any, method: str, url: str, *more: Any, **options: Any) -> Any:
        whole_url = _whole_url(pool, url)
        wanted = asking.wanted(method, whole_url)
        if not wanted or is_mock(original, pool.ConnectionCls):
            return original(pool, method, url, *more, **options)
        options.update(zip(names, more))
        body = None
        if wanted == calls.BODY:
            body = http_client.body_of(options.get("body"), text_encoding)
            options.update(body=body or None, body_pos=None)
        timeout = pool.timeout
        if "timeout" in options:
            timeout = pool._get_timeout(options["timeout"])
        given = pool.headers if options.get("headers") is None else options["headers"]
        headers = calls.as_text(given.items())
        unsent = {name: value for name, value in headers if value == _UNTOUCHED}

        async def send(live: Call) -> Reply:
            changed = {
                "body": live.body or None,
                "headers": urllib3._collections.HTTPHeaderDict([*live.headers, *unsent.items()]),
                "timeout": urllib3.Timeout(connect=timeout.connect_timeout, read=live.read_timeout),
                "preload_content": False,
                "release_conn": False,
                "chunked": False,
            }
            with asking.sending():
                response = original(pool, method, url, **{**options, **changed})

            def close() -> None:
                response.close()
                response.release_conn()

            headers = calls.decompressed(response.headers.items())
            return calls.blocking_reply(response.status, headers, _chunks(response), close)

        call = Call(
            method,
            whole_url,
            [header for header in headers if header[0] not in unsent],
            body,
            http_client.seconds(timeout.total or timeout._read),
            blocks=True,
            unix_socket=getattr(pool, "socket_path", None),
        )
        try:
            reply = calls.drive(asking.ask(call, send))
        except calls.TimedOut:
            error = urllib3.exceptions.ReadTimeoutError(pool, url, "Read timed out.")
        except calls.Broken as broken:
            error = urllib3.exceptions.ProtocolError(str(broken))
        else:
            if reply is None:
                with asking.sending():  # It calls itself to retry.
                    return original(pool, method, url, **options)
            return response_for(reply, method, url, options)
        retries = urllib3.Retry.from_int(options.get("retries"), default=pool.retries)
        options["retries"] = retries.increment(method, url, error=error, _pool=pool)
        options["retries"].sleep()
        return urlopen(pool, method, url, **options)

    def response_for(reply: Reply, method: str, url: str, options: dict[str, Any]) -> Any:
        parsed = http_client.response_for(reply, method)
        return urllib3.HTTPResponse(
            body=parsed,
            headers=parsed.getheaders(),
            status=parsed.status,
            version=parsed.version,
            reason=parsed.reason,
            original_response=parsed,
            preload_content=options.get("preload_content", True),
            decode_content=options.get("decode_content", True),
            request_method=method,
            request_url=url,
        )

    return [(urllib3.HTTPConnectionPool, "urlopen", urlopen)]


def _whole_url(pool: Any, target: str) -> str:
    if not target.startswith("/"):  # It is on its way to a web proxy.
        return target
    host = f"[{pool.host}]" if ":" in pool.host and "[" not in pool.host else pool.host
    return f"{pool.scheme}://{host}{f':{pool.port}' if pool.port else ''}{target}"


def _chunks(response: Any) -> Iterator[bytes]:
    """Each as soon as it comes. Unless the body is chunked, `stream` waits for a full one."""
    if response.chunked or not hasattr(type(response), "read1"):
        yield from response.stream(_CHUNK_BYTES, decode_content=True)
    else:
        yield from iter(lambda: response.read1(_CHUNK_BYTES, decode_content=True), b"")
