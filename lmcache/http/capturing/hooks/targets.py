"""Tells from a request's method and URL how much of it the cache wants to see."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from .calls import BODY, HEAD, NOTHING

_PARTS = re.compile(r"(https?://)(?:[^/?#]*@)?([^/?#]*)([^?#]*)", re.IGNORECASE)


class Targets(NamedTuple):
    """Two patterns, which Python and JavaScript read alike, for "METHOD scheme://host/path".

    `calls` finds what may be a call that is cached, and `hosts` any other request to a model host.
    """

    calls: str
    hosts: str

    def wants(self, method: str, url: str) -> int:
        return _wanted(self, method, url)

    def is_model_host(self, url: str) -> bool:
        return bool(re.search(self.hosts, _line("GET", url)))

    def is_model_address(self, address: str) -> bool:
        return any(self.is_model_host(f"{scheme}://{address}/") for scheme in ("https", "http"))


@lru_cache(maxsize=256)
def _wanted(targets: Targets, method: str, url: str) -> int:
    line = _line(method, url)
    if re.search(targets.calls, line):
        return BODY
    return HEAD if re.search(targets.hosts, line) else NOTHING


def _line(method: str, url: str) -> str:
    parts = _PARTS.match(re.sub("^ws", "http", url))
    if not parts:
        return ""
    scheme, host = parts[1].lower(), parts[2].lower()
    host = re.sub(":443$" if scheme == "https://" else ":80$", "", host)
    return f"{method.upper()} {scheme}{host}{parts[3] or '/'}"
