"""Telling an export's lines apart, whatever order they or their fields have been sorted into."""

import re
from codecs import BOM_UTF8
from pathlib import Path
from typing import Literal, NamedTuple

from lmcache.cache.keys.key import KEY_PATTERN
from lmcache.support import jsontext

_LONGEST_FIRST_LINE = 2**26
_is_key = re.compile(KEY_PATTERN).fullmatch
# An entry as lmcache writes it, which is known without being parsed.
_usual_opening = re.compile(
    rb'\s*({\s*"kept":)?\s*{\s*"version":\s*[0-9]+,\s*"key":\s*"(%b)"' % KEY_PATTERN.encode()
).match


class ExportLine(NamedTuple):
    """What one line is. All but an `entry` belong to an exported run.

    An `entry` and a `kept` answer have a `key`.
    """

    kind: Literal["entry", "kept", "header", "call"]
    key: str = ""


def classify(line: bytes) -> ExportLine | None:
    """None for a line that is blank, broken or no part of an export."""
    line = line.removeprefix(BOM_UTF8)
    if usual := _usual_opening(line):
        return ExportLine("kept" if usual[1] else "entry", usual[2].decode())
    try:
        data = jsontext.load(line.decode())
    except ValueError:
        return None
    match data:
        case {"version": _, "key": str(key)} if _is_key(key):
            return ExportLine("entry", key)
        case {"kept": {"version": _, "key": str(key)}} if _is_key(key):
            return ExportLine("kept", key)
        case {"version": _, "totals": {"calls": _}, "run": _}:
            return ExportLine("header")
        case {"status": _, "model": _, "asked": _, "answered": _}:
            return ExportLine("call")
    return None


def is_export(path: Path) -> bool:
    """Whether the file's first line that is not blank is one of an export."""
    try:
        if not path.is_file():  # A pipe would block.
            return False
        with path.open("rb") as file:
            lines = iter(lambda: file.readline(_LONGEST_FIRST_LINE), b"")
            first = next((line for line in lines if line.removeprefix(BOM_UTF8).strip()), b"")
    except OSError:
        return False
    return classify(first) is not None
