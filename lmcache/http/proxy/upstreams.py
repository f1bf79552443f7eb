"""The servers that a proxy may forward to, by name."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

import httpx2

BUILT_IN = {
    "openai": "https://api.openai.com",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
}


def parse_upstreams(pairs: Iterable[str]) -> dict[str, httpx2.URL]:
    """The built-in upstreams and those given as NAME=URL, which may replace them."""
    given: dict[str, httpx2.URL] = {}
    for pair in pairs:
        name, equals, url = pair.partition("=")
        if not (equals and re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", name)):
            raise ValueError(
                "an upstream is NAME=URL, with a name of letters, digits and dashes, "
                "such as local=http://localhost:8000"
            )
        if name in given:
            raise ValueError(f"upstream {name} is given twice; give each a name of its own")
        given[name] = parse_url(url, f"upstream {name}")
    return {name: httpx2.URL(url) for name, url in BUILT_IN.items()} | given


def parse_url(text: str, source: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text.strip())
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 2**16:
            return url
    except (httpx2.InvalidURL, ValueError):
        pass
    # The value is not shown: in a malformed URL there is no telling what is a secret.
    raise ValueError(
        f"{source} is not an http or https URL; give one such as http://localhost:8000"
    )


def shown(url: httpx2.URL) -> str:
    """With no login and no query, either of which may be a secret."""
    return f"{url.scheme}://{url.netloc.decode()}{path_of(url)}"


def path_of(url: httpx2.URL) -> str:
    return url.raw_path.decode().partition("?")[0].rstrip("/")


def joined(upstream: httpx2.URL, path: str, query: bytes) -> httpx2.URL:
    """Raises ValueError for a path that is malformed, or would leave the upstream's own."""
    if {".", ".."} & set(re.split(r"[/\\]", unquote(path))):
        raise ValueError("the path has a . or .. segment")
    queries = b"&".join(filter(None, (upstream.query, query)))
    target = (path_of(upstream) + path or "/").encode() + (b"?" + queries if queries else b"")
    try:
        return upstream.copy_with(raw_path=target, fragment=None)
    except httpx2.InvalidURL:
        raise ValueError("the path or query is malformed") from None
