"""A conversation as people read it, whichever API it was held in, and where its text lies."""

import json
from collections.abc import Hashable, Iterable, Iterator
from typing import Literal, NamedTuple

from lmcache.wire.fields import Json, as_text, joined

Kind = Literal["text", "reasoning", "tool_call", "tool_result", "image", "other"]


class Part(NamedTuple):
    """One thing in a turn.

    A tool call's `text` is its arguments, and an image's is its URL, often a `data:` one. `name`
    is the tool's, the image's media type, or what an "other" part is.
    """

    kind: Kind
    text: str
    name: str = ""


class Turn(NamedTuple):
    """What one party said. System text is a turn whose role is "system"."""

    role: str
    parts: list[Part]


class Piece(NamedTuple):
    """Where a part, or a stream's piece of one, lies in a document: at `holder[field]`.

    That is text, or JSON for some tools' arguments and results. A reply's pieces add up to one
    part if they have the same `whole`. A stream may give its answer several times over, as deltas
    and again at the end: each time has its own `copy`.
    """

    kind: Kind
    holder: Json
    field: str
    name: str = ""
    place: Hashable = None
    choice: int = 0
    copy: str = ""

    @property
    def whole(self) -> Hashable:
        return self.copy, self.choice, self.kind, self.place

    @property
    def text(self) -> str:
        value = self.holder.get(self.field)
        if value is None or isinstance(value, str):
            return value or ""
        return json.dumps(value, ensure_ascii=False)


def text_at(kind: Kind, holder: Json, *fields: str) -> Iterator[Piece]:
    """A piece for each of `fields` that holds some text."""
    return (Piece(kind, holder, field) for field in fields if as_text(holder.get(field)))


def image(url: object = "", media_type: object = "", base64: object = "") -> Piece:
    source = f"data:{media_type};base64,{base64}" if base64 else as_text(url)
    if source.startswith("data:"):
        media_type = source[5:100].partition(";")[0]
    # The holder is not the document's: an image has no text to rewrite.
    return Piece("image", {"url": source}, "url", as_text(media_type), place=object())


def other(*words: object) -> Piece:
    """A part with no text, such as a file, described by those of `words` that are text."""
    return Piece("other", {}, "", " ".join(filter(None, map(as_text, words))), place=object())


def as_result(pieces: Iterable[Piece]) -> Iterator[Piece]:
    return (each._replace(kind="tool_result") if each.kind == "text" else each for each in pieces)


def turn(role: object, pieces: Iterable[Piece]) -> Turn:
    """A request's turn, in which each piece is a whole part."""
    return Turn(as_text(role) or "user", [Part(each.kind, each.text, each.name) for each in pieces])


def answers(pieces: list[Piece]) -> list[Turn]:
    """A reply's turns, one for each choice, from the last copy of its answer."""
    choices: dict[int, dict[Hashable, Part]] = {}
    for piece in pieces:
        if piece.copy == pieces[-1].copy:
            parts = choices.setdefault(piece.choice, {})
            known = parts.get(piece.whole) or Part(piece.kind, "")
            text = joined(known.text, piece.text)
            parts[piece.whole] = Part(piece.kind, text, known.name or piece.name)
    return [Turn("assistant", list(choices[number].values())) for number in sorted(choices)]
