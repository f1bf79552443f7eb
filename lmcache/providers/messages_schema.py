"""Fits a JSON schema to the Messages API, which takes only a strict subset."""

import json
from typing import Any

from lmcache.lm.errors import LmError

_KEPT = {"$ref", "type", "title", "description", "enum", "const", "required"}
_FORMATS = {
    *("date-time", "time", "date", "duration"),
    *("email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
}


def fitted(schema: Any, path: str = "schema") -> Any:
    """Objects are closed, and limits that the API cannot enforce move to the description."""
    if not isinstance(schema, dict):
        return schema
    kept: dict[str, Any] = {}
    described = {}
    for name, value in schema.items():
        if name in ("properties", "$defs") and isinstance(value, dict):
            kept[name] = {key: fitted(each, f"{path}.{key}") for key, each in value.items()}
        elif name in ("anyOf", "oneOf", "allOf") and isinstance(value, list):
            kept["anyOf" if name == "oneOf" else name] = [fitted(each, path) for each in value]
        elif name == "items":
            kept[name] = fitted(value, f"{path}[]")
        elif name in _KEPT or _is_enforced(name, value):
            kept[name] = value
        elif name != "additionalProperties":
            described[name] = value
    kind = schema.get("type")
    if kind == "object" or (isinstance(kind, list) and "object" in kind):
        # Closed, it could only ever be empty.
        if "properties" not in schema and schema.get("additionalProperties") is not False:
            raise LmError(
                f"the Messages API cannot express the object with free keys at {path}; "
                "name its properties, or use a list of pairs"
            )
        kept["additionalProperties"] = False
    if described and "$ref" not in kept:
        limits = json.dumps(described, ensure_ascii=False)
        kept["description"] = f"{kept.get('description', '')}\n\n{limits}".lstrip()
    return kept


def _is_enforced(name: str, value: object) -> bool:
    if name == "format":
        return isinstance(value, str) and value in _FORMATS
    return name == "minItems" and value in (0, 1)
