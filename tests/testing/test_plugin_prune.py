import shutil

import pytest

from tests.testing.project import XDIST, Project, warm_workers

PRUNE = "--lm-cache-prune"
ONE_WORKER = warm_workers(1)  # Enough to part the tests from the process that prunes.


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("recorded"))
    project.write_asking("a", "b", "old")
    project.write_asking("c", name="tests/test_more.py")
    project.write_asking("a", "old", name="tests/inner/test_inner.py")
    project.pytest()
    return project.root


@pytest.fixture
def project(tmp_path, recorded):
    """It has six recordings, and no test asks for the one called "old" in either folder."""
    shutil.copytree(recorded, tmp_path / "project")
    project = Project(tmp_path)
    project.write_asking("a", "b")
    project.write_asking("a", name="tests/inner/test_inner.py")
    return project


def kept(project, folder="tests"):
    place = project.root / folder / "lm-recordings"
    return sum(path.is_relative_to(place) for path in project.recordings())


@pytest.mark.parametrize(
    "workers", [(), XDIST, (*ONE_WORKER, "--dist=loadgroup")], ids=["alone", "xdist", "groups"]
)
def test_a_full_run_drops_what_no_test_used_and_nothing_else(project, workers):
    project.write("tests/lm-recordings/README.md", "Not a recording.")
    project.write("tests/test_other.py", "import pytest\ndef test_it(): pytest.skip()")
    grouped = '@pytest.mark.xdist_group("g")\ndef test_c(lm_cache): say(lm_cache, "c")'
    project.write_tests(grouped, "tests/test_more.py")
    output = project.pytest(PRUNE, *workers)
    assert "pruned 1 unused recording from tests/lm-recordings" in output
    assert "pruned 1 unused recording from tests/inner/lm-recordings" in output
    assert (kept(project), kept(project, "tests/inner")) == (3 + 1, 1)
    assert "4 replayed, 0 recorded, 0 missing" in project.pytest(CI="1")


def test_nothing_is_dropped_unless_asked(project):
    project.pytest()
    assert len(project.recordings()) == 6


def test_a_folder_that_is_run_alone_is_pruned_alone(project):
    project.pytest(PRUNE, "tests/inner")
    assert (kept(project), kept(project, "tests/inner")) == (4, 1)


def test_recordings_go_once_their_folder_has_no_use_for_the_fixture(project):
    project.write("tests/inner/test_inner.py", "def test_it(): ...")
    project.pytest(PRUNE, "tests/inner")
    assert list((project.root / "tests/inner/lm-recordings").iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["-k", "test_a"], "-k leaves tests out"),
        (["-k", "test_a", *ONE_WORKER], "-k leaves tests out"),
        (["-m", "not slow"], "-m leaves tests out"),
        (["--deselect", "tests/test_more.py"], "--deselect leaves tests out"),
        (["--lf"], "--last-failed leaves tests out"),
        (["--collect-only"], "--collect-only leaves tests out"),
        (["--setup-plan"], "--setup-only leaves tests out"),
        (["-o", "python_functions=test_a"], "-o python_functions=test_a may leave tests out"),
        (["tests/test_it.py"], "tests/test_it.py is not a whole folder"),
        (["tests/test_it.py::test_a"], "tests/test_it.py::test_a is not a whole folder"),
        (["--lm-cache=never"], "the policy never uses no recordings"),
    ],
)
def test_a_filtered_run_drops_nothing_and_says_why(project, arguments, reason):
    assert f"nothing was pruned, since {reason}" in project.pytest(PRUNE, *arguments)
    assert len(project.recordings()) == 6


@pytest.mark.parametrize(
    ("ending", "arguments", "status"),
    [
        ("assert False", (), 1),
        ("raise KeyboardInterrupt", (), 2),
        ("os._exit(1)", ONE_WORKER, 1),
    ],
)
def test_a_run_that_does_not_pass_drops_nothing(project, ending, arguments, status):
    project.write_tests(f"def test_it(): {ending}", "tests/test_z.py")
    assert "since the run did not pass" in project.pytest(PRUNE, *arguments, status=status)
    assert len(project.recordings()) == 6


_TAKES_A_TEST_AWAY = """
    def pytest_collection_modifyitems(items):
        items[:] = [item for item in items if item.name != "test_c"]
"""


@pytest.mark.parametrize(
    ("file", "code", "arguments"),
    [
        ("test_more.py", "@pytest.mark.skip\ndef test_c(lm_cache): ...", ()),
        ("test_more.py", "@pytest.mark.skip\ndef test_c(lm_cache): ...", ONE_WORKER),
        ("test_more.py", "@pytest.mark.xfail\ndef test_c(lm_cache): assert False", ()),
        (
            "test_more.py",
            "def test_c(request): request.getfixturevalue('lm_cache'); pytest.skip()",
            (),
        ),
        ("test_more.py", "pytest.importorskip('no_such_module')", ONE_WORKER),
        ("test_more.py", "def test_c(lm_cache): pytest.exit('enough', returncode=0)", ()),
        ("conftest.py", "collect_ignore = ['test_more.py']", ()),
        ("conftest.py", "", ("--ignore=tests/test_more.py",)),
        ("conftest.py", _TAKES_A_TEST_AWAY, ONE_WORKER),
    ],
)
def test_a_folder_with_a_test_that_did_not_run_keeps_all(project, file, code, arguments):
    project.write_tests(code, f"tests/{file}")
    output = project.pytest(PRUNE, *arguments)
    assert "tests/lm-recordings was not pruned, since" in output
    assert "test_more.py" in output.partition("was not pruned")[2]
    assert (kept(project), kept(project, "tests/inner")) == (4, 1)
