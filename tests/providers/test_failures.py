"""A failure is an LmProviderError: never an answer, and never a secret."""

import sys
import threading
import traceback
from dataclasses import replace

import pytest

from lmcache.lm.errors import LmProviderError
from lmcache.providers import anthropic_lm, openai_lm
from tests.loopback import Loopback, Reply, recorded, wire_events, wire_reply
from tests.providers.exchanges import text_body, text_events
from tests.providers.helpers import NO_RETRY, adapter, ask, base_url, call, sdk_client


async def failure(lm, streamed):
    with pytest.raises(LmProviderError) as caught:
        if not streamed:
            await lm.complete(ask())
        async for event in lm.stream(ask()) if streamed else ():
            assert event.metered is None
    return caught.value


@pytest.mark.parametrize("status", [200, 401, 429, 500])
async def test_an_error_has_the_status_and_the_providers_message(server, api, streamed, status):
    body = {"type": "error", "error": {"type": "oops", "message": "It went wrong."}}
    server.script(Reply.json(body, status=status, headers=NO_RETRY))
    error = await failure(adapter(api, server.url), streamed)
    assert error.status == status
    assert str(error).endswith(f"(HTTP {status}): It went wrong.")


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (wire_reply("error_400"), "'messages' is required"),
        (Reply(b"<h1>Bad gateway</h1>", status=502, headers=NO_RETRY), "<h1>Bad gateway</h1>"),
        (Reply.json({"detail": "Not Found"}, status=404), "Not Found"),
        (Reply.json({"error": "no such model"}, status=404), "no such model"),
        (Reply(status=403), "403"),
    ],
)
async def test_errors_of_other_shapes_keep_their_words(server, api, reply, words):
    server.script(reply)
    error = await failure(adapter(api, server.url), False)
    assert error.status == reply.status
    assert words in str(error)


@pytest.mark.parametrize(
    "reply",
    [
        Reply(b""),
        Reply(b"<html>Sign in</html>"),
        Reply.json([]),
        Reply.json({}),
        Reply.json({"choices": [], "output": [], "content": []}),
        Reply.json({"choices": [{"finish_reason": "stop"}], "status": "completed"}),
        Reply.sse("[DONE]"),
        Reply.sse({"type": "message_stop"}),
    ],
)
async def test_a_success_with_no_answer_is_an_error(server, api, streamed, reply):
    server.script(reply)
    assert (await failure(adapter(api, server.url), streamed)).status == 200


@pytest.mark.parametrize(
    ("api", "body"),
    [
        ("chat", text_body("chat", finish="error")),
        ("chat", text_body("chat", finish="abort")),
        ("responses", text_body("responses", status="failed")),
        ("responses", text_body("responses", status="in_progress")),
    ],
)
async def test_an_answer_marked_unfinished_is_an_error(server, api, body):
    server.script(Reply.json(body))
    assert (await failure(adapter(api, server.url), False)).status == 200


@pytest.mark.parametrize("cut_off", [False, True])
async def test_a_stream_that_ends_at_any_earlier_event_is_an_error(server, api, cut_off):
    events = wire_events(f"{api}_tools_stream")
    lm = adapter(api, server.url)
    for count in range(len(events)):
        server.script(Reply.sse(*events[:count], cut_off=cut_off))
        await failure(lm, True)
    server.script(Reply.sse(*events[:-1], events[-1][:-4], cut_off=cut_off))
    await failure(lm, True)
    assert len(server.requests) == len(events) + 1


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("chat", {"error": {"message": "Overloaded"}}),
        ("chat", b"event: error\ndata: Overloaded\n\n"),
        ("chat", {"choices": [{"finish_reason": "error", "error": {"message": "Overloaded"}}]}),
        ("responses", {"type": "error", "code": "busy", "message": "Overloaded"}),
        (
            "responses",
            {"type": "response.failed", "response": {"error": {"message": "Overloaded"}}},
        ),
        ("messages", {"type": "error", "error": {"type": "busy", "message": "Overloaded"}}),
    ],
)
async def test_an_error_inside_a_stream_follows_the_deltas_before_it(server, api, event):
    *start, last = text_events(api, "Hi")
    server.script(Reply.sse(b"".join(Reply.sse(*start, event, last).body)))
    stream = adapter(api, server.url).stream(ask())
    assert (await anext(stream)).text == "Hi"
    with pytest.raises(LmProviderError, match=r"\(HTTP 200\): Overloaded$"):
        await anext(stream)


async def test_a_plain_reply_cut_off_is_an_error(server, api):
    server.script(Reply.json(text_body(api), cut_off=True))
    await failure(adapter(api, client=sdk_client(api, server.url, max_retries=0)), False)


async def test_a_server_that_is_down_gives_no_status(api, streamed):
    with Loopback() as gone:
        lm = adapter(api, client=sdk_client(api, gone.url, max_retries=0))
    error = await failure(lm, streamed)
    assert error.status is None
    assert f"{base_url(api, gone.url)} gave no reply: Connect" in str(error)


async def test_the_sdk_owns_timeouts(server, api):
    server.script(Reply(hold=threading.Event()))
    lm = adapter(api, client=sdk_client(api, server.url, max_retries=0, timeout=0.05))
    assert "Timeout" in str(await failure(lm, False))


async def test_the_sdk_owns_retries(server, api, streamed):
    server.script(Reply.json({}, status=429, headers={"retry-after-ms": "1"}), recorded)
    assert (await call(adapter(api, server.url), ask(), streamed)).cost.llm_calls == 1
    assert len(server.requests) == 2


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize("source", ["argument", "environment", "client", "url"])
async def test_no_secret_is_shown_though_the_server_echoes_it(
    server, monkeypatch, api, status, source
):
    def echo(request):
        return Reply.json({"error": f"{request.path} {request.headers}"}, status=status)

    server.script(echo)
    if source == "environment":
        for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            monkeypatch.setenv(variable, "MARKER-1")
        lm = adapter(api, server.url)
    elif source == "client":
        headers = {"x-gateway-token": "MARKER-2", "cookie": "a=MARKER-3"}
        client = sdk_client(api, server.url, api_key="MARKER-1", default_headers=headers)
        lm = adapter(api, client=client)
    elif source == "url":
        url = base_url(api, server.url.replace("//", "//me:MARKER-1@"))
        lm = adapter(api, base_url=f"{url}?key=MARKER%2F2")
    else:
        lm = adapter(api, server.url, api_key="MARKER-1")
    error = await failure(lm, False)
    assert "MARKER" in str(server.requests[0])
    assert (error.__cause__, error.__context__) == (None, None)
    shown = "".join([*traceback.format_exception(error), repr(error), repr(lm), lm.fingerprint()])
    assert "MARKER" not in shown and "bWU6TUFSS0VS" not in shown  # The login, in base64.
    assert "[redacted]" in str(error)


async def test_a_key_that_cannot_be_sent_is_not_shown(server, api):
    client = sdk_client(api, server.url, api_key="MARKER-1\nMARKER-2", max_retries=0)
    assert "MARKER" not in str(await failure(adapter(api, client=client), False))


async def test_the_hosted_api_needs_a_key_only_at_the_first_call(server, monkeypatch, api):
    module = anthropic_lm if api == "messages" else openai_lm
    monkeypatch.setattr(module, "_SDK", replace(module._SDK, hosted_url=base_url(api, server.url)))
    server.default = recorded
    lm = adapter(api)
    variable = f"{lm.id().upper()}_API_KEY"
    assert f"set {variable}" in str(await failure(lm, False))
    assert not server.requests
    monkeypatch.setenv(variable, "late-key")
    await lm.complete(ask())
    assert "late-key" in str(server.requests[0].headers)


async def test_a_missing_sdk_names_its_extra(server, monkeypatch, api):
    lm = adapter(api, server.url)
    monkeypatch.setitem(sys.modules, lm.id(), None)
    with pytest.raises(ImportError, match=rf"\[{lm.id()}\]"):
        await lm.complete(ask())
