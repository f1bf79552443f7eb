"""The responses that the cache makes itself: a stored answer, or a refusal."""

import json

import httpx2

from lmcache.cache.entry import HttpResponse
from lmcache.cache.outcome import CacheStatus
from lmcache.wire.bodies import CHARSET_HEADER, reply_bytes

REFUSAL = "lmcache_refusal"  # The extension that holds a refusal's message.
_STATUS, _KEY, _REASON = _OUTCOME = "x-lmcache-status", "x-lmcache-key", "x-lmcache-reason"


def replay(answer: HttpResponse, status: CacheStatus, key: str | None) -> httpx2.Response:
    body = reply_bytes(answer.body, answer.headers)
    named = {**answer.headers, "content-length": len(body), _STATUS: status, _KEY: key or ""}
    named.pop(CHARSET_HEADER, None)
    headers = [(name.encode(), str(value).encode()) for name, value in named.items()]
    return httpx2.Response(answer.status, headers=headers, stream=httpx2.ByteStream(body))


def refusal(code: int, kind: str, message: str, **more: str) -> httpx2.Response:
    """An error in a shape that the OpenAI, Anthropic and Google clients all read."""
    error = {"message": f"lmcache: {message}", "type": kind, "code": code, "status": kind.upper()}
    headers = {"content-type": "application/json"}
    if code < 500:
        headers["x-should-retry"] = "false"
    body = json.dumps({"type": "error", "error": error | more})
    return httpx2.Response(code, headers=headers, content=body, extensions={REFUSAL: message})


def as_read_by(request: httpx2.Request, refused: httpx2.Response) -> httpx2.Response:
    """AWS's clients look for an error's words at the top of its body, and nowhere else."""
    if "amz-sdk-invocation-id" not in request.headers:
        return refused
    error = refused.json()["error"]
    body = {"error": error, "message": error["message"], "code": error["type"]}
    return httpx2.Response(refused.status_code, json=body, extensions=refused.extensions)


def marked(
    response: httpx2.Response, status: CacheStatus, key: str | None, reason: str | None = None
) -> httpx2.Response:
    """`response`, saying what this cache did, whatever another one further on has said."""
    for name, value in zip(_OUTCOME, (status.value, key, reason), strict=True):
        response.headers.pop(name, None)
        if value:
            response.headers[name] = value
    return response
