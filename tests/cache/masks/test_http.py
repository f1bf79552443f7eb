"""Masks and ignored fields over HTTP."""

import pytest

from lmcache import InMemoryLmCache, LmCacheKey
from lmcache.cache.keys.key import draft_for_json, finish_key
from tests.cache.masks.speakers import HOST, SPEAKERS, choice, client_with, response, sse
from tests.cache.masks.test_calls import A, B
from tests.helpers import keys_of
from tests.http.helpers import CHAT, EMBEDDINGS, MESSAGES, RESPONSES, chat, status

YES = choice("stop", message={"content": "Yes"})
ALL = ["uuid", "date", "tmp", "timestamp"]


def statuses(path, *bodies, reply=YES, **options):
    with client_with(*[reply] * len(bodies), **options) as client:
        return [status(client.post(path, json=body)) for body in bodies]


def picture(value):
    return [{"type": "image_url", "image_url": {"url": f"https://images.test/{value}.png"}}]


@pytest.mark.parametrize(
    "body",
    [
        lambda value, day: chat(A, model=f"gpt-4o-{day}"),
        lambda value, day: chat(picture(value)),
        lambda value, day: chat([{"type": "file", "file": {"file_id": value}}]),
        lambda value, day: chat(A, unknown_option=value),
    ],
)
def test_what_names_something_on_the_server_is_never_masked(body):
    bodies = body(A, "2024-08-06"), body(B, "2024-11-20")
    assert statuses(CHAT, *bodies, masks=ALL) == ["miss", "miss"]


@pytest.mark.parametrize(
    ("more", "expected"), [({"parsed": {"id": A}}, "hit"), ({"signature": "c2ln"}, "miss")]
)
def test_no_hit_has_an_old_value_whatever_else_its_message_holds(more, expected):
    replies = choice("stop", message={"content": A, **more}), YES
    with client_with(*replies, masks=["uuid"]) as client:
        _, second = (client.post(CHAT, json=chat(job)) for job in (A, B))
    assert status(second) == expected
    assert A not in second.text


def test_nor_is_the_url_or_a_header():
    with client_with(YES, YES, YES, masks=ALL) as client:
        for version, header in (("2024-01-01", A), ("2025-01-01", A), ("2025-01-01", B)):
            client.post(f"{CHAT}?api-version={version}", json=chat(A), headers={"x-route": header})
    assert len(client.sent) == 3


def test_nor_is_the_text_of_an_embedding_though_its_fields_can_be_ignored():
    bodies = [
        {"model": "m", "input": [text], "user": user}
        for text, user in ((A, "a"), (B, "a"), (B, "b"))
    ]
    reply = {"data": [{"index": 0, "embedding": [0.5]}]}
    found = statuses(EMBEDDINGS, *bodies, reply=reply, masks=ALL, ignore_fields=["user"])
    assert found == ["miss", "miss", "hit"]


def test_signed_thinking_comes_back_as_it_was_and_the_next_turn_hits():
    thinking = {"type": "thinking", "thinking": f"Use {A}.", "signature": "c2ln"}
    first = {"content": [thinking, {"type": "text", "text": A}], "stop_reason": "end_turn"}
    second = {"content": [{"type": "text", "text": f"Done {A}"}], "stop_reason": "end_turn"}
    with client_with(first, second, masks=["uuid"]) as client:
        for job in (A, B):
            body = chat(job)
            content = client.post(MESSAGES, json=body).json()["content"]
            body["messages"] += [
                {"role": "assistant", "content": content},
                *chat("Go on")["messages"],
            ]
            last = client.post(MESSAGES, json=body)
    assert content == [thinking, {"type": "text", "text": B}]
    assert (status(last), last.json()["content"][0]["text"]) == ("hit", f"Done {B}")


@pytest.mark.parametrize(("signature", "thought"), [("c2ln", A), ("", B)])
def test_streamed_reasoning_is_rewritten_unless_a_signature_follows(signature, thought):
    deltas = [{"type": "thinking_delta", "thinking": each} for each in (A[:9], A[9:])]
    deltas.append({"type": "signature_delta", "signature": signature})
    start, *rest = SPEAKERS["messages"].events([A], ["{}"])
    thoughts = [{"type": "content_block_delta", "index": 2, "delta": each} for each in deltas]
    with client_with(b"".join(map(sse, [start, *thoughts, *rest])), masks=["uuid"]) as client:
        *_, hit = [client.post(MESSAGES, json=chat(each, stream=True)) for each in (A, B)]
    assert (status(hit), SPEAKERS["messages"].said(hit)[0]) == ("hit", B)
    assert f'"thinking":"{thought[:9]}' in hit.text.replace(": ", ":")


def test_a_value_in_a_field_that_no_api_describes_is_rewritten_across_chunks_too():
    events = [choice(delta={"function_call": {"arguments": each}}) for each in (A[:9], A[9:])]
    stream = b"".join(map(sse, [*events, choice("stop", delta={}), "[DONE]"]))
    with client_with(stream, masks=["uuid"]) as client:
        *_, hit = [client.post(CHAT, json=chat(each, stream=True)) for each in (A, B)]
    assert (status(hit), B in hit.text, A[9:] in hit.text) == ("hit", True, False)


def test_ignored_fields_are_sent_and_not_keyed():
    def body(user, **metadata):
        turns = [{"role": "user", "content": "Hi", "id": user}]
        return chat(messages=turns, metadata={"user_id": user, **metadata})

    bodies = body("a"), body("b"), chat(), body("b", team="x")
    with client_with(YES, YES, ignore_fields=["metadata.user_id", "messages[*].id"]) as client:
        found = [status(client.post(CHAT, json=each)) for each in bodies]
    assert (found, client.sent) == (["miss", "hit", "hit", "miss"], [bodies[0], bodies[3]])


def test_a_cache_that_does_not_ignore_a_field_is_not_given_an_answer_that_had_it():
    store = InMemoryLmCache()
    statuses(CHAT, chat(seed=1), store=store, ignore_fields=["seed"])
    assert statuses(CHAT, chat(), chat(), store=store) == ["miss", "hit"]


async def test_prompt_cache_key_is_ignored_and_its_entry_is_of_the_first_format():
    store, bodies = InMemoryLmCache(), [chat(prompt_cache_key=A), chat(prompt_cache_key=B), chat()]
    assert statuses(CHAT, *bodies, store=store) == ["miss", "hit", "hit"]
    (key,) = await keys_of(store)
    assert b'"version":1' in (await store.read(key)).to_bytes()


async def test_an_entry_that_was_keyed_with_its_prompt_cache_key_still_hits():
    store, body = InMemoryLmCache(), chat(prompt_cache_key="shop")
    statuses(CHAT, chat(), store=store)
    (key,) = await keys_of(store)
    old_key = finish_key(draft_for_json("http", ("POST", HOST + CHAT, (), {}, body), ""), 0)
    await store.put(old_key, (await store.read(key)).model_copy(update={"key": old_key}))
    await store.delete(LmCacheKey(key))
    assert statuses(CHAT, body, store=store) == ["hit"]


def test_a_hit_repeats_todays_ignored_fields():
    def sent(name):
        return {"prompt_cache_key": name, "metadata": {"user_id": name, "team": "x"}}

    reply = response("Yes", "{}")
    with client_with(reply | sent("ann"), ignore_fields=["metadata.user_id"]) as client:
        *_, hit = [client.post(RESPONSES, json={"input": "Hi", **sent(n)}) for n in ("ann", "bob")]
    assert (status(hit), hit.json()) == ("hit", reply | sent("bob"))


def test_an_offline_miss_offers_the_field_and_does_not_blame_what_is_masked():
    store = InMemoryLmCache()
    statuses(CHAT, chat(A, metadata={"user_id": "a"}), store=store, masks=["uuid"])
    body = chat(B, metadata={"user_id": "b"}, prompt_cache_key="k")
    with client_with(store=store, policy="cache-only", masks=["uuid"]) as client:
        lines = client.post(CHAT, json=body).json()["error"]["message"].splitlines()
    assert lines[1].endswith('differs at body.metadata.user_id: "a" -> "b"')
    assert lines[3:5] == ['  masks = ["uuid"]', '  ignore_fields = ["metadata.user_id"]']
    options = {"masks": ["uuid"], "ignore_fields": ["metadata.user_id"]}
    assert statuses(CHAT, body, store=store, **options) == ["hit"]


class TestAConversationThatTheServerHolds:
    """Only the first request names the folder, and only the last answer does."""

    REPLIES = (response("Ready", "{}"), response("Write /tmp/old1/a", "{}") | {"id": "resp_2"})

    def start(self, client, folder):
        return client.post(RESPONSES, json={"input": f"Work in {folder}"}).json()["id"]

    def go_on(self, client, handle, text="Go on"):
        return client.post(RESPONSES, json={"input": text, "previous_response_id": handle})

    @pytest.fixture
    def client(self):
        store = InMemoryLmCache()
        with client_with(*self.REPLIES, store=store, masks=["tmp"]) as client:
            self.go_on(client, self.start(client, "/tmp/old1"))
        with client_with(self.REPLIES[1], store=store, masks=["tmp"]) as client:
            yield client

    def test_a_later_turn_inherits_the_values(self, client):
        for folder in ("/tmp/new1", "/tmp/new2"):
            hit = self.go_on(client, self.start(client, folder))
            assert SPEAKERS["responses"].said(hit)[0] == f"Write {folder}/a"

    def test_it_goes_live_only_where_the_server_has_todays_values(self, client):
        refusal = self.go_on(client, self.start(client, "/tmp/new1"), "Something else")
        assert (refusal.status_code, client.sent) == (412, [])
        assert "run once with the policy refresh" in refusal.text
        live = self.go_on(client, self.start(client, "/tmp/old1"), "Something else")
        assert (live.status_code, len(client.sent)) == (200, 1)

    def test_two_callers_with_one_handle_are_not_given_each_others_values(self, client):
        handles = [self.start(client, folder) for folder in ("/tmp/new1", "/tmp/new2")]
        assert [self.go_on(client, each).status_code for each in handles] == [412, 412]

    def test_a_streams_handle_is_found_after_a_comment(self):
        stream = b": waiting\n\n" + SPEAKERS["responses"].reply(["Ready"], ["{}"], True)
        with client_with(stream, self.REPLIES[1], masks=["tmp"]) as client:
            for folder in ("/tmp/old1", "/tmp/new1"):
                client.post(RESPONSES, json={"input": f"Work in {folder}", "stream": True})
                last = self.go_on(client, "resp_1")
        assert SPEAKERS["responses"].said(last)[0] == "Write /tmp/new1/a"
