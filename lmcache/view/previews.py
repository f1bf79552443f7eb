"""What a list shows of an entry."""

import time
from datetime import datetime
from typing import NamedTuple

from lmcache.cache.entry import LmCacheEntry
from lmcache.manage import readable

_CHARACTERS = 200
_BEFORE_A_MATCH = 40


class Preview(NamedTuple):
    """An entry in brief. `prompt` is its last message, or the last that has the text sought."""

    made: datetime
    is_expired: bool
    model: str
    role: str | None
    prompt: str
    answer: str


def preview_of(entry: LmCacheEntry, sought: str = "") -> Preview:
    sought = sought.lower()
    turns = readable.conversation(entry)[::-1]
    prompt = readable.text_of(turns[0]) if turns else "(not kept)"
    prompt = next((text for text in map(readable.text_of, turns) if sought in text.lower()), prompt)
    texts = (_excerpt(text, sought) for text in (prompt, readable.answer(entry)))
    return Preview(entry.created_at, entry.is_expired(time.time()), entry.model, entry.role, *texts)


def _excerpt(text: str, sought: str) -> str:
    start = max(0, text.lower().find(sought) - _BEFORE_A_MATCH)
    end = start + _CHARACTERS
    return "…" * bool(start) + " ".join(text[start:end].split()) + "…" * (end < len(text))
