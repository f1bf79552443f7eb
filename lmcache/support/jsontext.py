"""JSON that carries any Python string and any float back unchanged."""

import json
import re
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

# JSON reads a high and a low surrogate in a row as one character. So where a string has the two,
# one more U+FFFF is written between them, and taken out again on reading.
_HIGH_BEFORE_LOW = "([\ud800-\udbff])(?=\uffff*[\udc00-\udfff])"
_SEPARATED_PAIR = "([\ud800-\udbff])\uffff(?=\uffff*[\udc00-\udfff])"


def dump(data: object, indent: int | None = None) -> bytes:
    try:
        return to_json(data, indent=indent, inf_nan_mode="constants")
    except PydanticSerializationError:  # It refuses lone surrogates.
        separators = (",", ": " if indent else ":")
        text = json.dumps(data, indent=indent, ensure_ascii=False, separators=separators)
        return re.sub(_HIGH_BEFORE_LOW, "\\1\uffff", text).encode("utf-8", "backslashreplace")


def load(data: bytes | str) -> Any:
    """Raises ValueError on what is not JSON."""
    try:
        value = json.loads(data)
    except RecursionError:
        raise ValueError("it nests too deeply") from None
    if ("\uffff" if isinstance(data, str) else "\uffff".encode()) not in data:  # type: ignore[operator]
        return value
    return json.loads(re.sub(_SEPARATED_PAIR, "\\1", json.dumps(value, ensure_ascii=False)))
