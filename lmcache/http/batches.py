"""Embeddings by item: only the inputs that are not cached are sent, each once, in one request."""

import json
from collections.abc import Hashable

import httpx2

from lmcache.cache.engine import item_reading, reading
from lmcache.cache.engine.call import Call
from lmcache.cache.engine.items import ItemCall, RequestCall, WholeCall
from lmcache.cache.engine.path import run_call
from lmcache.cache.entry import HttpResponse
from lmcache.cache.errors import LmCacheFailure
from lmcache.cache.outcome import CacheStatus
from lmcache.http.batch_sender import BadReplyError, BatchSender, InputQuestion
from lmcache.http.links import Link
from lmcache.http.question import HttpQuestion
from lmcache.http.replies import marked, refusal, replay
from lmcache.http.sender import HttpSender, StatusError
from lmcache.wire.batches.layout import Batch
from lmcache.wire.batches.replies import BatchReply, MismatchError

_INPUTS = "x-lmcache-inputs"
_BAD_REPLY = "the reply has no usable vectors"


async def by_item(call: WholeCall, link: Link) -> Call | httpx2.Response:
    """The response that is made of its inputs' vectors, or else the one call that is to be run.

    A batch that has an entry of its own, as those of the first release do, keeps to it.
    """
    question = call.question
    assert isinstance(question, HttpQuestion) and question.api and question.api.batch_layout
    if call.event.key and (batch := question.api.batch_layout.batch_in(question.body)):
        alone = batch.body_for_one(batch.inputs[0]) if len(batch.inputs) == 1 else None
        if alone != question.body and not await reading.has_entry(call):
            if alone:
                return Call(call.engine, question.with_body(alone), call.event.policy, call.context)
            if response := await BatchExchange(call, question, batch, link).response():
                return response
    call.arrive()
    return call


class BatchExchange:
    """One request's inputs, each with its call. Those that are equal share one."""

    def __init__(self, whole: Call, question: HttpQuestion, batch: Batch, link: Link) -> None:
        self._whole, self._question, self._batch, self._link = whole, question, batch, link
        self._asked: list[ItemCall] = []
        by_input: dict[Hashable, ItemCall] = {}
        for place, given in enumerate(batch.inputs):
            name = given if isinstance(given, str) else (json.dumps(given),)
            if item := by_input.get(name):
                item.times_asked += 1
            else:
                alone = InputQuestion(question, batch.layout, batch.body_for_one(given))
                item = by_input[name] = ItemCall(whole, alone, place)
            self._asked.append(item)
        self._items = list(by_input.values())

    async def response(self) -> httpx2.Response | None:
        """None if the reply could not be taken apart, and the request must go as it was made."""
        event, response = self._whole.event, None
        try:
            response = await self._response()
        except BadReplyError as error:
            return marked(refusal(502, "bad_reply", str(error)), event.status, event.key)
        except LmCacheFailure as error:
            error.result = None  # It would be one input's vector.
            raise
        finally:
            is_answered = response is not None and response.status_code == 200
            item_reading.end_found(self._items, is_answered=is_answered)
        return response

    async def _response(self) -> httpx2.Response | None:
        event, question, items = self._whole.event, self._question, self._items
        try:
            route = HttpSender(question, self._link).route(self._whole)
            if await item_reading.find(items, route):
                return self._joined(CacheStatus.HIT, None)
            sender = BatchSender(question, self._batch, self._asked, self._link)
            request = RequestCall(sender.question, items)
        except BaseException as error:
            item_reading.end_unsent(items, error)
            raise
        try:
            await run_call(request, sender)
        except StatusError:
            return marked(sender.whole_response(), event.status, event.key)
        except BadReplyError:
            if not sender.is_as_asked:
                raise
            return marked(sender.whole_response(), event.status, event.key, _BAD_REPLY)
        if not request.is_cached_whole:
            return self._joined(event.status, sender)
        if sender.is_as_asked:
            return marked(sender.whole_response(), event.status, event.key, request.event.reason)
        return None

    def _joined(self, status: CacheStatus, sender: BatchSender | None) -> httpx2.Response:
        key, items = self._whole.event.key, self._items
        replies = {item: _question_of(item).read(item.answer) for item in items}
        try:
            body = BatchReply.join([replies[item] for item in self._asked])
        except MismatchError:
            message = (
                f"the vectors of model {self._question.model!r} differ in length, so another "
                "model has that name now; run once with the policy refresh, "
                "or give each model a namespace"
            )
            return marked(refusal(409, "model_changed", message), status, key)
        if sender:
            sender.unsent = body.encode()
            response = sender.whole_response()
        else:
            first = self._asked[0].answer
            assert isinstance(first, HttpResponse)
            response = replay(first.model_copy(update={"body": body}), status, key)
        if (name := self._batch.layout.count_header) and name in response.headers:
            answers = (item.answer for item in self._asked if item.answer)
            response.headers[name] = str(sum(each.usage.input_tokens for each in answers))
        sent = sum(item.times_sent for item in items)
        response.headers[_INPUTS] = f"{sent} of {len(self._asked)} sent"
        reason = next(filter(None, (item.event.reason for item in items)), None)
        return marked(response, status, key, reason)


def _question_of(item: ItemCall) -> InputQuestion:
    assert isinstance(item.question, InputQuestion)
    return item.question
