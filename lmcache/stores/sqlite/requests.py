"""Requests in SQLite, with each distinct message stored once.

A request is a small outline and a chain of pieces: its messages, then its other long fields. A link
is a piece after a parent link, so a conversation's next turn adds links for its new messages only.

Where a conversation's opening changes, as when its system prompt has the time in it, each turn
would need a whole new chain. Such a request is rotated: its opening goes to the end of the chain.
"""

import sqlite3
from bisect import bisect_left
from itertools import accumulate
from typing import Any, NamedTuple
from zlib import crc32

from blake3 import blake3

from lmcache.cache.explain.sketch import sketch_from
from lmcache.cache.keys.record import Record, fields_of, turns_field
from lmcache.support import jsontext

_LONG_BYTES = 200
_DIGEST_BYTES = 16
_OPENING_MESSAGES = 4
_MOST_NEW_LINKS = 12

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
    sketch: int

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
    sketch = sketch_from(request, pieces[:count], digests[:count])
    return SplitRequest(jsontext.dump(outline), pieces, digests, chain, sketch)


def write(db: sqlite3.Connection, request: SplitRequest) -> StoredRequest:
    """Adds the links that are not there yet."""
    outline, pieces, digests, chain, _ = request
    first_new, cut = _first_new(db, chain), _OPENING_MESSAGES
    is_retold = first_new < cut and len(chain) > _MOST_NEW_LINKS and _has_text(db, digests[cut])
    if not is_retold:
        link, added = _extend(db, pieces, digests, chain, first_new)
        return StoredRequest(link, outline, crc32(outline), len(outline) + added)
    # The outline is the last piece. The first release, which would read the messages in the wrong
    # order, finds none in the row, and so takes this for an entry without a request.
    fields = jsontext.load(outline)
    end = len(pieces) - len(fields["moved"])
    cut = min(cut, end)
    order = [*range(cut, end), *range(cut), *range(end, len(pieces))]
    pieces, digests = [pieces[i] for i in order], [digests[i] for i in order]
    outline = jsontext.dump(fields | {"chain": _chain(digests)[-1].hex(), "rotated": cut})
    pieces, digests = [*pieces, outline], [*digests, _digest(outline)]
    chain = _chain(digests)
    link, added = _extend(db, pieces, digests, chain, _first_new(db, chain))
    return StoredRequest(link, None, crc32(outline), added)


def _first_new(db: sqlite3.Connection, chain: list[bytes]) -> int:
    # A link is stored only with all before it, so the first new one can be found by halving.
    return bisect_left(chain, True, key=lambda each: _link_id(db, each) is None)


def _has_text(db: sqlite3.Connection, digest: bytes) -> bool:
    return bool(db.execute("SELECT 1 FROM texts WHERE digest = ?", (digest,)).fetchone())


def _extend(
    db: sqlite3.Connection,
    pieces: list[bytes],
    digests: list[bytes],
    chain: list[bytes],
    start: int,
) -> tuple[int | None, int]:
    """Returns the last link, and the bytes of the new pieces."""
    new = range(start, len(chain))
    insert = "INSERT OR IGNORE INTO texts (digest, body) VALUES (?, ?)"
    added = sum(len(pieces[i]) * db.execute(insert, (digests[i], pieces[i])).rowcount for i in new)
    db.executemany(
        "INSERT OR IGNORE INTO links (digest, parent, text) VALUES"
        " (?, (SELECT id FROM links WHERE digest = ?), (SELECT id FROM texts WHERE digest = ?))",
        [(chain[i], chain[i - 1] if i else None, digests[i]) for i in new],
    )
    return _link_id(db, chain[-1]) if chain else None, added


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


def _link_id(db: sqlite3.Connection, digest: bytes) -> int | None:
    row = db.execute("SELECT id FROM links WHERE digest = ?", (digest,)).fetchone()
    return row[0] if row else None


def _digest(data: bytes) -> bytes:
    return blake3(data).digest(_DIGEST_BYTES)


def _chain(digests: list[bytes]) -> list[bytes]:
    return list(accumulate(digests, lambda before, each: _digest(before + each), initial=b""))[1:]
