"""What a Redis URL says. No error here quotes the URL, any part of which may be a password."""

import math
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

DEFAULT_PREFIX = "lmcache:"
DEFAULT_TIMEOUT_SECONDS = 3.0

_USES_TLS = {"redis": False, "valkey": False, "rediss": True, "valkeys": True}
_FORM = "write it as redis://[[user]:password@]host[:port][/db][?prefix=...]"
_PLAIN_OPTIONS = ("prefix", "socket_timeout", "db", "username", "password")
_TLS_OPTIONS = (
    "ssl_ca_certs",
    "ssl_certfile",
    "ssl_keyfile",
    "ssl_password",
    "ssl_cert_reqs",
    "ssl_check_hostname",
)


@dataclass(frozen=True)
class RedisAddress:
    """`str()` names the store to people. `options` are redis-py's, and hold the secrets."""

    host: str
    port: int
    db: int
    prefix: str
    uses_tls: bool
    timeout: float
    options: dict[str, Any] = field(repr=False)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        query = "" if self.prefix == DEFAULT_PREFIX else f"?prefix={quote(self.prefix, safe=':')}"
        return f"{'rediss' if self.uses_tls else 'redis'}://{host}:{self.port}/{self.db}{query}"

    def without_secrets(self, message: str) -> str:
        for name in ("password", "ssl_password"):
            if secret := self.options.get(name):
                message = message.replace(secret, "***")
        return message


def parse_redis_url(url: str, prefix: str | None) -> RedisAddress:
    """`prefix`, if given, comes before the URL's own."""
    parts = _split(url)
    uses_tls = _USES_TLS[parts.scheme]
    options: dict[str, Any] = dict(parse_qsl(parts.query, keep_blank_values=True))
    known = _PLAIN_OPTIONS + (_TLS_OPTIONS if uses_tls else ())
    if options.keys() - set(known):
        tls = "" if uses_tls else ", and with rediss:// the ssl_ ones"
        raise ValueError(f"the Redis URL has an unknown option; it takes {', '.join(known)}{tls}")
    for name, value in (("username", parts.username), ("password", parts.password)):
        if value:
            options[name] = unquote(value)
    if "ssl_check_hostname" in options:
        options["ssl_check_hostname"] = _choice(options, "ssl_check_hostname", "true", "false")
    if "ssl_cert_reqs" in options:
        is_required = _choice(options, "ssl_cert_reqs", "required", "none")
        options["ssl_cert_reqs"] = "required" if is_required else "none"

    db = options.pop("db", parts.path.strip("/") or "0")
    if not db.isdecimal():
        raise ValueError(f"the Redis URL's database is not a number; {_FORM}")
    prefix_in_url = options.pop("prefix", DEFAULT_PREFIX)
    return RedisAddress(
        host=parts.hostname or "localhost",
        port=parts.port or 6379,
        db=int(db),
        prefix=_checked_prefix(prefix_in_url if prefix is None else prefix),
        uses_tls=uses_tls,
        timeout=_seconds(options.pop("socket_timeout", DEFAULT_TIMEOUT_SECONDS)),
        options=options,
    )


def _split(url: str) -> SplitResult:
    if not isinstance(url, str):
        raise ValueError(f"the Redis URL is a {type(url).__name__}; give it as text")
    try:
        parts = urlsplit(url.strip())
        is_readable = parts.port != 0 and not parts.fragment and "@" not in parts.path + parts.query
    except ValueError:
        is_readable = False
    if not is_readable:
        raise ValueError(
            f"the Redis URL cannot be read; {_FORM}, with any of / ? # @ [ ] in the password "
            "or the prefix percent-encoded"
        )
    if parts.scheme not in _USES_TLS or "://" not in url:
        raise ValueError(f"this is not a Redis URL; {_FORM}, or with rediss:// for TLS")
    return parts


def _choice(options: dict[str, Any], name: str, yes: str, no: str) -> bool:
    answer: str = options[name].lower().removeprefix("cert_")
    if answer not in (yes, no):
        raise ValueError(f"the Redis URL's {name} must be {yes} or {no}")
    return answer == yes


def _seconds(given: str | float) -> float:
    try:
        seconds = float(given)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 3600:
        raise ValueError("the Redis URL's socket_timeout must be seconds, above 0 and up to 3600")
    return seconds


def _checked_prefix(prefix: object) -> str:
    # In a cluster, the first braces in a name choose its node.
    if not (isinstance(prefix, str) and prefix.isprintable()) or {"{", "}"} & set(prefix):
        raise ValueError(f'prefix is {prefix!r}; give text without braces, such as "myapp:"')
    return prefix
