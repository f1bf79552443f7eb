"""What a secret is called and what it looks like: the one list that every part uses."""

import os
import re
from collections.abc import Iterable
from functools import lru_cache

# These are left out of every key, so the lists can never change. They are narrow because a name
# that only looks like a credential may choose the upstream, as a gateway's virtual key does.
_CREDENTIAL = (
    r"(.*[-_])?(authorization|api[-_]?key|(access|auth|security)[-_]token"
    r"|subscription[-_]key|client[-_]secret)"
)
_HEADER = re.compile(
    rf"{_CREDENTIAL}|cookie|helicone-auth|cf-access-client-id|x-amz-(date|content-sha256)"
    r"|openai-(organization|project)|anthropic-(organization|workspace|user-profile)-id"
    r"|x-goog-user-project"
)
_PARAMETER = re.compile(rf"{_CREDENTIAL}|key|token|code|sig|signature|password")

# The rest only hide, so they are broad, and may grow. They read a name in snake case.
_SECRET_NAME = re.compile(
    r"(authorization|secrets?|pass(word|phrase|wd)s?|cookies?|credentials?|jwt|connection_?string"
    r"|(api|access|private|secret|subscription)_?keys?(id)?|(api|access|auth)_?tokens)(_|$)"
    r"|(token|_key|_pwd|_pass|_pat|(^|_)auth)$|_(key|token)_"
)
_HARMLESS_NAME = re.compile(
    r"(^|_)(stop|eos|bos|pad|unk|sep|mask|special|max|page)_token(_|$)"
    r"|(^|_)(cache|idempotency|public|primary|foreign|partition|sort)_key(_|$)"
    r"|_(name|file|path|dir|type|mode|format|url|uri|endpoint|count|limit|size|ttl|env|sock)$"
)
# In a body these are ordinary: a filter's key, a program's code, a model's signed thoughts.
_SECRET_HEADER_OR_PARAMETER = re.compile(r"(^|_)(auth|sig|signature)(_|$)|key$|^code$")
# Mappings in which any value may be a secret, whatever its name.
_HOLDERS = ("headers", "authentication", "credentials", "env")

_STAND_IN_WORDS = frozenset(
    {"no", "not", "none", "never", "required", "needed", "unused", "empty", "anything", "offline"}
    | {"dummy", "fake", "placeholder", "example", "your", "changeme", "redacted"}
)
# What the manuals of vLLM, LiteLLM and text-generation-webui tell their users to send.
_STAND_IN = re.compile(r"token-abc123|sk-(12345?6?7?8?9?0?|(.)\2+)")
_AWS_PART = re.compile(r"(?:Credential|Signature)=([^/,\s]+)")


def is_credential_header(name: str) -> bool:
    return _HEADER.fullmatch(name.lower()) is not None


def is_credential_parameter(name: str) -> bool:
    return _PARAMETER.fullmatch(name.lower()) is not None


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a body's field, a variable or a command's option is named like a secret."""
    words = _snake_case(name)
    return _SECRET_NAME.search(words) is not None and not _HARMLESS_NAME.search(words)


@lru_cache(maxsize=1024)
def is_secret_header_or_parameter(name: str) -> bool:
    return is_secret_name(name) or bool(_SECRET_HEADER_OR_PARAMETER.search(_snake_case(name)))


@lru_cache(maxsize=1024)
def holds_secrets(name: str) -> bool:
    """Whether any value of the mapping under `name` may be a secret."""
    return name.lower().endswith(_HOLDERS)


def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]", "_", name).lower()


def credentials_in(pairs: Iterable[tuple[str, str]]) -> list[str]:
    """The secrets among headers or query parameters, and the parts of those that have parts."""
    found = []
    for name, value in pairs:
        if not is_secret_header_or_parameter(name):
            continue
        found.append(re.sub(r"^[\w-]+ +", "", value))  # Less a word such as Bearer.
        if name.lower() == "cookie":
            found += [each.partition("=")[2] for each in value.split(";")]
        elif name.lower() == "x-amz-credential":
            found.append(value.partition("/")[0])
        elif value.startswith("AWS4-"):
            found += _AWS_PART.findall(value)
    return found


@lru_cache(maxsize=4096)
def is_ordinary(value: str) -> bool:
    """Whether `value` is no secret whatever it is called: a word, a number, a path, a stand-in key.

    Any text may hold such a value by chance, so hiding it would cost answers and protect nothing.
    """
    if len(value) < 8 or _STAND_IN.fullmatch(value):
        return True
    if len(value) < 16 and not (re.search("[0-9]", value) and re.search("[A-Za-z]", value)):
        return True
    words = re.split(r"[-_ .<>]+", value.lower())
    if _STAND_IN_WORDS.intersection(words) and all(map(_is_word, words)):
        return True
    return os.path.isabs(value) and os.path.exists(value)


def _is_word(text: str) -> bool:
    return re.fullmatch("[a-z]{0,12}|[0-9]{1,4}", text) is not None
