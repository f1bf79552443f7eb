"""The SQLite store's tables, and how its file is told from any other. See specs/formats.md."""

import sqlite3
from pathlib import Path

from lmcache.cache.errors import LmCacheError
from lmcache.support import jsontext

APPLICATION_ID = int.from_bytes(b"LMca")
SCHEMA_VERSION = 1

# `entries_by_age` repeats the small columns, so that a pass over every entry reads only the index.
# `size` is what the entry added to the file: a message that was there already counts for nothing.
_TABLES = """
CREATE TABLE entries (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    created_at REAL NOT NULL,
    expires_at REAL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    role TEXT,
    namespace TEXT NOT NULL,
    llm_calls INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    seconds REAL NOT NULL,
    usd REAL,
    size INTEGER NOT NULL,
    sketch BLOB,
    link INTEGER,
    checksum INTEGER NOT NULL,
    body BLOB NOT NULL,
    outline_checksum INTEGER,
    outline BLOB
);
CREATE INDEX entries_by_age ON entries (
    created_at, expires_at, provider, model, role, namespace,
    llm_calls, input_tokens, output_tokens, seconds, usd, size, sketch
);
CREATE INDEX entries_by_link ON entries (link);
CREATE TABLE texts (id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, body BLOB NOT NULL);
CREATE TABLE links (
    id INTEGER PRIMARY KEY, digest BLOB NOT NULL UNIQUE, parent INTEGER, text INTEGER NOT NULL
);
CREATE INDEX links_by_parent ON links (parent);
CREATE INDEX links_by_text ON links (text);
CREATE TABLE hits (entry INTEGER PRIMARY KEY, count INTEGER NOT NULL);
CREATE TABLE claims (key TEXT PRIMARY KEY, owner TEXT NOT NULL, until REAL NOT NULL) WITHOUT ROWID
"""

# Triggers keep it, so that it stays right while the first release shares the file. That release's
# earlier hits have no time, and count as made now.
_NOW = "(julianday('now') - 2440587.5) * 86400"
_NOTE_HIT = (
    f"BEGIN INSERT INTO last_hits VALUES (new.entry, {_NOW})"
    " ON CONFLICT (entry) DO UPDATE SET at = excluded.at; END"
)
_LAST_HITS = (
    "CREATE TABLE last_hits (entry INTEGER PRIMARY KEY, at REAL NOT NULL)",
    f"INSERT INTO last_hits SELECT entry, {_NOW} FROM hits",
    f"CREATE TRIGGER first_hit AFTER INSERT ON hits {_NOTE_HIT}",
    f"CREATE TRIGGER later_hit AFTER UPDATE ON hits {_NOTE_HIT}",
    "CREATE TRIGGER hits_gone AFTER DELETE ON hits"
    " BEGIN DELETE FROM last_hits WHERE entry = old.entry; END",
)
HAS_LAST_HITS = "SELECT 1 FROM sqlite_master WHERE name = 'last_hits'"


def has_tables(connection: sqlite3.Connection, path: Path) -> bool:
    """False for an empty database. Raises for one that is not this release's to use."""
    application, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return False
    if application != APPLICATION_ID:
        raise LmCacheError(f"{path} is another program's database; give the cache another path")
    if version != SCHEMA_VERSION:
        raise LmCacheError(
            f"{path} has format {version}, and this release reads {SCHEMA_VERSION}; "
            "upgrade lmcache, or give the cache another path"
        )
    return True


def add_missing_tables(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute(HAS_LAST_HITS).fetchall():
        return
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        if not has_tables(connection, path):
            for statement in _TABLES.split(";"):
                connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
        if not connection.execute(HAS_LAST_HITS).fetchall():
            for statement in _LAST_HITS:
                connection.execute(statement)


def add_hits(connection: sqlite3.Connection, counts: dict[str, int]) -> None:
    # One statement: each step of many would take the interpreter lock from the caller's thread.
    connection.execute(
        "INSERT INTO hits SELECT entries.id, new.value"
        " FROM json_each(?) AS new CROSS JOIN entries ON entries.key = new.key WHERE true"
        " ON CONFLICT (entry) DO UPDATE SET count = count + excluded.count",
        (jsontext.dump(counts).decode(),),
    )
