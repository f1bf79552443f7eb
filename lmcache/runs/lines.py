"""The event that ends a call, as a call of the record."""

from datetime import datetime
from functools import lru_cache
from json.encoder import encode_basestring_ascii
from zlib import crc32

from lmcache.cache.engine.enclosing import Outcome
from lmcache.cache.engine.events import CallEvent
from lmcache.cache.engine.relay import CallerTimedOut
from lmcache.cache.entry import HttpResponse, LmCacheEntry
from lmcache.lm.cost import Cost
from lmcache.lm.messages import Text, ToolCall
from lmcache.runs.arrival import Arrival
from lmcache.runs.kept import answer_id, answer_made_at
from lmcache.runs.record import CANCELLED, NO_COST, TOLD, Figures, Line, RecordedCall
from lmcache.support import jsontext
from lmcache.wire.apis import apis_at
from lmcache.wire.secrets import scrub

_FREE = Cost.zero

Hit = tuple[
    str | None,
    datetime,
    str | LmCacheEntry,
    str | None,
    str,
    str | None,
    int,
    str | None,
    Arrival,
    Cost,
]


def error_kind(event: CallEvent) -> str | None:
    error = event.error
    if not event.was_received or isinstance(error, CallerTimedOut):
        return CANCELLED
    if error is None:
        return None
    return type(error).__name__ if isinstance(error, Exception) else CANCELLED


def recorded(
    event: CallEvent, arrival: Arrival, entry: LmCacheEntry | None, by: str
) -> RecordedCall:
    """`entry` is the call's answer or failure, wherever that is kept."""
    error, known = error_kind(event), arrival.recorded
    answer = said = None
    if entry is not None:
        answer = answer_id(entry)
        if known and known.answer == answer:
            said = known.said
        elif not error:
            said = what_it_says(entry)
    elif known and error and known.error == error:  # A failure that was replayed.
        answer = known.answer
    return RecordedCall(
        status="failed" if error else event.status.value,
        key=event.key,
        asked_as=None if arrival.key == event.key else arrival.key,
        reason=event.reason and _scrubbed(event.reason),
        error=error,
        answer=answer,
        said=said,
        role=event.role,
        model=event.question.model,
        label=event.label,
        repeat=event.repeat,
        series=event.series if event.repeat else None,
        after=arrival.after,
        is_nested=event.is_nested,
        was_stored=event.entry is not None and not (error or event.refused),
        by=by,
        asked=arrival.asked / 1e6,
        answered=arrival.answered / 1e6,
        paid=_figures(event.spent),
        spared=_figures(event.saved),
    )


def told_call(told: Outcome, now: int) -> RecordedCall:
    """A call that a cache inside the run has told of. Its answer is in that cache's own store."""
    spent, saved = (Cost.model_validate(told.get(name, _FREE())) for name in ("spent", "saved"))
    return RecordedCall(
        status="failed" if told["has_failed"] else told["status"],
        key=told.get("key"),
        reason=told["reason"] and _scrubbed(told["reason"]),
        error="LmError" if told["has_failed"] else None,
        role=told["role"],
        model=told["model"],
        label=told.get("label"),
        was_stored=False,
        by=TOLD,
        asked=max(now / 1e6 - spent.seconds, 0),
        answered=now / 1e6,
        paid=_figures(spent) if spent.llm_calls else NO_COST,
        spared=_figures(saved) if saved.llm_calls else NO_COST,
    )


def plain_hit(event: CallEvent, arrival: Arrival, entry: LmCacheEntry) -> Hit:
    """Takes only references. Lines are made a batch at a time, which is three times quicker."""
    fields = entry.__dict__  # A model's attributes are slow to read.
    response = fields["response"].__dict__
    text = response["assistant"].__dict__["content"] if "assistant" in response else None
    return (
        event.key,
        fields["created_at"],
        text if type(text) is str else entry,
        event.role,
        event.question.model,
        event.label,
        event.repeat,
        event.series,
        arrival,
        event.saved,
    )


def hit_line(hit: Hit, by: str) -> Line:
    """The line that `recorded` would give."""
    key, made, text, role, model, label, repeat, series, arrival, saved = hit
    known, answer, spared = arrival.recorded, answer_made_at(made), _figures(saved)
    if known and known.answer == answer:
        said = known.said or 0
    else:
        said = _checksum(text) if isinstance(text, str) else what_it_says(text)
    calls, inputs, outputs, seconds, usd = spared
    price = "null" if usd is None else f'"{usd}"'
    more = f',"after":"{arrival.after}"' if arrival.after else ""
    if label is not None:
        more += f',"label":{_quoted(label)}'
    if repeat:
        more += f',"repeat":{repeat},"series":"{series!s}"'
    line = (
        f'{{"status":"hit","key":"{key!s}","answer":"{answer}","said":{said},'
        f"{_asker(role, model, by)}{more},"
        f'"asked":{arrival.asked}e-6,"answered":{arrival.answered}e-6,'
        f'"spared":[{calls},{inputs},{outputs},{seconds:f},{price}]}}\n'
    )
    return Line(line.encode(), "hit", NO_COST, spared)


@lru_cache(maxsize=256)
def _asker(role: str | None, model: str, by: str) -> str:
    named = {"role": role, "model": model, "by": by or None}
    return ",".join(f'"{name}":{_quoted(text)}' for name, text in named.items() if text is not None)


_quoted = encode_basestring_ascii
_scrubbed = lru_cache(maxsize=64)(scrub)


def _figures(cost: Cost) -> Figures:
    if cost is _FREE():
        return NO_COST
    fields = cost.__dict__  # Every hit comes here, and a model's attributes are slow to read.
    usd = fields["usd"]
    return (
        fields["llm_calls"],
        fields["input_tokens"],
        fields["output_tokens"],
        fields["seconds"],
        None if usd is None else f"{usd:f}",
    )


def what_it_says(entry: LmCacheEntry) -> int:
    """A checksum of the answer's text and tool calls, without its ids, reasoning or usage."""
    response = entry.response
    if isinstance(response, HttpResponse):
        text = _said_over_http(entry.fingerprint, response.body)
    elif isinstance(content := response.assistant.content, str):
        text = content
    else:
        text = "".join(
            part.text if isinstance(part, Text) else f"{part.name}{jsontext.dump(part.arguments)!r}"
            for part in content
            if isinstance(part, Text | ToolCall)
        )
    return _checksum(text)


def _said_over_http(url: str, body: str) -> str:
    for api in apis_at("POST", url):
        if turns := api.answers(body):
            parts = [part for turn in turns for part in turn.parts if part.kind != "reasoning"]
            return "".join([part.name + part.text for part in parts])
    return body


def _checksum(text: str) -> int:
    return crc32(text.encode("utf-8", "surrogatepass"))
