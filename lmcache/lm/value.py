"""The base of every value: immutable, closed to unknown fields, and plain data on demand."""

import base64
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import cache
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict

from lmcache.support.process import loading

V = TypeVar("V")

_AS_THEY_ARE = frozenset({str, int, float, bool, type(None)})


class Value(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="constants"
    )

    @classmethod
    def model_rebuild(cls, *, _parent_namespace_depth: int = 2, **options: Any) -> bool | None:
        """pydantic calls it at first use, and builds under one lock for the whole process."""
        depth = _parent_namespace_depth and _parent_namespace_depth + 1  # With this frame.
        with loading():
            return super().model_rebuild(_parent_namespace_depth=depth, **options)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy with some fields changed. Unlike pydantic's own, it validates the changes."""
        defaults = defaults_of(type(self))
        given = {
            name: item
            for name, item in self.__dict__.items()
            if name in self.model_fields_set or item is not defaults.get(name)
        }
        return self.model_validate({**given, **(update or {})})


def to_data(value: Value) -> dict[str, Any]:
    """A value as JSON data, less the fields that are at their default.

    pydantic's own dump would drop the `type` tags with the defaults, and refuses lone surrogates.
    """
    defaults = defaults_of(type(value))
    data = {}
    for name, item in value.__dict__.items():
        if name not in defaults or (item is not defaults[name] and item != defaults[name]):
            data[name] = item if type(item) in _AS_THEY_ARE else _item_data(item)
    return data


def _item_data(item: object) -> object:
    if isinstance(item, tuple):
        return [_item_data(each) for each in item]
    if isinstance(item, Value):
        return to_data(item)
    if isinstance(item, bytes):
        return base64.b64encode(item).decode()
    return str(item) if isinstance(item, Decimal) else item


@cache
def defaults_of(kind: type[Value]) -> dict[str, object]:
    """What each optional field means when it is left unsaid. A subclass cannot change that."""
    ours = next(base for base in kind.__mro__ if base.__module__.startswith("lmcache."))
    assert issubclass(ours, Value)
    return {
        name: field.get_default(call_default_factory=True)
        for name, field in ours.model_fields.items()
        if not field.is_required() and name != "type"
    }


def shared(kind: Callable[[], V]) -> Callable[[], V]:
    """A default that is built once, at first use: importing builds no validator."""
    return cache(lambda: kind())
