"""One HTTP request through an SDK, and its reply, plain or streamed."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from lmcache.lm.stream import StreamEvent
from lmcache.providers.clients import Client
from lmcache.providers.wire import BadReply, Json, WireApi, as_object, error_message, read_json
from lmcache.wire.sse import SseDecoder

_DRAIN_SECONDS = 0.05


class Exchange:
    """`reply` is set once the answer has finished.

    Not a generator: a closing loop closes all generators at once, which fails for nested ones.
    """

    def __init__(self, api: WireApi, continued: bool) -> None:
        self.http: Any = None
        self.reply: Json | None = None
        self.spoke = False  # Whether the caller has been given a delta.
        self.lost_history = False  # Whether the server passed over the continuation.
        self._api = api
        self._task = asyncio.current_task()
        self._unconfirmed = continued
        self._assembler = api.assembler()
        self._events = SseDecoder()
        self._chunks: AsyncIterator[bytes] | None = None
        self._fault: BadReply | None = None

    async def send(self, client: Client, body: Json, stream: bool) -> None:
        import httpx2  # The SDK has loaded it by now.

        if stream:
            body = dict(body)
            for name, ours in self._api.stream_fields.items():
                body[name] = ours | as_object(body.get(name)) if isinstance(ours, dict) else ours
        call = {"cast_to": httpx2.Response, "options": client.options, "stream": stream}
        try:
            self.http = await client.sdk.post(self._api.path, body=body, **call)
        except UnicodeEncodeError:  # A lone surrogate, which JSON can carry only escaped.
            content = json.dumps(body).encode()
            self.http = await client.sdk.post(self._api.path, content=content, **call)
        if stream and "application/json" not in self.http.headers.get("content-type", ""):
            self._chunks = self.http.aiter_bytes()
        else:
            self.reply = self._read((await self.http.aread()).decode("utf-8-sig", "replace"))

    async def next_deltas(self) -> list[StreamEvent]:
        """What the stream brings next, or nothing once it is over."""
        deltas: list[StreamEvent] = []
        while self._chunks and not (deltas or self.reply is not None or self.lost_history):
            if self._fault:
                raise self._fault
            chunk = await anext(self._chunks, b"")
            try:
                self._take(chunk, deltas)
            except BadReply as fault:
                self._fault = fault  # The deltas that came before it are still due.
        self.spoke |= bool(deltas)
        return deltas

    def _take(self, chunk: bytes, deltas: list[StreamEvent]) -> None:
        for name, data in self._events.feed(chunk):
            if data.strip() == "[DONE]":
                self._assembler.feed_done()
            elif name == "error":
                with suppress(ValueError):
                    data = error_message(json.loads(data))
                raise BadReply(data)
            elif name != "ping":
                deltas.extend(self._assembler.feed(self._read(data)))
            if self.lost_history:
                deltas.clear()
                return
            if self._assembler.reply is not None:
                self.reply = self._assembler.reply
                return
        if not chunk:
            raise BadReply("the stream ended before the answer was finished")

    def _read(self, text: str) -> Json:
        data = read_json(text)
        if self._unconfirmed:
            self._unconfirmed = False
            self.lost_history = not self._api.confirms_continuation(data)
        return data

    async def aclose(self) -> None:
        if self.http is None:
            return
        # In another task, the loop is clearing up a forgotten stream, and may be about to close.
        if self._chunks and self.reply is not None and asyncio.current_task() is self._task:
            # Only a reply that is read to its end leaves its connection fit for the next call.
            with suppress(Exception):
                async with asyncio.timeout(_DRAIN_SECONDS):
                    await anext(self._chunks, None)
        with suppress(Exception):
            await self.http.aclose()
