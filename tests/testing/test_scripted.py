import pytest

from lmcache import LmProviderError, Message, ToolCall
from lmcache.testing import ScriptedLm
from tests.helpers import ask


async def test_a_list_is_answered_in_order_and_then_runs_out():
    call = ToolCall(id="a", name="weather")
    lm = ScriptedLm(["two words", TimeoutError("slow"), Message.assistant(call)], usd="0.5")
    first = await lm.complete(ask("one"))
    assert (first.value.text, first.cost.output_tokens, first.cost.usd) == ("two words", 2, 0.5)
    with pytest.raises(TimeoutError, match="slow"):
        await lm.complete(ask("two"))
    assert (await lm.complete(ask("three"))).value.finish_reason == "tool_calls"
    with pytest.raises(LmProviderError, match="no answer for call 4"):
        await lm.complete(ask("four"))
    assert lm.requests == [ask("one"), ask("two"), ask("three"), ask("four")]


async def shout(request):
    return request.messages[0].text.upper()


@pytest.mark.parametrize("answers", [shout, lambda request: request.messages[0].text.upper()])
async def test_a_function_answers_from_the_request(answers):
    assert (await ScriptedLm(answers).complete(ask("hi"))).value.text == "HI"


async def test_a_stream_comes_a_word_at_a_time():
    *deltas, last = [event async for event in ScriptedLm(["a  b\n"]).stream(ask())]
    assert [delta.text for delta in deltas] == ["a", "  b", "\n"]
    assert last.metered.value.text == "a  b\n"


def test_one_string_is_not_taken_for_a_list_of_letters():
    with pytest.raises(TypeError, match="give a list or a function"):
        ScriptedLm("hello")
