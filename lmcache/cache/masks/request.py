"""A request with placeholders where its masked values were. See specs/masks.md."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from lmcache.cache.keys.canonical import canonical
from lmcache.cache.keys.record import DIGESTS_ONLY, Record, api_of_record, is_http
from lmcache.cache.masks.choice import Masks
from lmcache.cache.masks.fields import IGNORED_BY_DEFAULT
from lmcache.cache.masks.mask import DISTINCTIVE, Mask
from lmcache.cache.masks.search import Needles, stands_alone, without_overlaps
from lmcache.wire.api import Api
from lmcache.wire.fields import Json
from lmcache.wire.text_fields import map_texts

Placeholder = Callable[[Mask, int], str]


class Found(NamedTuple):
    """A value, and the mask that found it."""

    mask: Mask
    text: str


@dataclass(slots=True)
class Masked:
    """A request as its masked key sees it. A placeholder's number is its place in `values`."""

    fields: Json
    values: list[Found]
    texts: list[str]  # All that masks looked at, as it is in `fields`.
    ignored: tuple[str, ...] = ()  # The user's ignored fields that it had.
    api: Api | None = None


def keyed_placeholder(mask: Mask, number: int) -> str:
    """No text can imitate it, since a NUL of the text's own is doubled."""
    return f"\0{len(mask.name)}:{mask.name}{number};"


def mask_neutral(
    request: Record, masks: Masks, placeholder: Placeholder = keyed_placeholder
) -> Masked:
    return _masked(canonical(request), masks.masks, placeholder)


def mask_body(
    api: Api, body: Json, masks: Masks, placeholder: Placeholder = keyed_placeholder
) -> Masked:
    ignored = []
    for path in masks.fields:
        if (rest := path.removed_from(body)) is not body and api.is_call(rest):
            body = rest
            ignored.append(path.name)
    masked = _masked(api.keyed(body), masks.masks if api.can_be_masked else (), placeholder)
    masked.api = api
    masked.ignored = tuple(name for name in ignored if name != IGNORED_BY_DEFAULT)
    return masked


def mask_record(
    record: Record, masks: Masks, placeholder: Placeholder = keyed_placeholder
) -> Masked | None:
    """Of a stored request, with its URL and headers. None if its text was not kept."""
    if DIGESTS_ONLY in record:
        return None
    if not is_http(record):
        return mask_neutral(record, masks, placeholder)
    if (api := api_of_record(record)) is None:
        return None
    masked = mask_body(api, record["body"], masks, placeholder)
    around = {name: item for name, item in record.items() if name != "sample"}
    masked.fields = around | {"body": masked.fields}
    return masked


def _masked(fields: Json, masks: tuple[Mask, ...], placeholder: Placeholder) -> Masked:
    if not masks:
        return Masked(fields, [], [])
    masker = _Masker(masks, placeholder)
    if not all(mask.finds_all for mask in masks):
        masker.learn_values(fields)
    masked = map_texts(fields, masker.mask)
    return Masked(masked if masker.values else fields, masker.values, masker.texts)


class _Masker:
    """Masks the texts of one request, in order."""

    def __init__(self, masks: tuple[Mask, ...], placeholder: Placeholder) -> None:
        self.values: list[Found] = []
        self.texts: list[str] = []
        self._masks = masks
        self._placeholder = placeholder
        self._numbers: dict[str, int] = {}
        self._learnt: dict[str, Mask] = {}
        self._needles: Needles | None = None

    def learn_values(self, fields: Json) -> None:
        """A pattern's value is masked wherever else it stands, which may be further up."""

        def learn(text: str) -> str:
            for mask in self._masks:
                for start, end in () if mask.finds_all else mask.find(text):
                    if end - start >= DISTINCTIVE:
                        self._learnt.setdefault(text[start:end], mask)
            return text

        map_texts(fields, learn)
        self._needles = Needles(self._learnt)

    def mask(self, text: str) -> str:
        spans: list[Any] = [(*span, mask) for mask in self._masks for span in mask.find(text)]
        if self._needles:
            for start, end, value in self._needles.find(text):
                if stands_alone(text, start, end):
                    spans.append((start, end, self._learnt[value]))
        has_nul = "\0" in text
        if spans or has_nul:
            pieces: list[str] = []
            done = 0
            for start, end, mask in without_overlaps(spans):
                pieces += (text[done:start], self._placeholder_for(mask, text[start:end]))
                done = end
            pieces.append(text[done:])
            if has_nul and self._placeholder is keyed_placeholder:
                pieces[::2] = [piece.replace("\0", "\0\0") for piece in pieces[::2]]
            text = "".join(pieces)
        self.texts.append(text)
        return text

    def _placeholder_for(self, mask: Mask, value: str) -> str:
        number = count = len(self.values)
        if mask.equality_counts:
            number = self._numbers.setdefault(value, count)
        if number == count:
            self.values.append(Found(mask, value))
        return self._placeholder(mask, number)
