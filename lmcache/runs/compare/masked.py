"""Masks in a comparison of runs: what they leave out is no cause, and one more may be the cure."""

from contextlib import suppress
from dataclasses import replace

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.explain.masked_diff import masks_of, shown
from lmcache.cache.explain.suggestion import HELD_BY_THE_SERVER, Suggestion, continues, suggest
from lmcache.cache.keys.record import Record
from lmcache.cache.masks.choice import NO_MASKS, Masks
from lmcache.runs.reading import RunSummary


class RunMasks:
    """The masks of the later run, and those that a cache inside it had of its own."""

    def __init__(self, run: RunSummary) -> None:
        self._masks = NO_MASKS
        self._has_chains = False
        with suppress(ValueError):  # A later release may know more.
            self._masks = Masks(run.masks, run.ignore_fields)

    def of(self, entry: LmCacheEntry) -> Masks:
        masks = self._masks
        if entry.masks and not {*entry.masks.used} <= {*masks.names, *masks.field_names}:
            own = masks_of(entry)
            masks = masks.plus(own.names, own.field_names)
        return masks.as_for(entry)

    def request_in(self, entry: LmCacheEntry, request: Record) -> Record:
        self._has_chains = self._has_chains or continues(request)
        return shown(request, self.of(entry))

    def suggestion(
        self, before: LmCacheEntry, after: LmCacheEntry, so_far: Suggestion | None
    ) -> Suggestion | None:
        """`so_far`, with what else it takes for `before` to answer the request of `after`."""
        is_comparable = before.request and _around(before) == _around(after)
        if not (is_comparable and after.request) or (so_far and so_far.caveat):
            return so_far
        masks = self.of(after)
        if so_far:
            masks = masks.plus(so_far.masks, so_far.ignore_fields)
        found = suggest(before, after.request, masks) or so_far
        return replace(found, caveat=HELD_BY_THE_SERVER) if found and self._has_chains else found


def _around(entry: LmCacheEntry) -> tuple[object, ...]:
    return entry.fingerprint, entry.namespace, (entry.request or {}).get("sample", 0)
