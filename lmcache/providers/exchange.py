"""One HTTP request through an SDK, and its reply, plain or streamed."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from lmcache.lm.stream import StreamEvent
from lmcache.providers.sdk import Client
from lmcache.providers.translator import Translator
from lmcache.wire.fields import Json, as_object

_DRAIN_SECONDS = 0.05


class BadReply(Exception):
    """A reply that came with a successful status holds no finished answer."""


class Exchange:
    """Sends one body and reads its reply, which `reader` judges as it does for the transport.

    Not a generator: a closing loop closes all generators at once, which fails for nested ones.
    """

    def __init__(self, translator: Translator, body: Json, continued: bool) -> None:
        self.http: Any = None
        self.reader = translator.api.reader(body)
        self.reply: Json | None = None  # Set once the answer has finished.
        self.spoke = False  # Whether the caller has been given a delta.
        self.lost_history = False  # Whether the server passed over the continuation.
        self._translator = translator
        self._body = body
        self._task = asyncio.current_task()
        self._unconfirmed = continued
        self._assembler = translator.assembler()
        self._framing = translator.api.framing()
        self._chunks: AsyncIterator[bytes] | None = None
        self._has_ended = False

    async def send(self, client: Client, stream: bool, headers: dict[str, str]) -> None:
        import httpx2  # The SDK has loaded it by now.

        body, path, options = self._body, self._translator.path, client.options
        if stream := stream or self._translator.must_stream(body):
            body = dict(body)
            for name, ours in self._translator.stream_fields.items():
                body[name] = ours | as_object(body.get(name)) if isinstance(ours, dict) else ours
        if headers:
            options = options | {"headers": options.get("headers", {}) | headers}
        call = {"cast_to": httpx2.Response, "options": options, "stream": stream}
        try:
            self.http = await client.sdk.post(path, body=body, **call)
        except UnicodeEncodeError:  # A lone surrogate, which JSON can carry only escaped.
            self.http = await client.sdk.post(path, content=json.dumps(body).encode(), **call)
        content_type = self.http.headers.get("content-type", "").lower()
        is_framed = content_type.startswith(self._framing.content_type)
        if is_framed or (stream and "application/json" not in content_type):
            self._chunks = self.http.aiter_bytes()
            return
        reply = self.reader.read_body((await self.http.aread()).decode(errors="replace"))
        if self.reader.failure or reply is None or not self.reader.is_finished:
            raise BadReply(self.reader.failure or "the reply holds no answer")
        self._confirm(reply)
        self.reply = reply

    async def next_deltas(self) -> list[StreamEvent] | None:
        """What the stream's next chunk brings, or None once the stream is over."""
        if self._chunks is None or self.reply is not None or self.lost_history:
            return None
        reader = self.reader
        # A finish reason that is a failure is still followed by the usage, which is billed.
        if self._has_ended or (reader.failure and not reader.has_finish_reason):
            raise BadReply(reader.failure or "the stream ended before the answer was finished")
        chunk = await anext(self._chunks, b"")
        deltas: list[StreamEvent] = []
        for frame in self._framing.feed(chunk):
            if (event := reader.read_frame(frame)) is not None and not reader.failure:
                if not self._confirm(event):
                    return None
                deltas.extend(self._assembler.feed(event))
            if reader.is_complete:
                break
        self._has_ended = reader.is_complete or not chunk
        if self._has_ended and reader.is_finished and not reader.failure:
            self.reply = self._assembler.reply()
        self.spoke |= bool(deltas)
        return deltas

    def _confirm(self, document: Json) -> bool:
        """Whether the server has the earlier turns, as a continued call's first document shows."""
        if self._unconfirmed:
            self._unconfirmed = False
            self.lost_history = not self._translator.confirms_continuation(document)
        return not self.lost_history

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
