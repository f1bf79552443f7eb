"""The secrets that this process knows, and keeping them out of text."""

import json
import os
import re
import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from urllib.parse import quote, unquote

from lmcache.wire.credentials import is_ordinary, is_secret_header_or_parameter, is_secret_name

StandIn = Callable[[str], str]

_URL_PASSWORD = re.compile(r"(://[^/\s:@\"']*:)([^/\s\"']+)(?=@)")
_PARAMETER = re.compile(r"([?&;]([\w.-]+)=)([^&#\s\"'<>\\]+)")
_URL_VARIABLES = ("URL", "URI", "DSN", "PROXY", "STORE")

# In a command: `name=value`, `Name: Bearer value` and `"name": "value"`; then `--name value`.
_ASSIGNED = re.compile(r"(?<![\w.-])([\w.-]++)[\"']?(?:=|: *(?!//))")
_OPTION = re.compile(r"(?<![\w-])--?(\w[\w-]*+) +(?!-)")
_VALUE = re.compile(r"""(?i:(?:bearer|basic|token) +)?("[^"]*"|'[^']*'|[^\s"',&}]+)""")
_LOGIN = re.compile(r"((?:^|\s)(?:-u|--user)[ =][^\s:]*:|://(?=[\w-]{16,}@))[^\s@]+")
_KEY_SHAPE = re.compile(r"(?<![\w-])(sk-|gsk_|xai-|hf_|ghp_|AIza|AKIA|ASIA)[\w-]{16,}")

_of_adapters: dict[int, tuple[str, ...]] = {}


def remember_secrets(owner: object, secrets: Iterable[str]) -> None:
    """Adds to `secret_values` while `owner` lives, so that no wrapper around it hides its key."""
    _of_adapters[id(owner)] = tuple(secrets)
    weakref.finalize(owner, _of_adapters.pop, id(owner), None)


def secret_values(*more: str, model: str = "") -> list[str]:
    """The values of variables that are named like a secret, the adapters' keys, and `more`.

    Ordinary values, such as `true` or a stand-in key, are left out. So is the name of `model`,
    which every reply has, and a variable such as MODEL_KEY may have too.
    """
    found = set(more).union(*list(_of_adapters.values()))
    for name in _telling_variables(tuple(os.environ)):
        if is_secret_name(name):
            found.add(os.environ.get(name, ""))
        else:
            for _, password in _URL_PASSWORD.findall(os.environ.get(name, "")):
                found |= {password, unquote(password)}
    return [value for value in map(str.strip, found) if not (is_ordinary(value) or value in model)]


@lru_cache(maxsize=4)
def _telling_variables(names: tuple[str, ...]) -> list[str]:
    """Every miss asks, and the names seldom change."""
    return [name for name in names if is_secret_name(name) or name.upper().endswith(_URL_VARIABLES)]


def spellings_of(secrets: Iterable[str]) -> list[str]:
    """Each as it is, and as JSON, a URL and Python write it. The longest come first."""
    spellings = {spelling for secret in secrets for spelling in _spellings(secret.strip())}
    return sorted(spellings - {""}, key=lambda each: (-len(each), each))


@lru_cache(maxsize=4096)
def _spellings(secret: str) -> frozenset[str]:
    in_json = json.dumps(secret)[1:-1]
    in_arguments = json.dumps(in_json)[1:-1]  # A tool's arguments are JSON within JSON.
    in_url = quote(secret, safe="", errors="surrogatepass")
    return frozenset(
        {secret, in_json, in_json.replace("/", "\\/"), in_arguments, in_url, repr(secret)[1:-1]}
    )


def _redacted(secret: str) -> str:
    return "[redacted]"


def hide_values(text: str, spellings: Sequence[str], stand_in: StandIn = _redacted) -> str:
    for each in spellings:
        if each not in text:
            continue
        if len(each) >= 8:
            text = text.replace(each, stand_in(each))
        else:  # A stand-in key such as "x" must not blot out letters inside words.
            text = re.sub(rf"(?<!\w){re.escape(each)}(?!\w)", stand_in(each), text)
    return text


def hide_in_urls(text: str, stand_in: StandIn = _redacted) -> str:
    """Hides the password, and any key or signature in the query, of each URL in `text`."""

    def parameter(found: re.Match[str]) -> str:
        is_secret = found[2] != "code" and is_secret_header_or_parameter(found[2])
        return found[1] + stand_in(found[3]) if is_secret else found[0]

    if "://" not in text:
        return text
    text = _URL_PASSWORD.sub(lambda found: found[1] + stand_in(found[2]), text)
    return _PARAMETER.sub(parameter, text)


def hide_key_shapes(text: str) -> str:
    """Hides what opens as the keys of well-known providers do, though the process knows no such."""
    return _KEY_SHAPE.sub(lambda found: _redacted(found[0]), text)


def scrub(message: str, secrets: Iterable[str] = ()) -> str:
    """An error or a log line, fit to be shown: without `secrets`, or any that the process knows."""
    return hide_in_urls(hide_values(message, spellings_of([*secrets, *secret_values()])))


def scrub_command(arguments: Sequence[str]) -> list[str]:
    """A command line, fit to be recorded. An argument may itself be a command, as after `sh -c`."""
    scrubbed = []
    for before, argument in zip(["", *arguments], arguments, strict=False):
        option = re.fullmatch(r"--?(\w[\w-]*)", before)
        if option and _is_secret_option(option[1]) and not argument.startswith("--"):
            scrubbed.append(_redacted(argument))
        elif before in ("-u", "--user") and re.fullmatch(r"[^\s:/]+:[^/:].*", argument):
            scrubbed.append(f"{argument.partition(':')[0]}:{_redacted(argument)}")
        else:
            text = _hide_named(_OPTION, _hide_named(_ASSIGNED, scrub(argument)))
            text = _LOGIN.sub(lambda found: found[1] + _redacted(found[0]), text)
            scrubbed.append(hide_key_shapes(text))
    return scrubbed


def _is_secret_option(name: str) -> bool:
    return name.lstrip("-") == "key" or (is_secret_name(name) and not name.startswith("no-"))


def _hide_named(names: re.Pattern[str], text: str) -> str:
    pieces, done = [], 0
    for name in names.finditer(text):
        if name.start() < done or not _is_secret_option(name[1]):
            continue
        if value := _VALUE.match(text, name.end()):
            pieces += [text[done : value.start(1)], _redacted(value[1])]
            done = value.end()
    return "".join(pieces) + text[done:]
