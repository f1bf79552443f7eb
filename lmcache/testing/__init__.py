"""For tests: a scripted model, and the contract that a store must keep."""

from typing import TYPE_CHECKING

from lmcache._lazy import lazy_names

if TYPE_CHECKING:
    from lmcache.testing.contract import StoreContract
    from lmcache.testing.scripted import ScriptedLm
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "lmcache.testing.contract": "StoreContract",
            "lmcache.testing.scripted": "ScriptedLm",
        },
    )

__all__ = [
    "ScriptedLm",
    "StoreContract",
]
