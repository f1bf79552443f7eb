import pytest

from lmcache.cli.main import main
from tests.cli.commands import Printed


@pytest.fixture
def command(capsys, monkeypatch):
    """Runs `lmcache` in this process, at 80 columns and with no terminal."""
    monkeypatch.setenv("COLUMNS", "80")
    return lambda *words: Printed(main(list(map(str, words))), *capsys.readouterr())


@pytest.fixture
def chosen(location, monkeypatch):
    """A store of each kind, which the settings name."""
    monkeypatch.setenv("LMCACHE_STORE", location)
    return location
