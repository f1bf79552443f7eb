"""Adapters for providers' APIs, and prices. Importing this loads no SDK."""

from lmcache.providers.function import FunctionLm
from lmcache.providers.prices import Price

__all__ = ["FunctionLm", "Price"]
