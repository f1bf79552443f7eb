"""A call that goes to the provider: its reply is handed on, counted and, if it is whole, stored."""

import time
from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx2

from lmcache.cache.engine.call import Call
from lmcache.cache.entry import HttpResponse
from lmcache.cache.outcome import CacheStatus
from lmcache.http.envelope import CONTROL_PREFIX
from lmcache.http.links import Link, drive
from lmcache.http.question import HttpQuestion
from lmcache.http.recording import Recording
from lmcache.http.replies import marked, replay
from lmcache.lm.cost import Metered

_FRAMING = (b"content-encoding", b"content-length", b"transfer-encoding")
_CODINGS_WE_READ = ("gzip", "deflate")


async def go_live(link: Link, call: Call, question: HttpQuestion) -> httpx2.Response:
    """The call is the response's to close once this returns, and the caller's if it raises."""
    started = time.perf_counter()
    with call.inward():
        upstream = await link.send(_forwarded(question))
    try:
        if question.api is None or upstream.status_code != 200:
            if call.status is CacheStatus.BYPASSED:
                call.finish_unstored(None, None)
            await link.step(call.aclose())
            return marked(upstream, call.status, call.key, call.bypass)
        recording = Recording(question, upstream.headers)
        return await _Relay(link, call, upstream, recording, started).response()
    except BaseException:
        await link.close(upstream)
        raise


def _forwarded(question: HttpQuestion) -> httpx2.Request:
    request = question.request
    ours = CONTROL_PREFIX.encode()
    headers = httpx2.Headers([h for h in request.headers.raw if not h[0].lower().startswith(ours)])
    if question.api:
        accepted = request.headers.get_list("accept-encoding", split_commas=True)
        codings = [coding for coding in accepted if coding in _CODINGS_WE_READ]
        headers["accept-encoding"] = ", ".join(codings) or "identity"
    forwarded = httpx2.Request(
        request.method,
        request.url,
        headers=headers,
        stream=request.stream,
        extensions=request.extensions,
    )
    if isinstance(request.stream, httpx2.ByteStream):
        forwarded.read()  # So that an inner transport finds its `content`, as it would without us.
    return forwarded


class _Relay(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """The body of a successful reply, on its way to the caller."""

    def __init__(
        self,
        link: Link,
        call: Call,
        upstream: httpx2.Response,
        recording: Recording,
        started: float,
    ) -> None:
        self._link = link
        self._call = call
        self._upstream = upstream
        self._recording = recording
        self._started = started
        self._next_chunk = link.chunks(upstream)
        self._answer: HttpResponse | None = None  # Set once it is charged for.

    async def response(self) -> httpx2.Response:
        call = self._call
        if self._recording.is_stream:
            call.park(True)
            return marked(self._carrying(self), call.status, call.key, call.bypass)
        try:
            body = await self._read_to_end()
        finally:
            self._charge()
        result = await self._link.step(self._settle())
        if result.value is not self._answer:  # Another caller's came first, and is the replay.
            return replay(self._recording.question.served(result.value), call.status, call.key)
        response = self._carrying(httpx2.ByteStream(body))
        response.headers["content-length"] = str(len(body))
        return marked(
            response, call.status, call.key, result.cache.reason if result.cache else None
        )

    def _carrying(self, body: "httpx2.ByteStream | _Relay") -> httpx2.Response:
        upstream = self._upstream
        headers = [each for each in upstream.headers.raw if each[0].lower() not in _FRAMING]
        return httpx2.Response(200, headers=headers, stream=body, extensions=upstream.extensions)

    async def _read_to_end(self) -> bytes:
        chunks = []
        try:
            while (chunk := await self._next_chunk()) is not None:
                self._recording.add(chunk)
                chunks.append(chunk)
        except httpx2.TransportError:
            if not self._recording.reader.is_finished:
                raise
        self._recording.end()
        return b"".join(chunks)

    async def _next(self) -> bytes | None:
        """Stores the answer before it hands over the last event, after which clients hang up."""
        recording, is_settled = self._recording, self._answer is not None
        self._call.park(False)
        try:
            chunk = await self._next_chunk()
            if is_settled:
                return chunk
            if chunk is None:
                recording.end()
            else:
                recording.add(chunk)
                if not recording.reader.is_finished:
                    self._call.park(True)
                    return chunk
                if not recording.is_complete:
                    chunk += await self._read_to_end()
            await self._link.step(self._settle())
            return chunk
        except Exception as error:
            if is_settled and isinstance(error, httpx2.TransportError):
                return None  # The answer is whole, and its replay will end without this error.
            self._give_up(was_cancelled=False)
            raise

    def _charge(self) -> HttpResponse:
        if self._answer is None:
            self._answer = self._recording.answer()
            cost = self._recording.cost(time.perf_counter() - self._started)
            self._call.charge(Metered(self._answer, cost))
        return self._answer

    async def _settle(self) -> Metered[Any]:
        async with self._call as call:
            answer = self._charge()
            if call.key and (objection := self._recording.objection(answer)):
                return call.finish_unstored(answer, objection)
            return await call.finish(answer)

    def _give_up(self, *, was_cancelled: bool = True) -> None:
        """Waits for nothing, since the garbage collector may be the caller."""
        self._charge()  # The provider bills for half a stream too.
        self._call.close(was_cancelled=was_cancelled)

    def __del__(self) -> None:
        if self._answer is None:  # A stream that was dropped and never closed.
            self._give_up()

    def __iter__(self) -> Iterator[bytes]:
        while (chunk := drive(self._next())) is not None:
            yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while (chunk := await self._next()) is not None:
            yield chunk

    def close(self) -> None:
        drive(self.aclose())

    async def aclose(self) -> None:
        self._give_up()
        await self._link.close(self._upstream)
