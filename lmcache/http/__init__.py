"""The cache under other people's clients. It needs the `proxy` extra."""

from typing import TYPE_CHECKING

from lmcache.support.lazy import lazy_names

if TYPE_CHECKING:
    from lmcache.http.capturing.block import Capture, capture
    from lmcache.http.transport import CachingTransport
else:
    __getattr__, __dir__ = lazy_names(
        __name__,
        {
            "lmcache.http.capturing.block": "Capture capture",
            "lmcache.http.transport": "CachingTransport",
        },
    )

__all__ = ["CachingTransport", "Capture", "capture"]
