import copy
import math
from decimal import Decimal

import pytest
from hypothesis import given
from pydantic import ValidationError

from lmcache import (
    Cost,
    Document,
    Image,
    LmRequest,
    LmResponse,
    Message,
    ProviderHints,
    Reasoning,
    SamplingOptions,
    Text,
    Tool,
    ToolCall,
)
from lmcache.lm.value import to_data
from tests import strategies
from tests.helpers import ask, entry_for


def test_plain_dicts_are_accepted_as_messages():
    request = LmRequest(model="m", messages=[{"role": "user", "content": "hi"}])
    assert request == ask("hi")


def test_text_alone_has_one_spelling():
    assert (
        Message.user("hi") == Message.user(Text(text="hi")) == Message(role="user", content=["hi"])
    )


def test_a_message_gives_its_text_reasoning_and_tool_calls():
    call = ToolCall(id="1", name="f", arguments={"é": 1})
    message = Message.assistant(Reasoning(text="hm"), "a", call, "b")
    assert (message.text, message.reasoning, message.tool_calls) == ("ab", "hm", (call,))
    assert call.arguments == '{"é": 1}'


def test_a_tool_result_may_be_any_json_or_parts():
    image = Image(data=b"\x89PNG", media_type="image/png")
    assert Message.tool("1", {"b": 1, "a": [2]}).parts[0].content == '{"b": 1, "a": [2]}'
    assert Message.tool("1", ["see", image]).parts[0].content == (Text(text="see"), image)


def test_files_are_held_by_content(tmp_path):
    file = tmp_path / "paper.pdf"
    file.write_bytes(b"%PDF")
    document = Document.from_path(file)
    file.write_bytes(b"changed")
    assert document == Document(data=b"%PDF", media_type="application/pdf", name="paper.pdf")


def test_values_are_immutable_all_the_way_down():
    extra = {"options": {"list": [1]}}
    request = ask(provider_hints=ProviderHints(extra=extra))
    extra["options"]["list"].append(2)
    assert request.provider_hints.extra == {"options": {"list": [1]}}
    with pytest.raises(TypeError, match="immutable"):
        request.provider_hints.extra["options"]["list"].append(2)
    with pytest.raises(TypeError, match="immutable"):
        request.provider_hints.extra["new"] = 1
    with pytest.raises(ValidationError, match="frozen"):
        request.model = "other"
    with pytest.raises(AttributeError):
        request.messages.append(Message.user("more"))


def test_values_can_be_copied_and_hashed():
    request = ask(tools=[Tool(name="f", parameters={"a": [1, {"b": 2}]})])
    assert copy.deepcopy(request) == request
    assert len({request, copy.deepcopy(request)}) == 1


def test_a_copy_validates_its_changes_and_keeps_the_rest():
    with pytest.raises(ValidationError, match="messages is empty"):
        ask().model_copy(update={"messages": []})
    entry = entry_for(ask())
    assert entry.model_copy(update={"role": "judge"}).created_at == entry.created_at


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: SamplingOptions(temperature=math.nan), "nan cannot be used; give a finite number"),
        (lambda: SamplingOptions(top_p=-1), "-1.0 cannot be used"),
        (lambda: SamplingOptions(temprature=0.2), "temprature"),
        (lambda: LmRequest(model="m", messages=[]), "messages is empty; give at least one"),
        (lambda: LmRequest(model="m", messages="hello"), "messages"),
        (lambda: ask(model=""), "model is empty"),
        (lambda: ask(tool_choice="search"), "'search' is unknown; use one of auto, none, required"),
        (lambda: ask(sample=-1), "sample"),
        (
            lambda: Image(data="https://example.com/a.png", media_type="image/png"),
            "not a path or URL",
        ),
        (
            lambda: ProviderHints(extra={"a": [object()]}),
            r"\['a'\]\[0\] is a object, which is not JSON",
        ),
        (lambda: ProviderHints(extra={"a": {1: 2}}), r"\['a'\]\[1\] is not text"),
        (lambda: ProviderHints(extra={"a": math.inf}), r"\['a'\] is inf"),
    ],
)
def test_bad_input_names_the_value_and_the_fix(build, message):
    with pytest.raises(ValidationError, match=message):
        build()


def test_a_value_that_contains_itself_is_an_error():
    extra = {}
    extra["self"] = extra
    with pytest.raises(ValidationError, match="contains itself"):
        ProviderHints(extra=extra)


def test_costs_add_and_an_unknown_price_stays_unknown():
    one = Cost(llm_calls=1, input_tokens=2, output_tokens=3, seconds=0.5, usd=Decimal("0.1"))
    assert Cost.zero().usd == 0 and Cost.zero() + one == one
    assert one + one == Cost(llm_calls=2, input_tokens=4, output_tokens=6, seconds=1, usd="0.2")
    assert (one + Cost(llm_calls=1)).usd is None


@given(strategies.requests)
def test_a_request_survives_being_plain_data(request):
    assert LmRequest.model_validate(to_data(request)) == request


@given(strategies.responses)
def test_a_response_survives_being_plain_data(response):
    assert repr(LmResponse.model_validate(to_data(response))) == repr(response)


@pytest.mark.parametrize(
    ("fields", "hint"),
    [
        ({"temperature": 0}, "sampling=SamplingOptions"),
        ({"sampling": {"max_tokens": 5}}, "max_output_tokens"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "use Tool"),
        ({"messages": [{"role": "tool", "tool_call_id": "1", "content": ""}]}, "Message.tool"),
        ({"messages": [{"role": "assistant", "content": None, "tool_calls": []}]}, "ToolCall"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "use Image"),
    ],
)
def test_a_providers_own_spelling_is_answered_with_ours(fields, hint):
    with pytest.raises(ValueError, match=f"is unknown here; .*{hint}"):
        ask(**fields)
