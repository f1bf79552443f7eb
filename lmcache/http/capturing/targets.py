"""Which requests are caught: calls of the APIs in `wire/`, and all that goes to a model host."""

import re
from collections.abc import Iterable, Mapping

import httpx2

from lmcache.http.capturing.hooks.targets import Targets
from lmcache.wire.apis import APIS
from lmcache.wire.apis.named_paths import NamedPaths
from lmcache.wire.hosts import MODEL_HOSTS

_BASE_URLS = """
    OPENAI_BASE_URL OPENAI_API_BASE AZURE_OPENAI_ENDPOINT ANTHROPIC_BASE_URL ANTHROPIC_API_URL
    ANTHROPIC_API_BASE GOOGLE_GEMINI_BASE_URL GEMINI_API_BASE AWS_ENDPOINT_URL_BEDROCK_RUNTIME
""".split()  # noqa: SIM905


def targets_in(environment: Mapping[str, str], cache_paths: NamedPaths) -> Targets:
    """What lies under a base URL that the environment names is a model host too."""
    endings = _any(re.escape(ending) for api in APIS for ending in api.endings)
    named = filter(None, (_base(environment.get(name, "")) for name in _BASE_URLS))
    hosts = _any([MODEL_HOSTS, *named])
    calls = _any([f"(POST|GET) .*{endings}", *(f"POST {each}" for each in cache_paths.patterns)])
    return Targets(calls=f"^{calls}$", hosts=f"^[A-Z]+ {hosts}")


def _base(text: str) -> str | None:
    try:
        url = httpx2.URL(text.strip())
    except httpx2.InvalidURL:
        return None
    path = url.raw_path.decode().partition("?")[0].rstrip("/")
    return re.escape(f"{url.scheme}://{url.netloc.decode()}{path}") + "(/|$)" if url.host else None


def _any(patterns: Iterable[str]) -> str:
    return f"({'|'.join(dict.fromkeys(patterns))})"
