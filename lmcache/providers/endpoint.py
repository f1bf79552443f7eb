"""Where an adapter's calls go, split into what shapes answers and what is secret."""

import base64
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from blake3 import blake3

from lmcache.wire.credentials import (
    credentials_in,
    is_credential_header,
    is_credential_parameter,
)

# These rules are part of every key. Changing how a name is treated orphans stored answers.
_NOISE_HEADER = re.compile(
    r"x-stainless-.*|accept|content-type|user-agent|traceparent|tracestate|baggage|x-request-id"
    r"|http-referer|x-title"
)
_PUBLIC = {"api-version", "anthropic-beta", "anthropic-version", "openai-beta"}
_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Endpoint:
    """`public` is the normalised URL with no credentials and no query: safe to show."""

    public: str
    url: str = field(repr=False)
    query: Mapping[str, str] = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)

    @classmethod
    def parse(
        cls, url: str, *, query: Mapping[str, object], headers: Mapping[str, object]
    ) -> "Endpoint":
        public = _normalised(url)
        if public is None:
            # The value is not shown: in a malformed URL there is no telling what is a secret.
            raise ValueError(
                "the base URL is malformed; give one with its scheme and host, "
                'such as "http://localhost:8000/v1"'
            )
        parts = urlsplit(url.strip())
        return cls(
            public=public,
            # The SDKs append the API's path to a query too, so the query travels apart.
            url=parts._replace(path=parts.path.rstrip("/"), query="", fragment="").geturl(),
            query={
                **dict(parse_qsl(parts.query, keep_blank_values=True)),
                **{name: str(value) for name, value in query.items()},
            },
            headers={name: value for name, value in headers.items() if isinstance(value, str)},
        )

    @property
    def host(self) -> str:
        return urlsplit(self.public).hostname or ""

    def identity(self) -> str:
        """The URL, query and headers, as far as they can change an answer."""
        headers = [
            (name.lower(), value)
            for name, value in self.headers.items()
            if not (_NOISE_HEADER.fullmatch(name.lower()) or is_credential_header(name))
        ]
        parameters = [pair for pair in self.query.items() if not is_credential_parameter(pair[0])]
        query = "&".join(_shown(parameters))
        url = f"{self.public}?{query}" if query else self.public
        return " ".join([url, *(f"header:{pair}" for pair in _shown(headers))])

    def secrets(self) -> list[str]:
        parts = urlsplit(self.url)
        login = parts.password or parts.username or ""
        found = [
            login,
            unquote(login),
            *credentials_in([*self.query.items(), *self.headers.items()]),
        ]
        if login:
            basic = unquote(f"{parts.username}:{parts.password or ''}")
            found.append(base64.b64encode(basic.encode()).decode())
        return found


def _normalised(url: str) -> str | None:
    try:
        parts = urlsplit(url.strip())
        host, port = parts.hostname, parts.port
    except ValueError:
        return None
    if parts.scheme not in _DEFAULT_PORTS or not host:
        return None
    host = f"[{host}]" if ":" in host else host
    suffix = "" if port in (None, _DEFAULT_PORTS[parts.scheme]) else f":{port}"
    return f"{parts.scheme}://{host}{suffix}{quote(parts.path.rstrip('/'), safe='/%:@')}"


def _shown(pairs: Iterable[tuple[str, str]]) -> list[str]:
    """An unknown name may pick a model or may hold a secret, so it counts by its digest."""
    return sorted(
        f"{quote(name)}={quote(value, safe=',') if name in _PUBLIC else _digest(value)}"
        for name, value in pairs
    )


def _digest(value: str) -> str:
    return f"#{blake3(value.encode(errors='surrogatepass')).hexdigest(8)}"


def headers_from_environment(variable: str) -> dict[str, str]:
    """The headers that an SDK adds from a variable of "Name: value" lines."""
    lines = (line.partition(":") for line in os.environ.get(variable, "").split("\n"))
    return {name.strip(): value.strip() for name, colon, value in lines if colon}
