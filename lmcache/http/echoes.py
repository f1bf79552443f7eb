"""Secrets in the parts of a request that a reply gives back, as Responses does with `tools`.

Each is stored as a digest. Whoever gets the entry has sent the same request, so a hit is given the
real values again, and equals the miss. The text is edited in place, to keep the provider's bytes.
"""

import json
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

from lmcache.cache.keys.record import Record, digest
from lmcache.cache.keys.redaction import redact, texts_in
from lmcache.cache.masks.fields import FieldPath
from lmcache.wire.api import Api
from lmcache.wire.credentials import is_ordinary
from lmcache.wire.fields import as_object

_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?')
_DIGEST = "blake3:"


class UnknownSecretError(Exception):
    """The reply has a secret that the request does not, so no hit could be given it back."""


def hide_echoes(
    reply: str, fields: Sequence[str], request: Record, secrets: Collection[str]
) -> str:
    sent = _sent_texts(fields, request)

    def stand_ins(echo: Any) -> dict[str, str]:
        hidden: set[str] = set()

        def note(secret: Any) -> str:
            hidden.update(text for _, text in texts_in(secret))
            return _DIGEST

        kept = {text for _, text in texts_in(redact(echo, secrets, note))}
        changed = {text for _, text in texts_in(echo) if text in hidden or text not in kept}
        for text in changed - sent:
            if any(secret in text and not is_ordinary(secret) for secret in hidden):
                raise UnknownSecretError
        return {text: digest(text) for text in changed & sent}

    return _rewritten(reply, fields, stand_ins)


def restore_echoes(reply: str, fields: Sequence[str], request: Record) -> str:
    if not fields or _DIGEST not in reply:
        return reply
    sent = _sent_texts(fields, request)
    originals = {digest(text): text for text in sent}
    for text in sent:
        if "://" in text:  # Entries of the first release have a digest for just a part of a URL.
            originals |= dict.fromkeys(redact({"url": text, "text": text}).values(), text)
    originals = {stored: text for stored, text in originals.items() if stored not in sent}
    try:
        return _rewritten(reply, fields, lambda echo: originals)
    except UnknownSecretError:
        return reply


def echo_ignored(reply: str, api: Api, ignored: Sequence[FieldPath], request: Record) -> str:
    """A stored reply that repeats this request's ignored fields, and not the recorded one's."""
    names = {str(path.steps[0]) for path in ignored} & {*api.echo_fields, *api.echoed_ids}
    sent = {name: request[name] for name in names if name in request}
    if all(json.dumps(text) in reply for _, text in texts_in(sent)):
        return reply
    changed = {}
    for at, document in enumerate(api.documents(reply)):
        holder = as_object(document.get("response", document))
        if stale := {
            name: sent[name] for name in sent if holder.get(name, sent[name]) != sent[name]
        }:
            holder |= stale
            changed[at] = document
    return api.with_documents(reply, changed) if changed else reply


def _sent_texts(fields: Sequence[str], request: Record) -> set[str]:
    return {text for _, text in texts_in([request.get(name) for name in fields])}


def _rewritten(
    reply: str, fields: Sequence[str], replacements: Callable[[Any], dict[str, str]]
) -> str:
    """`reply`, JSON or events of it, with some of the strings under `fields` replaced."""
    opening = re.compile(rf'(?<!\\)"({"|".join(fields)})"\s*:\s*')
    pieces, done, is_ascii = [], 0, reply.isascii()
    for found in opening.finditer(reply):
        if found.start() < done:
            continue
        try:
            echo, end = json.JSONDecoder(strict=False).raw_decode(reply, found.end())
        except ValueError:  # An event whose data is spread over lines.
            raise UnknownSecretError from None
        text = reply[found.end() : end]
        if new := replacements({found[1]: echo}):
            text = _replaced(text, new, is_ascii)
        pieces += [reply[done : found.end()], text]
        done = end
    return "".join(pieces) + reply[done:]


def _replaced(text: str, new: dict[str, str], is_ascii: bool) -> str:
    def replace(string: re.Match[str]) -> str:
        old, is_name = json.loads(string[1], strict=False), string[2]
        return (
            string[0] if is_name or old not in new else json.dumps(new[old], ensure_ascii=is_ascii)
        )

    return _STRING.sub(replace, text)
