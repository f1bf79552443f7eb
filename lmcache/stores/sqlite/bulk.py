"""Many rows in one statement.

Each step of a statement gives up the interpreter lock, and may wait 5 ms to get it back. A list is
padded with NULLs to a power of two, so that few distinct statements are compiled and kept.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, TypeVar

T = TypeVar("T")

_MOST_ROWS = 512


def insert_rows(db: sqlite3.Connection, table: str, rows: Sequence[tuple[object, ...]]) -> None:
    """`table` is its name and its columns. Raises IntegrityError if any row is refused."""
    width = len(rows[0]) if rows else 1
    for some, places in _chunks(db, rows, width):
        values = [*chain.from_iterable(some), *[None] * (width * (places - len(some)))]
        # The padding is ignored since it breaks a NOT NULL.
        if db.execute(_insertion(table, width, places), values).rowcount != len(some):
            raise sqlite3.IntegrityError(f"a row of {table.split()[0]} was refused")


def select_in(db: sqlite3.Connection, query: str, values: Sequence[object]) -> list[Any]:
    """The rows of a query that ends with `IN`, for these values."""
    rows = []
    for some, places in _chunks(db, values, 1):
        padded = [*some, *[None] * (places - len(some))]
        rows += db.execute(f"{query} ({_marks(places)})", padded).fetchall()
    return rows


def ids_by_digest(db: sqlite3.Connection, table: str, digests: Sequence[bytes]) -> dict[bytes, int]:
    """For those of `digests` that the table has."""
    query = f"SELECT group_concat(hex(digest) || ',' || id) FROM {table} WHERE digest IN"
    found = [word for (row,) in select_in(db, query, digests) if row for word in row.split(",")]
    return dict(zip(map(bytes.fromhex, found[::2]), map(int, found[1::2]), strict=True))


def _chunks(
    db: sqlite3.Connection, items: Sequence[T], width: int
) -> Iterator[tuple[Sequence[T], int]]:
    """Each run of items that fits in a statement, and the power of two to pad it to."""
    fitting = db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // width
    most = min(_MOST_ROWS, 1 << fitting.bit_length() - 1)
    for start in range(0, len(items), most):
        some = items[start : start + most]
        yield some, 1 << (len(some) - 1).bit_length()


@lru_cache(64)
def _insertion(table: str, width: int, rows: int) -> str:
    return f"INSERT OR IGNORE INTO {table} VALUES {','.join([f'({_marks(width)})'] * rows)}"


def _marks(count: int) -> str:
    return "?" + ",?" * (count - 1)
