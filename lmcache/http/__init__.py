"""The cache under other people's clients. `CachingTransport` needs the `proxy` extra."""

from typing import TYPE_CHECKING

from lmcache.support.lazy import lazy_names

if TYPE_CHECKING:
    from lmcache.http.transport import CachingTransport
else:
    __getattr__, __dir__ = lazy_names(__name__, {"lmcache.http.transport": "CachingTransport"})

__all__ = ["CachingTransport"]
