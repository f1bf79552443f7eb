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


def digest(value: object) -> str:
    """Stands for a value that is not kept. Equal values have equal digests."""
    out: list[bytes] = []
    write_json(out, value)
    return f"blake3:{blake3(b''.join(out)).hexdigest(16)}"


def is_digest(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch("blake3:[0-9a-f]{32}", value))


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
