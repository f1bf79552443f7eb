"""What `lmcache run` says of a command that it cannot start."""

import pytest

from lmcache.cli.run_child import CannotStart


@pytest.mark.parametrize(
    ("program", "ending"),
    [
        ("eval.py", "; put python before it"),
        ("python eval.py", "; leave out the quotes around the command"),
        ("SEED=1", "; set variables before lmcache run"),
        ("absent.py", ""),
    ],
)
def test_a_common_slip_is_told_what_to_write(program, ending, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "eval.py").touch()
    said = str(CannotStart(program, FileNotFoundError()))
    assert said == f"cannot run {program}: command not found{ending}"
