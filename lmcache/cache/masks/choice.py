"""The masks and ignored fields that a user has chosen."""

import difflib
from collections.abc import Callable, Iterable
from pathlib import Path

from lmcache.cache.entry import LmCacheEntry
from lmcache.cache.masks.fields import IGNORED_BY_DEFAULT, FieldPath
from lmcache.cache.masks.folders import CwdMask, TmpMask
from lmcache.cache.masks.mask import PATTERN_PREFIX, Mask, PatternMask
from lmcache.cache.masks.times import DateMask, TimestampMask
from lmcache.cache.masks.uuids import UuidMask
from lmcache.support.folders import root_above

# Where two masks find the same stretch, the earlier here takes it, and patterns come last.
NAMED = ("cwd", "tmp", "uuid", "timestamp", "date")
_MAKERS: dict[str, Callable[[], Mask]] = {
    "tmp": TmpMask,
    "uuid": UuidMask,
    "timestamp": TimestampMask,
    "date": DateMask,
}


class Masks:
    """Checked masks and field paths. It is false if the user has chosen none.

    `root` is what `cwd` stands for: by default, the root of the working folder's repository.
    """

    def __init__(
        self, masks: Iterable[str] = (), ignore_fields: Iterable[str] = (), root: str | None = None
    ) -> None:
        self.names = _listed("masks", masks)
        self.field_names = _listed("ignore_fields", ignore_fields)
        self.root = (root or str(root_above(Path.cwd()))) if "cwd" in self.names else None
        ranked = sorted(self.names, key=lambda n: (NAMED.index(n) if n in NAMED else len(NAMED), n))
        self.masks = tuple(map(self._mask, ranked))
        self.fields = tuple(map(FieldPath, dict.fromkeys((*self.field_names, IGNORED_BY_DEFAULT))))

    def __bool__(self) -> bool:
        return bool(self.names or self.field_names)

    def plus(self, masks: Iterable[str] = (), ignore_fields: Iterable[str] = ()) -> "Masks":
        return Masks((*self.names, *masks), (*self.field_names, *ignore_fields), self.root)

    def at_root(self, root: str | None) -> "Masks":
        """These masks as they would be in another clone."""
        if not root or self.root in (None, root):
            return self
        return Masks(self.names, self.field_names, root)

    def as_for(self, entry: LmCacheEntry) -> "Masks":
        """These masks as they would have been where an entry was made."""
        return self.at_root(entry.masks.root) if entry.masks else self

    def _mask(self, name: str) -> Mask:
        if name.startswith(PATTERN_PREFIX):
            return PatternMask(name)
        if name == "cwd" and self.root:
            return CwdMask(self.root)
        if name in _MAKERS:
            return _MAKERS[name]()
        close = difflib.get_close_matches(name.lower(), NAMED, 1, cutoff=0.7)
        known = f'{", ".join(sorted(NAMED))}, or "re:" and a regular expression'
        raise ValueError(f"unknown mask {name!r}; use {close[0] if close else known}")


def _listed(setting: str, given: object) -> tuple[str, ...]:
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | dict):
        items = tuple(given)
        if all(isinstance(item, str) for item in items):
            return tuple(dict.fromkeys(items))
    example = "uuid" if setting == "masks" else "metadata.user_id"
    raise ValueError(f'{setting} is {given!r}; give a list of texts, such as ["{example}"]')


NO_MASKS = Masks()
