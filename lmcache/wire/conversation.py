"""A conversation as people read it, whichever API it was held in, and where its text lies."""

import json
from collections.abc import Hashable, Iterable, Iterator
from typing import Literal, NamedTuple

from lmcache.wire.fields import Json, as_text, joined

Kind = Literal["text", "reasoning", "tool_call", "tool_result", "image", "other"]
_FORMATS = {"/9j/": "jpeg", "R0lG": "gif", "UklG": "webp"}


class Part(NamedTuple):
    """One thing in a turn.

    A tool call's `text` is its arguments, and an image's is its URL, often a `data:` one. `name`
    is the tool's, the image's media type, or what an "other" part is. A tool call and each part
    of its result have the same `call_id`, where the API gives one.
    """

    kind: Kind
    text: str
    name: str = ""
    call_id: str = ""
    is_error: bool = False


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
    call_id: str = ""
    is_error: bool = False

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
    # Google's SDK writes the URL-safe alphabet, which a `data:` URL does not take.
    data = as_text(base64).replace("-", "+").replace("_", "/")
    source = f"data:{media_type};base64,{data}" if data else as_text(url)
    if source.startswith("data:"):
        media_type = source[5:100].partition(";")[0]
    # The holder is not the document's: an image has no text to rewrite.
    return Piece("image", {"url": source}, "url", as_text(media_type), place=object())


def bare_image(base64: object) -> Piece:
    """An image that comes with no media type. Its first bytes tell."""
    start = as_text(base64)[:4]
    return image("", f"image/{_FORMATS.get(start, 'png')}", base64)


def counted(count: int, noun: str) -> Iterator[Piece]:
    """An answer that has no text, such as "3 embeddings". Nothing, for a count of 0."""
    if count:
        yield other(f"{count:,} {noun}{'s' * (count != 1)}")


def other(*words: object) -> Piece:
    """A part with no text, such as a file, described by those of `words` that are text."""
    return Piece("other", {}, "", " ".join(filter(None, map(as_text, words))), place=object())


def as_result(
    pieces: Iterable[Piece], call_id: object = "", is_error: object = False
) -> Iterator[Piece]:
    """The pieces of what a tool returned. One that returned nothing has one empty piece."""
    for each in list(pieces) or [Piece("text", {}, "")]:
        kind = "tool_result" if each.kind == "text" else each.kind
        yield each._replace(kind=kind, call_id=as_text(call_id), is_error=is_error is True)


def turn(role: object, pieces: Iterable[Piece]) -> Turn:
    """A request's turn, in which each piece is a whole part."""
    parts = [Part(each.kind, each.text, each.name, each.call_id, each.is_error) for each in pieces]
    return Turn(as_text(role) or "user", parts)


def answers(pieces: list[Piece]) -> list[Turn]:
    """A reply's turns, one for each choice, from the last copy of its answer."""
    choices: dict[int, dict[Hashable, Part]] = {}
    for piece in pieces:
        if piece.copy == pieces[-1].copy:
            parts = choices.setdefault(piece.choice, {})
            known = parts.get(piece.whole) or Part(piece.kind, "")
            text = joined(known.text, piece.text)
            name, call_id = known.name or piece.name, known.call_id or piece.call_id
            parts[piece.whole] = Part(piece.kind, text, name, call_id, piece.is_error)
    return [Turn("assistant", list(choices[number].values())) for number in sorted(choices)]
