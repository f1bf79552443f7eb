"""Reading the fields of a provider's JSON leniently: an odd one must not cost a paid answer."""

import json
from collections.abc import Collection
from typing import Any

Json = dict[str, Any]

_decode = json.JSONDecoder(strict=False).decode


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < 2**63 else 0


def as_arguments(value: object) -> str:
    if value is None:
        return "{}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def other_fields(data: Json, known: Collection[str]) -> Json:
    """Empty fields are left out, as plain and streamed replies disagree on which they send."""
    return {
        name: value
        for name, value in data.items()
        if name not in known and value not in (None, "", [], {})
    }


def joined(text: object, more: str) -> str:
    """Text and its next delta. A server that counts in UTF-16 can split a character in two."""
    text = as_text(text)
    if "\ud800" <= text[-1:] <= "\udbff" and "\udc00" <= more[:1] <= "\udfff":
        pair = (text[-1] + more[0]).encode("utf-16", "surrogatepass").decode("utf-16")
        return text[:-1] + pair + more[1:]
    return text + more


def first_set(fields: Json, *names: str) -> str | None:
    """The first of `names` whose value is neither empty nor false."""
    return next((name for name in names if fields.get(name)), None)


def error_message(body: object) -> str:
    """The provider's own words from an error body of any usual shape."""
    while isinstance(body, dict) and (
        inner := body.get("error") or body.get("message") or body.get("detail")
    ):
        body = body["message"] if isinstance(inner, str) and body.get("message") else inner
    return body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)


def read_object(text: str) -> Json | None:
    """None unless `text` is a JSON object."""
    try:
        data = _decode(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None
