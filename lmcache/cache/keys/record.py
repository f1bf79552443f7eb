"""A request as an entry records it: JSON data with no credential in it.

A neutral request is its fields. An HTTP request is `method`, `url`, `headers`, `body` and `sample`.
"""

import re
from collections.abc import Mapping
from typing import Any

from blake3 import blake3

from lmcache.cache.keys.encoding import write_json

Record = Mapping[str, Any]

DIGESTS_ONLY = "digests_only"
_TURN_FIELDS = ("messages", "input", "contents")
_CALL_ID_FIELDS = ("id", "call_id", "tool_call_id", "tool_use_id")

_SECRET_NAME = (
    r"[\w-]*(?:authorization|api[-_]?key|secret|pass(?:word|phrase)|cookie|credentials?|signature"
    r"|token|connection[-_]?string|(?:secret|access|private|subscription)[-_]?key(?:[-_]?id)?)"
)
# Mappings in which any value may be a secret, whatever its name.
_SECRET_HOLDERS = ("headers", "authentication", "credentials", "env")
_SECRET_FIELD = f"(?i){_SECRET_NAME}"
_SECRET_PARAMETER = rf"(?i)([?&](?:{_SECRET_NAME}|key|sig)=)([^&#\s\"'<>\\]+)"
_URL_PASSWORD = r"(://[^/\s:@\"']*:)([^/\s\"']+)(?=@)"
_URL_LOGIN = r"^(https?://)([^/?#:\s]+)(?=@)"
_URL_QUERY = r"^(https?://[^?#]*\?)(.+)"


def digest(value: object) -> str:
    """Stands for a value that is not kept. Equal values have equal digests."""
    out: list[bytes] = []
    write_json(out, value)
    return f"blake3:{blake3(b''.join(out)).hexdigest(16)}"


def is_digest(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("blake3:[0-9a-f]{32}", value))


def redact(value: Any, name: str = "") -> Any:
    """`value` with a digest in place of each credential. `name` is the field that holds it."""
    if isinstance(value, str):
        return value if name in ("role", "type") else _redact_text(value, name)
    if isinstance(value, list):
        return [redact(item, name) for item in value]
    if not isinstance(value, dict):
        return value
    if name.lower().endswith(_SECRET_HOLDERS):
        return {field: digest(item) for field, item in value.items()}
    if name.lower().endswith("secrets") and isinstance(value.get("value"), str):
        value = value | {"value": digest(value["value"])}
    holds_schemas = name in ("properties", "$defs", "definitions")  # Whose names hold no values.
    return {field: redact(item, "" if holds_schemas else field) for field, item in value.items()}


def _redact_text(text: str, name: str) -> str:
    # A provider's signature on its own reasoning opens nothing, and must go back unchanged.
    is_signature = name.lower().endswith("signature")
    if name != "content" and not is_signature and re.fullmatch(_SECRET_FIELD, name):
        return digest(text)
    if "://" not in text:
        return text
    is_link = name.lower().endswith(("url", "uri"))
    for pattern in (_URL_PASSWORD, *((_URL_LOGIN, _URL_QUERY) if is_link else [_SECRET_PARAMETER])):
        text = re.sub(pattern, lambda found: found[1] + digest(found[2]), text)
    return text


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


def fields_of(record: Record) -> Record:
    """The mapping that holds the model, the messages and the options."""
    body = record.get("body")
    return body if isinstance(body, dict) else record


def turns_field(record: Record) -> str | None:
    """The name under which `fields_of(record)` lists the conversation."""
    fields = fields_of(record)
    return next((name for name in _TURN_FIELDS if isinstance(fields.get(name), list)), None)
