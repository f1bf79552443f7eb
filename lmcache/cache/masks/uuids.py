"""The mask `uuid`."""

import re
from collections.abc import Iterable

from lmcache.cache.masks.mask import Mask, Span
from lmcache.cache.masks.search import before

_HEX = "[0-9a-fA-F]"
_HEX_DIGITS = frozenset("0123456789abcdefABCDEF")
_FIRST_GROUP = 8
UUID = rf"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}"


class UuidMask(Mask):
    """Five groups of hex digits, in either case."""

    name = "uuid"

    def __init__(self) -> None:
        # It opens with the first hyphen: a search for a literal is many times quicker.
        rest = rf"{_HEX}{{4}}-{_HEX}{{4}}-{_HEX}{{4}}-{_HEX}{{12}}(?!{_HEX})"
        first = rf"(?<={_HEX}{{8}}-)(?:(?<!{_HEX}{{9}}-)|(?<=%[0-9A-F]{{2}}.{{9}})|(?<=\\u.{{13}}))"
        self._from_hyphen = re.compile(f"-{first}{rest}").finditer
        self._goes_on = re.compile(rf"-{_HEX}{{4}}-{_HEX}{{4}}-").match

    def find(self, text: str) -> list[Span]:
        if "-" not in text:
            return []
        return [(found.start() - _FIRST_GROUP, found.end()) for found in self._from_hyphen(text)]

    def is_apart(self, text: str, start: int, end: int) -> bool:
        if end - start == _FIRST_GROUP and self._goes_on(text, end):  # Another uuid's.
            return False
        return before(text, start) not in _HEX_DIGITS and text[end : end + 1] not in _HEX_DIGITS

    def traces(self, value: str) -> Iterable[str]:
        return value[:_FIRST_GROUP], value.replace("-", "")
