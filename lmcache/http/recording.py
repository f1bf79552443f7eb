"""A provider's reply, taken down as it arrives, in the form in which it is stored."""

import json
from collections.abc import Iterator

import httpx2

from lmcache.cache.entry import HttpResponse
from lmcache.cache.record import redact
from lmcache.http import apis
from lmcache.http.envelope import is_credential
from lmcache.http.question import HttpQuestion
from lmcache.lm.response import TokenUsage
from lmcache.providers.endpoint import credentials_in
from lmcache.providers.sse import SseDecoder
from lmcache.providers.wire import BadReply, Json, as_object, as_objects, read_json

_KEPT_HEADERS = ("content-type", "request-id", "x-request-id", "openai-model", "openai-version")
# The fields in which the Responses API gives the request back.
_ECHOES = ("tools", "instructions", "metadata", "prompt")
# Shorter keys are stand-ins such as "ollama" or "EMPTY", which an answer may well contain.
_SHORTEST_SECRET = 12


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
        if any(secret in text for secret in _secrets(self._question) for text in texts):
            return "the answer holds a credential"
        return None


def _secrets(question: HttpQuestion) -> Iterator[str]:
    headers, body = question.request.headers.multi_items(), question.body
    named = list(headers)
    for server in as_objects(body.get("tools")) + as_objects(body.get("mcp_servers")):
        fields = [*server.items(), *as_object(server.get("headers")).items()]
        named += [(name, value) for name, value in fields if isinstance(value, str)]
    accounts = [value for name, value in headers if is_credential(name)]
    cookies = [each.partition("=")[2] for each in dict(headers).get("cookie", "").split(";")]
    for secret in {*credentials_in(named), *accounts, *cookies, *question.address.secrets}:
        if len(secret) >= _SHORTEST_SECRET:
            in_json = json.dumps(secret)[1:-1]
            yield from {secret, in_json, in_json.replace("/", "\\/")}
