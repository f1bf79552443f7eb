"""Sending the inputs of a batch that are not cached, and sharing out the reply and its bill."""

import json
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import httpx2

from lmcache.cache.engine.call import Call
from lmcache.cache.engine.items import ItemCall, Part, RequestCall
from lmcache.cache.engine.paying import Bill
from lmcache.cache.engine.question import Reply
from lmcache.cache.entry import Answer, AnswerFormat, HttpResponse
from lmcache.http.links import Link
from lmcache.http.question import HttpQuestion
from lmcache.http.sender import HttpSender, StatusError
from lmcache.lm.cost import Cost
from lmcache.lm.response import TokenUsage
from lmcache.wire.batches.layout import Batch, Layout, size_of
from lmcache.wire.batches.replies import BatchReply, MismatchError, UnknownShapeError
from lmcache.wire.batches.shares import decimal_shares, whole_shares
from lmcache.wire.fields import Json, as_object, error_message, read_object
from lmcache.wire.secrets import scrub

_SIGNS_THE_BODY = re.compile("md5|digest|sha-?256|signature")
# A provider would take another body with the same idempotency key for the earlier request.
_OF_THE_BODY = ("content-length", "content-encoding", "transfer-encoding", "idempotency-key")
_REFUSED_INPUT = (400, 413, 422)


class BadReplyError(Exception):
    """The reply's vectors, if it has any, cannot be matched with the inputs that were sent."""


class InputQuestion(HttpQuestion):
    """The request for one input of a batch."""

    def __init__(self, whole: HttpQuestion, layout: Layout, body: Json) -> None:
        vars(self).update(vars(whole), body=body)
        self._whole, self._layout = whole, layout
        self._last_read: BatchReply | None = None

    def secrets(self) -> list[str]:
        return self._whole.secrets()

    def read(self, answer: Answer | None) -> BatchReply:
        """Raises ValueError unless it is a reply to one input."""
        if type(answer) is not HttpResponse:
            raise ValueError("it is no HTTP reply")
        if self._last_read is None or self._last_read.text is not answer.body:
            self._last_read = BatchReply(self._layout, answer.body, 1)
        return self._last_read

    def accepts(self, answer: Answer, format: AnswerFormat) -> bool:
        try:
            return all(self.read(answer).widths(0))
        except ValueError:
            return False


class BatchSender(HttpSender):
    """Sends the missing inputs. A signed body cannot be changed, and so is sent whole."""

    def __init__(
        self, whole: HttpQuestion, batch: Batch, asked: Sequence[ItemCall], link: Link
    ) -> None:
        missing = [item for item in dict.fromkeys(asked) if not item.found]
        self.is_as_asked = len(missing) == len(asked) or _is_signed(whole.request)
        self._layout = batch.layout
        self._sent = asked if self.is_as_asked else missing
        self._inputs = [batch.inputs[item.place] for item in self._sent]
        self.question = whole if self.is_as_asked else _with(whole, batch.body_for(self._inputs))
        super().__init__(self.question, link)

    async def send(self, call: Call, bill: Bill) -> Reply:
        assert isinstance(call, RequestCall)
        call.is_going_out()
        try:
            reply = await super().send(call, bill)
        except StatusError:
            self._say_what_was_sent()
            raise StatusError(self.upstream, self.unsent) from None
        try:
            parts = self._parts(reply, bill.paid)
        except MismatchError as error:
            raise self._bad_reply(str(error)) from None
        except UnknownShapeError:
            if reply.objection:
                raise self._bad_reply(reply.objection) from None
            call.cache_whole()
            return reply
        await call.store(parts)
        return Reply(None)

    def _parts(self, reply: Reply, paid: Cost) -> list[Part]:
        whole, weights = reply.answer, list(map(size_of, self._inputs))
        assert isinstance(whole, HttpResponse)
        bodies = BatchReply(self._layout, whole.body, len(weights)).split(weights)
        counts = {name: whole_shares(count, weights) for name, count in vars(whole.usage).items()}
        parts = []
        for at, (item, cost) in enumerate(zip(self._sent, _shares(paid, weights), strict=True)):
            usage = TokenUsage(**{name: shares[at] for name, shares in counts.items()})
            own: dict[str, Any] = {"body": bodies[at], "usage": usage}
            if (name := self._layout.count_header) in whole.headers:
                own["headers"] = {**whole.headers, name: str(usage.input_tokens)}
            objection = (
                None if not reply.objection or self._is_good(bodies[at]) else reply.objection
            )
            answer = HttpResponse(**vars(whole) | own)
            parts.append(Part(item, Reply(answer, objection=objection), cost))
        return parts

    def _is_good(self, body: str) -> bool:
        """Whether one input has its vector, in a reply in which some have failed."""
        assert self.question.api
        reader = self.question.api.reader(self.question.body)
        reader.read_body(body)
        return reader.is_finished and not reader.failure

    def _say_what_was_sent(self) -> None:
        """Adds to an error that may name an input by its place among those that were sent."""
        document = read_object(self.unsent.decode(errors="replace")) or {}
        holder = as_object(document.get("error")) or document
        name = "message" if "message" in holder else "error"
        is_about_inputs = not self.is_as_asked and self.upstream.status_code in _REFUSED_INPUT
        if is_about_inputs and isinstance(holder.get(name), str) and re.search(r"\d", str(holder)):
            sent = ", ".join(str(item.place) for item in self._sent)
            holder[name] += f" (lmcache sent only the inputs that it lacks, your indexes {sent})"
            self.unsent = json.dumps(document).encode()

    def _bad_reply(self, why: str) -> BadReplyError:
        message = f"{self.question.fingerprint} gave no usable vectors: {why}"
        if error := (read_object(self.unsent.decode(errors="replace")) or {}).get("error"):
            message += f" ({error_message(error)})"
        return BadReplyError(scrub(message, self.question.secrets()))


def _is_signed(request: httpx2.Request) -> bool:
    scheme = request.headers.get("authorization", "").partition(" ")[0]
    names = [*request.headers, *request.url.params]
    is_named = any(_SIGNS_THE_BODY.search(name.lower()) for name in names)
    return is_named or re.search("AWS4|HMAC|SIGNATURE", scheme.upper()) is not None


def _with(whole: HttpQuestion, body: Json) -> HttpQuestion:
    asked, question = whole.request, whole.with_body(body)
    question.request = httpx2.Request(
        asked.method,
        asked.url,
        headers=[
            each for each in asked.headers.raw if each[0].lower().decode() not in _OF_THE_BODY
        ],
        content=json.dumps(body).encode(),
        extensions=asked.extensions,
    )
    return question


def _shares(paid: Cost, weights: Sequence[int]) -> list[Cost]:
    """The one call goes with the first input."""
    none: Sequence[Decimal | None] = [None] * len(weights)
    dollars = none if paid.usd is None else decimal_shares(paid.usd, weights)
    inputs = whole_shares(paid.input_tokens, weights)
    outputs = whole_shares(paid.output_tokens, weights)
    seconds = paid.seconds / sum(weights)
    return [
        Cost(
            llm_calls=0 if at else paid.llm_calls,
            input_tokens=inputs[at],
            output_tokens=outputs[at],
            seconds=seconds * weight,
            usd=dollars[at],
        )
        for at, weight in enumerate(weights)
    ]
