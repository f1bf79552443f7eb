"""Where a project's root is."""

import os
from pathlib import Path


def root_above(folder: Path) -> Path:
    """The nearest folder upward with `.git`, else with `pyproject.toml`, else `folder`."""
    for marker in (".git", "pyproject.toml"):
        for candidate in (folder, *folder.parents):
            if os.path.exists(candidate / marker):
                return candidate
    return folder
