"""The last guard of an offline run: a model host cannot be looked up, by whatever library."""

from __future__ import annotations

from functools import wraps

from . import patches

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .calls import Hooks


def hooks(socket: Any) -> Hooks:
    original = socket.getaddrinfo

    @wraps(original)
    def getaddrinfo(host: Any, port: Any, *more: Any, **options: Any) -> Any:
        address = f"{host.decode('latin-1') if isinstance(host, bytes) else host}:{port}"
        if any(cache.refuses_connection(address) for cache in patches.caches):
            raise socket.gaierror(socket.EAI_FAIL, "lmcache: the policy is cache-only")
        return original(host, port, *more, **options)

    return [(socket, "getaddrinfo", getaddrinfo)]
