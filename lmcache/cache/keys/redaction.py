"""Replaces the secrets in a request with digests, before it is stored."""

import re
from typing import Any

from lmcache.cache.keys.record import digest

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
