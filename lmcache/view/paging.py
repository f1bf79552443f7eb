"""Lists and long texts, a page at a time."""

import re
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import Request

T = TypeVar("T")

ROWS = 50


class Page(NamedTuple, Generic[T]):
    """One page of a list. Pages count from 1, and `last` is None where the end is not known."""

    items: Sequence[T]
    number: int
    last: int | None


def page_number(request: Request, default: int = 1, name: str = "page") -> int:
    given = request.query_params.get(name)
    if given is None:
        return default
    if not re.fullmatch("[1-9][0-9]{0,8}", given):
        raise HTTPException(400, f"{name} is {given!r}; give a number from 1 up")
    return int(given)


def page_of(request: Request, items: Sequence[T], size: int = ROWS, name: str = "page") -> Page[T]:
    """The page that the request asks for, or the last if there are fewer."""
    last = max(1, -(-len(items) // size))
    number = min(page_number(request, name=name), last)
    return Page(items[(number - 1) * size : number * size], number, last)
