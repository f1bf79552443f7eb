"""An entry as the bytes of its file, and the pieces that go with it. See specs/formats.md."""

import re
from contextlib import suppress
from typing import NamedTuple

from lmcache.cache.entry import LmCacheEntry, check_entry_size, dump_entry, with_fields
from lmcache.cache.errors import DamagedEntryError, NewerEntryError
from lmcache.lm.frozen import freeze
from lmcache.stores import pieces
from lmcache.stores.sharing import Sharing
from lmcache.support import jsontext

# A file has version 2 if it has pieces or masks, so that the first release leaves it alone.
_VERSION_1, _VERSION_2 = b'{\n  "version": 1,', b'{\n  "version": 2,'
_MASKS_LINE, _REQUEST_LINE, _PIECES_LINE = b'\n  "masks": ', b'\n  "request": ', b'\n  "pieces": '
_ENDINGS = (b"\n}\n", b"\n}\r\n")
_ANSWER_FIELDS = LmCacheEntry.model_fields.keys() - {"masks", "request"}


class EntryFile(NamedTuple):
    """The content of an entry's file, and of each piece that it names."""

    data: bytes
    pieces: dict[str, bytes]

    @property
    def size(self) -> int:
        return len(self.data) + sum(map(len, self.pieces.values()))


def pack(entry: LmCacheEntry, sharing: Sharing | None = None) -> EntryFile:
    request = jsontext.dump(entry.request)
    split = pieces.split(entry.request, request, sharing)
    if split is None:
        return pack_whole(entry)
    answer = dump_entry(entry, indent=2, request=False)
    check_entry_size(len(answer) + len(request))
    rest = jsontext.dump({"request": split.outline, "pieces": list(split.pieces)}, 2)
    fields = answer[len(_VERSION_1) :].removesuffix(b"\n}")
    return EntryFile(b"%b%b,%b\n" % (_VERSION_2, fields, rest[1:]), split.pieces)


def pack_whole(entry: LmCacheEntry) -> EntryFile:
    return EntryFile(dump_entry(entry, indent=2) + b"\n", {})


def answer_of(data: bytes) -> LmCacheEntry:
    """The entry, perhaps without its request. Raises DamagedEntryError or NewerEntryError."""
    # Only up to the request, if the file is laid out as it was written.
    end = data.find(_REQUEST_LINE)
    if end > 0 and data.endswith(_ENDINGS):
        start = data[:end].rstrip(b",\r") + b"}"
        is_split = start.startswith(_VERSION_2) and data.rfind(_PIECES_LINE) > end
        if is_split and _MASKS_LINE not in data:
            start = _VERSION_1 + start[len(_VERSION_2) :]
        with suppress(DamagedEntryError, NewerEntryError):  # The whole file tells.
            entry = LmCacheEntry.from_bytes(start)
            if entry.__pydantic_fields_set__ >= _ANSWER_FIELDS:
                return entry
    return entry_of(data, None)


def entry_of(data: bytes, fetch: pieces.Fetch | None) -> LmCacheEntry:
    """The entry with its request, which is left out if it is in pieces and there is no `fetch`."""
    document = None
    if _may_be_split(data):
        with suppress(ValueError):  # It is said below what is wrong with it.
            document = jsontext.load(data)
    if not (isinstance(document, dict) and document.get("version") == 2 and "pieces" in document):
        return LmCacheEntry.from_bytes(data)
    names, outline = document.pop("pieces"), document.pop("request", None)
    version = 2 if "masks" in document else 1
    entry = LmCacheEntry.from_bytes(jsontext.dump(document | {"version": version}))
    if fetch is None:
        return entry
    return with_fields(entry, request=freeze(pieces.join(outline, names, fetch)))


def pieces_named_in(data: bytes) -> set[str]:
    """Without parsing, so that a file that is newer, or in mid-merge, keeps its pieces too."""
    if not _may_be_split(data):
        return set()
    names = re.findall(f'"({pieces.NAME_PATTERN})"'.encode(), data.replace(b"\0", b""))
    return {name.decode() for name in names}


def may_have_pieces(data: bytes | None) -> bool:
    """True too of a file that was cut short, and may have lost their names."""
    return data is not None and (_may_be_split(data) or not data.endswith(_ENDINGS))


def _may_be_split(data: bytes) -> bool:
    return b'"pieces"' in data or b"\0" in data  # An editor may have saved it as UTF-16.
