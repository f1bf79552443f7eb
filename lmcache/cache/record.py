"""A request as an entry records it: JSON data with no credential in it.

A neutral request is its fields. An HTTP request is `method`, `url`, `headers`, `body` and `sample`.
"""

import re
from collections.abc import Mapping
from typing import Any
from zlib import crc32

from blake3 import blake3

from lmcache.cache import jsontext
from lmcache.cache.encoding import write_json

Record = Mapping[str, Any]

DIGESTS_ONLY = "digests_only"
_TURN_FIELDS = ("messages", "input", "contents")

_SECRET_NAME = (
    r"(?:[\w-]*(?:authorization|api[-_]?key|secret|password|cookie|credentials?|signature)"
    r"|(?:[\w-]*(?:auth|authorization|access|refresh|bearer|security|session|api|id)[-_]?)?token"
    r"|[\w-]*(?:secret|access|private|subscription)[-_]?key(?:[-_]?id)?)"
)
_SECRET_FIELD = f"(?i){_SECRET_NAME}"
_SECRET_PARAMETER = rf"(?i)([?&](?:{_SECRET_NAME}|key|sig)=)([^&#\s\"'<>\\]+)"
_URL_PASSWORD = r"(://[^/\s:@\"']*:)([^/\s\"']+)(?=@)"
_URL_QUERY = r"^(https?://[^?#]*\?)(.+)"


def digest(value: object) -> str:
    """Stands for a value that is not kept. Equal values have equal digests."""
    out: list[bytes] = []
    write_json(out, value)
    return f"blake3:{blake3(b''.join(out)).hexdigest(16)}"


def redact(value: Any, name: str = "") -> Any:
    """`value` with a digest in place of each credential. `name` is the field that holds it."""
    if isinstance(value, str):
        return value if name in ("role", "type") else _redact_text(value, name)
    if isinstance(value, list):
        return [redact(item, name) for item in value]
    if not isinstance(value, dict):
        return value
    if name.lower().endswith("headers"):
        return {header: digest(item) for header, item in value.items()}
    # The names under "properties" are a schema's own, and describe values without holding any.
    return {
        field: redact(item, "" if name == "properties" else field) for field, item in value.items()
    }


def _redact_text(text: str, name: str) -> str:
    # A provider's signature on its own reasoning opens nothing, and must go back unchanged.
    is_signature = name.lower().endswith("signature")
    if name != "content" and not is_signature and re.fullmatch(_SECRET_FIELD, name):
        return digest(text)
    if "://" not in text:
        return text
    is_link = name.lower().endswith(("url", "uri"))
    for pattern in (_URL_PASSWORD, _URL_QUERY if is_link else _SECRET_PARAMETER):
        text = re.sub(pattern, lambda found: found[1] + digest(found[2]), text)
    return text


def digests_only(record: Record) -> dict[str, Any]:
    """Enough to name the field or the message in which two requests differ, and no more."""
    if DIGESTS_ONLY in record:
        return dict(record)
    turns = turns_field(record)
    kept: dict[str, Any] = {
        name: [digest(turn) for turn in item] if name == turns else digest(item)
        for name, item in fields_of(record).items()
    }
    if "body" in record:
        kept = {name: kept if name == "body" else digest(item) for name, item in record.items()}
    sample = {"sample": record["sample"]} if "sample" in record else {}
    return kept | sample | {DIGESTS_ONLY: True}


def fields_of(record: Record) -> Record:
    """The mapping that holds the model, the messages and the options."""
    body = record.get("body")
    return body if isinstance(body, dict) else record


def turns_field(record: Record) -> str | None:
    """The name under which `fields_of(record)` lists the conversation."""
    fields = fields_of(record)
    return next((name for name in _TURN_FIELDS if isinstance(fields.get(name), list)), None)


SKETCH_BYTES = 64
_SKETCH_WINDOW = 1024


def sketch(record: Record) -> int:
    """512 bits in which similar requests differ little, to shortlist entries for a miss diff.

    Each field, each message, and each word near the ends of the conversation flips one bit.
    """
    name = turns_field(record)
    fields = fields_of(record)
    turns = [jsontext.dump(turn) for turn in fields[name]] if name else []
    others = [jsontext.dump(item) for field, item in fields.items() if field != name]
    features = {*turns, *others}
    for data in {*turns[:2], *turns[-1:]} or others:
        words = data[:_SKETCH_WINDOW] + b" " + data[-_SKETCH_WINDOW:]
        features.update(words.replace(b"\\n", b" ").split())
    bits = 0
    for feature in features:
        bits ^= 1 << (crc32(feature) % (8 * SKETCH_BYTES))
    return bits
