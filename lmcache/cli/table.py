"""Rows of text in columns."""

from collections.abc import Sequence

from lmcache.cli import terminal

_LEAST_COLUMNS = 24


def table(
    rows: Sequence[Sequence[str]], left: int, shrinking: int, width: int | None = None
) -> list[str]:
    """The first `left` columns are aligned left. The one at `shrinking` is cut to fit `width`."""
    columns = [_Column(cells) for cells in zip(*rows, strict=True)]
    widths = [column.width for column in columns]
    over = sum(widths) + 2 * len(widths) - 2 - (width or terminal.width())
    widths[shrinking] = min(widths[shrinking], max(widths[shrinking] - over, _LEAST_COLUMNS))
    filled = [
        column.filled(size, place < left)
        for place, (column, size) in enumerate(zip(columns, widths, strict=True))
        if size
    ]
    return list(map("  ".join, zip(*filled, strict=True)))


class _Column:
    """Measuring text is slow, and most columns are plain ASCII."""

    def __init__(self, cells: Sequence[str]) -> None:
        whole = "".join(cells)
        self._cells = cells
        self._is_plain = whole.isascii() and whole.isprintable()
        self.width = max(map(len if self._is_plain else terminal.cells, set(cells)))

    def filled(self, width: int, is_left: bool) -> list[str]:
        if self._is_plain and width == self.width:
            return [cell.ljust(width) if is_left else cell.rjust(width) for cell in self._cells]
        fitted = {cell: terminal.fit(cell, width) for cell in set(self._cells)}
        return [fitted[cell] for cell in self._cells]
