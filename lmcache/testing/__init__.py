"""For tests: a scripted model, the `lm_cache` fixture's type, and the contract of a store."""

from typing import TYPE_CHECKING

from lmcache.support.lazy import lazy_names

if TYPE_CHECKING:
    from lmcache.testing.contract import StoreContract
    from lmcache.testing.fixture import LmCacheFixture
    from lmcache.testing.scripted import ScriptedLm
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "lmcache.testing.contract": "StoreContract",
            "lmcache.testing.fixture": "LmCacheFixture",
            "lmcache.testing.scripted": "ScriptedLm",
        },
    )

__all__ = [
    "LmCacheFixture",
    "ScriptedLm",
    "StoreContract",
]
