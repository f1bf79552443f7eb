"""What of a request's URL and headers is in its key. None of it can change: see specs/http.md.

A name that is wrongly left out gives wrong answers, and one wrongly left in only costs a miss. So
the lists are of names known to be harmless, and all else is keyed and kept as a digest.
"""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl, quote

from lmcache.cache.keys.record import digest
from lmcache.wire.credentials import is_credential_header, is_credential_parameter

CONTROL_PREFIX = "x-lmcache-"

_NOISE_HEADER = re.compile(
    # The connection, and the framing of the body.
    r"connection|proxy-connection|keep-alive|te|trailer|transfer-encoding|upgrade|expect"
    r"|http2-settings|content-length|content-type|accept|accept-charset|accept-encoding"
    r"|cache-control|pragma|priority|date|via|forwarded|x-forwarded-(for|host|port|proto)|x-real-ip"
    # The client, its timeouts and its retries.
    r"|user-agent|x-stainless-.*|x-goog-api-client|x-server-timeout|idempotency-key|amz-sdk-.*"
    r"|x-ms-useragent|origin|referer|http-referer|x-title|dnt|sec-.*"
    r"|anthropic-dangerous-direct-browser-access"
    # Traces.
    r"|traceparent|tracestate|baggage|b3|x-b3-.*|sentry-trace|x-datadog-.*|newrelic|uber-trace-id"
    r"|x-amzn-trace-id|x-cloud-trace-context|langsmith-trace|x-irid"
    r"|(x-)?((ms-)?client-)?request-id|x-correlation-id"
)
_READABLE = frozenset(
    {"anthropic-beta", "anthropic-version", "openai-beta", "accept-language"}
    | {"accept", "content-type"}
    | {"alt", "api-version", "beta"}
)


class Address(NamedTuple):
    """`base` is the URL up to its query, with no login. `query` is in order of names."""

    base: str
    query: tuple[tuple[str, str], ...]
    secrets: tuple[str, ...]

    def shown(self) -> str:
        query = "&".join(
            f"{quote(name, encoding='latin-1')}="
            f"{quote(_shown(name, value), safe=':', encoding='latin-1')}"
            for name, value in self.query
        )
        return f"{self.base}?{query}" if query else self.base


@lru_cache(maxsize=256)
def address_of(scheme: str, host_and_port: bytes, target: bytes) -> Address:
    """From the parts of an httpx2 URL, whose scheme and host are in lower case."""
    host = host_and_port.decode().removesuffix(":443" if scheme == "https" else ":80")
    path, _, query = target.decode("latin-1").partition("?")
    kept, secrets = [], []
    # Latin-1 gives every byte a character of its own, so no two values become one.
    for name, value in parse_qsl(query, keep_blank_values=True, encoding="latin-1"):
        if is_credential_parameter(name):
            secrets.append(value)
        else:
            kept.append((name, value))
    kept.sort(key=lambda pair: pair[0])
    return Address(f"{scheme}://{host}{path}", tuple(kept), tuple(secrets))


def keyed_headers(
    raw: Iterable[tuple[bytes, bytes]], netloc: bytes, ignored: Collection[str]
) -> tuple[dict[str, str], dict[str, bytes]]:
    """The headers that may shape an answer, and apart from them our own `x-lmcache-` ones."""
    keyed: dict[str, str] = {}
    controls: dict[str, bytes] = {}
    for raw_name, raw_value in raw:
        name = _name_unless_left_out(raw_name)
        # A Host other than the URL's own chooses the server behind an ingress.
        if name is None or (name == "host" and raw_value.lower() == netloc.lower()):
            continue
        if name.startswith(CONTROL_PREFIX):
            controls[name] = raw_value
        elif name not in ignored:
            value = raw_value.decode("latin-1").strip(" \t")
            keyed[name] = f"{keyed[name]}, {value}" if name in keyed else value
    if betas := keyed.get("anthropic-beta"):  # Some clients join a set, in a new order each run.
        keyed["anthropic-beta"] = ",".join(sorted({beta.strip() for beta in betas.split(",")}))
    if keyed.get("accept-language") == "*":  # Node's fetch says so when it has no preference.
        del keyed["accept-language"]
    return keyed, controls


def header_in(raw: Iterable[tuple[bytes, bytes]], name: bytes) -> str | None:
    """Not by httpx2's own look-up, which first decodes every header to guess their charset."""
    values = [value for each, value in raw if each.lower() == name]
    return b", ".join(values).decode("latin-1") if values else None


@lru_cache(maxsize=1024)
def _name_unless_left_out(raw_name: bytes) -> str | None:
    name = raw_name.lower().decode("latin-1")
    if name.startswith(CONTROL_PREFIX):
        return name
    return None if _NOISE_HEADER.fullmatch(name) or is_credential_header(name) else name


def shown_headers(keyed: dict[str, str]) -> dict[str, str]:
    return {name: _shown(name, keyed[name]) for name in sorted(keyed)}


def _shown(name: str, value: str) -> str:
    return value if name in _READABLE else digest(value)
