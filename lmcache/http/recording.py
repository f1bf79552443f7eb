"""A provider's reply, taken down as it arrives, in the form in which it is stored."""

import json

import httpx2

from lmcache.cache.entry import HttpResponse
from lmcache.cache.keys.redaction import redact
from lmcache.http.question import HttpQuestion
from lmcache.lm.cost import Cost, one_call
from lmcache.wire.fields import Json
from lmcache.wire.prices import Pricer

_KEPT_HEADERS = ("content-type", "request-id", "x-request-id", "openai-model", "openai-version")
_LIST_PRICES = Pricer(None)


class Recording:
    """The reply to a model call, whose status is 200: give it each chunk, and then `end` it."""

    def __init__(self, question: HttpQuestion, headers: httpx2.Headers) -> None:
        assert question.api
        self._api = api = question.api
        content_type = headers.get("content-type", "").lower()
        self.is_stream = question.streams or content_type.startswith(api.framing.content_type)
        self.reader = api.reader(question.body)
        self._question = question
        self._headers = {name: headers[name] for name in _KEPT_HEADERS if name in headers}
        self._framing = api.framing()
        self._kept = bytearray()
        self._frame_start = 0  # In `_kept`, of the frame that is arriving.
        self._grown = 0  # By how many bytes the rewritten frames are longer than they came.

    @property
    def is_finished(self) -> bool:
        """Whether the reply has come to its end. It may still have an `objection`."""
        return self.reader.is_finished

    @property
    def is_complete(self) -> bool:
        """Whether a stream's last event has come."""
        return self.reader.is_complete

    @property
    def has_finish_reason(self) -> bool:
        """Whether every choice has its finish reason, though usage or a last event may follow."""
        return self.reader.has_finish_reason

    def add(self, chunk: bytes) -> None:
        if chunk and not self.is_complete:
            self._kept += chunk
            if self.is_stream:
                self._read_frames(chunk)

    def end(self) -> None:
        """The body has ended where it said it would."""
        if self.is_stream:
            if not self.is_complete:
                self._read_frames(b"")
        elif self._hides_secrets(reply := self.reader.read_body(self._text())):
            self._kept[:] = json.dumps(reply).encode()

    def _read_frames(self, chunk: bytes) -> None:
        for frame in self._framing.feed(chunk):
            end = frame.end + self._grown
            if self._hides_secrets(event := self.reader.read_frame(frame)):
                rewritten = self._framing.encode(frame.name, json.dumps(event))
                self._kept[self._frame_start : end] = rewritten
                end = self._frame_start + len(rewritten)
                self._grown = end - frame.end
            self._frame_start = end
            if self.is_complete:
                del self._kept[end:]
                return

    def _hides_secrets(self, document: Json | None) -> bool:
        """Redacts what a document repeats of the request. If False, its own bytes can be kept."""
        holder, names = self._api.echoes(document or {})
        if not (echoed := {name: holder[name] for name in names if name in holder}):
            return False
        try:
            hidden = redact(echoed)
        except RecursionError:
            self.reader.fail("the reply nests too deeply")
            return False
        holder |= hidden
        return bool(hidden != echoed)

    def _text(self) -> str:
        return self._kept.decode(errors="replace")

    def answer(self) -> HttpResponse:
        return HttpResponse(
            status=200,
            headers=self._headers,
            body=self._text(),
            usage=self.reader.usage(),
            model=self.reader.model,
        )

    def cost(self, seconds: float) -> Cost:
        """What the reply has cost so far."""
        usage = self.reader.usage()
        cost = one_call(usage, seconds)
        return _LIST_PRICES.priced(self._question, self.reader.model, usage, cost)

    def objection(self, answer: HttpResponse) -> str | None:
        """Why `answer` must not be stored."""
        if self.reader.failure:
            return "the reply is an error or is malformed"
        if not self.is_finished:
            return "the answer is unfinished"
        if answer.body.encode() != self._kept:
            return "the reply is not UTF-8"
        # Blotting it out of what the model said would make the replay a different answer.
        texts = (answer.body, *self._headers.values())
        if any(secret in text for secret in self._question.credentials() for text in texts):
            return "the answer holds a credential"
        return None
