"""Where two requests differ outside their masks."""

from contextlib import suppress

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.explain.diff import Change, changes_between
from lmcache.cache.keys.record import Record, fields_of
from lmcache.cache.masks.choice import NO_MASKS, Masks
from lmcache.cache.masks.fields import IGNORED_BY_DEFAULT
from lmcache.cache.masks.mask import Mask, PatternMask
from lmcache.cache.masks.request import Placeholder, mask_record
from lmcache.wire.fields import Json
from lmcache.wire.marks import unmarked


def masks_of(entry: LmCacheEntry) -> Masks:
    """Those that an entry was keyed with, if this release knows them."""
    if entry.masks:
        with suppress(ValueError):
            return Masks(entry.masks.names, entry.masks.fields, entry.masks.root)
    return NO_MASKS


def shown(record: Record, masks: Masks) -> Record:
    """A request with the name of its mask for each masked value, and no ignored field."""
    is_left_alone = not masks and IGNORED_BY_DEFAULT not in fields_of(record)
    if is_left_alone or not (masked := mask_record(record, masks, _by_name)):
        return record
    plain: Json = unmarked(masked.fields)
    return plain | {"sample": record.get("sample", 0)}


def changes_outside(before: Record, after: Record, old: Masks, new: Masks) -> list[Change]:
    """`old` and `new` are the same masks, as they were for each request."""
    if not new and not any(IGNORED_BY_DEFAULT in fields_of(each) for each in (before, after)):
        return changes_between(before, after)
    # One value more would renumber all the later ones, so numbers are the last resort.
    return changes_with(before, after, old, new, _by_name) or changes_with(
        before, after, old, new, _by_number
    )


def changes_with(
    before: Record, after: Record, old: Masks, new: Masks, placeholder: Placeholder
) -> list[Change]:
    sides = mask_record(before, old, placeholder), mask_record(after, new, placeholder)
    if not (sides[0] and sides[1]):
        return changes_between(before, after)
    return changes_between(unmarked(sides[0].fields), unmarked(sides[1].fields))


def _by_name(mask: Mask, number: int) -> str:
    return "<masked>" if isinstance(mask, PatternMask) else f"<{mask.name}>"


def _by_number(mask: Mask, number: int) -> str:
    name = _by_name(mask, number)
    return f"{name[:-1]} {number + 1}>" if mask.equality_counts else name
