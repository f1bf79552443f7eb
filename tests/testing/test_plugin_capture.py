"""A suite that knows nothing of lmcache, and whose code builds its own clients."""

import uuid

import pytest

from tests.loopback import Loopback, Reply, wire_json
from tests.testing.project import Project, warm_workers
from tests.warm import COLD_PYTHON

_APP = """
    import json, os, urllib.request

    def chat(prompt):
        body = {"model": "smol", "messages": [{"role": "user", "content": prompt}]}
        request = urllib.request.Request(
            os.environ["URL"] + "/v1/chat/completions",
            json.dumps(body).encode(),
            {"content-type": "application/json"},
        )
        with urllib.request.urlopen(request) as reply:
            return json.load(reply)["choices"][0]["message"]["content"]
"""


def new_answer(request):
    body = wire_json("chat.response")
    body["choices"][0]["message"]["content"] = str(uuid.uuid4())
    return Reply.json(body)


@pytest.fixture
def server():
    with Loopback(default=new_answer) as server:
        yield server


class Suite(Project):
    def __init__(self, folder, server):
        super().__init__(folder)
        self._server = server
        self.write("pytest.ini", "[pytest]\npythonpath = .\naddopts = --strict-markers\n")
        self.write("app.py", _APP)

    def pytest(self, *arguments, **options):
        """`sent` is then the prompts that reached the server."""
        self._server.requests.clear()
        output = super().pytest(*arguments, URL=self._server.url, **options)
        self.sent = sorted(each.json["messages"][-1]["content"] for each in self._server.requests)
        return output


@pytest.fixture
def suite(tmp_path, server):
    return Suite(tmp_path, server)


_CONFTEST = """
    import os, pytest
    from app import chat

    @pytest.fixture(scope="session")
    def plan():
        yield chat("the same") + chat("the same")
        chat("session's end")

    def pytest_collection_modifyitems(items):
        if "REVERSED" in os.environ:
            items.reverse()
"""
_TESTS = """
    import pytest
    from concurrent.futures import ThreadPoolExecutor
    from app import chat

    AT_IMPORT = chat("import")

    @pytest.fixture(scope="module")
    def draft(plan):
        yield chat(plan) + chat("the same")
        chat("module's end")

    @pytest.mark.parametrize("number", range(2))
    def test_it(draft, number):
        first, second = chat("the same"), ThreadPoolExecutor().submit(chat, "the same").result()
        assert first != second
        chat(f"{__name__} {number} {AT_IMPORT} {draft} {first} {second}")
"""


def write_two_folders(suite):
    suite.write("tests/conftest.py", _CONFTEST)
    for name in "ab":
        suite.write(f"tests/{name}/test_{name}.py", _TESTS)


def test_one_flag_records_a_suite_that_replays_alone_in_any_order_and_under_xdist(suite):
    write_two_folders(suite)
    assert "0 replayed, 16 recorded" in suite.pytest("--lm-cache")
    recorded = suite.recordings()
    assert len(suite.sent) == 16
    assert {
        str(path.parent.parent.relative_to(suite.root))
        for path in recorded
        if path.suffix == ".json"
    } == {
        "lm-recordings/shared",
        "tests/lm-recordings/shared",
        "tests/a/lm-recordings",
        "tests/b/lm-recordings",
    }
    suite.pytest("tests/b/test_b.py::test_it[1]", "--lm-cache=cache-only")
    assert suite.sent == []
    output = suite.pytest(*warm_workers(2), "--lm-cache", "--lm-cache-prune", CI="1", REVERSED="1")
    assert "(cache-only): 16 replayed, 0 recorded, 0 missing" in output
    assert output.count("pruned 0 unused recordings") == 4
    assert (suite.sent, suite.recordings()) == ([], recorded)


def test_a_prune_leaves_what_it_has_not_seen_every_user_of(suite):
    write_two_folders(suite)
    suite.pytest("--lm-cache")
    recorded = suite.recordings()
    assert suite.pytest("--lm-cache-prune").count("recorded with --lm-cache; give that too") == 4

    suite.write("tests/a/test_a.py", "def test_it(): ...")
    suite.write("tests/b/test_b.py", "import pytest\n@pytest.mark.skip\ndef test_it(plan): ...")
    output = suite.pytest("--lm-cache", "--lm-cache-prune")
    assert "tests/lm-recordings/shared was not pruned, since tests/b/test_b.py::test_it" in output
    assert suite.recordings() == {p: c for p, c in recorded.items() if "/a/" not in p.as_posix()}


_RUNTIMES = """
    import contextlib
    from app import chat

    def run_of(lm, **options):
        return Runtime({"solver": Role(lm, "m", repeats="distinct")}, **options)

    AT_IMPORT = run_of(MODEL)

    async def over_http(request):
        return chat(request.messages[-1].text)

    OVER_HTTP = FunctionLm(over_http, fingerprint="app")

    def ask_twice(run, name):
        with contextlib.suppress(Exception):
            answers = [run["solver"].complete_sync(os.environ["PROMPT"]) for _ in range(2)]
            assert answers[0].value.text != answers[1].value.text
            run["solver"].complete_sync(f"{name} {[each.value.text for each in answers]}")

    @pytest.mark.parametrize("name", ["first", "second"])
    def test_built_at_import(name):
        ask_twice(AT_IMPORT, name)

    def test_built_in_the_test():
        with run_of(OVER_HTTP) as run:
            ask_twice(run, "third")
        assert run.report().total.hits + run.report().total.misses

    def test_with_a_store_of_its_own():
        ask_twice(run_of(OVER_HTTP, store="memory:"), "fourth")

    def test_with_no_cache_of_ours():
        with contextlib.suppress(OSError):
            chat(os.environ["PROMPT"])
"""


def test_a_runtime_is_recorded_once_and_offline_sends_nothing_and_fails_its_test(suite):
    suite.write_tests(_RUNTIMES)
    assert "10 recorded" in suite.pytest("--lm-cache=read-write", PROMPT="Grade it.")
    assert (suite.calls, len(suite.sent)) == (4, 6)
    assert not list(suite.root.glob(".lmcache"))

    suite.pytest("--lm-cache=cache-only", "-k", "not first", PROMPT="Grade it.")
    output = suite.pytest("--lm-cache=cache-only", "-rN", status=1, PROMPT="Grade it!")
    assert "5 failed" in output and output.count("run pytest once with") == 5
    assert (suite.calls, suite.sent) == (0, [])


_CHOICES = """
    import pytest
    from app import chat

    @pytest.fixture(scope="module")
    def shared():
        return chat("shared")

    @pytest.fixture(scope="module")
    def live_only():
        return chat("live only")

    @pytest.mark.lm_cache(False)
    def test_opted_out(shared, live_only, lm_cache):
        chat("opted out")

    def test_plain():
        chat("plain")

    def test_with_the_fixture(lm_cache, shared):
        chat("fixture")

    def test_asking_for_the_fixture_late(request):
        request.getfixturevalue("lm_cache")
        chat("late")

    @pytest.mark.lm_cache(repeats="same")
    class TestMarked:
        @pytest.mark.lm_cache(namespace="inner")
        def test_it(self):
            assert chat("marked") == chat("marked")
"""


def test_the_fixture_the_marker_and_the_ini_option_choose_the_tests(suite):
    suite.write("tests/test_it.py", _CHOICES)
    assert "4 recorded" in suite.pytest()
    output = suite.pytest(CI="1")
    assert "4 replayed" in output and suite.sent == ["live only", "opted out", "plain"]

    output = suite.pytest("-o", "lm_cache_capture=true", "-rf", status=1, CI="1")
    assert "FAILED tests/test_it.py::test_plain" in output and "1 failed, 4 passed" in output
    assert suite.sent == ["live only", "opted out"]


_MISTAKES = """
    import pytest

    @pytest.mark.lm_cache("cache-only")
    def test_a_policy(): ...

    @pytest.mark.lm_cache(mask=["uuid"])
    def test_an_unknown_option(): ...

    @pytest.mark.lm_cache(repeats="different")
    def test_a_wrong_value(): ...

    @pytest.mark.lm_cache(masks="uuid")
    def test_one_string(): ...

    @pytest.mark.lm_cache
    def test_captured():
        from lmcache.http.capturing.hooks import patches
        assert patches.caches

    def test_afterwards_nothing_is_patched():
        from lmcache.http.capturing.hooks import patches
        assert not patches.caches
"""


def test_a_mistake_in_a_marker_fails_that_test_alone_and_says_what_to_write(suite):
    suite.write("tests/test_it.py", _MISTAKES)
    output = suite.pytest("-rN", status=1)
    assert "2 passed, 4 errors" in output and "give a list" in output
    assert 'use "same" or "distinct"' in output
    assert output.count("@pytest.mark.lm_cache takes False") == 2


def test_a_path_may_follow_the_option(suite):
    suite.write("a/conftest.py", "def pytest_addoption(parser): parser.addoption('--own')")
    suite.write("a/test_a.py", "from app import chat\ndef test_a(): chat('a')")
    suite.write("refresh/test_b.py", "def test_b(): assert False")
    assert "1 recorded" in suite.pytest("--lm-cache", "a/test_a.py::test_a", "--own=1")
    assert "(refresh): 0 replayed, 1 recorded" in suite.pytest("--lm-cache", "refresh", "a")
    usage = suite.pytest("--lm-cache", "offline", status=pytest.ExitCode.USAGE_ERROR)
    assert "unknown cache policy 'offline'" in usage


_UPLOADS = """
    import os, urllib.error, urllib.request, pytest

    @pytest.mark.parametrize("path", ["traces/ingest", "files"])
    def test_upload(path):
        with pytest.raises(urllib.error.HTTPError, match="412"):
            urllib.request.urlopen(f"{os.environ['URL']}/v1/{path}", b"{}")
"""


def test_offline_a_refused_trace_upload_fails_no_test(suite, server):
    suite.write("tests/test_it.py", _UPLOADS)
    output = suite.pytest("--lm-cache=cache-only", "-rf", status=1, OPENAI_BASE_URL=server.url)
    assert "1 failed, 1 passed" in output and "FAILED tests/test_it.py::test_upload[files" in output
    assert not server.requests


def test_without_the_extra_the_fixture_works_and_no_test_passes_for_offline(tmp_path):
    suite = Project(tmp_path, COLD_PYTHON)
    suite.write("conftest.py", "import sys; sys.modules['httpx2'] = None")
    suite.write_tests("def test_a(lm_cache): say(lm_cache, 'a')\ndef test_b(): ...")
    assert "HTTP clients were not captured, since" in suite.pytest("--lm-cache=read-write")
    output = suite.pytest("--lm-cache=cache-only", status=1)
    assert "1 passed, 1 error" in output and "needs the 'proxy' extra" in output


_WORKERS = """
    from concurrent.futures import ThreadPoolExecutor
    from app import chat

    def test_tasks(lm_cache):
        shared = lm_cache(MODEL, repeats="distinct")
        planned = [asyncio.Event() for _ in range(7)]

        async def slowly(request):  # When it is live, the last worker's plan comes first.
            await planned[int(request.messages[0].text) + 1].wait()
            return "a plan"

        planner = lm_cache(FunctionLm(slowly, fingerprint="planner"))

        async def work(number):
            await planner.complete(ask(str(number)))
            idea = await shared.complete(ask("an idea"))
            planned[number].set()
            await shared.complete(ask(f"{number} {idea.value.text}"))

        async def all_work():
            planned[6].set()
            await asyncio.gather(*map(work, range(6)))

        asyncio.run(all_work())

    def in_threads(work):
        with ThreadPoolExecutor() as first, ThreadPoolExecutor() as second:
            first.submit(work, 0).result()
            second.submit(work, 1).result()

    @pytest.mark.lm_cache
    def test_threads():
        in_threads(lambda number: chat("an idea"))

    @pytest.mark.lm_cache
    def test_threads_with_the_remedy():
        def work(number):
            with scope(sample=number):
                chat(f"{number} {chat('an idea')}")

        in_threads(work)
"""


def test_workers_keep_their_answers_or_the_summary_says_that_they_may_not(suite):
    suite.write_tests(_WORKERS)
    for output in (suite.pytest(), suite.pytest(CI="1")):
        assert "each other's answers in tests/test_it.py::test_threads; give each" in output
    assert (suite.calls, suite.sent) == (0, [])


_MASKED = """
    from app import chat

    MASKS = os.environ["MASKS"].split()
    ECHO = ScriptedLm(lambda request: f"Done: {request.messages[-1].text}", usd="0.01")
    RUN = Runtime({"agent": Role(ECHO, "m")})

    def test_the_fixture(lm_cache, tmp_path):
        answer = lm_cache(ECHO, masks=MASKS).complete_sync(ask(f"Work in {tmp_path}"))
        assert answer.value.text == f"Done: Work in {tmp_path}"

    @pytest.mark.lm_cache(masks=MASKS)
    def test_the_marker(tmp_path):
        chat(f"Look in {tmp_path}")
        assert RUN["agent"].complete_sync(f"Read {tmp_path}").value.text == f"Done: Read {tmp_path}"
"""


def test_a_mask_makes_recordings_replay_in_new_folders_and_a_prune_keeps_them(suite, tmp_path):
    suite.write_tests(_MASKED)
    assert "3 recorded" in suite.pytest(f"--basetemp={tmp_path}/first", MASKS="tmp")
    recorded = suite.recordings()
    output = suite.pytest(f"--basetemp={tmp_path}/second", "--lm-cache-prune", MASKS="tmp", CI="1")
    assert "3 replayed, 0 recorded, 0 missing" in output and suite.recordings() == recorded


def test_recordings_from_before_a_mask_serve_it_and_are_not_pruned_while_they_do(suite, tmp_path):
    suite.write_tests(_MASKED)
    own_temp = {"TMPDIR": str(tmp_path)}
    assert "3 recorded" in suite.pytest(MASKS="", **own_temp)
    for variables, pruned in (({"CI": "1"}, 0), ({}, 3), ({"CI": "1"}, 0)):
        output = suite.pytest("--lm-cache-prune", MASKS="tmp", **own_temp, **variables)
        assert "3 replayed, 0 recorded, 0 missing" in output and f"pruned {pruned} " in output
