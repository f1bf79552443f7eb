"""A recorded request as its key sees it. Diffs, sketches and digests all start from this."""

from typing import Any

from lmcache.cache.keys.record import (
    DIGESTS_ONLY,
    Record,
    api_of_record,
    digest,
    fields_of,
    is_http,
    turns_field,
)
from lmcache.wire.fields import Json, as_objects
from lmcache.wire.marks import by_position, in_list, in_object, marked, unmarked, with_sampling


def canonical(record: Record) -> Json:
    """The request with the marks of `wire/marks.py`, and with no sample or continuation."""
    kept = {name: item for name, item in record.items() if name not in ("sample", "continuation")}
    if api := api_of_record(kept):
        return kept | {"body": api.keyed(kept["body"])}
    return kept if is_http(kept) else _neutral(kept)


def _neutral(request: Json) -> Json:
    """What `draft_for_request` writes, which goes straight from the values, for speed."""
    contents = [each.get("content") for each in as_objects(request.get("messages"))]
    if not (lists := [content for content in contents if type(content) is not str]):
        return marked(request, sampling=in_object(with_sampling))
    position = by_position(
        part.get("id")
        for content in lists
        for part in as_objects(content)
        if part.get("type") == "tool_call"
    )
    parts = in_list(lambda part: marked(part, id=position, call_id=position))
    messages = in_list(lambda message: marked(message, content=parts))
    return marked(request, messages=messages, sampling=in_object(with_sampling))


def digests_only(record: Record) -> dict[str, Any]:
    """Enough to name the field or the message in which two requests differ, and no more."""
    if DIGESTS_ONLY in record:
        return dict(record)
    sample = {"sample": record["sample"]} if "sample" in record else {}
    record = unmarked(canonical(record))
    turns, fields = turns_field(record), fields_of(record)
    kept: dict[str, Any] = {
        name: [digest(turn) for turn in item] if name == turns else digest(item)
        for name, item in fields.items()
    }
    if isinstance(fields.get("model"), str):  # The entry names it anyway.
        kept["model"] = fields["model"]
    if fields is not record:
        kept = {name: kept if name == "body" else digest(item) for name, item in record.items()}
    return kept | sample | {DIGESTS_ONLY: True}
