"""Every API's requests and replies read as the same turns and parts."""

import json
import re

import pytest

from lmcache.wire.apis import APIS, api_of, apis_at
from lmcache.wire.conversation import Part, Turn
from lmcache.wire.fields import read_object
from lmcache.wire.framing.base import Frame
from tests.http.helpers import CHAT, GEMINI, MESSAGES, RESPONSES
from tests.providers.exchanges import PARIS, ROME, rich_reply

PNG = "data:image/png;base64,YQ=="
FUNCTION = {"name": "f", "arguments": '{"a": 1}'}
REQUESTS = {
    CHAT: {
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": PNG}}]},
            {"role": "assistant", "tool_calls": [{"id": "c", "function": FUNCTION}]},
            {"role": "tool", "tool_call_id": "c", "content": "4"},
        ]
    },
    RESPONSES: {
        "instructions": "Be brief.",
        "input": [
            {"role": "user", "content": [{"type": "input_image", "image_url": PNG}]},
            {"type": "function_call", "call_id": "c", **FUNCTION},
            {"type": "function_call_output", "call_id": "c", "output": "4"},
        ],
    },
    MESSAGES: {
        "model": "m",
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            {"content": [{"type": "image", "source": {"media_type": "image/png", "data": "YQ=="}}]},
            {"content": [{"type": "tool_use", "id": "c", "name": "f", "input": {"a": 1}}]},
            {"content": [{"type": "tool_result", "tool_use_id": "c", "content": "4"}]},
        ],
    },
    GEMINI: {
        "system_instruction": {"parts": {"text": "Be brief."}},
        "contents": [
            {"parts": [{"inlineData": {"mimeType": "image/png", "data": "YQ=="}}]},
            {"parts": [{"functionCall": {"id": "c", "name": "f", "args": {"a": 1}}}]},
            {"parts": [{"function_response": {"id": "c", "response": "4"}}]},
        ],
    },
}
PATHS = {"chat": CHAT, "responses": RESPONSES, "messages": MESSAGES}


@pytest.mark.parametrize("path", REQUESTS)
def test_a_request_reads_the_same_in_every_api(path):
    system, *others = api_of("POST", path, REQUESTS[path]).conversation(REQUESTS[path])
    assert system == Turn("system", [Part("text", "Be brief.")])
    assert [turn.parts for turn in others] == [
        [Part("image", PNG, "image/png")],
        [Part("tool_call", '{"a": 1}', "f", "c")],
        [Part("tool_result", "4", call_id="c")],
    ]


def rich_body(name, streamed):
    body = rich_reply(name, streamed).body
    return (b"".join(body) if streamed else body).decode()


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", PATHS)
def test_a_reply_reads_the_same_in_every_api_plain_or_streamed(name, streamed):
    (turn,) = apis_at("POST", PATHS[name])[0].answers(rich_body(name, streamed))
    parts = [part._replace(text=part.text.replace('":"', '": "')) for part in turn.parts]
    assert len({part.call_id for part in parts if part.name == "weather"} - {""}) == 2
    assert [part._replace(call_id="") for part in parts if part.name in ("", "weather")] == [
        Part("reasoning", "Two cities."),
        Part("text", "Let me look."),
        Part("tool_call", PARIS, "weather"),
        Part("tool_call", ROME, "weather"),
    ]


@pytest.mark.parametrize("name", PATHS)
def test_a_streams_pieces_are_all_the_places_where_its_text_lies(name):
    api = apis_at("POST", PATHS[name])[0]
    frames = api.frames(rich_body(name, True))
    events = [*filter(None, (read_object(frame.data) for frame in frames))]
    for piece in [piece for event in events for piece in api.pieces(event)]:
        piece.holder[piece.field] = ""
    rest = re.sub('"token": "[^"]*"', "", json.dumps(events))  # Logprobs cannot be rewritten.
    assert "look." not in rest and "Rome" not in rest


@pytest.mark.parametrize("odd", [None, 7, "text", [None, 7, {}], {"type": []}, [{"type": []}]])
@pytest.mark.parametrize("api", APIS, ids=lambda api: type(api).__name__)
def test_fields_of_any_shape_are_read_without_an_error(api, odd):
    names = ["type", "model", "status", "content", "parts", "choices", "message", "delta", "index"]
    names += ["tool_calls", "output", "response", "item", "candidates", "usage", "usageMetadata"]
    names += ["data", "finish_reason", "text", "input"]
    inner = dict.fromkeys(names, odd)
    for value in (odd, inner, [inner]):
        document = dict.fromkeys([*names, api.turns_field, *api.system_fields], value)
        turns = [*api.answers(json.dumps(document))]
        turns += api.conversation(document) if api.is_call(document) else []
        assert all(isinstance(part.text, str) for turn in turns for part in turn.parts)
        reader = api.reader({})
        reader.read_body(json.dumps(document))
        reader.read_frame(Frame("", json.dumps(document), 0))
        assert reader.usage().output_tokens == 0
