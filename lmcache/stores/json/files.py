"""The JSON store's operations on files, each of which waits out a passing refusal.

Windows refuses to open, rename or delete a file while another process has it open or is replacing
it. A virus scanner or a network share does the same.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_PAUSES = (0.001, 0.004, 0.015, 0.03, 0.05, 0.1, 0.2, 0.3, 0.3)  # A second in all.


def patiently(operation: Callable[..., T], *arguments: object) -> T:
    for pause in _PAUSES:
        try:
            return operation(*arguments)
        except PermissionError as error:
            if not _may_pass(error):
                raise
        time.sleep(pause)
    return operation(*arguments)


def _may_pass(error: PermissionError) -> bool:
    """False where the modes of the file or its folder refuse it, which no wait will change."""
    path = error.filename
    if not isinstance(path, str):
        return True
    if os.path.exists(path):
        return os.access(path, os.R_OK) and os.access(os.path.dirname(path), os.W_OK)
    return os.access(os.path.dirname(path), os.W_OK)


def read(path: str) -> bytes | None:
    """None if there is no such file."""
    return patiently(read_at_once, path)


def read_at_once(path: str, check_size: Callable[[int], None] | None = None) -> bytes | None:
    try:
        file = os.open(path, _READ_FLAGS)
    except FileNotFoundError:
        return None
    try:
        size = os.fstat(file).st_size
        if check_size:
            check_size(size)
        return os.read(file, size)
    finally:
        os.close(file)


def size_of(path: str) -> int:
    """0 if there is no such file."""
    try:
        return patiently(os.stat, path).st_size
    except FileNotFoundError:
        return 0


def link(source: str, target: str) -> bool:
    """Gives `source` a second name, making its folder. False if that is taken or refused."""
    with suppress(OSError):  # Some file systems have no hard links.
        try:
            os.link(source, target)
        except FileNotFoundError:
            _make_folder_of(target)
            os.link(source, target)
        return True
    _make_folder_of(target)
    return False


def _make_folder_of(path: str) -> None:
    with suppress(FileExistsError):
        patiently(os.mkdir, os.path.dirname(path), 0o700)


def replace(source: str, target: str) -> None:
    patiently(os.replace, source, target)


def remove(path: str) -> bool:
    """Whether it was there."""
    try:
        patiently(os.unlink, path)
    except FileNotFoundError:
        return False
    return True


def names_in(folder: str) -> list[str]:
    try:
        return sorted(patiently(os.listdir, folder))
    except FileNotFoundError:
        return []
