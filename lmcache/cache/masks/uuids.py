"""The mask `uuid`."""

import re
from collections.abc import Iterable

from lmcache.cache.masks.mask import DISTINCTIVE, Mask, Span
from lmcache.cache.masks.search import before

_HEX = "[0-9a-fA-F]"
_HEX_DIGITS = frozenset("0123456789abcdefABCDEF")
_FIRST_GROUP, _LAST_GROUP = 8, 12
UUID = rf"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"


class UuidMask(Mask):
    """Five groups of hex digits, in either case."""

    name = "uuid"

    def __init__(self) -> None:
        # It opens with the first hyphen: a search for a literal is many times quicker.
        rest = rf"{_HEX}{{4}}-{_HEX}{{4}}-{_HEX}{{4}}-{_HEX}{{12}}(?!{_HEX})"
        first = rf"(?<={_HEX}{{8}}-)(?:(?<!{_HEX}{{9}}-)|(?<=%[0-9A-F]{{2}}.{{9}})|(?<=\\u.{{13}}))"
        self._from_hyphen = re.compile(f"-{first}{rest}").finditer
        self._opens_one = re.compile(UUID).match

    def find(self, text: str) -> list[Span]:
        if "-" not in text:
            return []
        return [(found.start() - _FIRST_GROUP, found.end()) for found in self._from_hyphen(text)]

    def is_apart(self, text: str, start: int, end: int) -> bool:
        """Whatever stands next to it, as in id3f2b8c1e, unless it opens another uuid."""
        return end - start > _FIRST_GROUP or not self._opens_one(text, start)

    def is_value(self, text: str, start: int, end: int) -> bool:
        return before(text, start) not in _HEX_DIGITS and text[end : end + 1] not in _HEX_DIGITS

    def traces(self, value: str) -> Iterable[str]:
        digits = value.replace("-", "")
        return digits[:DISTINCTIVE], digits[:_FIRST_GROUP], digits[-_LAST_GROUP:], digits
