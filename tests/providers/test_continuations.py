"""A continuation saves sending the earlier turns, and never changes the question."""

import pytest

from lmcache.lm.errors import LmProviderError
from lmcache.lm.messages import Message
from tests.loopback import Reply
from tests.providers.exchanges import text_events, text_reply
from tests.providers.helpers import adapter, ask, call, fits_sdk_params

USAGE = {"input_tokens": 10, "output_tokens": 1}


def remembering(request):
    """As OpenAI answers: with an id, and with the id that it went on from."""
    previous = request.json.get("previous_response_id")
    fields = {"id": f"after-{previous}", "previous_response_id": previous, "usage": USAGE}
    return text_reply("responses", request.json.get("stream"), **fields)


@pytest.fixture
def lm(server):
    server.default = remembering
    return adapter("responses", server.url)


async def following(lm, request, streamed=False):
    response = (await call(lm, request, streamed)).value
    messages = [*request.messages, response.assistant, Message.user("More")]
    return ask(*messages, continuation=response.continuation)


def asked(request):
    return request.json.get("previous_response_id"), [i["content"] for i in request.json["input"]]


async def test_only_the_new_turns_are_sent(server, lm, streamed):
    request = ask()
    for _ in range(3):
        request = await following(lm, request, streamed)
    assert list(map(asked, server.requests)) == [
        (None, ["Hello"]),
        ("after-None", ["More"]),
        ("after-after-None", ["More"]),
    ]
    assert fits_sdk_params("responses", server.requests[-1].json)


@pytest.mark.parametrize(
    "texts", [["Hello ", "Hi", "More"], ["Hello", "Edited", "More"], ["Hello", "Hi"], ["Hello"]]
)
async def test_a_history_that_was_edited_or_not_added_to_is_sent_whole(server, lm, texts):
    request = await following(lm, ask())
    messages = [
        Message(role=m.role, content=t) for m, t in zip(request.messages, texts, strict=False)
    ]
    await lm.complete(request.model_copy(update={"messages": messages}))
    assert asked(server.requests[-1]) == (None, texts)


@pytest.mark.parametrize(
    "change",
    [{"covered_digest": None}, {"covered_messages": 1}, {"provider": "x"}, {"response_id": "x"}],
)
async def test_a_continuation_that_does_not_match_its_digest_is_not_used(server, lm, change):
    request = await following(lm, ask())
    changed = request.continuation.model_copy(update=change)
    await lm.complete(request.model_copy(update={"continuation": changed}))
    assert asked(server.requests[-1]) == (None, ["Hello", "Hi", "More"])


async def test_another_fingerprints_continuation_is_not_used(server, lm):
    await adapter("responses", server.url, revision="2").complete(await following(lm, ask()))
    assert asked(server.requests[-1]) == (None, ["Hello", "Hi", "More"])


@pytest.mark.parametrize("status", [200, 400, 404])
async def test_an_id_that_the_provider_has_forgotten_falls_back(server, lm, streamed, status):
    request = await following(lm, ask())
    server.script(Reply.json({"error": {"message": "Previous response not found"}}, status=status))
    metered = await call(lm, request, streamed)
    assert list(map(asked, server.requests[1:])) == [
        ("after-None", ["More"]),
        (None, ["Hello", "Hi", "More"]),
    ]
    assert (metered.cost.llm_calls, metered.value.continuation.covered_messages) == (1, 4)


async def test_a_server_that_ignores_the_id_is_asked_again_and_then_not_trusted(
    server, lm, streamed
):
    request = await following(lm, ask())
    server.script(text_reply("responses", streamed, "Out of context", usage=USAGE))
    metered = await call(lm, request, streamed)
    assert metered.value.text == "Hi"
    assert metered.cost.input_tokens == 20
    await call(lm, request, streamed)
    assert [asked(each)[0] for each in server.requests[1:]] == ["after-None", None, None]


async def test_other_failures_are_not_tried_twice(server, lm):
    request = await following(lm, ask())
    begun = text_events("responses", "Hi", previous_response_id="after-None")[:-1]
    server.script(Reply.json({"error": "Bad key"}, status=401), Reply.sse(*begun))
    for words in ("Bad key", "ended before"):
        with pytest.raises(LmProviderError, match=words):
            await call(lm, request, True)
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("hints", "fields"),
    [({"store": False}, {}), ({}, {"store": False}), ({"extra": {"conversation": "c"}}, {})],
)
async def test_none_is_offered_unless_the_provider_holds_just_the_messages(
    server, lm, hints, fields
):
    server.script(text_reply("responses", False, id="r", **fields))
    assert (await lm.complete(ask(provider_hints=hints))).value.continuation is None
