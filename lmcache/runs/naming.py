"""What a run is called when the user gives no name, and the commit that it starts from."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from lmcache.wire.secrets import scrub_command

_LONGEST_NAME = 200


def check_name(name: object) -> None:
    if not (isinstance(name, str) and name.strip() and len(name) <= _LONGEST_NAME):
        shown = repr(name) if len(repr(name)) < 50 else f"{repr(name)[:50]}..."
        raise ValueError(f"name is {shown}; give text of 1 to {_LONGEST_NAME} characters")
    if re.fullmatch("last(~[0-9]+)?", name):
        raise ValueError(f"name is {name!r}, which stands for a recent run; give another")


def name_of_command(command: Sequence[str]) -> str:
    """The program and its script. Its other arguments may be prompts or credentials."""
    words = [os.path.basename(command[0])]
    for before, argument in pairwise(command):
        if before == "-m" and re.fullmatch(r"[A-Za-z_][\w.]*", argument) and "py" in words[0]:
            words += [before, argument]
        elif os.path.isfile(argument):
            words.append(os.path.basename(argument))
        else:
            continue
        break
    return " ".join(scrub_command(words))[:_LONGEST_NAME]


def name_of_script() -> str:
    script = Path(sys.argv[0] if sys.argv and sys.argv[0] not in ("", "-", "-c") else "python")
    return script.parent.name if script.name == "__main__.py" else script.name


def commit_at(root: Path) -> str | None:
    """Read from git's own files, since starting git would take longer than many a run."""
    with suppress(OSError, ValueError):
        own = root / ".git"
        if own.is_file():  # A worktree or a submodule.
            own = root / own.read_text().removeprefix("gitdir:").strip()
        common = own / "commondir"
        shared = own / common.read_text().strip() if common.is_file() else own
        commit = (own / "HEAD").read_text().strip()
        if commit.startswith("ref: "):
            ref = commit.removeprefix("ref: ")
            if (shared / ref).is_file():
                commit = (shared / ref).read_text().strip()
            else:
                packed = (shared / "packed-refs").read_text().splitlines()
                commit = next((line.split()[0] for line in packed if line.endswith(f" {ref}")), "")
        return commit if re.fullmatch("[0-9a-f]{40,64}", commit) else None
    return None
