"""What a call costs: the user's price, else the cost that its reply states, else the list's."""

import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, NamedTuple, Protocol

from pydantic import Field

from lmcache.lm.cost import Cost, one_call
from lmcache.lm.response import TokenUsage
from lmcache.lm.value import Value
from lmcache.wire.price_list import Listing, listing_of
from lmcache.wire.reader import Reader
from lmcache.wire.usage import stated_usd

Dollars = Decimal | float | str
_PerMillion = Annotated[Decimal, Field(ge=0, allow_inf_nan=False)]
# Hosts whose every reply says what it cost, so that their models need no listing.
_STATES_ITS_COST = re.compile(r"https://([\w-]+\.)*(openrouter\.ai|perplexity\.ai|x\.ai)(/|$)")
# A deployment has any name that its owner likes. Its reply names the model.
_NAMES_ITS_MODEL = re.compile(r"https://[\w.-]+\.(azure\.com|azure-api\.net)(/|$)")
_MOST_LISTINGS = 4096


class Price(Value):
    """Dollars per million tokens. Cache reads and writes cost `input` unless they are given."""

    input: _PerMillion
    output: _PerMillion
    cached_input: _PerMillion | None = None
    cache_write: _PerMillion | None = None

    if TYPE_CHECKING:  # What pydantic converts.

        def __init__(
            self,
            *,
            input: Dollars,
            output: Dollars,
            cached_input: Dollars | None = None,
            cache_write: Dollars | None = None,
        ) -> None: ...

    def usd(self, usage: TokenUsage) -> Decimal:
        read, written = usage.cached_input_tokens, usage.cache_write_tokens
        return (
            max(usage.input_tokens - read - written, 0) * self.input
            + read * (self.input if self.cached_input is None else self.cached_input)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        ) / 1_000_000


class Asked(Protocol):
    """Which model a call asks for, and where."""

    @property
    def provider(self) -> str: ...

    @property
    def fingerprint(self) -> str:
        """An adapter's fingerprint, or an HTTP call's URL."""

    @property
    def model(self) -> str: ...


class ModelAt(NamedTuple):
    """An `Asked` and no more."""

    provider: str
    fingerprint: str
    model: str


def price_reply(asked: Asked, reader: Reader, seconds: float) -> Cost:
    """One call's cost, from all that `reader` has read of its reply. Never raises."""
    usage, usd = reader.usage(), stated_usd(reader.raw_usage)
    if usd is None and usage != TokenUsage():  # With no usage the price is unknown, not zero.
        with suppress(Exception):  # No price is worth losing an answer for.
            usd = _listed_usd(asked, reader)
    return one_call(usage, seconds, usd)


def _listed_usd(asked: Asked, reader: Reader) -> Decimal | None:
    # Vertex says ON_DEMAND_FLEX where others say flex.
    service_tier = (reader.service_tier or "").lower().removeprefix("on_demand_")
    tier = {"service_tier": service_tier, "speed": str(reader.raw_usage.get("speed"))}
    total, tool_uses = Decimal(0), reader.tool_uses
    for model, usage, raw_usage in reader.shares():
        names = filter(None, (model, reader.model, asked.model))
        listings = (listing_of(asked.provider, asked.fingerprint, name) for name in names)
        if (listing := next(filter(None, listings), None)) is None:
            return None
        if (
            usd := listing.usd(usage, {**listing.units_in(raw_usage, usage), **tool_uses}, tier)
        ) is None:
            return None
        total, tool_uses = total + usd, {}
    return total


class Pricer:
    """Puts a user's own prices ahead of what a reply or the price list says."""

    def __init__(self, prices: Mapping[str, Price] | None) -> None:
        self._prices = {model: Price.model_validate(each) for model, each in (prices or {}).items()}
        self._listings: dict[tuple[str, str, str], Listing | None] = {}

    def priced(self, asked: Asked, model: str | None, usage: TokenUsage, cost: Cost) -> Cost:
        """`cost` as it was reported, with the price of `model`, which answered. Never raises."""
        if not cost.llm_calls and cost.usd is not None:  # An inner cache had the answer.
            return cost
        # The cost may cover more than the answer's own usage, as when the provider is an agent.
        usage = usage.model_copy(
            update={
                "input_tokens": max(cost.input_tokens, usage.input_tokens),
                "output_tokens": max(cost.output_tokens, usage.output_tokens),
            }
        )
        if not (usage.input_tokens or usage.output_tokens):
            return cost  # With no usage the price is unknown, which is not the same as nothing.
        usd = self._usd(asked, model or asked.model, usage, cost.usd)
        return cost if usd == cost.usd else cost.model_copy(update={"usd": usd})

    def quote(self, asked: Asked, usage: TokenUsage) -> Decimal | None:
        """What `usage` would cost if the model that is asked for answers."""
        return self._usd(asked, asked.model, usage, None)

    def can_price(self, asked: Asked) -> bool:
        """Whether its reply will have a price. Blocks unless `knows(asked)`."""
        if asked.model in self._prices:
            return True
        is_listed = self._listing(asked, asked.model) is not None
        return (
            is_listed or _states_its_cost(asked) or bool(_NAMES_ITS_MODEL.search(asked.fingerprint))
        )

    def knows(self, asked: Asked) -> bool:
        """Whether `can_price` and `quote` answer at once, with no price list to load."""
        key = (asked.provider, asked.fingerprint, asked.model)
        return asked.model in self._prices or key in self._listings

    def _usd(
        self, asked: Asked, model: str, usage: TokenUsage, reported: Decimal | None
    ) -> Decimal | None:
        if price := self._prices.get(model):
            return price.usd(usage)
        if (price := self._prices.get(asked.model)) and self._stands_for(asked, model, reported):
            return price.usd(usage)
        if reported is not None:
            return reported
        listing = self._listing(asked, model) or self._listing(asked, asked.model)
        return listing.usd(usage) if listing else None

    def _stands_for(self, asked: Asked, model: str, reported: Decimal | None) -> bool:
        """Whether the user's price for the model asked for holds for `model`, which answered."""
        wanted, answered = self._listing(asked, asked.model), self._listing(asked, model)
        if answered:  # An alias and its snapshot share a listing.
            return wanted is not None and wanted.model is answered.model
        # What was reported is then either a stated cost, or the list price of the model asked for.
        return reported is None or (wanted is not None and not _states_its_cost(asked))

    def _listing(self, asked: Asked, model: str) -> Listing | None:
        key = (asked.provider, asked.fingerprint, model)
        try:
            return self._listings[key]
        except KeyError:
            if len(self._listings) >= _MOST_LISTINGS:
                self._listings = {}
            listing = self._listings[key] = listing_of(*key)
            return listing


def _states_its_cost(asked: Asked) -> bool:
    return _STATES_ITS_COST.search(asked.fingerprint) is not None
