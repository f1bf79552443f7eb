"""Requests in SQLite, with each distinct message stored once.

A request is a small outline and a chain of pieces: its messages, then its other long fields. A link
is a piece after a parent link, so a conversation's next turn adds links for its new messages only.
"""

import sqlite3
from bisect import bisect_left
from itertools import accumulate
from typing import Any, NamedTuple

from blake3 import blake3

from lmcache.cache.explain.sketch import sketch_from
from lmcache.cache.keys.record import Record, fields_of, turns_field
from lmcache.support import jsontext

_LONG_BYTES = 200
_DIGEST_BYTES = 16


class SplitRequest(NamedTuple):
    outline: bytes
    pieces: list[bytes]
    digests: list[bytes]
    chain: list[bytes]  # The digest of each piece together with all before it.
    sketch: int

    @property
    def size(self) -> int:
        return len(self.outline) + sum(map(len, self.pieces))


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


def write(db: sqlite3.Connection, request: SplitRequest) -> tuple[int | None, int]:
    """Adds the links that are not there yet. Returns the last, and the bytes of the new pieces."""
    _, pieces, digests, chain, _ = request
    if not chain:
        return None, 0
    # A link is stored only with all before it, so the first new one can be found by halving.
    new = range(bisect_left(chain, True, key=lambda each: _link_id(db, each) is None), len(chain))
    insert = "INSERT OR IGNORE INTO texts (digest, body) VALUES (?, ?)"
    added = sum(len(pieces[i]) * db.execute(insert, (digests[i], pieces[i])).rowcount for i in new)
    db.executemany(
        "INSERT OR IGNORE INTO links (digest, parent, text) VALUES"
        " (?, (SELECT id FROM links WHERE digest = ?), (SELECT id FROM texts WHERE digest = ?))",
        [(chain[i], chain[i - 1] if i else None, digests[i]) for i in new],
    )
    return _link_id(db, chain[-1]), added


def read(db: sqlite3.Connection, outline_data: bytes, link: int | None) -> Record:
    """Raises ValueError if a piece is missing or changed."""
    rows = db.execute(
        # A parent is always older than its child, so even a damaged chain ends.
        "WITH RECURSIVE chain AS (SELECT id, parent, text FROM links WHERE id = ? UNION ALL"
        " SELECT links.id, links.parent, links.text FROM chain"
        " JOIN links ON links.id = chain.parent AND links.id < chain.id)"
        " SELECT CAST(body AS BLOB) FROM chain CROSS JOIN texts ON texts.id = chain.text",
        (link,),
    ).fetchall()
    pieces = [body for (body,) in reversed(rows)]
    outline = jsontext.load(outline_data)
    if b"".join(_chain([_digest(piece) for piece in pieces])[-1:]).hex() != outline["chain"]:
        raise ValueError("its request does not match its checksum")
    values = jsontext.load(b"[%b]" % b",".join(pieces))
    request: dict[str, Any] = outline["request"]
    fields: Any = fields_of(request)
    count = len(values) - len(outline["moved"])
    fields.update(zip(outline["moved"], values[count:], strict=True))
    if outline["turns"]:
        fields[outline["turns"]] = values[:count]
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
