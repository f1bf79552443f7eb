from functools import cache

import pytest
import typer

from lmcache.cli.main import main
from tests.cli.commands import Printed

_built_once = cache(typer.main.get_command)  # Building takes longer than most commands do.


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs `lmcache` in this process, at 80 columns and with no terminal."""
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(typer.main, "get_command", _built_once)
    return lambda *words: Printed(main(list(map(str, words))), *capsys.readouterr())


@pytest.fixture
def chosen(location, monkeypatch):
    """A store of each kind, which the settings name."""
    monkeypatch.setenv("LMCACHE_STORE", location)
    return location
