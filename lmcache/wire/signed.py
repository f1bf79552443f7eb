"""The parts of a conversation that a provider has signed or encrypted, in any API."""

from typing import Any

from lmcache.wire.apis import APIS
from lmcache.wire.fields import Json, as_text

SIGNATURES = frozenset(name for api in APIS for name in api.signed_fields)
# Gemini's stands beside a call or a text, but is of the thoughts that led to it.
_OF_THEIR_OBJECT = frozenset(name for name in SIGNATURES if not name.startswith("thought"))


def is_signed(part: Json) -> bool:
    """Whether the provider would refuse this object if any of it were changed."""
    return _has(part, _OF_THEIR_OBJECT)


def has_signature(value: Any) -> bool:
    """Whether anything in a turn or a reply is signed. If so, its reasoning may be."""
    pending = [value]
    while pending:
        if isinstance(node := pending.pop(), dict):
            if _has(node, SIGNATURES) or _is_encrypted(node):
                return True
            pending += node.values()
        elif isinstance(node, list):
            pending += node
    return False


def is_reasoning(part: Json) -> bool:
    return names_reasoning(as_text(part.get("type"))) or part.get("thought") is True


def names_reasoning(name: str) -> bool:
    return "reasoning" in name or "thinking" in name


def _has(part: Json, names: frozenset[str]) -> bool:
    return not names.isdisjoint(part) and any(as_text(part.get(name)) for name in names)


def _is_encrypted(part: Json) -> bool:
    return part.get("type") in ("redacted_thinking", "reasoning.encrypted")
