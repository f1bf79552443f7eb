"""How an official SDK's client is configured and built."""

import importlib
import inspect
import os
import platform
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from lmcache.lm.errors import LmProviderError
from lmcache.providers.endpoint import Endpoint, headers_from_environment
from lmcache.support.extras import missing_extra
from lmcache.wire.price_list import listing_of

_NO_KEY = "never-sent"


@dataclass(frozen=True)
class Sdk:
    """`name` is the provider's id, the module, the extra and the prefix of its variables."""

    name: str
    client_class: str
    hosted_url: str
    key_variables: tuple[str, ...]
    call_options: dict[str, Any]


@dataclass(frozen=True)
class Client:
    """An SDK client, the options of each call through it, and how to close what we opened."""

    sdk: Any
    options: dict[str, Any]
    close: Callable[[], Awaitable[None]] | None

    async def aclose(self) -> None:
        if self.close:
            await self.close()


class ClientFactory:
    """Settles the endpoint at once, and leaves the SDK and the key until a client is built."""

    def __init__(self, sdk: Sdk, base_url: str | None, api_key: str | None, client: Any) -> None:
        self._sdk = sdk
        self._api_key = api_key
        if client is None:
            prefix = sdk.name.upper()
            if base_url is None:
                base_url = os.environ.get(f"{prefix}_BASE_URL") or sdk.hosted_url
            headers = headers_from_environment(f"{prefix}_CUSTOM_HEADERS")
            self.endpoint = Endpoint.parse(str(base_url), query={}, headers=headers)
        else:
            if not _is_async_client(client, sdk):
                raise TypeError(
                    f"client is a {type(client).__name__}; pass an {sdk.name}.{sdk.client_class}"
                )
            self.endpoint = Endpoint.parse(
                str(client.base_url if base_url is None else base_url),
                query=client.default_query,
                # Only the user's own: the SDK's would change every key at its next release.
                headers=getattr(client, "_custom_headers", client.default_headers),
            )
            client = client.copy()  # Or a later change to it would move the endpoint.
            if base_url is not None:
                client = client.copy(base_url=self.endpoint.url, default_query=self.endpoint.query)
            if api_key:
                client = client.copy(api_key=api_key)
        self._given = client

    def secrets(self) -> list[str]:
        keys = [self._api_key, getattr(self._given, "api_key", None)]
        keys += [os.environ.get(variable) for variable in self._sdk.key_variables]
        return [*self.endpoint.secrets(), *(key for key in keys if isinstance(key, str))]

    def suits_any_loop(self) -> bool:
        """False if the user's client has a pool or a source of tokens that may need their loop."""
        if self._given is None:
            return True
        sources = ("provider", "credentials", "identity")
        has_source = any(each for name, each in vars(self._given).items() if name.endswith(sources))
        return self._has_sdks_pool() and not has_source

    def _has_sdks_pool(self) -> bool:
        """A pool that the SDK made holds no choice of the user's, so each loop can have its own."""
        return type(getattr(self._given, "_client", None)).__name__ == "AsyncHttpxClientWrapper"

    def build(self) -> Client:
        """Blocks, so it is run in a thread."""
        try:
            module = importlib.import_module(self._sdk.name)
        except ImportError:
            raise missing_extra(self._sdk.name, f"a live call to {self._sdk.name}") from None
        listing_of(self._sdk.name, "", "")  # Loads the price list off the event loop.
        if self._sdk.name == "openai":  # Its first request would, under a lock that a fork copies.
            with suppress(Exception):
                platform.platform()
        if self._given is None:
            return self._own_client(module)
        if self._has_sdks_pool():
            pool = module.DefaultAsyncHttpxClient()
            return Client(self._given.copy(http_client=pool), self._sdk.call_options, pool.aclose)
        return Client(self._given, self._sdk.call_options, None)

    def _own_client(self, module: Any) -> Client:
        sdk, endpoint = self._sdk, self.endpoint
        api_key, options = self._api_key or None, sdk.call_options
        if not api_key and not any(map(os.environ.get, sdk.key_variables)):
            if endpoint.public == sdk.hosted_url:
                raise LmProviderError(
                    f"no API key for {endpoint.public}; set {sdk.key_variables[0]} or pass api_key="
                )
            api_key = _NO_KEY  # The SDKs insist on a key, though not on sending it.
            if "authorization" not in map(str.lower, endpoint.headers):
                options = {**options, "headers": {"Authorization": module.omit}}
        client = getattr(module, sdk.client_class)(
            base_url=endpoint.url,
            api_key=api_key,
            default_query=endpoint.query,
            default_headers=endpoint.headers,
            # The SDK's own pool, once collected, closes itself on whatever loop is running.
            http_client=module.DefaultAsyncHttpxClient(),
        )
        return Client(client, options, client.close)


def _is_async_client(client: Any, sdk: Sdk) -> bool:
    """By package, since an SDK's clients for cloud platforms do not derive from its main one."""
    packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
    return sdk.name in packages and inspect.iscoroutinefunction(getattr(client, "post", None))


def fingerprint_of(sdk: Sdk, api: str, endpoint: Endpoint, revision: str, **defaults: int) -> str:
    """Part of every key, so this format never changes. Free text comes last."""
    if not isinstance(revision, str):
        raise TypeError(f'revision is {revision!r}; give text, such as "2"')
    fields = [f"{sdk.name}/{api}", endpoint.identity()]
    fields += [f"{name}={value}" for name, value in defaults.items()]
    return " ".join([*fields, f"revision={revision}"] if revision else fields)
