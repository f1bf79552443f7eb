"""What a call cost, and a value together with its cost."""

from __future__ import annotations

from dataclasses import dataclass
from decimal import Decimal
from functools import cache
from typing import Any, Generic, Protocol, TypeVar

from pydantic import Field, NonNegativeInt

from lmcache.lm.response import TokenUsage
from lmcache.lm.value import Value

T_co = TypeVar("T_co", covariant=True)


class Cost(Value):
    """`usd` is None where the price is unknown, and so is any sum with such a cost."""

    llm_calls: NonNegativeInt = 0
    input_tokens: NonNegativeInt = 0
    output_tokens: NonNegativeInt = 0
    seconds: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    usd: Decimal | None = Field(default=None, ge=0)

    @staticmethod
    @cache
    def zero() -> Cost:
        return Cost(usd=Decimal(0))

    def __add__(self, other: Cost) -> Cost:
        if not isinstance(other, Cost):
            return NotImplemented
        zero = Cost.zero()
        if self is zero or other is zero:
            return other if self is zero else self
        return Cost(
            llm_calls=self.llm_calls + other.llm_calls,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            seconds=self.seconds + other.seconds,
            usd=None if self.usd is None or other.usd is None else self.usd + other.usd,
        )


def one_call(usage: TokenUsage, seconds: float, usd: Decimal | None = None) -> Cost:
    return Cost(
        llm_calls=1,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        seconds=seconds,
        usd=usd,
    )


class Outcome(Protocol):
    """What a cache says of a call. Its own results are typed more closely."""

    @property
    def status(self) -> str: ...

    @property
    def key(self) -> Any: ...

    @property
    def saved(self) -> Cost: ...

    @property
    def reason(self) -> str | None: ...


@dataclass(frozen=True)
class Metered(Generic[T_co]):
    """A value and what this call paid for it. `cache` is None unless a cache was asked."""

    value: T_co
    cost: Cost
    cache: Outcome | None = None
