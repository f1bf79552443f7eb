"""The masks `tmp` and `cwd`."""

import os
import re
import tempfile
from collections.abc import Iterable

from lmcache.cache.masks.mask import DISTINCTIVE, Mask, Span
from lmcache.cache.masks.search import Needles, before, is_in_word, stands_alone
from lmcache.cache.masks.uuids import UUID

_NAME = r"\.?\w++(?:[.+-]++\w++)*+"
# Not the random letters with which mktemp ends a folder's name, nor a process id.
_EXTENSION = r"(?:[A-Za-z][A-Za-z0-9]{0,4}|(?<!tmp\.)[a-z]{5,12}+\d?|7z)(?:\.\d{1,2})?"
_POSIX_ROOTS = r"private/(?:var/)?tmp|var/tmp|tmp|(?:private/)?var/folders/[\w+-]{2}/[\w+-]{1,64}/T"
_BACKSLASH = r"(?:\\\\?|/)"  # As it is, as JSON spells it, or as some programs turn it.
_WINDOWS_ROOT = r'[A-Za-z]:/Users/[^\x2f\\"\n]{1,64}/AppData/Local/Temp'.replace("/", _BACKSLASH)
_OPENS_A_PATH = frozenset(' \n"')  # As most do, which is quick to see.
_ENDS_A_PATH = frozenset("._-~)}")  # What follows one of these is not an absolute path.

_pytest_folders: set[str] = set()


def add_pytest_folder(folder: str) -> None:
    """Has `tmp` masks that are made from now on know pytest's `--basetemp`."""
    _pytest_folders.add(folder)


class _FolderMask(Mask):
    def __init__(self) -> None:
        self._name_goes_on = re.compile(r"[.+-]{0,8}\w", re.ASCII).match

    def is_value(self, text: str, start: int, end: int) -> bool:
        return _is_whole_path(text, start, end) and not self._name_goes_on(text, end)


def _is_whole_path(text: str, start: int, end: int) -> bool:
    if text[start - 1 : start] in _OPENS_A_PATH and not text[end : end + 1].isalnum():
        return True
    left = before(text, start)
    is_inside = left in _ENDS_A_PATH or is_in_word(left)
    return not is_inside and stands_alone(text, start, end)


class CwdMask(_FolderMask):
    """The repository's root."""

    name = "cwd"

    def __init__(self, root: str) -> None:
        super().__init__()
        self.root = root
        is_top = os.path.dirname(root) == root
        spellings = {root, root.replace("\\", "\\\\"), root.replace("\\", "/")}
        self._needles = Needles(() if is_top else spellings)

    def find(self, text: str) -> list[Span]:
        spans = ((start, end) for start, end, _ in self._needles.find(text))
        return [span for span in spans if self.is_value(text, *span)]


class TmpMask(_FolderMask):
    """A folder directly inside the system's temporary one, or a test's own under pytest."""

    name = "tmp"

    def __init__(self) -> None:
        super().__init__()
        own = tempfile.gettempdir()
        # With nowhere else to write, Python takes the working folder.
        roots = {own, os.path.realpath(own)} - {os.getcwd()} | _pytest_folders
        longest_first = sorted(roots, key=len, reverse=True)
        posix = [re.escape(root[1:]) for root in longest_first if root.startswith("/")]
        windows = [
            _BACKSLASH.join(map(re.escape, root.split("\\")))
            for root in longest_first
            if not root.startswith("/")
        ]
        self._posix = _in_roots(f"/(?:{'|'.join([*posix, _POSIX_ROOTS])})", "/")
        self._windows = _in_roots(f"(?:{'|'.join([*windows, _WINDOWS_ROOT])})", _BACKSLASH)
        self._windows_hint = ":" if windows else "AppData"
        self._file = re.compile(rf"(?:(tmp\w{{8}})|.*)\.{_EXTENSION}").fullmatch
        self._is_made_file = re.compile(r"tmp\w{8}\.").match

    def find(self, text: str) -> list[Span]:
        matches = list(self._posix.finditer(text)) if "/" in text else []
        if self._windows_hint in text:
            matches += self._windows.finditer(text)
        spans = []
        for found in matches:
            start, end = found.span()
            if "." in found[1] and text[end : end + 1] != "/" and (file := self._file(found[1])):
                if not file[1]:  # Someone chose its name.
                    continue
                end = found.start(1) + len(file[1])
            if _is_whole_path(text, start, end):
                spans.append((start, end))
        return spans

    def is_value(self, text: str, start: int, end: int) -> bool:
        if self._is_made_file(text, max(end - len("tmp12345678"), start), end + 1):
            return _is_whole_path(text, start, end)
        return super().is_value(text, start, end)

    def traces(self, value: str) -> Iterable[str]:
        last = re.split(r"[/\\]", value)[-1]
        pieces = re.findall(rf"{UUID}|pytest-\d+|[A-Za-z0-9]+", value)
        numbered = [each for each in pieces if re.search("[0-9]", each)]
        traces = [each for each in (last, *numbered) if len(each) >= DISTINCTIVE]
        is_no_word = not (last.isalpha() or last.isdigit())  # Such as job-1, however short.
        return [*traces, last] if is_no_word else traces


def _in_roots(roots: str, slash: str) -> re.Pattern[str]:
    pytest = rf"(?:pytest-of-{_NAME}{slash}pytest-\d++{slash})?(?:popen-gw\d++{slash})?"
    return re.compile(f"{roots}{slash}{pytest}({_NAME})", re.ASCII)
