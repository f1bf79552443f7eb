import shutil

import pytest

from tests.testing.project import Project

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")

_TWO_TURNS = """
    def test_it(lm_cache):
        say(lm_cache, say(lm_cache, {!r}))
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    project.git("init", "-b", "main")
    record(project, "test_first.py", "first")
    return project


def record(project, file, prompt):
    project.write_tests(_TWO_TURNS.format(prompt), f"tests/{file}")
    project.pytest()
    assert project.calls == 2
    project.commit()


def record_on_two_branches(project, ours, theirs):
    project.git("switch", "-c", "theirs")
    record(project, "test_theirs.py", theirs)
    project.git("switch", "main")
    record(project, "test_ours.py", ours)


def test_a_run_leaves_committed_recordings_clean(project):
    project.pytest("--lm-cache-prune")
    project.pytest(CI="1")
    assert project.git("status", "--porcelain", "--ignored", "tests") == ""
    assert len(project.git("ls-files", "tests/lm-recordings").splitlines()) == 2


def test_a_crlf_checkout_replays_and_stays_clean(project):
    project.git("clone", "-c", "core.autocrlf=true", ".", "../clone")
    project.root = project.root.with_name("clone")
    recorded = project.recordings()
    assert [content.endswith(b"\r\n}\r\n") for content in recorded.values()] == [True, True]
    assert "2 replayed, 0 recorded" in project.pytest()
    assert project.recordings() == recorded
    assert project.git("status", "--porcelain") == ""


def test_recordings_from_two_branches_merge_without_conflict(project):
    record_on_two_branches(project, "ours", "theirs")
    project.git("merge", "--no-edit", "theirs")
    assert "6 replayed, 0 recorded, 0 missing" in project.pytest(CI="1")


def test_two_answers_to_one_request_are_never_mixed_and_one_line_resolves_them(project):
    record_on_two_branches(project, "the same", "the same")
    assert "CONFLICT (add/add)" in project.git("merge", "theirs", status=1)
    assert "is damaged" in project.pytest(CI="1", status=1)

    project.git("checkout", "--ours", "--", "*lm-recordings/*")
    project.git("add", "*lm-recordings/*")
    project.git("commit", "--no-edit")
    output = project.pytest("--lm-cache-prune", CI="1")
    assert "4 replayed, 0 recorded, 0 missing" in output
    assert "pruned 1 unused recording from" in output  # The turn that followed their answer.


def test_long_recordings_merge_and_are_pruned_with_their_pieces(project):
    def pieces():
        return set(project.git("ls-files", "*/request-pieces/*").splitlines())

    shared, theirs = ("".join(f"{word} {n}\n" for n in range(5000)) for word in ("ours", "theirs"))
    record_on_two_branches(project, shared, shared + theirs)
    ours = pieces()
    project.git("merge", "--no-edit", "theirs")
    assert ours and pieces() > ours
    assert "6 replayed, 0 recorded, 0 missing" in project.pytest("--lm-cache-prune", CI="1")
    assert project.git("status", "--porcelain", "--ignored", "tests") == ""

    project.git("rm", "tests/test_theirs.py")
    assert "pruned 2 unused recordings" in project.pytest("--lm-cache-prune")
    project.commit()
    assert pieces() == ours
