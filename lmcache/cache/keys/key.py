"""The key: one blake3 over all that shapes an answer. See specs/keys.md."""

import re
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from operator import ne
from typing import Any, Self, get_args

from blake3 import blake3

from lmcache.cache.errors import UncacheableError
from lmcache.cache.keys.encoding import head, scalar, text, write_json
from lmcache.cache.limits import MAX_REQUEST_BYTES
from lmcache.lm.messages import Message, ToolCall, ToolResult
from lmcache.lm.request import LmRequest, SamplingOptions
from lmcache.lm.value import Value, defaults_of
from lmcache.wire.marks import CallPosition, call_positions

KEY_PATTERN = "[0-9a-f]{64}"
_is_key = re.compile(KEY_PATTERN).fullmatch

KeyDraft = blake3
"""All of a key but its sample, which comes last so that a repeat can be told by the rest."""


class LmCacheKey(str):
    """64 hex digits."""

    __slots__ = ()

    def __new__(cls, digits: str) -> Self:
        if not (isinstance(digits, str) and _is_key(digits)):
            raise ValueError(f"{digits!r} is not a cache key; a key is 64 lower-case hex digits")
        return super().__new__(cls, digits)

    @staticmethod
    def for_request(fingerprint: str, request: LmRequest, namespace: str = "") -> "LmCacheKey":
        return finish_key(draft_for_request(fingerprint, request, namespace), request.sample)


def draft_for_request(fingerprint: str, request: LmRequest, namespace: str) -> KeyDraft:
    out = [_opening("lm", namespace, fingerprint)]
    _write_value(out, request)
    return _hash(out)


def draft_for_json(kind: str, document: object, namespace: str) -> KeyDraft:
    """For a payload that is not an `LmRequest`. `kind` keeps its keys apart from all others."""
    out = [_opening(kind, namespace, "")]
    write_json(out, document)
    return _hash(out)


def finish_key(draft: KeyDraft, sample: int) -> LmCacheKey:
    """Uses the draft up."""
    ending = scalar(b"i", f"{sample:x}") if sample else _FIRST_SAMPLE
    return str.__new__(LmCacheKey, draft.update(ending).hexdigest())


@lru_cache(maxsize=256)
def _opening(kind: str, namespace: str, fingerprint: str) -> bytes:
    if not isinstance(fingerprint, str):
        raise TypeError(f"fingerprint() gave {fingerprint!r}; it must return text")
    return b"".join(map(text, ("lmcache-key-1", kind, namespace, fingerprint)))


def _hash(out: list[bytes]) -> KeyDraft:
    data = b"".join(out)
    if len(data) > MAX_REQUEST_BYTES:
        raise UncacheableError(f"request is larger than {MAX_REQUEST_BYTES // 2**20} MiB")
    return blake3(data)


_Writer = Callable[[list[bytes], Any], None]


def _write_value(out: list[bytes], value: Value, replaced: dict[str, Any] | None = None) -> None:
    """A mapping of every field that is not at its default, so a new field is never forgotten."""
    fields = value.__dict__ | replaced if replaced else value.__dict__
    start, count = len(out), 0
    out.append(b"")
    for name, written_name, default, differs, write in _layout(type(value)):
        item = fields[name]
        if item is not default and (default is None or differs(item, default)):
            out.append(written_name)
            write(out, item)
            count += 1
    out[start] = head(b"m", count)


def _fields_differ(item: object, default: object) -> bool:
    return item.__dict__ != default.__dict__  # Several times quicker than pydantic's own.


def _write_field(out: list[bytes], item: object) -> None:
    if type(item) is str:
        out.append(text(item))
    elif type(item) is tuple:
        out.append(head(b"l", len(item)))
        for each in item:
            _write_field(out, each)
    elif isinstance(item, Value):
        _write_value(out, item)
    elif isinstance(item, _Renumbered):
        _write_value(out, item.value, item.fields)
    else:
        write_json(out, item)


def _write_sampling_float(out: list[bytes], number: float) -> None:
    out.append(_sampling_float(number))


@lru_cache(maxsize=256)
def _sampling_float(number: float) -> bytes:
    return scalar(b"d", f"{number:z.9f}")


def _write_messages(out: list[bytes], messages: Sequence[Message]) -> None:
    out.append(head(b"l", len(messages)))
    positions = None
    for message in messages:
        fields = message.__dict__  # A model's attributes are slow to read.
        content = fields["content"]
        if type(content) is str and type(message) is Message:
            # The same bytes as `_write_value` gives. Nearly every message comes this way.
            data = content.encode("utf-8", "surrogatepass")
            out += (_BEFORE_TEXT, head(b"s", len(data)), data, _AFTER_TEXT[fields["role"]])
            continue
        if positions is None:
            positions = call_positions(
                part.id
                for each in messages
                if not isinstance(each.content, str)
                for part in each.content
                if isinstance(part, ToolCall)
            )
        if not isinstance(content, str):
            _write_value(out, message, {"content": _renumber(content, positions)})
        else:
            _write_value(out, message)


class _Renumbered:
    def __init__(self, value: Value, **fields: object) -> None:
        self.value, self.fields = value, fields


def _renumber(parts: Sequence[Value], positions: dict[str, CallPosition]) -> tuple[object, ...]:
    return tuple(
        _Renumbered(part, id=positions.get(part.id, part.id))
        if isinstance(part, ToolCall)
        else _Renumbered(part, call_id=positions.get(part.call_id, part.call_id))
        if isinstance(part, ToolResult)
        else part
        for part in parts
    )


# A continuation never changes the question. The sample is hashed last, by `finish_key`.
_SPECIAL: dict[type[Value], dict[str, _Writer | None]] = {
    LmRequest: {"messages": _write_messages, "continuation": None, "sample": None},
    SamplingOptions: {"temperature": _write_sampling_float, "top_p": _write_sampling_float},
}


@cache
def _layout(kind: type[Value]) -> list[tuple[str, bytes, object, Callable[..., bool], _Writer]]:
    """For each keyed field: its name, that as bytes, its default, and how to compare and write."""
    special = next((_SPECIAL[base] for base in kind.__mro__ if base in _SPECIAL), {})
    layout = []
    for name in sorted(kind.model_fields):
        default = defaults_of(kind).get(name)  # None serves for a required field too.
        is_value = isinstance(default, Value)
        if write := special.get(name, _write_value if is_value else _write_field):
            layout.append((name, text(name), default, _fields_differ if is_value else ne, write))
    return layout


_FIRST_SAMPLE = scalar(b"i", "0")
_BEFORE_TEXT = head(b"m", 2) + text("content")
_AFTER_TEXT = {
    role: text("role") + text(role) for role in get_args(Message.model_fields["role"].annotation)
}
