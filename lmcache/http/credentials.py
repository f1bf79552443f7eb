"""A request's own credentials, which must not be stored even where a prompt or answer has them."""

import json
from collections.abc import Collection
from typing import Any

import httpx2

from lmcache.cache.keys.record import digest
from lmcache.http.envelope import Address
from lmcache.wire.credentials import credentials_in, is_credential_header
from lmcache.wire.fields import Json, as_object, as_objects

# Shorter keys are stand-ins such as "EMPTY" or "YOUR_API_KEY", which any text may well contain.
_SHORTEST = 16


def credentials_of(request: httpx2.Request, address: Address, body: Json) -> list[str]:
    """Each as it is and as JSON spells it, the longest first."""
    headers = request.headers.multi_items()
    named = list(headers)
    for server in as_objects(body.get("tools")) + as_objects(body.get("mcp_servers")):
        fields = [*server.items(), *as_object(server.get("headers")).items()]
        named += [(name, value) for name, value in fields if isinstance(value, str)]
    accounts = [value for name, value in headers if is_credential_header(name)]
    cookies = [each.partition("=")[2] for each in dict(headers).get("cookie", "").split(";")]
    in_url = [*address.secrets, request.url.password]
    spellings: set[str] = set()
    for secret in {*credentials_in(named), *accounts, *cookies, *in_url}:
        if len(secret) >= _SHORTEST:
            in_json = json.dumps(secret)[1:-1]
            spellings |= {secret, in_json, in_json.replace("/", "\\/")}
    return sorted(spellings, key=lambda each: (-len(each), each))


def hidden(value: Any, credentials: Collection[str]) -> Any:
    """JSON data, with a digest in place of each of `credentials` within its texts."""
    if isinstance(value, str):
        for each in credentials:
            if each in value:
                value = value.replace(each, digest(each))
        return value
    if isinstance(value, list):
        return [hidden(item, credentials) for item in value]
    if isinstance(value, dict):
        return {name: hidden(item, credentials) for name, item in value.items()}
    return value
