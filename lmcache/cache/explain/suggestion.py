"""The masks or fields that would have made a miss a hit, ready to paste."""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.explain.diff import Change
from lmcache.cache.explain.guesses import HOLE, arbitrary_field, other_roots, patterns_for
from lmcache.cache.explain.masked_diff import changes_with
from lmcache.cache.keys.record import Record, api_of_record
from lmcache.cache.masks.choice import NAMED, Masks
from lmcache.cache.masks.renaming import CannotRewriteError
from lmcache.cache.masks.reuse import identify
from lmcache.cache.masks.rewriting import masking_of, rewritten
from lmcache.support.text import printable

_MOST_PATTERNS = 3
_ANYWHERE = tuple(name for name in NAMED if name != "cwd")
HELD_BY_THE_SERVER = (
    "conversations that go on from an earlier response have to be paid for once more: "
    "run once with the policy refresh"
)
_OTHER_CLONE = (
    "the stored answers do not say where their clone was, so they are paid for once more, "
    "unless the next run is in that clone"
)


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    """Settings under which a call would have hit. They include those that were in force.

    `caveat` is empty if the next run will hit on what is already stored.
    """

    masks: tuple[str, ...] = ()
    ignore_fields: tuple[str, ...] = ()
    caveat: str = ""

    @property
    def lines(self) -> tuple[str, ...]:
        """TOML for `[tool.lmcache]`. Each is a keyword argument too."""
        settings = {"masks": self.masks, "ignore_fields": self.ignore_fields}
        return tuple(
            f"{name} = [{', '.join(map(_in_toml, values))}]"
            for name, values in settings.items()
            if values
        )

    def __str__(self) -> str:
        opening = "if that is arbitrary, set this (under [tool.lmcache] in pyproject.toml)"
        lines = [f"{opening}{'' if self.caveat else ' and stored answers hit'}:"]
        lines += [f"  {line}" for line in self.lines]
        return "\n".join([*lines, self.caveat] if self.caveat else lines)

    def after(self, masks: Iterable[str], ignore_fields: Iterable[str]) -> Self:
        """With these settings first, so that pasting it loses none of them."""
        return replace(
            self,
            masks=tuple(dict.fromkeys((*masks, *self.masks))),
            ignore_fields=tuple(dict.fromkeys((*ignore_fields, *self.ignore_fields))),
        )


def _in_toml(text: str) -> str:
    if "\\" in text and "'" not in text and printable(text) == text:
        return f"'{text}'"
    return json.dumps(text, ensure_ascii=False) if printable(text) == text else json.dumps(text)


def suggest(entry: LmCacheEntry, asked: Record, masks: Masks) -> Suggestion | None:
    """What to add to `masks` for `asked` to be answered by `entry`, if only arbitrary text differs.

    The two have one endpoint, namespace and sample.
    """
    if entry.request is None:
        return None
    trial = _Trial(entry, entry.request, asked, masks)
    changes = trial.changes(())
    if not may_be_arbitrary(changes) or entry.is_expired(time.time()):
        return None
    fields = tuple(filter(None, map(arbitrary_field, changes)))
    trial.masks = masks.plus(ignore_fields=fields)
    added, caveat = trial.masks_that_hit(_ANYWHERE), ""
    if added is None and "cwd" not in masks.names:
        added = _between_clones(trial, trial.changes(()))
        caveat = "" if entry.masks and entry.masks.root else _OTHER_CLONE
    if added is None:
        return None
    caveat = HELD_BY_THE_SERVER if continues(asked) else caveat
    found = Suggestion(masks=added, ignore_fields=fields, caveat=caveat)
    return found.after(masks.names, masks.field_names)


def continues(record: Record) -> bool:
    api = api_of_record(record)
    return bool(api and api.continues(record["body"]))


def may_be_arbitrary(changes: list[Change]) -> bool:
    """A quick test that rules most misses out."""
    return bool(changes) and all(arbitrary_field(each) or _is_in_text(each) for each in changes)


def _is_in_text(change: Change) -> bool:
    """Or in the names of a tool's data, where one goes and another comes."""
    is_text = isinstance(change.before, str) and isinstance(change.after, str)
    return is_text or (len(change.path) > 3 and isinstance(change.path[-1], str))


@dataclass
class _Trial:
    """Tries further masks on an entry and a request."""

    entry: LmCacheEntry
    stored: Record
    asked: Record
    masks: Masks
    roots: tuple[str | None, str | None] = (None, None)

    def _with(self, names: Iterable[str]) -> tuple[Masks, Masks]:
        masks = self.masks.plus(names)
        return masks.at_root(self.roots[0]).as_for(self.entry), masks.at_root(self.roots[1])

    def changes(self, names: Iterable[str]) -> list[Change]:
        return changes_with(self.stored, self.asked, *self._with(names), lambda *_: HOLE)

    def masks_that_hit(self, named: tuple[str, ...]) -> tuple[str, ...] | None:
        """The fewest of `named`, and of patterns for what they leave, or None."""
        patterns: dict[tuple[str, str], str | None] = {}
        for _, before, after, _ in self.changes(named):
            is_text = isinstance(before, str) and isinstance(after, str)
            if (found := patterns_for(before, after) if is_text else None) is None:
                return None
            patterns |= {pair: patterns.get(pair) or each for pair, each in found.items()}
        own = tuple(dict.fromkeys(filter(None, patterns.values())))
        if len(own) > _MOST_PATTERNS or self.changes(names := (*named, *own)):
            return None
        for name in named:
            if not self.changes(fewer := tuple(each for each in names if each != name)):
                names = fewer
        return names if self._hits(names) else None

    def _hits(self, names: tuple[str, ...]) -> bool:
        entry, (old, new) = self.entry, self._with(names)
        stored = identify(self.stored, entry.fingerprint, entry.namespace, old)
        asked = identify(self.asked, entry.fingerprint, entry.namespace, new)
        if not (stored and asked and stored.identity == asked.identity):
            return False
        try:
            if masking := masking_of(stored.masked, entry.response):
                rewritten(entry.response, masking, asked.masked)
        except CannotRewriteError:
            return False
        return True


def _between_clones(trial: _Trial, changes: list[Change]) -> tuple[str, ...] | None:
    """One of the two was made in this clone, and the other's root has to be guessed."""
    here = Masks(["cwd"]).root or ""
    texts = [(old, new) for _, old, new, _ in changes if type(old) is type(new) is str]
    guesses = [(root, here) for old, new in texts for root in other_roots(here, new, old)]
    guesses += [(here, root) for old, new in texts for root in other_roots(here, old, new)]
    for roots in list(dict.fromkeys(guesses))[:3]:
        if (names := replace(trial, roots=roots).masks_that_hit(NAMED)) is not None:
            return names
    return None
