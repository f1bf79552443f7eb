"""Requests in SQLite, with each distinct message stored once.

A request is a small outline and a chain of pieces: its messages, then its other long fields. A link
is a piece after a parent link, so a conversation's next turn adds links for its new messages only.

Where a conversation's opening changes, as when its system prompt has the time in it, each turn
would need a whole new chain. Such a request is rotated: its opening goes to the end of the chain.
"""

import sqlite3
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any, NamedTuple
from zlib import crc32

from blake3 import blake3

from lmcache.cache.explain.sketch import SKETCH_BYTES, sketch_from
from lmcache.cache.keys.record import Record, fields_of, turns_field
from lmcache.stores.sqlite.bulk import ids_by_digest, insert_rows
from lmcache.support import jsontext

_LONG_BYTES = 200
_DIGEST_BYTES = 16
_OPENING_MESSAGES = 4
_MOST_NEW_LINKS = 12
_LAST_IDS = "SELECT ifnull((SELECT max(id) FROM links), 0), ifnull((SELECT max(id) FROM texts), 0)"

PIECES = """(
    WITH RECURSIVE chain AS (
        SELECT id, parent, text FROM links WHERE id = entries.link
        UNION ALL SELECT links.id, links.parent, links.text FROM chain
        JOIN links ON links.id = chain.parent AND links.id < chain.id
    )
    SELECT CAST(group_concat(body, char(10)) AS BLOB)
    FROM chain CROSS JOIN texts ON texts.id = chain.text
)"""
"""An entry's pieces, a line each, from the last. A parent is older, so a damaged chain ends."""


class SplitRequest(NamedTuple):
    """A request as an outline and pieces, ready to write."""

    outline: bytes
    pieces: list[bytes]
    digests: list[bytes]
    chain: list[bytes]  # The digest of each piece together with all before it.
    sketch: bytes

    @property
    def size(self) -> int:
        return len(self.outline) + sum(map(len, self.pieces))


class StoredRequest(NamedTuple):
    """What an entry's row holds of its request, and the bytes that writing it added."""

    link: int | None
    outline: bytes | None
    outline_checksum: int
    added_bytes: int


def split(request: Record) -> SplitRequest:
    fields, turns = fields_of(request), turns_field(request)
    pieces = [jsontext.dump(turn) for turn in fields[turns]] if turns else []
    moved = []
    for name, value in fields.items():
        if name != turns and len(piece := jsontext.dump(value)) > _LONG_BYTES:
            moved.append(name)
            pieces.append(piece)
    kept = {name: None if name == turns or name in moved else each for name, each in fields.items()}
    digests = [_digest(piece) for piece in pieces]
    chain = _chain(digests)
    outline = {
        "request": kept if fields is request else {**request, "body": kept},
        "turns": turns,
        "moved": moved,
        "chain": chain[-1].hex() if chain else "",
    }
    count = len(pieces) - len(moved)
    sketch = sketch_from(request, pieces[:count], digests[:count]).to_bytes(SKETCH_BYTES)
    return SplitRequest(jsontext.dump(outline), pieces, digests, chain, sketch)


def write(db: sqlite3.Connection, requests: Sequence[SplitRequest]) -> list[StoredRequest]:
    """Adds the links and texts that are not there yet."""
    if not requests:
        return []
    chains = _Chains(db)
    chains.look_up(requests)
    stored = []
    for request in requests:
        if chains.is_retold(request):
            # The first release would read its messages in the wrong order. With no outline in the
            # row, it takes this for an entry that has no request.
            request = _rotated(request)
            chains.look_up([request])
            link, added = chains.extend(request)
            stored.append(StoredRequest(link, None, crc32(request.outline), added))
        else:
            outline, (link, added) = request.outline, chains.extend(request)
            stored.append(StoredRequest(link, outline, crc32(outline), len(outline) + added))
    chains.insert()
    return stored


class _Chains:
    """The links and texts that some requests need: the ids of all, and the rows of the new."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._links: dict[bytes, int] = {}
        self._texts: dict[bytes, int] = {}
        self._new_links: list[tuple[int, bytes, int | None, int]] = []
        self._new_texts: list[tuple[int, bytes, bytes]] = []
        self._last_link, self._last_text = db.execute(_LAST_IDS).fetchall()[0]

    def look_up(self, requests: Sequence[SplitRequest]) -> None:
        links = {digest for request in requests for digest in request.chain}
        self._links |= ids_by_digest(self._db, "links", list(links))
        texts = {digest for each in requests for digest in each.digests[self._first_new(each) :]}
        self._texts |= ids_by_digest(self._db, "texts", list(texts))

    def _first_new(self, request: SplitRequest) -> int:
        # A link is stored only with all before it, so the first new one can be found by halving.
        return bisect_left(request.chain, True, key=lambda digest: digest not in self._links)

    def is_retold(self, request: SplitRequest) -> bool:
        return (
            len(request.chain) > _MOST_NEW_LINKS
            and self._first_new(request) < _OPENING_MESSAGES
            and request.digests[_OPENING_MESSAGES] in self._texts
        )

    def extend(self, request: SplitRequest) -> tuple[int | None, int]:
        """Returns the last link, and the bytes of the new pieces."""
        start, added = self._first_new(request), 0
        link = self._links[request.chain[start - 1]] if start else None
        for place in range(start, len(request.chain)):
            piece, digest = request.pieces[place], request.digests[place]
            if digest not in self._texts:
                self._texts[digest] = self._last_text = self._last_text + 1
                self._new_texts.append((self._last_text, digest, piece))
                added += len(piece)
            parent, link = link, self._links.get(request.chain[place])
            if link is None:  # One is there after a missing one only if the file is damaged.
                link = self._links[request.chain[place]] = self._last_link = self._last_link + 1
                self._new_links.append((link, request.chain[place], parent, self._texts[digest]))
        return link, added

    def insert(self) -> None:
        insert_rows(self._db, "texts (id, digest, body)", self._new_texts)
        insert_rows(self._db, "links (id, digest, parent, text)", self._new_links)


def _rotated(request: SplitRequest) -> SplitRequest:
    """With its opening after its other messages, and its outline as the last piece."""
    fields = jsontext.load(request.outline)
    end = len(request.pieces) - len(fields["moved"])
    cut = min(_OPENING_MESSAGES, end)
    order = [*range(cut, end), *range(cut), *range(end, len(request.pieces))]
    pieces, digests = [request.pieces[i] for i in order], [request.digests[i] for i in order]
    outline = jsontext.dump(fields | {"chain": _chain(digests)[-1].hex(), "rotated": cut})
    pieces, digests = [*pieces, outline], [*digests, _digest(outline)]
    return SplitRequest(outline, pieces, digests, _chain(digests), request.sketch)


def as_stored(outline: bytes, checksum: int, lines: bytes | None, sketch: bytes) -> SplitRequest:
    """The request of a row that is not rotated, with no parsing. Raises like `join`."""
    pieces = lines.split(b"\n")[::-1] if lines else []
    digests = list(map(_digest, pieces))
    chain = _chain(digests)
    ending = b'"chain":"%b"}' % b"".join(chain[-1:]).hex().encode()
    if crc32(outline) != checksum or not outline.endswith(ending):
        raise ValueError("its request does not match its checksum")
    return SplitRequest(outline, pieces, digests, chain, sketch)


def join(outline_data: bytes | None, checksum: int, lines: bytes | None) -> Record:
    """The request of a row, given its `PIECES`. Raises ValueError if any is missing or changed."""
    pieces = lines.split(b"\n")[::-1] if lines else []
    if outline_data is None and pieces:
        outline_data = pieces.pop()
    if outline_data is None or crc32(outline_data) != checksum:
        raise ValueError("its request does not match its checksum")
    outline = jsontext.load(outline_data)
    if b"".join(_chain([_digest(piece) for piece in pieces])[-1:]).hex() != outline["chain"]:
        raise ValueError("its request does not match its checksum")
    values = jsontext.load(b"[%b]" % b",".join(pieces))
    request: dict[str, Any] = outline["request"]
    fields: Any = fields_of(request)
    count = len(values) - len(outline["moved"])
    fields.update(zip(outline["moved"], values[count:], strict=True))
    if outline["turns"]:
        opening = count - outline.get("rotated", 0)
        fields[outline["turns"]] = values[opening:count] + values[:opening]
    return request


def drop_unused(db: sqlite3.Connection, link: int | None) -> None:
    """Deletes the end of a chain, as far back as no other entry needs it."""
    while link is not None:
        unused = db.execute(
            "SELECT parent, text FROM links WHERE id = :link"
            " AND NOT EXISTS (SELECT 1 FROM entries WHERE link = :link)"
            " AND NOT EXISTS (SELECT 1 FROM links WHERE parent = :link)",
            {"link": link},
        ).fetchone()
        if unused is None:
            return
        db.execute("DELETE FROM links WHERE id = ?", (link,))
        link, text = unused
        db.execute(
            "DELETE FROM texts WHERE id = :text"
            " AND NOT EXISTS (SELECT 1 FROM links WHERE text = :text)",
            {"text": text},
        )


def _digest(data: bytes) -> bytes:
    return blake3(data).digest(_DIGEST_BYTES)


def _chain(digests: list[bytes]) -> list[bytes]:
    last = b""
    return [last := blake3(last + each).digest(_DIGEST_BYTES) for each in digests]
