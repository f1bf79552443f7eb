"""Keeps secrets out of an entry: digests in its request, and a check of its answer."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from lmcache.cache.keys.record import Record, digest, turns_field
from lmcache.wire.credentials import credentials_in, holds_secrets, is_secret_name
from lmcache.wire.secrets import StandIn, hide_in_urls, hide_values, spellings_of

_URL_LOGIN = re.compile(r"^(https?://)([^/?#:\s]+)(?=@)")
_URL_QUERY = re.compile(r"^(https?://[^?#]*\?)(.+)")
_SCHEMAS = ("properties", "$defs", "definitions")  # Whose names hold no values.
# A field such as `ticket_key` is only named like a credential, and an answer may well repeat it.
_SHORTEST_IN_A_BODY = 16


def redact(value: Any, secrets: Collection[str] = (), stand_in: StandIn = digest) -> Any:
    """JSON data, with a digest for each of `secrets` and for whatever is named like a secret."""
    return _redacted(value, "", spellings_of(secrets), stand_in)


def _redacted(value: Any, name: str, spellings: list[str], stand_in: StandIn) -> Any:
    if isinstance(value, str):
        if is_secret_name(name):
            return stand_in(value)
        if "/" in value and "://" in value:  # One character is found many times faster.
            value = _without_url_secrets(value, name, stand_in)
        return hide_values(value, spellings, stand_in) if spellings else value
    if isinstance(value, list):
        return [_redacted(item, name, spellings, stand_in) for item in value]
    if not isinstance(value, dict):
        return value
    if holds_secrets(name):
        return {field: stand_in(item) for field, item in value.items()}
    named, kept = name not in _SCHEMAS, {}
    for field, item in value.items():
        shown = hide_values(field, spellings, stand_in) if spellings else field
        kept[shown] = _redacted(item, field if named else "", spellings, stand_in)
    if named and is_secret_name(name):  # As in {"api_key": {"value": "..."}}.
        held = [field for field in ("key", "value") if isinstance(value.get(field), str)]
        kept |= {field: stand_in(value[field]) for field in held}
    return kept


def with_digests(text: str, secrets: Collection[str]) -> str:
    """For a URL or a fingerprint, in whose path a gateway may want its key."""
    return hide_values(text, spellings_of(secrets), digest)


def _without_url_secrets(text: str, name: str, stand_in: StandIn) -> str:
    if not name.lower().endswith(("url", "uri")):
        return hide_in_urls(text, stand_in)
    # A field that is a link may be signed under any name, so all of its query is hidden.
    link, query = text, ""
    if found := _URL_QUERY.fullmatch(text):
        link, query = found[1], stand_in(found[2])
    link = hide_in_urls(link, stand_in)
    return _URL_LOGIN.sub(lambda login: login[1] + stand_in(login[2]), link) + query


def texts_in(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each string in JSON data, with the name of the field that holds it."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item, name)
    elif isinstance(value, dict):
        for field, item in value.items():
            yield from texts_in(item, field)


def credentials_in_options(fields: Record) -> list[str]:
    """The credentials that a request has outside its conversation, such as an MCP server's."""
    turns = turns_field(fields)
    texts = texts_in({name: item for name, item in fields.items() if name != turns})
    named = credentials_in(pair for pair in texts if is_secret_name(pair[0]))
    return [value for value in named if len(value) >= _SHORTEST_IN_A_BODY]


def why_unstorable(texts: Iterable[str], secrets: Collection[str]) -> str | None:
    """Refuses an answer whose `texts` quote a secret: blotted out, it would be another answer."""
    spellings = spellings_of(secrets)
    if spellings and any(each in text for text in texts for each in spellings):
        return "the answer holds a credential"
    return None
