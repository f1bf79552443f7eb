import sys
from decimal import Decimal

import pytest
from pydantic import ValidationError

from lmcache.lm.response import TokenUsage
from lmcache.providers import Price
from lmcache.wire.prices import ModelAt, Pricer

USAGE = TokenUsage(
    input_tokens=1000, cached_input_tokens=300, cache_write_tokens=200, output_tokens=100
)


def listed_usd(provider, model, usage):
    return Pricer(None).quote(ModelAt(provider, "", model), usage)


def test_each_kind_of_token_is_charged_once_at_its_own_price():
    price = Price(input=3, output=15, cached_input=0.3, cache_write="3.75")
    assert price.usd(USAGE) == Decimal("0.00384")


def test_cached_tokens_cost_the_input_price_unless_given_even_as_free():
    assert Price(input=1, output=0).usd(USAGE) == Decimal("0.001")
    assert Price(input=1, output=0, cached_input=0, cache_write=0).usd(USAGE) == Decimal("0.0005")


@pytest.mark.parametrize("bad", [-1, float("nan"), float("inf"), "cheap"])
@pytest.mark.parametrize("field", Price.model_fields)
def test_a_price_is_a_finite_number_from_zero_up(field, bad):
    with pytest.raises(ValidationError, match=field):
        Price(**{"input": 1, "output": 1, field: bad})


def test_a_listed_price_counts_cache_reads_and_writes():
    assert listed_usd("anthropic", "claude-sonnet-4-5-20250929", USAGE) == Decimal("0.00384")


@pytest.mark.parametrize("model", ["gpt-4o", "gpt-5-chat-latest", "ft:gpt-4o-2024-08-06:acme::a1"])
def test_a_listed_model_has_a_price_even_for_no_tokens(model):
    assert listed_usd("openai", model, TokenUsage()) == 0


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("openai", "smol"),
        ("openai", "gpt-oss-20b"),
        ("openai", "llama-moderation-8b"),
        ("anthropic", "claude-3-haiku-distill-qwen"),
        ("not-openai", "gpt-4o"),
        ("function", "gpt-4o"),
        ("", "gpt-4o"),
        ("openai", "\ud800"),
    ],
)
def test_a_lookalike_is_not_priced_as_a_hosted_model(provider, model):
    assert listed_usd(provider, model, USAGE) is None


@pytest.mark.parametrize(
    ("provider", "url"),
    [
        ("aws", "https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse"),
        ("aws", "https://gateway.example.com/model/m/converse"),
        ("openai", "https://bedrock-runtime-fips.us-east-1.amazonaws.com/openai/v1"),
        ("openai", "https://vpce-0a1.bedrock-runtime.us-east-1.vpce.amazonaws.com/openai/v1"),
        ("anthropic", "https://bedrock-mantle.us-east-1.api.aws/anthropic"),
    ],
)
def test_bedrock_has_its_regional_and_global_prices_at_any_of_its_hosts(provider, url):
    def usd(region):
        asked = ModelAt(provider, url, f"{region}.anthropic.claude-sonnet-4-5-20250929-v1:0")
        return Pricer(None).quote(asked, TokenUsage(input_tokens=1000))

    assert [usd("us"), usd("global")] == [Decimal("0.0033"), Decimal("0.003")]


def test_counts_that_do_not_add_up_are_still_priced():
    odd = TokenUsage(input_tokens=1, cached_input_tokens=1000)
    assert Price(input=1, output=1).usd(odd) == Decimal("0.001")
    assert listed_usd("openai", "gpt-4o", odd) == Decimal("0.00125")


def test_without_genai_prices_no_price_is_known(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices.data_snapshot", None)
    assert listed_usd("openai", "gpt-4o", USAGE) is None
