"""A property that is worked out once, with no lock."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")


class cached_property(Generic[T]):
    """If two threads race, both get the first result.

    Python 3.11's own has one lock for all instances. A child that is forked while another thread
    holds it waits for ever.
    """

    def __init__(self, work_out: Callable[[Any], T]) -> None:
        self._work_out = work_out

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            return cast(T, self)
        value: T = vars(instance).setdefault(self._work_out.__name__, self._work_out(instance))
        return value
