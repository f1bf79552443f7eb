"""Sending an HTTP request to its provider, and taking down the reply as it comes."""

import time
from contextlib import suppress

import httpx2

from lmcache.cache.engine.call import Call
from lmcache.cache.engine.paying import Bill
from lmcache.cache.engine.question import Reply, Route
from lmcache.cache.entry import HttpResponse
from lmcache.cache.merging.lease import LONGEST_CALL_SECONDS
from lmcache.http.envelope import CONTROL_PREFIX
from lmcache.http.links import UPSTREAM, Link, NextChunk
from lmcache.http.question import HttpQuestion
from lmcache.http.recording import Recording
from lmcache.lm.remote import Receipt
from lmcache.support.hosts import is_loopback
from lmcache.support.tasks import start_here
from lmcache.support.waiting import wait

_FRAMING = (b"content-encoding", b"content-length", b"transfer-encoding")
_CODINGS_WE_READ = ("gzip", "deflate")
_DRAIN_SECONDS = 0.1


class StatusError(Exception):
    """The provider's status was not 200. The sender has its reply, and this what a replay needs."""

    def __init__(self, response: httpx2.Response, body: bytes) -> None:
        super().__init__(f"status {response.status_code}")
        self.status, self.body = response.status_code, body.decode(errors="replace")
        self.content_type = response.headers.get("content-type")
        self.should_retry = response.headers.get("x-should-retry")

    def replayed(self) -> httpx2.Response:
        """A client that retries is asked not to wait first."""
        named = {"content-type": self.content_type, "x-should-retry": self.should_retry}
        headers = {name: value for name, value in named.items() if value} | {"retry-after-ms": "1"}
        return httpx2.Response(
            self.status, headers=headers, stream=httpx2.ByteStream(self.body.encode())
        )


class HttpSender:
    """Sends one request. A stream hands over b"" once it has its headers, and then its chunks.

    `unsent` is what is left for the caller at the end: a whole body, or the last event of a stream,
    which is held back until the answer is stored, since clients hang up after it.
    """

    upstream: httpx2.Response
    answer: HttpResponse | None = None
    unsent = b""

    def __init__(self, question: HttpQuestion, link: Link) -> None:
        self._question, self._link = question, link
        self._timeouts = question.request.extensions.get("timeout", {})

    def route(self, call: Call) -> Route:
        question, timeout = self._question, self._timeouts.get("read")
        if question.api is None:
            return Route()
        is_movable = self._link.runs_on_any_loop and UPSTREAM not in question.request.extensions
        return Route(question.streams, True, is_movable, timeout, self._stated_timeout())

    def _stated_timeout(self) -> float | None:
        """The official SDKs say in a header how long they will wait."""
        headers = self._question.request.headers
        with suppress(ValueError):
            stated = headers.get("x-stainless-read-timeout") or headers.get("x-stainless-timeout")
            return seconds if 0 < (seconds := float(stated or 0)) < LONGEST_CALL_SECONDS else None
        return None

    async def send(self, call: Call, bill: Bill) -> Reply:
        async with bill.request():
            started = time.perf_counter()
            self.upstream = upstream = await self._link.send(self._forwarded(call), call.lease.hear)
            if self._question.api is None:  # It goes to the caller unread.
                return Reply(None)
            next_chunk = self._link.chunks(upstream)
            try:
                reply = await self._take_down(call, bill, next_chunk, started)
            except BaseException:
                await self._link.close(upstream)
                raise
            finally:
                call.is_replied_to = True
        await self._close_at_its_end(next_chunk)
        return reply

    def carrying(self, body: httpx2.SyncByteStream) -> httpx2.Response:
        """The provider's response, with `body`, which is decompressed."""
        upstream = self.upstream
        headers = [each for each in upstream.headers.raw if each[0].lower() not in _FRAMING]
        return httpx2.Response(
            upstream.status_code, headers=headers, stream=body, extensions=upstream.extensions
        )

    def whole_response(self) -> httpx2.Response:
        response = self.carrying(httpx2.ByteStream(self.unsent))
        response.headers["content-length"] = str(len(self.unsent))
        return response

    def _forwarded(self, call: Call) -> httpx2.Request:
        request, ours = self._question.request, CONTROL_PREFIX.encode()
        raw = [each for each in request.headers.raw if not each[0].lower().startswith(ours)]
        headers, extensions = httpx2.Headers(raw), request.extensions
        if self._question.api:
            accepted = request.headers.get_list("accept-encoding", split_commas=True)
            codings = [coding for coding in accepted if coding in _CODINGS_WE_READ]
            if "accept-encoding" not in headers.get("authorization", ""):  # Unless it is signed.
                headers["accept-encoding"] = ", ".join(codings) or "identity"
            if UPSTREAM not in extensions and is_loopback(request.url.host):
                headers.update(call.dispatch.loopback_headers)
            if call.hand_over and not self._question.streams and self._timeouts.get("read"):
                # The engine keeps the caller's timeout, so that the request can outlive it.
                read = max(self._timeouts["read"], LONGEST_CALL_SECONDS)
                extensions = {**extensions, "timeout": {**self._timeouts, "read": read}}
        forwarded = httpx2.Request(
            request.method,
            request.url,
            headers=headers,
            stream=request.stream,
            extensions=extensions,
        )
        if isinstance(request.stream, httpx2.ByteStream):
            forwarded.read()  # So that an inner transport finds its `content`.
        return forwarded

    async def _take_down(
        self, call: Call, bill: Bill, next_chunk: NextChunk, started: float
    ) -> Reply:
        call.lease.hear()
        if self.upstream.status_code != 200:
            while (chunk := await next_chunk()) is not None:
                self.unsent += chunk
            if call.event.key:
                raise StatusError(self.upstream, self.unsent)
            return Reply(None)
        recording, receipt = Recording(self._question, self.upstream.headers), call.dispatch.receipt
        try:
            await self._read(call, recording, next_chunk, receipt)
        finally:  # A provider bills for half a reply too.
            receipt.model, receipt.usage = recording.reader.model, recording.reader.usage()
            receipt.cost = cost = recording.cost(time.perf_counter() - started)
        self.answer = answer = recording.answer()
        if recording.is_finished:
            bill.charge(answer.model, answer.usage, cost)
        return Reply(answer, objection=recording.objection(answer))

    async def _read(
        self, call: Call, recording: Recording, next_chunk: NextChunk, receipt: Receipt
    ) -> None:
        hand_over = call.hand_over if recording.is_stream else None
        held: list[bytes] = []
        if hand_over:
            await hand_over(b"")
        try:
            while not recording.is_complete and (chunk := await next_chunk()) is not None:
                call.lease.hear()
                recording.add(chunk)
                receipt.has_finish_reason = recording.has_finish_reason
                if hand_over and not recording.is_finished:
                    await hand_over(chunk)
                else:
                    held.append(chunk)
        except httpx2.TransportError:
            if not recording.is_finished:
                raise
        recording.end()
        self.unsent = b"".join(held)

    async def _close_at_its_end(self, next_chunk: NextChunk) -> None:
        """Reads a stream past its last event, so that its connection can be used again."""
        trailing: list[bytes] = []

        async def read_and_close() -> None:
            try:
                while (chunk := await next_chunk()) is not None:
                    trailing.append(chunk)
            finally:
                await self._link.close(self.upstream)

        if not self.upstream.is_closed:
            closing = start_here(read_and_close())
            await wait(closing.done, _DRAIN_SECONDS)
            closing.cancel()
            self.unsent += b"".join(trailing)
