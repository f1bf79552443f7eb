import asyncio
import json
from pathlib import Path

import pytest
from pydantic import BaseModel, field_validator

from lmcache import (
    Budget,
    BudgetExceededError,
    CacheMissError,
    Cost,
    LmProviderError,
    ParseError,
    Role,
    Runtime,
)
from lmcache.testing import ScriptedLm
from tests.helpers import keys_of

GOOD = '{"why": "sums agree", "correct": true}'


class Verdict(BaseModel):
    why: str
    correct: bool


def judge(answers, store="memory:", **options):
    role = Role(ScriptedLm(answers, usd="0.01", delay=0.001), model="m", **options)
    return Runtime({"judge": role}, store=store)["judge"]


@pytest.mark.parametrize("text", [GOOD, f"```json\n{GOOD}\n```", f"\n{GOOD} "])
async def test_it_sends_the_schema_and_returns_the_typed_value_with_its_cost(text):
    role = judge([text])
    result = await role.parse("Right?", Verdict)
    assert (result.value, result.cost.llm_calls) == (Verdict(why="sums agree", correct=True), 1)
    assert role.inner.requests[0].output.json_schema == Verdict.model_json_schema()


async def test_attempts_are_one_entry_with_summed_costs_and_the_rerun_is_one_hit(store):
    role = judge(["Yes!", '{"why": "x"}', GOOD], store)
    first = await role.parse("Right?", Verdict)
    assert (first.cost.llm_calls, str(first.cost.usd)) == (3, "0.03")
    assert "correct: Field required" in role.inner.requests[2].messages[-1].text
    assert await keys_of(store) == [role.key_for(role.inner.requests[0])]
    again = await judge([], store).parse("Right?", Verdict)
    assert (again.value, again.cost, again.cache.saved) == (first.value, Cost.zero(), first.cost)
    assert (await store.get(again.cache.key)).format == "json"


async def test_a_failure_carries_the_text_and_replays_until_refreshed(store):
    role = judge(["no", "", "still no", GOOD], store)
    for calls in (3, 0):
        with pytest.raises(ParseError, match=r"no valid Verdict.*'still no'") as raised:
            await role.parse("Right?", Verdict)
        assert (raised.value.text, raised.value.result.cost.llm_calls) == ("still no", calls)
    assert (await store.get(raised.value.result.cache.key)).format == "fallback"
    assert (await role.parse("Right?", Verdict, "refresh")).value.correct
    assert (await role.parse("Right?", Verdict)).cache.status == "hit"


async def test_the_number_of_attempts_is_bounded():
    role = judge(lambda request: "no")
    with pytest.raises(ParseError):
        await role.parse("Right?", Verdict, attempts=5)
    assert len(role.inner.requests) == 5


async def test_more_attempts_go_on_from_a_stored_failure(store):
    straight = judge(["no", "nor this", GOOD])
    await straight.parse("Right?", Verdict)
    role = judge(["no", "nor this", GOOD], store)
    for attempts in (1, 1, 2, 1):
        with pytest.raises(ParseError):
            await role.parse("Right?", Verdict, attempts=attempts)
    result = await role.parse("Right?", Verdict, attempts=5)
    assert role.inner.requests == straight.inner.requests
    assert (result.cost.llm_calls, result.cache.saved.llm_calls) == (1, 2)
    assert (await role.parse("Right?", Verdict)).cache.saved.llm_calls == 3


async def test_an_attempt_before_a_providers_error_is_not_paid_for_again(store):
    with pytest.raises(LmProviderError):
        await judge(["no", LmProviderError("down")], store).parse("Right?", Verdict)
    role = judge([GOOD], store)
    assert (await role.parse("Right?", Verdict)).value.correct
    assert [each.messages[1].text for each in role.inner.requests] == ["no"]


async def test_an_attempt_before_the_budget_stopped_it_is_not_paid_for_again(store):
    lm = ScriptedLm(["no", GOOD])

    def role():
        return Runtime({"j": Role(lm, "m")}, store=store, budget=Budget(llm_calls=1))["j"]

    with pytest.raises(BudgetExceededError):
        await role().parse("Right?", Verdict)
    with pytest.raises(CacheMissError):  # With attempts left, it is no failure to replay.
        await role().parse("Right?", Verdict, "cache-only")
    assert (await role().parse("Right?", Verdict)).value.correct
    assert [len(each.messages) for each in lm.requests] == [1, 3]


async def test_a_refresh_that_is_stopped_between_attempts_leaves_the_old_answer():
    role = judge([GOOD, "no", LmProviderError("down")])
    await role.parse("Right?", Verdict)
    with pytest.raises(LmProviderError):
        await role.parse("Right?", Verdict, "refresh")
    assert (await role.parse("Right?", Verdict)).cache.status == "hit"


def test_a_script_parses_and_samples_with_no_loop():
    lm = ScriptedLm(["no", GOOD, "a", "b"])
    with Runtime({"judge": Role(lm, "m")}, run_dir="run") as run:
        assert run["judge"].parse_sync("Right?", Verdict).value.correct
        assert {each.value.text for each in run["judge"].samples_sync("Hi", 2)} == {"a", "b"}
    assert json.loads(Path("run/report.json").read_text())["total"]["misses"] == 3


async def test_a_stored_answer_that_a_new_validator_refuses_is_asked_again(store):
    await judge([GOOD], store).parse("Right?", Verdict)

    @field_validator("why")
    def long_enough(why):
        assert len(why) > 15
        return why

    namespace = {"__annotations__": Verdict.__annotations__, "long_enough": long_enough}
    stricter = type("Verdict", (BaseModel,), namespace)
    role = judge([GOOD.replace("sums agree", "both of the sums agree")], store)
    assert (await role.parse("Right?", stricter)).cache.status == "miss"
    assert len(await keys_of(store)) == 1


async def test_identical_parses_in_flight_share_their_attempts():
    role = judge(["no", GOOD])
    results = await asyncio.gather(*(role.parse("Right?", Verdict) for _ in range(10)))
    assert all(result.value.correct for result in results) and len(role.inner.requests) == 2


async def test_a_roles_accept_keeps_a_valid_answer_out_of_the_store():
    role = judge([GOOD], accept=lambda response: False)
    assert (await role.parse("Right?", Verdict)).cache.reason == "not accepted"


@pytest.mark.parametrize(
    ("kind", "attempts", "message"),
    [(dict, 1, "give a subclass of pydantic's BaseModel"), (Verdict, 0, "attempts is 0")],
)
async def test_bad_input_is_an_error_before_any_call(kind, attempts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        await judge([]).parse("Right?", kind, attempts=attempts)


async def test_an_error_between_attempts_carries_the_answer_that_was_paid_for():
    with pytest.raises(LmProviderError) as raised:
        await judge(["Yes!", LmProviderError("down")]).parse("Right?", Verdict)
    assert raised.value.__notes__ == ["the attempt before it was invalid: 'Yes!'"]


async def test_a_fence_that_runs_on_in_whitespace_is_only_an_invalid_answer():
    with pytest.raises(ParseError):
        await judge(["```json" + "\n" * 100_000]).parse("Right?", Verdict, attempts=1)
