"""The texts of an answer, neutral or HTTP, each whole however many chunks it came in."""

import json
import re
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from lmcache.cache.entry import Answer, HttpResponse
from lmcache.cache.masks.renaming import CannotRewriteError, Edit, edited
from lmcache.lm.value import to_data
from lmcache.wire.api import Api
from lmcache.wire.fields import Json, as_text
from lmcache.wire.marks import unmarked
from lmcache.wire.signed import SIGNATURES, has_signature, is_reasoning, is_signed, names_reasoning

# The server's own words about a reply. A model's name may well have a masked date in it.
_ENVELOPE = re.compile(
    r"(.*_)?(id|type|reason|fingerprint|tier|at|time)|.*(Id|Type|Reason|Time|Version)"
    r"|object|role|status|model|provider|data|obfuscation"
).fullmatch
_USERS_OWN = frozenset({"metadata", "parsed"})  # Inside these, those names are not the server's.
# The answer once more, as tokens or as sound.
_OTHER_FORMS = frozenset({"logprobs", "logprobsResult", "audio"})
_OFFSET = re.compile(r"(start|end)(_char)?(_index|Index)?|text_offset").fullmatch
_INDEXES = ("index", "output_index", "content_index", "summary_index", "contentBlockIndex")


class _Place(NamedTuple):
    holder: Any
    field: str | int
    document: int

    @property
    def text(self) -> str:
        value = self.holder[self.field]
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class Passage(NamedTuple):
    """One text. It `is_fixed` if it goes back to the provider, which wants it unchanged."""

    places: list[_Place]
    is_fixed: bool

    @property
    def chunks(self) -> list[str]:
        return [place.text for place in self.places]


class Passages:
    """An answer, opened for reading and editing. Signed reasoning is left out.

    `has_other_forms` and `has_offsets` say that something in it depends on its exact text, or on
    that text's length.
    """

    def __init__(self, answer: Answer, api: Api | None) -> None:
        self.has_other_forms = self.has_offsets = False
        self._answer, self._api = answer, api
        if not isinstance(answer, HttpResponse):
            self._documents = [
                unmarked({"assistant": to_data(answer.assistant), "extra": answer.extra})
            ]
        elif api:
            self._documents = api.documents(answer.body)
        else:
            raise CannotRewriteError
        self._is_signed = has_signature(self._documents)
        self._changed: dict[int, Json] = {}
        self._passages: dict[Hashable, Passage] = {}
        for number, document in enumerate(self._documents):
            self._gather(number, document)

    def __iter__(self) -> Iterator[Passage]:
        for name, passage in self._passages.items():
            is_by_path = isinstance(name, tuple) and name[0] == "path"
            if is_by_path and len(set(passage.chunks)) == 1:  # Not deltas: each event repeats it.
                yield from (Passage([place], passage.is_fixed) for place in passage.places)
            else:
                yield passage

    def edit(self, passage: Passage, edits: list[Edit]) -> None:
        chunks = passage.chunks
        for place, old, new in zip(passage.places, chunks, edited(chunks, edits), strict=True):
            if new != old:
                is_text = isinstance(place.holder[place.field], str)
                try:
                    place.holder[place.field] = new if is_text else json.loads(new)
                except ValueError:
                    raise CannotRewriteError from None
                self._changed[place.document] = self._documents[place.document]

    def answer(self) -> Answer:
        """With the edits."""
        answer = self._answer
        if not self._changed:
            return answer
        if isinstance(answer, HttpResponse) and self._api:
            body = self._api.with_documents(answer.body, self._changed)
            return answer.model_copy(update={"body": body})
        return answer.model_copy(update=self._changed[0])

    def _gather(self, number: int, document: Json) -> None:
        """The API's pieces, and every other string too: no field may keep an old value unseen."""
        pieces = {
            (id(piece.holder), piece.field): piece
            for piece in (self._api.pieces(document) if self._api else ())
        }
        pending: list[tuple[Any, tuple[object, ...], bool]] = [(document, (), False)]
        while pending:
            node, path, is_fixed = pending.pop()
            if isinstance(node, dict):
                if self._is_signed and (is_reasoning(node) or _is_bare_signed(node)):
                    continue
                is_fixed = is_fixed or is_signed(node) or node.get("type") == "opaque"
                indexes = (node[name] for name in _INDEXES if type(node.get(name)) is int)
                path = (*path, as_text(node.get("type")), *indexes)
            inner = []
            for field, item in node.items() if isinstance(node, dict) else enumerate(node):
                place = _Place(node, field, number)
                if item is None or self._is_left_alone(field, is_fixed):
                    continue
                if piece := pieces.get((id(node), str(field))):
                    self._add(piece.whole, place, is_fixed)
                    continue
                self.has_other_forms |= field in _OTHER_FORMS and _has_content(item)
                self.has_offsets |= type(item) is int and bool(_OFFSET(str(field)))
                if isinstance(item, dict | list):
                    inner.append((item, (*path, field), is_fixed))
                elif as_text(item) and not (_USERS_OWN.isdisjoint(path) and _ENVELOPE(str(field))):
                    self._add(("path", *path, field), place, is_fixed)
            pending += reversed(inner)

    def _is_left_alone(self, field: str | int, is_fixed: bool) -> bool:
        if isinstance(field, int):
            return False
        return field in SIGNATURES or ((self._is_signed or is_fixed) and names_reasoning(field))

    def _add(self, name: Hashable, place: _Place, is_fixed: bool) -> None:
        passage = self._passages.setdefault(name, Passage([], is_fixed))
        passage.places.append(place)
        if is_fixed and not passage.is_fixed:
            self._passages[name] = Passage(passage.places, True)


def _has_content(item: object) -> bool:
    return any(item.values()) if isinstance(item, dict) else isinstance(item, list) and bool(item)


def _is_bare_signed(node: Json) -> bool:
    """With no type or content to say otherwise, what is signed is reasoning."""
    return "type" not in node and not node.get("content") and is_signed(node)
