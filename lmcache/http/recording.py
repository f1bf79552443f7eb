"""A provider's reply, taken down as it arrives, in the form in which it is stored."""

from decimal import Decimal

import httpx2

from lmcache.cache.entry import HttpResponse
from lmcache.http.echoes import UnknownSecretError, hide_echoes
from lmcache.http.question import HttpQuestion
from lmcache.lm.cost import Cost
from lmcache.wire.apis.named_paths import NamedPaths
from lmcache.wire.bodies import CHARSET_HEADER
from lmcache.wire.prices import price_reply

_KEPT_HEADERS = ("content-type", "request-id", "x-request-id", "openai-model", "openai-version")


class Recording:
    """The reply to a model call, whose status is 200: give it each chunk, and then `end` it."""

    def __init__(self, question: HttpQuestion, headers: httpx2.Headers) -> None:
        assert question.api
        self._api = api = question.api
        content_type = headers.get("content-type", "").lower()
        self._is_framed = question.streams or content_type.startswith(api.framing.content_type)
        self._takes_any_bytes = isinstance(api, NamedPaths)
        # Speech, for one, is played as it arrives.
        is_raw = self._takes_any_bytes and not content_type.startswith("application/json")
        self.is_stream = self._is_framed or is_raw
        self.reader = api.reader(question.body)
        self.reader.read_head(question.model, headers)
        self.question = question
        self._headers = {name: headers[name] for name in _KEPT_HEADERS if name in headers}
        self._headers |= {n: text for n, text in headers.items() if n.startswith(api.reply_headers)}
        self._framing = api.framing()
        self._kept = bytearray()
        self._has_frames = False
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
            if self._is_framed:
                self._read_frames(chunk)

    def end(self) -> None:
        """The body has ended where it said it would."""
        if self._is_framed and not self.is_complete:
            self._read_frames(b"")
        if self._has_frames:
            self.reader.read_end()
        else:  # A server may answer in one piece though it was asked for a stream.
            self.reader.read_body(self._text())

    def _read_frames(self, chunk: bytes) -> None:
        for frame in self._framing.feed(chunk):
            self._has_frames = True
            self.reader.read_frame(frame)
            if self.is_complete:
                del self._kept[frame.end :]
                return

    def _text(self) -> str:
        return self._kept.decode(errors="replace")

    def answer(self) -> HttpResponse:
        body, question, headers = self._text(), self.question, self._headers
        is_text = body.encode() == self._kept
        has_binary_frames = self._has_frames and self._framing.charset != "utf-8"
        if has_binary_frames or (self._takes_any_bytes and not is_text):
            body, headers = self._kept.decode("latin-1"), headers | {CHARSET_HEADER: "latin-1"}
        elif not is_text:
            self._objection = "the reply is not UTF-8"
        if fields := self._api.echo_fields:
            try:
                body = hide_echoes(body, fields, question.body, question.secrets())
            except UnknownSecretError:
                self._objection = "the answer holds a credential"
            except RecursionError:
                self._objection = "the reply nests too deeply"
        return HttpResponse(
            status=200,
            headers=headers,
            body=body,
            usage=self.reader.usage(),
            model=self.reader.model,
        )

    def cost(self, seconds: float) -> Cost:
        """What the reply has cost so far."""
        if self._api.billing == "free":
            return Cost(seconds=seconds, usd=Decimal(0))
        return price_reply(self.question, self.reader, seconds)

    def objection(self, answer: HttpResponse) -> str | None:
        """Why `answer` must not be stored."""
        if self.reader.failure:
            return "the reply is an error or is malformed"
        if not self.is_finished:
            return "the answer is unfinished"
        return self._objection
