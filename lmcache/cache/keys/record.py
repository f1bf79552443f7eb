"""A request as an entry records it: JSON data with no credential in it.

A neutral request is its fields. An HTTP request is `method`, `url`, `headers`, `body` and `sample`.
"""

import re
from collections.abc import Mapping
from typing import Any

from blake3 import blake3

from lmcache.cache.keys.encoding import write_json
from lmcache.wire.api import Api
from lmcache.wire.apis import APIS, api_of

Record = Mapping[str, Any]

DIGESTS_ONLY = "digests_only"
_TURN_FIELDS = tuple(dict.fromkeys(("messages", *(api.turns_field for api in APIS))))
_CALL_ID_FIELDS = ("id", "call_id", "tool_call_id", "tool_use_id")


def digest(value: object) -> str:
    """Stands for a value that is not kept. Equal values have equal digests."""
    out: list[bytes] = []
    write_json(out, value)
    return f"blake3:{blake3(b''.join(out)).hexdigest(16)}"


def is_digest(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("blake3:[0-9a-f]{32}", value))


def digests_only(record: Record) -> dict[str, Any]:
    """Enough to name the field or the message in which two requests differ, and no more."""
    if DIGESTS_ONLY in record:
        return dict(record)
    sample = {"sample": record["sample"]} if "sample" in record else {}
    record = comparable(record)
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


def comparable(record: Record) -> dict[str, Any]:
    """What two requests are compared by: no sample or continuation, and tool calls by position."""
    kept = {name: item for name, item in record.items() if name not in ("sample", "continuation")}
    if turns := turns_field(kept):
        fields = {**fields_of(kept), turns: _number_calls(fields_of(kept)[turns], {})}
        return kept | ({"body": fields} if is_http(kept) else fields)
    return kept


def _number_calls(value: Any, numbers: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_number_calls(item, numbers) for item in value]
    if not isinstance(value, dict):
        return value
    defines = value.get("type") in ("tool_call", "function", "tool_use", "function_call")
    call_id = value.get("call_id", value.get("id"))
    if defines and isinstance(call_id, str):
        numbers.setdefault(call_id, f"(call {len(numbers) + 1})")
    return {
        name: numbers.get(item, item)
        if name in _CALL_ID_FIELDS and isinstance(item, str)
        else _number_calls(item, numbers)
        for name, item in value.items()
    }


def is_http(record: Record) -> bool:
    return "url" in record


def api_of_record(record: Record) -> Api | None:
    """None for a neutral request, and for one that is kept as digests."""
    method, url, body = record.get("method"), record.get("url"), record.get("body")
    if isinstance(method, str) and isinstance(url, str) and isinstance(body, dict):
        return api_of(method, url.partition("?")[0], body)
    return None


def fields_of(record: Record) -> Record:
    """The mapping that holds the model, the messages and the options."""
    body = record.get("body")
    return body if isinstance(body, dict) else record


def turns_field(record: Record) -> str | None:
    """The name under which `fields_of(record)` lists the conversation."""
    fields = fields_of(record)
    return next((name for name in _TURN_FIELDS if isinstance(fields.get(name), list)), None)
