import asyncio
import time
from datetime import timedelta
from functools import partial

import pytest

from lmcache import (
    Budget,
    BudgetExceededError,
    CachedLm,
    CacheMissError,
    LmProviderError,
    Role,
    Runtime,
    manage,
    open_store,
    scope,
)
from lmcache.runs import replay
from lmcache.testing import ScriptedLm
from tests.helpers import DictStore, ask, counting_lm, entry_for
from tests.runs.workers import runtime, slow_lm

OFFLINE = ScriptedLm(lambda request: pytest.fail("a replay went live"))


class OwnError(Exception):
    def __init__(self, code):
        super().__init__(f"code {code}")
        self.code = code


async def texts(lm, *prompts, **options):
    async with runtime(lm, **options) as run:
        return [(await run["worker"].complete(each)).value.text for each in prompts]


@pytest.mark.parametrize("name", ["baseline", None])
async def test_a_replay_has_its_own_answers_after_a_refresh(location, name):
    lm = counting_lm()
    first = await texts(lm, "A", "B", "A", store=location, name=name)
    assert await texts(lm, "A", "B", "A", store=location, policy="refresh") != first
    found = await manage.diff("last~1", "last")
    assert [pair.texts[0] for pair in found.changed_answers] == first
    assert await texts(OFFLINE, "A", "B", "A", replay="last~1") == first
    assert await texts(OFFLINE, "A", "B", "A", replay="last") == first


async def test_a_first_run_has_the_answers_that_it_replaced_itself():
    async def program(lm, **options):
        async with Runtime({"worker": Role(lm, "m")}, **options) as run:
            ask_once = partial(run["worker"].complete, "A")
            answers = [*await asyncio.gather(ask_once(), ask_once()), await ask_once()]
        return [each.value.text for each in answers]

    first = await program(slow_lm(), policy="refresh")
    assert len(set(first)) == 3
    assert await program(OFFLINE, replay="last") == first


async def test_a_run_outlasts_a_refresh_by_a_run_in_another_folder():
    lm = counting_lm()
    await texts(lm, "A", store="./c.db")
    assert await texts(lm, "A", store="./c.db", run_dir="other", policy="refresh") == ["answer 2"]
    assert await texts(OFFLINE, "A", replay="last") == ["answer 1"]


async def test_calls_with_one_key_are_told_apart_by_label_in_any_order():
    async def program(lm, labels, **options):
        answers = {}
        async with Runtime({"worker": Role(lm, "m")}, **options) as run:
            for label in labels:
                with scope(label=label):
                    answers[label] = (await run["worker"].complete("A")).value.text
        return answers

    first = await program(counting_lm(), "pq", policy="refresh")
    assert await program(OFFLINE, "qp", replay="last") == first
    assert first["p"] != first["q"]


@pytest.mark.parametrize("earlier", ["baseline", None])
async def test_a_named_run_outlasts_a_refresh_that_is_no_run(earlier):
    lm = counting_lm()
    for name in (earlier, "baseline"):
        await texts(lm, "A", store="./c.db", name=name)
    await CachedLm(lm, open_store("c.db"), "refresh").complete(ask("A"))
    assert await texts(OFFLINE, "A", replay="baseline", name="baseline") == ["answer 1"]
    assert not (await manage.runs("baseline")).summary.replay_of


async def test_a_replay_outlasts_an_expiry_and_a_bare_prune_but_not_clear(location, monkeypatch):
    async with open_store(location, ttl=timedelta(days=1)) as store:
        await texts(counting_lm(), "A", store=store)
        run, later = (await manage.runs("last")).summary.id, time.time() + 30 * 86400
        monkeypatch.setattr(time, "time", lambda: later)
        assert len((await manage.prune(store)).keys) == 1
        assert await texts(OFFLINE, "A", replay=run) == ["answer 1"]
        await manage.clear(store)
    with pytest.raises(CacheMissError, match=r"the answer to call 1 \(\w{8}\) is gone"):
        await texts(OFFLINE, "A", replay=run)


async def test_an_old_run_with_no_name_outlasts_a_bare_prune(monkeypatch):
    await texts(counting_lm(), "A", store="./c.db")
    later = time.time() + 30 * 86400
    monkeypatch.setattr(time, "time", lambda: later)
    assert len((await manage.prune(open_store("c.db"))).keys) == 1
    assert await texts(OFFLINE, "A", replay="last") == ["answer 1"]


async def test_rm_really_deletes_every_answer_that_a_key_has_had(tmp_path):
    await texts(ScriptedLm(["a secret", "b"]), "A", "B", store="./c.db", name="baseline")
    await texts(counting_lm(), "A", store="./c.db", policy="refresh")
    async with open_store("c.db") as store:
        await manage.remove(store, (await manage.runs("baseline")).calls[0].key)
    assert not any(
        b"a secret" in each.read_bytes() for each in tmp_path.rglob("*.*") if each.is_file()
    )
    async with runtime(OFFLINE, replay="baseline") as run:
        with pytest.raises(CacheMissError, match=r"call 1 .* is gone: it was removed from"):
            await run["worker"].complete("A")
        assert (await run["worker"].complete("B")).value.text == "b"


async def test_failures_and_refused_answers_replay_too_from_an_export(tmp_path, monkeypatch):
    async def program(lm, **options):
        role = Role(lm, "m", repeats="distinct", accept=lambda answer: answer.text != "bad")
        seen = []
        async with Runtime({"a": role}, budget=Budget(llm_calls=5), **options) as run:
            for _ in range(6):
                try:
                    seen.append((await run["a"].complete("Same.")).value.text)
                except Exception as error:
                    seen.append((type(error), str(error), vars(error)))
        return seen

    errors = [LmProviderError("busy", status=529), OwnError(7), ConnectionResetError(104, "reset")]
    first = await program(ScriptedLm([*errors, "bad", "good"]))
    assert first[3:5] == ["bad", "good"] and first[5][0] is BudgetExceededError
    assert await program(OFFLINE, replay="last") == first
    assert (await manage.export_run("last", tmp_path / "run.jsonl")).written == 1
    (tmp_path / "empty" / ".git").mkdir(parents=True)
    monkeypatch.chdir("empty")
    assert await program(OFFLINE, replay="../run.jsonl", store="./unused.db") == first


async def test_a_call_that_its_caller_gave_up_on_is_given_up_on_again(monkeypatch):
    async def never(request):
        await asyncio.Event().wait()

    for lm, options in ((ScriptedLm(never), {}), (OFFLINE, {"replay": "last"})):
        async with runtime(lm, **options) as run:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(run["worker"].complete("A"), 0.02)
    monkeypatch.setattr(replay, "_SECONDS_TO_GIVE_UP", 0)
    with pytest.raises(CacheMissError, match="call 1 was left before its answer came"):
        await texts(OFFLINE, "A", replay="last~1")


async def test_a_call_that_the_run_did_not_make_is_a_miss_with_its_diff():
    await texts(counting_lm(), "Grade it.", name="baseline")
    await texts(counting_lm(), "Grade it now.")
    with pytest.raises(CacheMissError) as miss, scope(label="p1", policy="refresh"):
        await texts(OFFLINE, "Grade it now.", replay="baseline", policy="read-write")
    lines = str(miss.value).split("\n")
    assert lines[0].startswith('no answer for role "worker" and label "p1" in the replay of basel')
    assert lines[1] == "that run did not make this call"
    assert lines[2].endswith('messages[0].content: "Grade it." -> "Grade it now."')


async def test_a_named_run_on_a_store_of_the_users_own_replays_with_that_store():
    store = DictStore()
    await texts(counting_lm(), "A", store=store, name="own")
    assert await texts(OFFLINE, "A", store=store, replay="own") == ["answer 1"]
    with pytest.raises(ValueError, match="used a DictStore; pass that as the store"):
        runtime(OFFLINE, replay="own")


async def test_an_export_is_refused_as_the_store_of_a_run_that_would_pay(tmp_path):
    await texts(counting_lm(), "A")
    await manage.export_run("last", tmp_path / "run.jsonl")
    assert await texts(OFFLINE, "A", store="run.jsonl", policy="cache-only") == ["answer 1"]
    with pytest.raises(ValueError, match="is an export, which is only read"):
        runtime(OFFLINE, store="run.jsonl")


async def test_a_repeat_has_its_recorded_number_though_a_call_that_will_be_left_holds_it():
    async def hang_once(request):
        if not sent:
            sent.append(request)
            await asyncio.Event().wait()
        sent.append(request)
        return f"answer {len(sent)}"

    async def ask_as(label):
        with scope(label=label):
            return (await run["worker"].complete("A")).value.text

    sent = []
    for options in ({}, {"replay": "last"}):
        role = Role(ScriptedLm(hang_once), "m", repeats="distinct")
        async with Runtime({"worker": role}, **options) as run:
            left = asyncio.create_task(ask_as("left"))
            while not (sent or left.done()):
                await asyncio.sleep(0.001)
            await asyncio.sleep(0)
            if not options:
                left.cancel()
                await asyncio.wait([left])
            assert [await ask_as("patient"), await ask_as("patient")] == ["answer 2", "answer 3"]
            left.cancel()
            await asyncio.wait([left])


async def test_a_call_that_lost_a_race_to_the_same_answer_replays():
    async def same(request):
        await open_store("c.db").put(theirs.key, theirs)
        return theirs.response

    theirs = entry_for(ask("A"), "same")
    assert await texts(ScriptedLm(same), "A", store="./c.db") == ["same"]
    assert await texts(OFFLINE, "A", replay="last") == ["same"]
