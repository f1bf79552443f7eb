"""Embeddings by item: only the inputs that are not cached are sent, each once, in one request."""

import json
from collections.abc import Hashable

import httpx2

from lmcache.cache.engine import items as engine_items
from lmcache.cache.engine import reading
from lmcache.cache.engine.call import Call
from lmcache.cache.engine.items import ItemCall, RequestCall
from lmcache.cache.engine.path import run_call
from lmcache.cache.entry import HttpResponse
from lmcache.cache.errors import LmCacheFailure
from lmcache.cache.outcome import CacheStatus
from lmcache.http.batch_sender import BatchSender, InputQuestion
from lmcache.http.links import Link
from lmcache.http.question import HttpQuestion
from lmcache.http.replies import marked, refusal, replay
from lmcache.http.sender import HttpSender, StatusError
from lmcache.wire.batches.layout import Batch
from lmcache.wire.batches.replies import BatchReply, MismatchError

_INPUTS = "x-lmcache-inputs"


async def by_item(call: Call, link: Link) -> "Call | BatchExchange":
    """What is to answer an HTTP call that has not begun: itself, or the calls for its inputs.

    A batch that has an entry of its own, as those of the first release do, keeps to it.
    """
    question, engine, policy = call.question, call.engine, call.event.policy
    assert isinstance(question, HttpQuestion)
    layout = question.api and call.event.key and question.api.batch_layout
    if not layout or not (batch := layout.batch_in(question.body)):
        return call
    is_one = len(batch.inputs) == 1
    if is_one and batch.body_for_one(batch.inputs[0]) == question.body:
        return call
    if await reading.has_entry(call):
        return call
    if is_one:
        alone = question.with_body(batch.body_for_one(batch.inputs[0]))
        return Call(engine, alone, policy, context=call.context)
    return BatchExchange(call, question, batch, link)


class BatchExchange:
    """One request's inputs, each with its call. Those that are equal share one."""

    def __init__(self, whole: Call, question: HttpQuestion, batch: Batch, link: Link) -> None:
        self._whole, self._question, self._batch, self._link = whole, question, batch, link
        self._asked: list[ItemCall] = []
        self._places: dict[ItemCall, int] = {}  # Where each is first asked for.
        by_input: dict[Hashable, ItemCall] = {}
        for place, given in enumerate(batch.inputs):
            name = given if isinstance(given, str) else (json.dumps(given),)
            if item := by_input.get(name):
                item.times_asked += 1
            else:
                alone = InputQuestion(question, batch, given)
                item = by_input[name] = ItemCall(
                    whole.engine, alone, whole.event.policy, context=whole.context
                )
                self._places[item] = place
            self._asked.append(item)

    async def response(self) -> httpx2.Response | None:
        """None if the reply could not be taken apart, and the request must go as it was made."""
        items, response = list(self._places), None
        try:
            response = await self._response(items)
        except LmCacheFailure as error:
            error.result = None  # It would be one input's vector.
            raise
        finally:
            was_received = response is not None and response.status_code == 200
            engine_items.end_found(items, was_received=was_received)
        return response

    async def _response(self, items: list[ItemCall]) -> httpx2.Response | None:
        event = self._whole.event
        try:
            route = HttpSender(self._question, self._link).route(self._whole)
            if not (missing := await engine_items.find(items, route)):
                return self._joined(CacheStatus.HIT, None)
            await engine_items.refuse_offline(missing, self._places)
            sender = BatchSender(self._question, self._batch, self._asked, missing, self._link)
            request = RequestCall(
                self._whole.engine, sender.question, event.policy, context=self._whole.context
            )
        except BaseException as error:
            engine_items.end_unsent(items, error)
            raise
        request.carry(missing)
        try:
            await run_call(request, sender)
        except StatusError:
            return marked(sender.error_response(self._places), event.status, event.key)
        if request.items:
            return self._joined(event.status, sender)
        reason = request.event.reason
        if sender.is_as_asked:
            return marked(sender.whole_response(), event.status, event.key, reason)
        if sender.objection:
            return marked(sender.bad_reply(), event.status, event.key, reason)
        return None

    def _joined(self, status: CacheStatus, sender: BatchSender | None) -> httpx2.Response:
        key, items = self._whole.event.key, self._places
        replies = {item: _question_of(item).read(item.answer) for item in items}
        try:
            body = BatchReply.join([replies[item] for item in self._asked])
        except MismatchError:
            message = (
                f"the vectors of model {self._question.model!r} at {self._question.fingerprint} "
                "differ in length, so another model has that name now; run once with the policy "
                "refresh, or give each model a namespace"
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
