import json
import re

import pytest

from tests.testing.project import Project, warm_workers
from tests.warm import COLD_PYTHON


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_the_first_run_records_beside_the_tests_and_the_second_replays(project):
    project.write_asking("a", "b")
    assert "lmcache (read-write): 0 replayed, 2 recorded for $0.0200, 0 missing" in project.pytest()
    recorded = project.recordings()
    assert project.calls == len(recorded) == 2
    assert {path.parent.parent for path in recorded} == {project.root / "tests/lm-recordings"}

    assert "lmcache (cache-only): 2 replayed, 0 recorded, 0 missing" in project.pytest(CI="true")
    assert (project.calls, project.recordings()) == (0, recorded)


def test_a_project_that_does_not_use_it_loads_no_cache_and_sees_nothing(tmp_path):
    project = Project(tmp_path, COLD_PYTHON)
    code = """
        import sys

        def test_it(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("lmcache")
            heavy = ("pydantic", "blake3", "sqlite3", "lmcache.cache", "lmcache.lm")
            assert [name for name in sys.modules if name.startswith(heavy)] == []
    """
    project.write("test_other.py", code)
    project.write("lmcache.toml", "not even TOML")
    assert "lmcache" not in project.pytest(CI="1", LMCACHE_POLICY="nonsense")
    assert not list(project.root.glob("**/lm-recordings"))


@pytest.mark.parametrize(
    ("arguments", "variables", "policy"),
    [
        ([], {"CI": "1"}, "cache-only"),
        ([], {"CI": "false"}, "read-write"),
        ([], {"CI": "1", "LMCACHE_POLICY": "ReadWrite"}, "read-write"),
        (["--lm-cache=READ_WRITE"], {"CI": "1"}, "read-write"),
        (["--lm-cache=read-only"], {"LMCACHE_POLICY": "refresh"}, "read-only"),
        (["--lm-cache=refresh"], {"LMCACHE_POLICY": "CACHE_ONLY"}, "cache-only"),
        (["--lm-cache=never"], {}, "never"),
        ([], {"LMCACHE_ENABLED": "false"}, "never"),
    ],
)
def test_the_policy_is_settled_before_a_conftest_clears_the_environment(
    project, arguments, variables, policy
):
    project.write_asking("a")
    project.write("conftest.py", _CLEARS_THE_ENVIRONMENT)
    is_offline = policy == "cache-only"
    assert f"lmcache ({policy})" in project.pytest(*arguments, status=is_offline, **variables)
    assert project.calls == (not is_offline)
    assert len(project.recordings()) == (policy == "read-write")


_CLEARS_THE_ENVIRONMENT = """
    import os

    def pytest_sessionstart():
        os.environ.pop("CI", None)
        os.environ.pop("LMCACHE_POLICY", None)
"""


def test_the_settings_file_can_take_tests_offline_and_never_online(project):
    project.write_asking("a")
    project.write("lmcache.toml", 'policy = "cache-only"')
    assert "with LMCACHE_POLICY=read-write" in project.pytest("--lm-cache=read-write", status=1)
    project.write("lmcache.toml", 'policy = "read-write"')
    assert "(cache-only)" in project.pytest(CI="1", status=1)
    project.write("lmcache.toml", 'policy = "cache-only"')
    assert "1 recorded" in project.pytest(LMCACHE_POLICY="read-write")


def test_a_wrong_policy_is_named_and_nothing_is_called(project):
    project.write_asking("a")
    for output in (
        project.pytest("--lm-cache=replay", status=pytest.ExitCode.USAGE_ERROR),
        project.pytest(LMCACHE_POLICY="replay", status=1),
    ):
        assert "unknown cache policy 'replay'; use one of" in output
        assert "ValueError" not in output
    assert (project.calls, project.recordings()) == (0, {})


_WAYS_TO_HIDE_A_MISS = """
    import contextlib

    PROMPT = os.environ["PROMPT"]

    def quietly(lm_cache):
        try:
            return say(lm_cache, PROMPT)
        except Exception:
            return None

    @pytest.fixture
    def asks_before(lm_cache):
        quietly(lm_cache)

    @pytest.fixture
    def asks_after(lm_cache):
        yield
        quietly(lm_cache)

    def test_raised(lm_cache):
        say(lm_cache, PROMPT)

    def test_swallowed(lm_cache):
        quietly(lm_cache)

    def test_swallowed_and_then_wrong(lm_cache):
        assert quietly(lm_cache), "its own failure"

    def test_skipped(lm_cache):
        if not quietly(lm_cache):
            pytest.skip()

    @pytest.mark.xfail
    def test_expected_to_fail(lm_cache):
        assert not say(lm_cache, PROMPT)

    def test_in_setup(asks_before): ...

    def test_in_teardown(asks_after): ...

    def test_streamed(lm_cache):
        async def read():
            return [event async for event in lm_cache(MODEL).stream(ask(PROMPT))]

        with contextlib.suppress(LmError):
            asyncio.run(read())

    def test_in_a_runtime(lm_cache):
        run = Runtime({"judge": Role(MODEL, "m")}, store=lm_cache.store, policy=lm_cache.policy)
        with contextlib.suppress(LmError):
            run["judge"].complete_sync(PROMPT)

    def test_asking_to_go_live(lm_cache):
        with contextlib.suppress(LmError):
            lm_cache(MODEL).complete_sync(ask(PROMPT), "refresh")

    def test_with_no_miss(lm_cache):
        say(lm_cache, "Something else")
"""


@pytest.mark.parametrize("workers", [(), warm_workers(2)], ids=["alone", "xdist"])
def test_a_miss_fails_its_test_with_the_diff_however_it_is_hidden(project, workers):
    project.write_tests(_WAYS_TO_HIDE_A_MISS)
    project.pytest(PROMPT="Grade it.")
    output = project.pytest(*workers, "-rN", status=1, CI="1", PROMPT="Grade it. ")
    assert project.calls == 0
    assert "8 failed, 2 passed, 2 errors" in output  # The one that fails in teardown is in both.
    assert output.count('messages[0].content: "Grade it." -> "Grade it. "') == 10
    assert output.count("run pytest once with --lm-cache=read-write to record it") == 10
    assert re.search(r"test_it.py:\d+: return lm_cache", output)
    assert "AssertionError: its own failure" in output
    assert "lmcache (cache-only): 1 replayed, 0 recorded, 1 missing" in output


def test_code_may_probe_the_cache_while_it_records(project):
    project.write_tests("""
        def test_it(lm_cache):
            with pytest.raises(CacheMissError):
                lm_cache(MODEL).complete_sync(ask("a"), "cache-only")
            say(lm_cache, "a")
    """)
    assert "0 replayed, 1 recorded" in project.pytest()


def test_an_answer_that_cannot_be_recorded_fails_its_test(project):
    project.write_asking("a")
    project.write("tests/lm-recordings", "a file in the way")
    assert "this is a file" in project.pytest(status=1)


def test_recordings_replay_years_later_whatever_the_settings_or_their_own_ttl_say(project):
    project.write_asking("a", "b")
    project.pytest(LMCACHE_TTL_DAYS="1", LMCACHE_STORE="memory:")
    for ttl, (path, content) in zip([None, 60], project.recordings().items(), strict=True):
        entry = json.loads(content)
        assert entry["ttl"] is None
        aged = entry | {"created_at": "2020-01-01T00:00:00Z", "ttl": ttl}
        path.write_text(json.dumps(aged, indent=2))
    assert "2 replayed" in project.pytest(CI="1", LMCACHE_TTL_DAYS="1")


def test_recordings_have_no_size_limit(project):
    project.write_tests("def test_it(lm_cache): assert lm_cache.store.max_bytes is None")
    assert "1 passed" in project.pytest()


_CONVERSATIONS = """
    @pytest.mark.parametrize("number", range(6))
    def test_it(lm_cache, number):
        opening = say(lm_cache, "the same for all")
        say(lm_cache, f"{opening} {number}")
"""


@pytest.mark.parametrize("workers", [(), warm_workers(2)], ids=["alone", "xdist"])
def test_a_request_that_tests_share_is_paid_once_when_recording_or_refreshing(project, workers):
    project.write_tests(_CONVERSATIONS)
    assert "(read-write): 0 replayed, 7 recorded for $0.0700, 0 missing" in project.pytest(*workers)
    assert project.calls == 7
    output = project.pytest(*workers, "--lm-cache=refresh")
    assert "(refresh): 0 replayed, 7 recorded for $0.0700, 0 missing" in output
    assert project.calls == 7
    assert "(cache-only): 7 replayed, 0 recorded, 0 missing" in project.pytest(*workers, CI="1")


def test_a_refresh_that_fails_keeps_the_old_recording(project):
    project.write_asking("a")
    project.pytest()
    recorded = project.recordings()
    project.pytest("--lm-cache=refresh", status=1, CALLS=str(project.root / "no/such/folder"))
    assert project.recordings() == recorded
