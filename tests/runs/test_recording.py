import asyncio
import json
import multiprocessing
import signal
import subprocess
from decimal import Decimal

import pytest

from lmcache import InMemoryLmCache, Role, Runtime, manage, scope
from lmcache.runs.folder import find_run, workspace_folder
from lmcache.runs.naming import commit_at, name_of_command
from lmcache.testing import ScriptedLm
from tests.helpers import DictStore, counting_lm, files_under, python_command, stored_bytes
from tests.runs.workers import as_tasks, run_workers, runtime, slow_lm

KEY = "sk-" + "a1B2" * 10


async def test_a_runtime_records_each_call_with_no_prompt_and_no_credential(monkeypatch):
    monkeypatch.setenv("MY_API_KEY", KEY)
    lm = ScriptedLm(["one two", RuntimeError(f"a private prompt and {KEY}")], usd="0.25")
    async with Runtime({"judge": Role(lm, "m")}, name="first") as run:
        with scope(label=7):
            key = (await run["judge"].complete(f"a private prompt and {KEY}")).cache.key
        with scope(label='a "b"\n\ud83d'):
            await run["judge"].complete(f"a private prompt and {KEY}")
        with pytest.raises(RuntimeError):
            await run["judge"].complete("another")
    found = await manage.runs("first")
    miss, hit, failure = found.calls
    assert (miss.status, miss.key, miss.label, miss.role) == ("miss", key, "7", "judge")
    assert (hit.status, hit.label, hit.model) == ("hit", 'a "b"\n\ud83d', "m")
    assert (hit.key, hit.answer, hit.said, hit.after) == (key, miss.answer, miss.said, key[:12])
    assert miss.spent.usd == hit.saved.usd == Decimal("0.25") and hit.saved.output_tokens == 2
    assert (failure.status, failure.error) == ("failed", "RuntimeError")
    assert 0 < miss.asked < miss.answered < hit.asked < hit.answered < failure.asked

    summary, report = found.summary, run.report()
    assert (summary.id, summary.store, summary.policy) == (report.run, report.store, report.policy)
    assert summary.totals.spent.usd == report.total.spent.usd
    assert (report.total.repeated, report.models["m"].hits) == (1, 1)
    assert f"run {summary.id[:8]}, read-write, in {summary.store}" in str(report)
    assert json.loads(json.dumps(report.to_dict()))["run"] == summary.id
    assert b"private" not in stored_bytes(workspace_folder())
    assert KEY.encode() not in stored_bytes(workspace_folder().parent)


async def test_a_label_is_not_keyed():
    lm = counting_lm()
    for label in ("a", "b", None):
        async with runtime(lm) as run:
            with scope(label=label):
                await run["worker"].complete("Same.")
    assert len(lm.requests) == 1
    with pytest.raises(ValueError, match="500 characters at most"), scope(label="x" * 501):
        pass


@pytest.mark.parametrize(
    "options", [{"store": InMemoryLmCache()}, {"store": DictStore()}, {"enabled": False}]
)
async def test_a_run_with_no_durable_store_keeps_no_record(options, tmp_path):
    async with runtime(counting_lm(), **options) as run:
        await run["worker"].complete("Hello.")
    assert files_under(tmp_path) == {} and run.report().run is None


async def test_a_run_dir_holds_the_record_and_can_move_with_it(tmp_path):
    lm = counting_lm()
    async with runtime(lm, run_dir="one") as run:
        await run["worker"].complete("Hello.")
    (tmp_path / "one").rename("two")
    assert not (tmp_path / ".lmcache").exists()
    async with runtime(lm, replay="two") as run:
        assert (await run["worker"].complete("Hello.")).value.text == "answer 1"


async def test_two_runs_at_once_do_not_mix():
    async def make(name):
        async with runtime(counting_lm(delay=0.001), name=name) as run:
            with scope(label=name):
                await asyncio.gather(*(run["worker"].complete(f"{name}{n}") for n in range(20)))

    await asyncio.gather(make("a"), make("b"))
    for name in "ab":
        assert [call.label for call in (await manage.runs(name)).calls] == [name] * 20


async def test_a_flood_of_hits_is_recorded_whole_and_a_closed_run_can_go_on():
    run = Runtime({"a": Role(counting_lm(), "m")})
    for total in (300, 600):
        async with run:
            for _ in range(300):
                await run["a"].complete("Same.")
        found = await manage.runs("last")
        assert (len(found.calls), found.summary.totals.hits) == (total, total - 1)
        assert found.summary.state == "finished"


async def test_a_record_that_cannot_be_made_costs_no_call(tmp_path, caplog):
    (tmp_path / ".lmcache").write_text("in the way")
    async with runtime(counting_lm(), store="./cache.db", name="a") as run:
        assert (await run["worker"].complete("Hello.")).value.text == "answer 1"
    assert "the run goes on without it" in caplog.text and run.report().run is None


def test_a_killed_run_is_unfinished_and_its_rerun_pays_only_for_the_rest():
    code = """
        from tests.runs.workers import *
        from lmcache.cache.merging import lease
        lease.CLAIM_SECONDS = 0.2  # So that the rerun need not wait for its claims to run out.
        lm = slow_lm()
        async def main():
            async with runtime(lm, name="long") as run:
                async def ask(prompt):
                    answer = await run["worker"].complete(prompt)
                    if run.report().total.misses == 14:
                        os.kill(os.getpid(), 9)
                    return answer.value.text
                await as_tasks(ask, 8)
        asyncio.run(main())
    """
    assert subprocess.run(python_command(code)).returncode == -signal.SIGKILL
    killed = find_run("long")
    assert (killed.state, killed.totals.calls) == ("unfinished", 14)

    lm = slow_lm(first=100)
    with runtime(lm, name="long") as run:
        run_workers(as_tasks, run["worker"])
    assert len(lm.requests) <= 24 - 14
    assert "calls that the run before did not reach" in str(run.report())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_add_to_their_parents_record():
    with runtime(counting_lm()) as run:
        ask, fork = run["worker"].complete_sync, multiprocessing.get_context("fork")
        workers = [fork.Process(target=ask, args=[f"Question {n}."]) for n in range(2)]
        for each in workers:
            each.start()
        ask("The parent's.")
        for each in workers:
            each.join()
    assert (find_run("last").totals.misses, find_run("last").state) == (3, "finished")


@pytest.mark.parametrize("name", ["", " ", "last", "last~1", "x" * 201, 7])
def test_a_name_that_could_not_be_used_is_refused(name):
    with pytest.raises(ValueError, match="name is"):
        runtime(counting_lm(), name=name)


def test_a_command_is_named_by_its_program_and_script_alone(tmp_path):
    (tmp_path / "eval.py").touch()
    assert name_of_command(["/bin/python", "-u", "eval.py", "--key", KEY]) == "python eval.py"
    assert name_of_command(["python3", "-m", "my.eval", "a prompt"]) == "python3 -m my.eval"
    assert name_of_command(["llm", "-m", "gpt", "a prompt", KEY, "x" * 9000]) == "llm"


def test_the_commit_is_read_on_a_branch_packed_and_in_a_worktree(tmp_path):
    def git(*words):
        person = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        return subprocess.check_output(["git", *person, *words], text=True).strip()

    git("init", "-q")
    assert commit_at(tmp_path) is None
    git("commit", "-q", "--allow-empty", "-m", "first")
    commit = git("rev-parse", "HEAD")
    assert commit_at(tmp_path) == commit
    git("worktree", "add", "-q", "other")
    git("pack-refs", "--all")
    assert commit_at(tmp_path) == commit_at(tmp_path / "other") == commit
