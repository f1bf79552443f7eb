"""Adapters for providers' APIs, and prices. Importing this loads no SDK."""

from lmcache.providers.anthropic_lm import AnthropicLm
from lmcache.providers.function import FunctionLm
from lmcache.providers.openai_lm import OpenAiLm
from lmcache.wire.prices import Price

__all__ = ["AnthropicLm", "FunctionLm", "OpenAiLm", "Price"]
