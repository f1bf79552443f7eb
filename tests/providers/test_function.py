import asyncio
from functools import partial

import pytest

from lmcache.lm.cost import Cost, Metered
from lmcache.lm.errors import LmProviderError
from lmcache.lm.messages import Message, ToolCall
from lmcache.lm.protocol import Lm
from lmcache.lm.request import LmRequest
from lmcache.lm.response import LmResponse, TokenUsage
from lmcache.providers import FunctionLm

REQUEST = LmRequest(model="m", messages=[Message.user("hi")])
RESPONSE = LmResponse(assistant=Message.assistant("ok"), usage=TokenUsage(input_tokens=7))


async def give(answer, request):
    if isinstance(answer, BaseException):
        raise answer
    return answer


async def ask(answer):
    return await FunctionLm(partial(give, answer), fingerprint="v1").complete(REQUEST)


@pytest.mark.parametrize("answer", ["ok", Message.assistant("ok"), RESPONSE])
async def test_each_kind_of_answer_is_one_unpriced_call(answer):
    metered = await ask(answer)
    assert (metered.value.text, metered.cost.llm_calls, metered.cost.usd) == ("ok", 1, None)
    assert metered.cost.input_tokens == metered.value.usage.input_tokens


async def test_a_metered_answer_keeps_its_own_cost():
    metered = Metered(RESPONSE, Cost(llm_calls=2, usd=1))
    assert await ask(metered) == metered


async def test_a_message_with_tool_calls_finishes_for_that_reason():
    metered = await ask(Message.assistant(ToolCall(id="1", name="f")))
    assert metered.value.finish_reason == "tool_calls"


async def test_an_object_with_an_async_call_is_given_the_request():
    class Echo:
        async def __call__(self, request):
            return request.messages[-1].text

    lm = FunctionLm(Echo(), fingerprint="echo/1", id="echo")
    assert isinstance(lm, Lm)
    assert (lm.id(), lm.fingerprint()) == ("echo", "echo/1")
    assert (await lm.complete(REQUEST)).value.text == "hi"


@pytest.mark.parametrize("fingerprint", ["", " ", None])
def test_a_fingerprint_is_required(fingerprint):
    with pytest.raises(ValueError, match="fingerprint is"):
        FunctionLm(partial(give, "ok"), fingerprint=fingerprint)


@pytest.mark.parametrize("function", [lambda request: "ok", None])
def test_a_function_that_is_not_async_is_refused(function):
    with pytest.raises(TypeError, match="async def"):
        FunctionLm(function, fingerprint="v1")


async def test_an_exception_is_a_provider_error_with_its_cause():
    cause = OSError("no route")
    with pytest.raises(LmProviderError, match="OSError: no route") as caught:
        await ask(cause)
    assert caught.value.__cause__ is cause


@pytest.mark.parametrize("error", [LmProviderError("busy", status=429), asyncio.CancelledError()])
async def test_our_own_errors_and_cancellation_pass_unchanged(error):
    with pytest.raises(type(error)) as caught:
        await ask(error)
    assert caught.value is error


async def test_an_answer_of_another_type_is_named():
    with pytest.raises(LmProviderError, match="returned NoneType"):
        await ask(None)
