"""Which headers and query parameters are credentials, and keeping their values out of messages."""

import re
from collections.abc import Iterable
from urllib.parse import quote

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

# This one only hides, so it is broad.
_MAY_BE_SECRET = re.compile(
    r"(^|[-_.])(auth|authorization|cookie|credentials?|jwt|password|secret|sig|signature)($|[-_.])"
    r"|(key|token|secret)$|^code$",
    re.IGNORECASE,
)


def is_credential_header(name: str) -> bool:
    return _HEADER.fullmatch(name.lower()) is not None


def is_credential_parameter(name: str) -> bool:
    return _PARAMETER.fullmatch(name.lower()) is not None


def credentials_in(pairs: Iterable[tuple[str, str]]) -> list[str]:
    values = (value for name, value in pairs if _MAY_BE_SECRET.search(name))
    return [re.sub("^[A-Za-z-]+ +", "", value) for value in values]  # Less a word such as Bearer.


def redact(message: str, secrets: Iterable[str]) -> str:
    spellings = {
        spelling
        for secret in map(str.strip, secrets)
        for spelling in (secret, quote(secret, safe=""), repr(secret)[1:-1])
        if spelling
    }
    for secret in sorted(spellings, key=len, reverse=True):
        # A stand-in key such as "x" must not blot out letters inside words.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        message = re.sub(pattern, "[redacted]", message)
    return message
