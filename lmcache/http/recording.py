"""A provider's reply, taken down as it arrives, in the form in which it is stored."""

import json

import httpx2

from lmcache.cache.entry import HttpResponse
from lmcache.cache.keys.redaction import redact
from lmcache.http import apis
from lmcache.http.question import HttpQuestion
from lmcache.lm.response import TokenUsage
from lmcache.providers.wire import BadReply, Json, as_object, read_json
from lmcache.wire.sse import SseDecoder

_KEPT_HEADERS = ("content-type", "request-id", "x-request-id", "openai-model", "openai-version")
# The fields in which the Responses API gives the request back.
_ECHOES = ("tools", "instructions", "metadata", "prompt")


class Recording:
    def __init__(self, question: HttpQuestion, api: apis.Api, headers: httpx2.Headers) -> None:
        is_events = headers.get("content-type", "").lower().startswith("text/event-stream")
        self.is_stream = question.streams or is_events
        self.reader = api.reader(question.body)
        self._question = question
        self._headers = {name: headers[name] for name in _KEPT_HEADERS if name in headers}
        self._decoder = SseDecoder()
        self._kept = bytearray()
        self._event_start = 0  # In `_kept`, of the event that is arriving.

    @property
    def is_complete(self) -> bool:
        """Whether a stream's last event has come."""
        return self.reader.is_finished and self.reader.has_last_event

    def add(self, chunk: bytes) -> None:
        if not self.is_stream:
            self._kept += chunk
            return
        for line in chunk.splitlines(keepends=True):
            if self.is_complete:
                return
            self._kept += line
            self._read_events(line)

    def end(self) -> None:
        """The body has ended where it said it would."""
        if self.is_stream:
            self._read_events(b"")
        elif (reply := self._parsed(self._kept.decode(errors="replace"))) is not None:
            self.reader.read_reply(reply)
            if hidden := self._without_echoed_secrets(reply):
                self._kept[:] = json.dumps(hidden).encode()

    def _read_events(self, line: bytes) -> None:
        for name, data in self._decoder.feed(line):
            self.reader.has_failed |= name == "error"
            if data.strip() == "[DONE]":
                self.reader.read_done()
            elif (event := self._parsed(data)) is not None:
                self.reader.read_event(event)
                if hidden := self._without_echoed_secrets(as_object(event.get("response"))):
                    data = json.dumps(event | {"response": hidden})
                    opening = f"event: {name}\n" if name else ""
                    self._kept[self._event_start :] = f"{opening}data: {data}\n\n".encode()
            self._event_start = len(self._kept)

    def _parsed(self, text: str) -> Json | None:
        try:
            return read_json(text)
        except BadReply:
            self.reader.has_failed = True
            return None

    def _without_echoed_secrets(self, response: Json) -> Json | None:
        """None if it has none, so that the provider's own bytes are kept."""
        if self._question.api is not apis.RESPONSES:
            return None
        echoes = {name: response[name] for name in _ECHOES if name in response}
        try:
            hidden = redact(echoes)
        except RecursionError:
            self.reader.has_failed = True
            return None
        return None if hidden == echoes else response | hidden

    def answer(self) -> HttpResponse:
        return HttpResponse(
            status=200,
            headers=self._headers,
            body=self._kept.decode(errors="replace"),
            usage=self.reader.usage or TokenUsage(),
            model=self.reader.model,
        )

    def objection(self, answer: HttpResponse) -> str | None:
        """Why `answer` must not be stored."""
        if self.reader.has_failed:
            return "the reply is an error or is malformed"
        if not self.reader.is_finished:
            return "the answer is unfinished"
        if answer.body.encode() != self._kept:
            return "the reply is not UTF-8"
        # Blotting it out of what the model said would make the replay a different answer.
        texts = (answer.body, *self._headers.values())
        if any(secret in text for secret in self._question.credentials() for text in texts):
            return "the answer holds a credential"
        return None
