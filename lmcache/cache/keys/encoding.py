"""The bytes that a key is hashed from. They can never change: see specs/keys.md.

Every value is a one-letter tag, an 8-byte big-endian length or count, and its content.
"""

from collections.abc import Mapping
from struct import Struct
from typing import Any

from lmcache.cache.errors import UncacheableError
from lmcache.cache.limits import MAX_DEPTH
from lmcache.wire.marks import CallPosition, InOrder

head = Struct(">cQ").pack


def text(value: str) -> bytes:
    data = value.encode("utf-8", "surrogatepass")
    return head(b"s", len(data)) + data


def scalar(tag: bytes, spelling: str) -> bytes:
    return head(tag, len(spelling)) + spelling.encode()


def write_json(out: list[bytes], value: object, depth: int = 0, in_order: bool = False) -> None:
    if isinstance(value, str):
        data = value.encode("utf-8", "surrogatepass")
        out += (head(b"s", len(data)), data)
    elif isinstance(value, dict):
        _write_mapping(out, value, depth, in_order, is_properties=False)
    elif isinstance(value, list | tuple):
        _check_depth(depth)
        out.append(head(b"l", len(value)))
        for item in value:
            write_json(out, item, depth + 1, in_order)
    elif value is None or isinstance(value, bool):
        out.append(_CONSTANTS[value])
    elif isinstance(value, int):
        out.append(scalar(b"p" if isinstance(value, CallPosition) else b"i", f"{value:x}"))
    elif isinstance(value, float):
        out.append(scalar(b"f", value.hex()))
    elif isinstance(value, bytes):
        out += (head(b"b", len(value)), value)
    elif isinstance(value, InOrder):
        write_json(out, value.value, depth, in_order=True)
    else:
        raise TypeError(f"a {type(value).__name__} cannot be part of a cache key; use plain JSON")


def _write_mapping(
    out: list[bytes], mapping: Mapping[str, Any], depth: int, in_order: bool, is_properties: bool
) -> None:
    _check_depth(depth)
    out.append(head(b"m", len(mapping)))
    for name in mapping if in_order or is_properties else sorted(mapping):
        out.append(_COMMON_NAMES.get(name) or text(name))
        item = mapping[name]
        if type(item) is str:  # As most are: one call fewer for each.
            data = item.encode("utf-8", "surrogatepass")
            out += (head(b"s", len(data)), data)
        # A model fills in a schema's properties in the order given. One of them may itself be
        # called "properties", and its value is then an ordinary schema.
        elif name == "properties" and not is_properties and isinstance(item, dict):
            _write_mapping(out, item, depth + 1, in_order, is_properties=True)
        else:
            write_json(out, item, depth + 1, in_order)


def _check_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise UncacheableError(f"request nests deeper than {MAX_DEPTH} levels")


_COMMON_NAMES = {name: text(name) for name in ("role", "content", "type", "text")}
_CONSTANTS = {None: scalar(b"c", "null"), True: scalar(b"c", "true"), False: scalar(b"c", "false")}
