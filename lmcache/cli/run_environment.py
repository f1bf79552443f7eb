"""The variables by which `lmcache run` points a program's clients at its proxy."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import httpx2

from lmcache.http.proxy.upstreams import BUILT_IN, parse_url, path_of


class _Provider(NamedTuple):
    default: str
    endings: Mapping[str, str]  # By variable: what its readers expect after the provider's base.
    keys: tuple[str, ...]
    past_the_base: str = ""  # A pattern for what users' own values of `*_API_BASE` may end in.


_PROVIDERS = (
    _Provider(
        f"{BUILT_IN['openai']}/v1",
        {"OPENAI_BASE_URL": "", "OPENAI_API_BASE": ""},
        ("OPENAI_API_KEY",),
    ),
    _Provider(
        BUILT_IN["anthropic"],
        {"ANTHROPIC_BASE_URL": "", "ANTHROPIC_API_URL": "", "ANTHROPIC_API_BASE": ""},
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "/v1(/messages)?",
    ),
    _Provider(
        BUILT_IN["gemini"],
        {"GOOGLE_GEMINI_BASE_URL": "", "GEMINI_API_BASE": "/v1beta"},
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "/v1(alpha|beta)?",
    ),
)
_DISPUTED = "ANTHROPIC_API_BASE"
_STAND_IN_KEY = "lmcache-offline"


class Redirection:
    """Each variable keeps its path, by which some clients decide what to add to it."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.upstreams: dict[str, httpx2.URL] = {}
        self.aliases: dict[str, str] = {}
        self._paths: dict[str, str] = {}
        self._environment = environment
        for provider in _PROVIDERS:
            given = {
                variable: parse_url(environment[variable], variable)
                for variable in provider.endings
                if environment.get(variable, "").strip()
            }
            # The unset ones follow one that is set: a client may prefer them, and must not be
            # sent to the hosted API with a prompt that was meant for a private server.
            first, url = next(iter(given.items()), ("", httpx2.URL(provider.default)))
            base = path_of(url)
            if first.endswith("_API_BASE"):
                base = re.sub(f"{provider.past_the_base}$", "", base)
            for variable, ending in provider.endings.items():
                if variable in given:
                    self._add(variable, given[variable], path_of(given[variable]))
                else:
                    self._add(variable, url, base + ending)
        # To this one LiteLLM adds /v1/messages and DSPy /messages, so no value suits both.
        path = self._paths[_DISPUTED]
        if not environment.get(_DISPUTED, "").strip() and not path.endswith("/v1"):
            self.aliases[f"{path}/messages"] = f"{path}/v1/messages"

    def _add(self, variable: str, url: httpx2.URL, path: str) -> None:
        name = variable.lower()
        self.upstreams[name] = url.copy_with(path="")
        self._paths[variable] = f"/{name}{path}"

    def variables(self, proxy_url: str, *, is_offline: bool) -> dict[str, str]:
        """What to add to the environment."""
        added = {variable: proxy_url + path for variable, path in self._paths.items()}
        if is_offline:  # The SDKs refuse to start without a key.
            for provider in _PROVIDERS:
                if not any(self._environment.get(key) for key in provider.keys):
                    added[provider.keys[0]] = _STAND_IN_KEY
        return added | self._around_web_proxy()

    def overridden_in(self, dotenv: Path) -> list[str]:
        """Base URLs that a program would have loaded from there, had we not set them first."""
        try:
            text = dotenv.read_text(encoding="utf-8-sig", errors="replace")
        except OSError:
            return []
        assigned = re.findall(r"(?m)^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*\S", text)
        return [name for name in self._paths if name in assigned and name not in self._environment]

    def _around_web_proxy(self) -> dict[str, str]:
        """A company's HTTP_PROXY cannot reach our loopback, and has no business reading prompts."""
        environment = self._environment
        if not any(name.lower() in ("http_proxy", "all_proxy") for name in environment):
            return {}
        listed = environment.get("no_proxy") or environment.get("NO_PROXY")
        if listed == "*":
            return {}
        hosts = f"{listed},127.0.0.1" if listed else "127.0.0.1"
        return {"no_proxy": hosts, "NO_PROXY": hosts}
