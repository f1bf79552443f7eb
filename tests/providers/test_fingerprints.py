"""Fingerprints are in keys that last for ever. Constructing an adapter calls nothing."""

import subprocess
import sys

import pytest

import lmcache.providers
from lmcache.providers import AnthropicLm, OpenAiLm
from tests.loopback import recorded
from tests.providers.helpers import adapter, ask, base_url, sdk_client

ROOT = "http://models.test"


def test_the_public_names():
    assert lmcache.providers.__all__ == ["AnthropicLm", "FunctionLm", "OpenAiLm", "Price"]


def test_golden_fingerprints():
    """A change here orphans every stored answer."""
    beta = sdk_client("messages", ROOT, default_headers={"Anthropic-Beta": "a,b", "X-Route": "eu"})
    assert [
        lm.fingerprint()
        for lm in [
            OpenAiLm(),
            OpenAiLm(api="responses"),
            AnthropicLm(),
            OpenAiLm("http://[::1]:8000/v1", revision="run 2"),
            OpenAiLm("https://me:pw@models.test/Ai?key=k&route=eu&api-version=2025-01-01"),
            AnthropicLm(client=beta, default_max_tokens=100, revision="2"),
        ]
    ] == [
        "openai/chat https://api.openai.com/v1",
        "openai/responses https://api.openai.com/v1",
        "anthropic/messages https://api.anthropic.com max_tokens=4096",
        "openai/chat http://[::1]:8000/v1 revision=run 2",
        "openai/chat https://models.test/Ai?api-version=2025-01-01&route=#5b7f0c492909f3e2",
        "anthropic/messages http://models.test header:anthropic-beta=a,b "
        "header:x-route=#5b7f0c492909f3e2 max_tokens=100 revision=2",
    ]
    assert (OpenAiLm().id(), AnthropicLm().id()) == ("openai", "anthropic")


def test_spelling_credentials_and_patience_do_not_count(api):
    noise = {"User-Agent": "me", "Helicone-Auth": "k", "X-Api-Key": "k", "OpenAI-Project": "p"}
    client = sdk_client(api, ROOT, max_retries=9, timeout=1, default_headers=noise)
    same = [
        adapter(api, ROOT, api_key="k"),
        adapter(api, "HTTP://Models.Test:80"),
        adapter(api, "http://me:pw@models.test"),
        adapter(api, base_url=base_url(api, ROOT) + "/?api_key=k&access_token=t#top"),
        adapter(api, client=client),
    ]
    assert {lm.fingerprint() for lm in same} == {adapter(api, ROOT).fingerprint()}


def test_whatever_can_change_an_answer_counts(api):
    roots = [ROOT, "https://models.test", f"{ROOT}:81", f"{ROOT}/a", f"{ROOT}/A", "http://b.test"]
    options = [
        {kind: {"route": to}} for kind in ("default_query", "default_headers") for to in "ab"
    ]
    different = [
        *(adapter(api, root) for root in roots),
        *(adapter(api, client=sdk_client(api, ROOT, **option)) for option in options),
        adapter(api, ROOT, revision="2"),
    ]
    assert len({lm.fingerprint() for lm in different}) == len(different)


async def test_the_environment_is_read_once_at_construction(server, monkeypatch, api):
    prefix = adapter(api).id().upper()
    monkeypatch.setenv(f"{prefix}_BASE_URL", base_url(api, f"{server.url}/first"))
    monkeypatch.setenv(f"{prefix}_CUSTOM_HEADERS", "OpenAI-Beta: one")
    lm = adapter(api)
    monkeypatch.setenv(f"{prefix}_BASE_URL", base_url(api, f"{server.url}/second"))
    monkeypatch.setenv(f"{prefix}_CUSTOM_HEADERS", "OpenAI-Beta: two")
    server.default = recorded
    await lm.complete(ask())
    assert "/first" in lm.fingerprint() and "header:openai-beta=one" in lm.fingerprint()
    assert server.requests[0].path.startswith("/first/v1/")
    assert server.requests[0].headers["openai-beta"] == "one"


@pytest.mark.parametrize("with_client", [False, True])
async def test_calls_go_where_the_arguments_say(server, api, with_client):
    client = sdk_client(api, f"{server.url}/client") if with_client else None
    url = base_url(api, f"{server.url}/argument") + "?api-version=1"
    lm = adapter(api, base_url=url, api_key="argument-key", client=client)
    server.default = recorded
    await lm.complete(ask())
    [request] = server.requests
    assert request.path.startswith("/argument/v1/") and request.path.endswith("?api-version=1")
    assert "argument-key" in str(request.headers) and "client-key" not in str(request.headers)
    assert url in lm.fingerprint()


async def test_a_self_hosted_server_is_sent_no_key(server, monkeypatch, api):
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "admin-key")
    server.default = recorded
    await adapter(api, server.url).complete(ask())
    assert not {"authorization", "x-api-key"} & server.requests[0].headers.keys()


@pytest.mark.parametrize("url", ["", "localhost:8000", "ftp://a.test", "http://me:MARKER/x@a.test"])
def test_a_malformed_url_is_refused_and_not_shown(api, url):
    with pytest.raises(ValueError, match="scheme and host") as caught:
        adapter(api, base_url=url)
    assert "MARKER" not in str(caught.value) and caught.value.__context__ is None


def test_other_bad_arguments_are_named():
    import openai

    with pytest.raises(ValueError, match=r"'completions'.*responses"):
        OpenAiLm(api="completions")
    with pytest.raises(ValueError, match="default_max_tokens is 0"):
        AnthropicLm(default_max_tokens=0)
    with pytest.raises(TypeError, match="revision is 0"):
        OpenAiLm(revision=0)
    with pytest.raises(TypeError, match="AsyncOpenAI"):
        OpenAiLm(client=openai.OpenAI(api_key="k", base_url=ROOT))
    with pytest.raises(TypeError, match="AsyncAnthropic"):
        AnthropicLm(client=sdk_client("chat", ROOT))


def test_constructing_an_adapter_loads_no_sdk():
    code = """
import sys
from lmcache.providers import AnthropicLm, OpenAiLm
AnthropicLm().fingerprint(), OpenAiLm().fingerprint()
print({"openai", "anthropic", "httpx2", "genai_prices"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_header_that_only_looks_like_a_credential_counts_by_its_digest(api):
    def fingerprint(virtual_key):
        headers = {"x-portkey-virtual-key": virtual_key}
        return adapter(api, client=sdk_client(api, ROOT, default_headers=headers)).fingerprint()

    assert fingerprint("upstream-a") != fingerprint("upstream-b")
    assert "upstream-a" not in fingerprint("upstream-a")


async def test_a_later_change_to_the_client_does_not_move_the_endpoint(server, api):
    server.default = recorded
    client = sdk_client(api, f"{server.url}/first")
    lm = adapter(api, client=client)
    client.base_url = f"{server.url}/second"
    await lm.complete(ask())
    assert server.requests[0].path.startswith("/first/")
