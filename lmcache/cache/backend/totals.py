"""An entry as a row of figures, and sums of such rows."""

from collections.abc import Iterable
from decimal import Decimal
from math import inf
from typing import NamedTuple

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.keys.key import LmCacheKey
from lmcache.lm.cost import Cost

NO_HIT = -inf


class Row(NamedTuple):
    """The names, times and figures of one entry. Times are `time.time()`'s."""

    key: LmCacheKey
    created_at: float
    expires_at: float
    provider: str
    model: str
    role: str | None
    size: int
    hits: int
    last_hit: float
    llm_calls: int
    input_tokens: int
    output_tokens: int
    seconds: float
    usd: float | None

    @staticmethod
    def of(entry: LmCacheEntry, size: int, hits: int = 0, last_hit: float = NO_HIT) -> "Row":
        made, cost = entry.created_at.timestamp(), entry.cost
        return Row(
            LmCacheKey(entry.key),
            made,
            made + entry.ttl.total_seconds() if entry.ttl else inf,
            entry.provider,
            entry.model,
            entry.role,
            size,
            hits,
            last_hit,
            cost.llm_calls,
            cost.input_tokens,
            cost.output_tokens,
            cost.seconds,
            None if cost.usd is None else float(cost.usd),
        )


class Sum(NamedTuple):
    """The costs of so many answers. `usd` is that of the `priced` ones."""

    answers: float = 0
    priced: float = 0
    llm_calls: float = 0
    input_tokens: float = 0
    output_tokens: float = 0
    seconds: float = 0
    usd: float = 0

    @staticmethod
    def of(row: Row, times: int = 1) -> "Sum":
        figures = row.llm_calls, row.input_tokens, row.output_tokens, row.seconds, row.usd or 0
        return Sum(*(times * each for each in (1, row.usd is not None, *figures)))

    @staticmethod
    def of_all(sums: Iterable["Sum"]) -> "Sum":
        return Sum(*map(sum, zip(*sums, strict=True)))

    @property
    def unpriced(self) -> int:
        return round(self.answers - self.priced)

    def cost(self) -> Cost:
        # A sum of floats is exact to twelve digits, which is finer than any bill.
        usd = Decimal(f"{self.usd:.12g}")
        return Cost(
            llm_calls=round(self.llm_calls),
            input_tokens=round(self.input_tokens),
            output_tokens=round(self.output_tokens),
            seconds=round(self.seconds, 6),
            usd=usd if self.priced or not self.answers else None,
        )


class Totals(NamedTuple):
    """The sums of the entries of one provider, model and role."""

    provider: str
    model: str
    role: str | None
    oldest: float
    newest: float
    expired: int
    size: int
    paid: Sum
    saved: Sum

    @staticmethod
    def of(row: Row, now: float) -> "Totals":
        names, made = (row.provider, row.model, row.role), row.created_at
        expired = int(row.expires_at <= now)
        return Totals(*names, made, made, expired, row.size, Sum.of(row), Sum.of(row, row.hits))

    def plus(self, other: "Totals") -> "Totals":
        return self._replace(
            oldest=min(self.oldest, other.oldest),
            newest=max(self.newest, other.newest),
            expired=self.expired + other.expired,
            size=self.size + other.size,
            paid=Sum.of_all([self.paid, other.paid]),
            saved=Sum.of_all([self.saved, other.saved]),
        )
