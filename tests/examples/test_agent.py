from functools import partial

from tests.examples.running import at, figures, results, run, says
from tests.loopback import Loopback

agent = partial(run, "agent.py")


def calls(*tools):
    return says(
        tool_calls=[
            {"id": f"{name}{n}", "type": "function", "function": {"name": name, "arguments": given}}
            for n, (name, given) in enumerate(tools)
        ]
    )


def test_the_stand_in_says_what_it_is_and_its_second_run_is_free():
    first, second = agent("Is there any cocoa?"), agent("Is there any cocoa?")
    assert "offline stand-in" in first.stdout
    assert "get_stock gave 6 and get_price gave 7.25" in first.stdout
    assert results(second) == results(first).replace("miss", "hit")
    assert figures(second, "agent")[:2] == (3, 0)


def test_a_conversation_with_the_models_mistakes_in_it_replays_offline(monkeypatch):
    mistakes = calls(("get_weather", "{}"), ("get_price", "{oops"), ("get_stock", '{"item": "x"}'))
    put_right = calls(("get_price", '{"item": "tea"}'), ("get_stock", '{"item": "tea"}'))
    with Loopback(mistakes, put_right, says("14 packs at 4.50.")) as server:
        first = agent(*at(server))
    sent = [
        each["content"] for each in server.requests[2].json["messages"] if "tool_call_id" in each
    ]
    assert [each.partition(":")[0] for each in sent] == ["Error"] * 3 + ["4.5", "14"]

    monkeypatch.setenv("LMCACHE_POLICY", "cache-only")
    second = agent(*at(server))
    assert results(second) == results(first).replace("miss", "hit")
    assert figures(second, "agent") == (3, 0, 0, 300)
    assert "no cached answer" in agent("Something new?", *at(server), status=1).stderr


def test_a_model_that_repeats_its_calls_is_asked_without_tools():
    once, again = (calls(("get_price", each)) for each in ('{"item": "tea"}', '{ "item":"tea" }'))
    with Loopback(once, again, says("4.50.")) as server:
        assert "Answer: '4.50.'" in agent(*at(server)).stdout
    assert ["tools" in request.json for request in server.requests] == [True, True, False]
    (facts,) = server.requests[2].json["messages"]
    assert facts["content"].startswith("Facts: get_price(tea) = 4.5\n")


def test_a_model_that_never_stops_calling_tools_is_stopped_and_its_cost_is_shown():
    with Loopback(default=calls(("get_weather", "{}"))) as server:
        done = agent(*at(server), status=1)
    assert "no answer in 10 turns" in done.stderr
    assert (len(server.requests), figures(done, "total")) == (10, (0, 10, 1000, 0))
