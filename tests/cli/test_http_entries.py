"""The commands on entries that were recorded through the transport."""

import pytest

from tests.helpers import stored_bytes
from tests.http.helpers import (
    CHAT,
    CONTENTS,
    EMBEDDINGS,
    GEMINI,
    GEMINI_STREAM,
    MESSAGES,
    RESPONSES,
    any_api,
    chat,
    chat_reply,
    client_of,
    status,
)
from tests.loopback import Loopback

TOOLS = {"tools": [{"name": "weather"}]}
STREAM = {"stream": True}
ASKED = {"model": "m", "instructions": "Be brief.", "input": "Hi"}
SAID = "The capital of France is Paris. It is a city known for its historical landmarks"
CALL = 'weather({"city": "Paris"})'

CALLS = {
    "chat": (CHAT, chat(), SAID),
    "chat stream": (CHAT, chat(**STREAM), SAID),
    "chat tools": (CHAT, chat(**TOOLS), CALL),
    "chat tools stream": (CHAT, chat(**TOOLS, **STREAM), CALL),
    "responses": (RESPONSES, ASKED, SAID),
    "responses stream": (RESPONSES, ASKED | STREAM, SAID),
    "responses tools": (RESPONSES, ASKED | TOOLS, CALL),
    "responses tools stream": (RESPONSES, ASKED | TOOLS | STREAM, CALL),
    "messages": (MESSAGES, chat(), SAID),
    "messages stream": (MESSAGES, chat(**STREAM), SAID),
    "messages tools": (MESSAGES, chat(**TOOLS), CALL),
    "messages tools stream": (MESSAGES, chat(**TOOLS, **STREAM), CALL),
    "gemini": (GEMINI, CONTENTS, "Hello there"),
    "gemini stream": (GEMINI_STREAM, CONTENTS, "Hello there"),
    "embeddings": (EMBEDDINGS, {"model": "m", "input": "Hi"}, "[1 embedding]"),
}


@pytest.fixture
def server():
    with Loopback(default=any_api) as running:
        yield running


@pytest.mark.parametrize("name", CALLS)
def test_each_apis_prompt_and_answer_are_readable_and_can_be_sought(command, server, name):
    path, body, answer = CALLS[name]
    with client_of(server, "sqlite") as client:
        client.post(path, json=body)
    (listed,) = command("ls", "--json").json
    assert listed["prompt"] == "Hi"
    assert "".join(listed["answer"].split()) == "".join(answer.split())
    assert "\nuser:\n  Hi\n\nanswer:\n" in command("show", listed["key"]).out
    if path != EMBEDDINGS:
        assert command("ls", "--json", "--text", listed["answer"].upper()).json == [listed]


def test_why_names_the_field_of_the_body_or_the_endpoint(command, server, chosen):
    with client_of(server, chosen) as client:
        for path, body in [
            (CHAT, chat("Grade it.")),
            (RESPONSES, ASKED),
            (CHAT, chat("Grade it. ")),
        ]:
            client.post(path, json=body)
        assert "body.messages[0].content differs (whitespace only)" in command("why").rows
        client.post(f"/other{RESPONSES}", json=ASKED)
        assert [each["path"] for each in command("why", "--json").json["differences"]] == ["url"]


def test_they_are_exported_pruned_and_imported_byte_for_byte(command, server, chosen, tmp_path):
    server.script(chat_reply("café"))
    calls = [(CHAT, chat()), (MESSAGES, chat(**STREAM)), (GEMINI, CONTENTS)]
    with client_of(server, chosen) as client:
        client.headers["authorization"] = "Bearer sk-marker"
        paid = [client.post(path, json=body).content for path, body in calls]
        assert len(command("ls", "--text", "CAFÉ", "--json").json) == 1
        command("export", "all.jsonl")
        pruned = command("prune", "--provider", "anthropic", "--keep-last", 0, "--yes", "--json")
        assert (len(pruned.json["keys"]), pruned.json["kept"]) == (1, 2)
    command("import", "all.jsonl", "--store", "other.db")
    with client_of(server, "other.db", "cache-only") as client:
        again = [client.post(path, json=body) for path, body in calls]
    assert [(status(each), each.content) for each in again] == [("hit", each) for each in paid]
    assert len(server.requests) == 3 and b"sk-marker" not in stored_bytes(tmp_path)
