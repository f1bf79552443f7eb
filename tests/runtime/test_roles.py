import asyncio
import json
from decimal import Decimal
from pathlib import Path

import pytest

from lmcache import (
    CachedLm,
    InMemoryLmCache,
    Lm,
    LmProviderError,
    Message,
    Price,
    Role,
    Runtime,
    SamplingOptions,
    Tool,
)
from lmcache.providers import OpenAiLm
from lmcache.testing import ScriptedLm
from tests.helpers import PATIENCE, ask, counting_lm, files_under, run_python
from tests.loopback import Loopback, recorded
from tests.warm import COLD_PYTHON


def solver(lm=None, *, store="memory:", **options):
    return Runtime({"solver": Role(lm or counting_lm(), model="m", **options)}, store=store)[
        "solver"
    ]


async def test_a_role_takes_a_string_messages_or_a_request():
    role, message = solver(), Message.user("hi")
    prompts = ["hi", message, [message], [{"role": "user", "content": "hi"}], ask("hi")]
    assert [(await role.complete(prompt)).value.text for prompt in prompts] == ["answer 1"] * 5
    assert [event async for event in role.stream("hi")][-1].metered.cache.status == "hit"
    assert (await role.samples("hi", 2))[1].value.text == "answer 2"
    assert isinstance(role, Lm)


async def test_a_roles_options_go_with_a_prompt_and_a_whole_request_is_sent_as_it_is():
    options = {"sampling": SamplingOptions(temperature=0), "tools": [Tool(name="f")]}
    role = solver(system="Be brief.", **options)
    await role.complete("hi")
    await role.complete(ask("hi"))
    messages = [Message.system("Be brief."), Message.user("hi")]
    assert role.inner.requests == [ask(messages=messages, **options), ask("hi")]


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        (ask(model="other"), "role 'solver' uses model 'm', and the request names 'other'"),
        ([], "messages is empty"),
        (7, "the prompt is a int; give a string, messages or an LmRequest"),
    ],
)
async def test_a_bad_prompt_is_an_error(prompt, message):
    with pytest.raises((ValueError, TypeError), match=message):
        await solver(system="s").complete(prompt)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Runtime({}), "a run needs roles by name"),
        (
            lambda: Runtime({"solver": counting_lm()}),
            "role 'solver' is a ScriptedLm; give roles as",
        ),
        (lambda: Runtime({"solver": Role(counting_lm(), "m")})["judge"], "this run has solver"),
        (lambda: Runtime({"solver": Role(counting_lm(), "m")}, budget=5), r"Budget\(usd=5\)"),
        (lambda: solver(policy="fresh"), "unknown cache policy 'fresh'"),
        (lambda: solver(max_concurrency=0), "the concurrency limit is 0"),
    ],
)
def test_a_bad_run_is_an_error_that_creates_nothing(build, message, tmp_path):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        build()
    assert list(tmp_path.iterdir()) == []


async def test_the_role_is_recorded_and_not_keyed():
    lm = counting_lm()
    run = Runtime({"a": Role(lm, model="m"), "b": Role(lm, model="m")})
    first, second = await run["a"].complete("hi"), await run["b"].complete("hi")
    assert second.cache.status == "hit" and (await run.store.get(first.cache.key)).role == "a"
    assert (await CachedLm(lm, run.store).complete(ask("hi"))).cache.status == "hit"


async def test_after_changing_only_the_judges_prompt_only_the_judge_is_paid():
    async def evaluate(instruction):
        roles = {"solver": Role(counting_lm(), "small"), "judge": Role(counting_lm(), "large")}
        async with Runtime(roles) as run:
            for problem in "abc":
                draft = await run["solver"].complete(problem)
                await run["judge"].complete(f"{instruction} {draft.value.text}")
        return [role.spent.llm_calls for role in run.report().roles.values()]

    assert [await evaluate(each) for each in ("Right?", "Right?", "Correct?")] == [
        [3, 3],
        [0, 0],
        [0, 3],
    ]


async def test_the_report_counts_each_role():
    roles = {
        "solver": Role(ScriptedLm(["one two", "x", LmProviderError("down")]), model="priced"),
        "judge": Role(counting_lm(), model="unlisted", policy="never"),
        "idle": Role(counting_lm(), model="m"),
    }
    run = Runtime(roles, prices={"priced": Price(input=1000, output=2000)})
    for _ in range(3):
        await run["solver"].complete("a b c")
    await run["solver"].complete("a b c", "refresh")
    await asyncio.gather(run["solver"].complete("d"), return_exceptions=True)
    await run["judge"].complete("a")
    report = run.report()
    solving, judging = report.roles["solver"], report.roles["judge"]
    assert (solving.hits, solving.misses, solving.refreshed, solving.failed) == (2, 1, 1, 1)
    assert (solving.spent.usd, solving.saved.usd) == (Decimal("0.012"), Decimal("0.014"))
    assert (judging.bypasses, judging.spent.usd) == ({"policy never": 1}, None)
    assert (report.total.spent.usd, report.total.unpriced_calls) == (Decimal("0.012"), 1)
    assert json.loads(json.dumps(report.to_dict()))["roles"]["solver"]["saved"]["input_tokens"] == 6
    lines = [" ".join(line.split()) for line in str(report).splitlines()]
    assert lines[0] == "role hits misses calls tokens seconds dollars"
    assert [line.rpartition(" ")[2] for line in lines[1:9:2]] == [
        "$0.0120",
        "unknown",
        "$0.0000",
        "$0.0120+",
    ]
    assert (
        "judge: 1 bypassed (policy never)" in lines and "judge: 1 call with no known price" in lines
    )


def test_a_roles_name_is_printed_as_text():
    assert "\x1b" not in str(Runtime({"\x1b[2J": Role(counting_lm(), "m")}).report())


async def test_prices_come_from_the_users_table_else_the_list_else_are_unknown():
    async def usd(model, **options):
        run = Runtime(
            {"r": Role(ScriptedLm(["a"], id="openai"), model)}, store="memory:", **options
        )
        return (await run["r"].complete("hi")).cost.usd

    assert await usd("gpt-4o", prices={"gpt-4o": Price(input=1, output=2)}) == Decimal("0.000003")
    assert await usd("gpt-4o") == Decimal("0.0000125")
    assert await usd("my-own-model") is None


async def test_live_calls_keep_to_the_concurrency_limit():
    running, most = 0, 0

    async def answer(request):
        nonlocal running, most
        running += 1
        most = max(most, running)
        await asyncio.sleep(0.01)
        running -= 1
        return "a"

    await solver(ScriptedLm(answer), max_concurrency=3).samples("hi", 20)
    assert most == 3


async def test_hits_never_wait_behind_the_concurrency_limit(store):
    began, go_on = asyncio.Event(), asyncio.Event()

    async def answer(request):
        if request.messages[0].text == "slow":
            began.set()
            await go_on.wait()
        return "a"

    role = solver(ScriptedLm(answer), store=store, max_concurrency=1)
    await role.complete("known")
    slow = asyncio.create_task(role.complete("slow"))
    async with asyncio.timeout(PATIENCE):
        await began.wait()
        hits = await asyncio.gather(*(role.complete("known") for _ in range(100)))
    assert {hit.cache.status for hit in hits} == {"hit"} and not slow.done()
    go_on.set()
    await slow


def test_a_tool_conversation_replays_cache_only_in_a_new_process(location):
    code = """
        import uuid

        def answer(request):
            turn = len(request.messages) // 2
            call = ToolCall(id=uuid.uuid4().hex, name="f", arguments={"turn": turn})
            thought = Opaque(provider="p", data={"signature": uuid.uuid4().hex})
            return Message.assistant(Reasoning(text="hm"), thought, call)

        role = Role(ScriptedLm(answer), model="m", tools=[Tool(name="f")])
        agent = Runtime({"agent": role}, store=sys.argv[1], policy=sys.argv[2])["agent"]
        messages = [Message.user("Begin.")]
        for turn in range(10):
            response = agent.complete_sync(messages).value
            print(repr(response))
            messages += [response.assistant, Message.tool(response.tool_calls[0].id, {"n": turn})]
    """
    recording = run_python(code, location, "read-write")
    assert len(set(recording.splitlines())) == 10
    assert run_python(code, location, "cache-only") == recording


async def test_a_replay_needs_no_server_key_or_sdk():
    with Loopback(default=recorded) as server:
        async with Runtime({"r": Role(OpenAiLm(f"{server.url}/v1", "key"), "smol")}) as run:
            live = await run["r"].complete("hi")
    code = """
        from lmcache.providers import OpenAiLm
        run = Runtime({"r": Role(OpenAiLm(sys.argv[1]), "smol")}, policy="cache-only")
        print(json.dumps([run["r"].complete_sync("hi").value.text, "openai" in sys.modules]))
    """
    replayed = run_python(code, f"{server.url}/v1", python=COLD_PYTHON)
    assert json.loads(replayed) == [live.value.text, False]


async def test_a_store_that_was_passed_in_is_used_as_it_is():
    store = InMemoryLmCache()
    assert solver(store=store).store is store


async def run_in_folder(model="m", fingerprint="f", **options):
    role = Role(counting_lm(fingerprint=fingerprint), model=model)
    async with Runtime({"solver": role}, run_dir="runs/1", **options) as run:
        return (await run["solver"].complete("hi")).cache.status


async def test_a_run_dir_holds_the_cache_the_roles_and_the_report(tmp_path):
    assert [await run_in_folder() for _ in range(2)] == ["miss", "hit"]
    files = files_under(tmp_path / "runs/1")
    assert list(files)[:3] == ["lm-cache.sqlite", "report.json", "roles.json"]
    assert {name.partition("/")[0] for name in list(files)[3:]} == {"runs"}
    assert json.loads(files["roles.json"])["roles"] == {
        "solver": {"fingerprint": "f", "model": "m"}
    }
    assert json.loads(files["report.json"])["roles"]["solver"]["hits"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "n"}, "role 'solver' had model 'm' and now has 'n'"),
        ({"fingerprint": "g"}, "role 'solver' had fingerprint 'f' and now has 'g'"),
    ],
)
async def test_resuming_with_a_changed_role_is_refused_unless_allowed(change, message, tmp_path):
    await run_in_folder()
    before = files_under(tmp_path)
    with pytest.raises(ValueError, match=f"{message}.*allow_role_changes=True"):
        await run_in_folder(**change)
    assert files_under(tmp_path) == before
    assert await run_in_folder(**change, allow_role_changes=True) == "miss"
    assert await run_in_folder(**change) == "hit"


async def test_a_damaged_record_of_roles_is_named():
    await run_in_folder()
    Path("runs/1/roles.json").write_text("[")
    with pytest.raises(ValueError, match=r"roles\.json is not a record of a run's roles"):
        await run_in_folder()
