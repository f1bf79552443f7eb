"""What an entry notes of its masked values, and its answer with another request's in their place.

An entry keeps only the values that its answer has, so it holds no more of a request than that.
"""

import json
import re
from collections.abc import Iterator
from urllib.parse import unquote

from lmcache.cache.entry import Answer, HttpResponse, LmCacheEntry, Masking
from lmcache.cache.masks.chains import handle_of, values_digest
from lmcache.cache.masks.choice import Masks
from lmcache.cache.masks.mask import Mask
from lmcache.cache.masks.passages import Passages
from lmcache.cache.masks.renaming import CannotRewriteError, Edit, Quotes, edited
from lmcache.cache.masks.request import Found, Masked
from lmcache.cache.masks.search import Needles
from lmcache.support.text import printable

_JSON_ESCAPE = re.compile(r'\\+(["/bfnrt]|u[0-9a-fA-F]{4})|\\+')


def masking_of(masked: Masked, answer: Answer) -> Masking | None:
    """For the entry of a request and its own answer. None if no mask of the user's matched."""
    if not masked.values:
        return Masking(fields=masked.ignored) if masked.ignored else None
    try:
        return _masking_of(masked, answer)
    except Exception:  # It is paid for, so it is stored, with a trace that no value has.
        return Masking(names=masked.names, pinned=((0, ""),))


def _masking_of(masked: Masked, answer: Answer) -> Masking:
    masks = {value: mask for mask, value in masked.values}
    passages, quotes = Passages(answer, masked.api), Quotes(masks)
    quoted: set[str] = set()
    pinned: dict[str, set[str]] = {}
    rest = []
    for passage in passages:
        text = "".join(passage.chunks)
        spans = quotes.find(text)
        for _, _, value in spans:
            if passage.is_fixed or passages.has_other_forms:
                pinned[value] = {value}
            else:
                quoted.add(value)
        rest += edited([text], [Edit(start, end, "\0") for start, end, _ in spans])
    for value in _unmasked({value: masks[value] for value in quoted}, masked.texts):
        pinned[value] = {value}  # The answer may mean that one, which has not changed.
    for value, trace in _traces_in(_plain("\0".join(rest)), masks, masked.texts):
        pinned.setdefault(value, set()).add(trace)
    numbered = [(number, value) for number, (_, value) in enumerate(masked.values)]
    return Masking(
        names=masked.names,
        fields=masked.ignored,
        root=next((value for value, mask in masks.items() if mask.name == "cwd"), None),
        behind_handle=values_digest(masked) if handle_of(answer, masked.api) else None,
        quoted=tuple((number, value) for number, value in numbered if value in quoted),
        pinned=tuple(
            (n, trace) for n, value in numbered for trace in sorted(pinned.get(value, ()))
        ),
    )


def _unmasked(masks: dict[str, Mask], request: list[str]) -> set[str]:
    """The values that a request also has outside its masks, as a clock in a sentence is."""
    # A pattern's are masked wherever they stand, and its placeholder may spell one.
    quotes = Quotes({value: mask for value, mask in masks.items() if mask.finds_all})
    return {value for *_, value in quotes.find("\0".join(request))}


def _traces_in(text: str, masks: dict[str, Mask], request: list[str]) -> Iterator[tuple[str, str]]:
    """The values of which some trace is left in `text`, each with that trace."""
    owners: dict[str, list[str]] = {}
    for value, mask in masks.items():
        for trace in _traces(mask, value):
            owners.setdefault(trace, []).append(value)
    found = {
        trace
        for start, end, trace in Needles(owners).find(text)
        if masks[owners[trace][0]].is_apart(text, start, end)
    }
    # What the request says outside its masks, the model may repeat.
    told = {trace for *_, trace in Needles(found).find(_plain("\0".join(request)))} if found else ()
    for trace in found:
        yield from ((v, trace) for v in owners[trace] if trace not in told or trace == _plain(v))


def _traces(mask: Mask, value: str) -> set[str]:
    return {_plain(each) for each in (value, *mask.traces(value))}


def _plain(text: str) -> str:
    """One form for all the ways in which a text may be escaped or cased."""
    if "\\" in text:
        text = _JSON_ESCAPE.sub(lambda m: json.loads(f'"\\{m[1]}"') if m[1] else "\\", text)
    if not text.isascii():  # A stream may have cut a character in two.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return unquote(text).lower()


def renamed_values(masking: Masking, masked: Masked) -> dict[str, Found]:
    """For each value that an answer quotes, its mask and today's. Raises CannotRewriteError."""
    values = masked.values
    if any(number >= len(values) for number, _ in (*masking.quoted, *masking.pinned)):
        raise CannotRewriteError
    for number, trace in masking.pinned:
        if trace != values[number][1] and trace not in _traces(*values[number]):
            raise CannotRewriteError
    renamed: dict[str, Found] = {}
    for number, old in masking.quoted:  # One timestamp may have become two.
        if renamed.setdefault(old, values[number])[1] != values[number][1]:
            raise CannotRewriteError
    return renamed


def answer_for(entry: LmCacheEntry, masked: Masked | None, masks: Masks) -> Answer:
    """An entry's answer for a call under `masks`. Raises CannotRewriteError."""
    masking = entry.masks or Masking()
    # With no value masked, its key is that of the same request without those fields.
    ignored = (*masks.field_names, *(masked.ignored if masked else ()))
    if others := [name for name in masking.fields if name not in ignored]:
        raise CannotRewriteError(f"its entry is for a request that had {printable(others[0])}")
    if bool(masking.names) != bool(masked and masked.values):  # A store has not kept `masks`.
        raise CannotRewriteError
    try:
        return rewritten(entry.response, masking, masked) if masked else entry.response
    except (RecursionError, ValueError):  # It nests too deeply, or was edited by hand.
        raise CannotRewriteError from None


def rewritten(answer: Answer, masking: Masking, masked: Masked) -> Answer:
    """A stored answer as it is given to the request `masked`. Raises CannotRewriteError."""
    values = renamed_values(masking, masked)
    handle = None if isinstance(answer, HttpResponse) else answer.continuation
    if handle and masked.values and not handle.covered_digest:
        answer = answer.model_copy(update={"continuation": None})  # It has the old values.
    renamed = {old: new for old, (_, new) in values.items()}
    if all(old == new for old, new in renamed.items()):
        return answer
    passages = Passages(answer, masked.api)
    quotes = Quotes({old: mask for old, (mask, _) in values.items()})
    for passage in passages:
        if edits := quotes.edits("".join(passage.chunks), renamed):
            moves_text = any(len(each.text) != each.end - each.start for each in edits)
            if passage.is_fixed or (moves_text and passages.has_offsets):
                raise CannotRewriteError
            passages.edit(passage, edits)
    return passages.answer()
