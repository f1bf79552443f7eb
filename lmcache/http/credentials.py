"""An HTTP request's own credentials, which are not stored even if a prompt or answer has them."""

import httpx2

from lmcache.cache.keys.record import Record
from lmcache.cache.keys.redaction import credentials_in_options
from lmcache.wire.credentials import credentials_in, is_credential_header, is_ordinary
from lmcache.wire.secrets import secret_values


def secrets_of(request: httpx2.Request, body: Record, model: str) -> list[str]:
    """Those of its headers, its URL and its options, and those that the process knows."""
    named = [*request.headers.multi_items(), *request.url.params.multi_items()]
    login = request.url.password or request.url.username
    return secret_values(*credentials_in(named), login, *credentials_in_options(body), model=model)


def accounts_of(request: httpx2.Request) -> list[str]:
    """Its organisation, project and the like. They open nothing, so an answer may name them."""
    values = (value for name, value in request.headers.multi_items() if is_credential_header(name))
    return [value for value in values if " " not in value and not is_ordinary(value)]
