"""The variables by which `lmcache run` hooks a program, or else points it at its proxy."""

import json
import re
import sys
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import httpx2

from lmcache.http import capturing
from lmcache.http.capturing.hooks.environment import ADDED, RUN, SET, WAS, with_added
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
_ANTHROPIC = _PROVIDERS[1]
_STAND_IN_KEY = "lmcache-offline"


class Redirection:
    """The base URLs for programs that cannot be hooked.

    Each variable keeps its path, by which some clients decide what to add to it. `chosen_elsewhere`
    says, by variable, which file names a server that the variable would override.
    """

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.upstreams: dict[str, httpx2.URL] = {}
        self.aliases: dict[str, str] = {}
        self._paths: dict[str, str] = {}
        self._environment = environment
        self.chosen_elsewhere = _chosen_elsewhere(environment)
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
        # Most clients add /v1/messages to these, but DSPy and Vercel's add /messages.
        for variable in _ANTHROPIC.endings:
            path = self._paths[variable]
            if not environment.get(variable, "").strip() and not path.endswith("/v1"):
                self.aliases[f"{path}/messages"] = f"{path}/v1/messages"

    def _add(self, variable: str, url: httpx2.URL, path: str) -> None:
        name = variable.lower()
        self.upstreams[name] = url.copy_with(path="")
        self._paths[variable] = f"/{name}{path}"

    def variables(self, proxy_url: str, *, is_offline: bool) -> dict[str, str]:
        # A prompt that is meant for a private server must not go to the hosted API instead.
        left_unset = () if is_offline else self.chosen_elsewhere
        return {
            name: proxy_url + path for name, path in self._paths.items() if name not in left_unset
        }

    def stand_in_keys(self) -> dict[str, str]:
        """For an offline run: the SDKs refuse to start without a key."""
        return {
            provider.keys[0]: _STAND_IN_KEY
            for provider in _PROVIDERS
            if not any(self._environment.get(key) for key in provider.keys)
            # With a key the SDK would ignore the profile, and ask another server another way.
            and not (provider is _ANTHROPIC and _anthropic_profiles(self._environment))
        }


def hooking(given: Mapping[str, str], urls: Mapping[str, str], description: str) -> dict[str, str]:
    """The command's environment, which tells a hooked process how to get back to `given`."""
    folder = Path(capturing.__file__).parent
    node_hook = json.dumps(str(folder / "node/hook.cjs"), ensure_ascii=False)
    added = {
        "PYTHONPATH": str(folder / "startup"),
        "NODE_OPTIONS": f"--require {node_hook}",
    }
    replaced = dict(urls)
    proxies = urllib.request.getproxies()  # On macOS and Windows they may be the system's.
    if proxies.keys() & {"http", "all"} and proxies.get("no") != "*":
        # A web proxy cannot reach our loopback, and has no business reading prompts.
        spellings = [name for name in ("no_proxy", "NO_PROXY") if given.get(name)]
        added |= dict.fromkeys(spellings or ("no_proxy", "NO_PROXY"), "127.0.0.1")
        if not any(name.lower().endswith("_proxy") and given[name] for name in given):
            # Python stops asking the system once any such variable is set.
            replaced |= {
                f"{each}_proxy": proxies[each] for each in proxies.keys() & {"http", "https"}
            }
    environment = {**given, **replaced, RUN: description}
    environment |= {SET + name: value for name, value in replaced.items()}
    environment |= {WAS + name: given[name] for name in replaced if name in given}
    environment |= {ADDED + name: v for name, v in added.items() if v not in given.get(name, "")}
    return with_added(environment, added)


def _chosen_elsewhere(environment: Mapping[str, str]) -> dict[str, str]:
    try:
        text = Path(".env").read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        text = ""
    assigned = set(re.findall(r"(?m)^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*\S", text))
    chosen: dict[str, str] = {}
    for provider in _PROVIDERS:
        unset = [name for name in provider.endings if not environment.get(name, "").strip()]
        if assigned.intersection(unset):
            chosen |= dict.fromkeys(unset, ".env")
        elif provider is _ANTHROPIC and "ANTHROPIC_BASE_URL" in unset:
            for profile in _anthropic_profiles(environment):
                with suppress(OSError, ValueError, AttributeError):
                    if json.loads(profile.read_bytes()).get("base_url"):
                        chosen |= dict.fromkeys(unset, str(profile))
    return chosen


def _anthropic_profiles(environment: Mapping[str, str]) -> list[Path]:
    """All of them, since a program may choose one in its code."""
    if sys.platform == "win32":
        default = Path(environment.get("APPDATA", ""), "Anthropic")
    else:
        default = Path(environment.get("HOME", ""), ".config", "anthropic")
    try:
        return list(Path(environment.get("ANTHROPIC_CONFIG_DIR") or default).glob("configs/*.json"))
    except OSError:
        return []
