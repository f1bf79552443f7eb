"""A run's budget, as users give it."""

from decimal import Decimal
from typing import TYPE_CHECKING

from pydantic import Field

from lmcache.lm.errors import LmError
from lmcache.lm.value import Value
from lmcache.wire.prices import Dollars


class BudgetExceededError(LmError):
    """A live call was refused. Hits go on."""


class Budget(Value):
    """Limits on live calls. Each reserves its likely cost before it is sent.

    `llm_calls` is never passed. With calls of like cost, `usd` and `tokens` are by one at most.
    """

    usd: Decimal | None = Field(default=None, ge=0)
    llm_calls: int | None = Field(default=None, ge=0)
    tokens: int | None = Field(default=None, ge=0)

    if TYPE_CHECKING:  # What pydantic converts.

        def __init__(
            self,
            *,
            usd: Dollars | None = None,
            llm_calls: int | None = None,
            tokens: int | None = None,
        ) -> None: ...
