"""A request with placeholders where its masked values were. See specs/masks.md."""

from collections.abc import Callable
from dataclasses import dataclass

from lmcache.cache.keys.canonical import canonical
from lmcache.cache.keys.record import DIGESTS_ONLY, Record, api_of_record, is_http
from lmcache.cache.masks.choice import Masks
from lmcache.cache.masks.fields import IGNORED_BY_DEFAULT
from lmcache.cache.masks.mask import DISTINCTIVE, Mask
from lmcache.cache.masks.search import Needles
from lmcache.wire.api import Api
from lmcache.wire.fields import Json
from lmcache.wire.text_fields import map_texts

Placeholder = Callable[[Mask, int], str]
Found = tuple[Mask, str]  # A value, with the mask that found it.


@dataclass
class Link:
    """The masked values of a call whose answer has a handle, which a call that uses it inherits.

    It `is_stale` if the provider has other values behind that handle, and `is_shared` if calls with
    different values were given it at once.
    """

    values: list[Found]
    is_stale: bool
    is_shared: bool = False
    was_followed: bool = False


@dataclass(slots=True)
class Masked:
    """A request as its masked key sees it. A placeholder's number is its place in `values`."""

    fields: Json
    values: list[Found]
    texts: list[str]  # All that masks looked at, as it is in `fields`.
    ignored: tuple[str, ...] = ()  # The user's ignored fields that it had.
    api: Api | None = None
    link: Link | None = None  # To the call whose answer it continues.
    is_changed: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        """Of the masks that matched."""
        return tuple(sorted({mask.name for mask, _ in self.values}))


def keyed_placeholder(mask: Mask, number: int) -> str:
    """No text can imitate it, since a NUL of the text's own is doubled."""
    return f"\0{len(mask.name)}:{mask.name}{number};"


def mask_neutral(
    request: Record, masks: Masks, placeholder: Placeholder = keyed_placeholder
) -> Masked:
    return _masked(canonical(request), masks.masks, placeholder)


def mask_body(
    api: Api,
    body: Json,
    masks: Masks,
    placeholder: Placeholder = keyed_placeholder,
    link: Link | None = None,
) -> Masked:
    ignored = []
    for path in masks.fields:
        if (rest := path.removed_from(body)) is not body and api.is_call(rest):
            body = rest
            ignored.append(path.name)
    masked = _masked(
        api.keyed(body), masks.masks if api.is_maskable(body) else (), placeholder, link
    )
    masked.api, masked.link, masked.is_changed = api, link, bool(ignored or masked.values)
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


def _masked(
    fields: Json, masks: tuple[Mask, ...], placeholder: Placeholder, link: Link | None = None
) -> Masked:
    if not masks:
        return Masked(fields, [], [])
    masker = _Masker(masks, placeholder)
    if link:
        masker.inherit(link.values)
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
        self._placeholders: dict[str, str] = {}
        self._learnt: dict[str, int] = {}
        self._needles: Needles | None = None

    def inherit(self, values: list[Found]) -> None:
        for mask, value in values:
            self._placeholders[value] = self._placeholder(mask, len(self.values))
            self.values.append((mask, value))
            if not mask.finds_all and len(value) >= DISTINCTIVE and mask in self._masks:
                self._learnt[value] = self._masks.index(mask)

    def learn_values(self, fields: Json) -> None:
        """A pattern's value is masked wherever else it stands, which may be further up."""

        def learn(text: str) -> str:
            for rank, mask in enumerate(self._masks):
                for start, end in () if mask.finds_all else mask.find(text):
                    if end - start >= DISTINCTIVE:
                        self._learnt.setdefault(text[start:end], rank)
            return text

        map_texts(fields, learn)
        self._needles = Needles(self._learnt)

    def mask(self, text: str) -> str:
        # Negative ends, so that the longest sorts first. A hit waits for this, so it is all inline.
        spans = []
        for rank, mask in enumerate(self._masks):
            if found := mask.find(text):
                spans += [(start, -end, rank) for start, end in found]
        for start, end, value in self._needles.find(text) if self._needles else ():
            if self._masks[self._learnt[value]].is_value(text, start, end):
                spans.append((start, -end, self._learnt[value]))
        if spans or "\0" in text:
            text = self._replaced(text, sorted(spans))
        self.texts.append(text)
        return text

    def _replaced(self, text: str, spans: list[tuple[int, int, int]]) -> str:
        pieces: list[str] = []
        values, known, done = self.values, self._placeholders, 0
        for start, end, rank in spans:
            if start < done:
                continue
            if (placeholder := known.get(value := text[start:-end])) is None:
                mask = self._masks[rank]
                placeholder = self._placeholder(mask, len(values))
                values.append((mask, value))
                if mask.equality_counts:
                    known[value] = placeholder
            pieces += (text[done:start], placeholder)
            done = -end
        pieces.append(text[done:])
        if "\0" in text and self._placeholder is keyed_placeholder:
            pieces[::2] = [piece.replace("\0", "\0\0") for piece in pieces[::2]]
        return "".join(pieces)
