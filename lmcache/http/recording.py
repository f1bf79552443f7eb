"""A provider's reply, taken down as it arrives, in the form in which it is stored."""

import httpx2

from lmcache.cache.entry import HttpResponse
from lmcache.http.echoes import UnknownSecretError, hide_echoes
from lmcache.http.question import HttpQuestion
from lmcache.lm.cost import Cost
from lmcache.wire.prices import price_reply

_KEPT_HEADERS = ("content-type", "request-id", "x-request-id", "openai-model", "openai-version")


class Recording:
    """The reply to a model call, whose status is 200: give it each chunk, and then `end` it."""

    def __init__(self, question: HttpQuestion, headers: httpx2.Headers) -> None:
        assert question.api
        self._api = api = question.api
        content_type = headers.get("content-type", "").lower()
        self.is_stream = question.streams or content_type.startswith(api.framing.content_type)
        self.reader = api.reader(question.body)
        self.question = question
        self._headers = {name: headers[name] for name in _KEPT_HEADERS if name in headers}
        self._framing = api.framing()
        self._kept = bytearray()
        self._objection: str | None = None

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
        else:
            self.reader.read_body(self._text())

    def _read_frames(self, chunk: bytes) -> None:
        for frame in self._framing.feed(chunk):
            self.reader.read_frame(frame)
            if self.is_complete:
                del self._kept[frame.end :]
                return

    def _text(self) -> str:
        return self._kept.decode(errors="replace")

    def answer(self) -> HttpResponse:
        body, question = self._text(), self.question
        self._objection = None if body.encode() == self._kept else "the reply is not UTF-8"
        if fields := self._api.echo_fields:
            try:
                body = hide_echoes(body, fields, question.body, question.secrets())
            except UnknownSecretError:
                self._objection = "the answer holds a credential"
            except RecursionError:
                self._objection = "the reply nests too deeply"
        return HttpResponse(
            status=200,
            headers=self._headers,
            body=body,
            usage=self.reader.usage(),
            model=self.reader.model,
        )

    def cost(self, seconds: float) -> Cost:
        """What the reply has cost so far."""
        return price_reply(self.question, self.reader, seconds)

    def objection(self, answer: HttpResponse) -> str | None:
        """Why `answer` must not be stored."""
        if self.reader.failure:
            return "the reply is an error or is malformed"
        if not self.is_finished:
            return "the answer is unfinished"
        return self._objection
