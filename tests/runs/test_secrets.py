"""No credential reaches a store, a run's record, the failures that it keeps, a log or an error."""

import asyncio
import logging

import botocore.session
import httpx2
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError

from lmcache import CacheMissError, LmProviderError, Role, Runtime
from lmcache.cli.main import main
from lmcache.http import capture
from lmcache.testing import ScriptedLm
from tests.helpers import stored_bytes
from tests.http.helpers import CHAT, chat, chat_reply
from tests.loopback import Loopback, Reply
from tests.providers.helpers import adapter

KEY = "MARKER-0123456789abcdef"
AWS = {
    "aws_access_key_id": "AKIAMARKER0123456789",
    "aws_secret_access_key": "MARKER/secret+0123456789",
    "aws_session_token": "MARKER/session+0123456789==",
}


@pytest.fixture
def server():
    with Loopback() as running:
        yield running


@pytest.fixture
def traces(tmp_path, caplog):
    """Gives all that was logged and written. SQLite may compress, so the run is exported."""
    caplog.set_level(logging.DEBUG, "lmcache")

    def read():
        assert not main(["export", "run.jsonl", "--run", "first", "--store", "./shards"])
        logged = [each.getMessage() for each in caplog.records if each.name.startswith("lmcache")]
        return stored_bytes(tmp_path).decode("latin-1") + "\n".join(logged)

    return read


@pytest.fixture
def bedrock(server, monkeypatch):
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"):
        monkeypatch.setenv(name, "none")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    config = Config(retries={"total_max_attempts": 1}, proxies={}, defaults_mode="legacy")
    session = botocore.session.Session()
    return session.create_client(
        "bedrock-runtime", "us-east-1", endpoint_url=server.url, config=config, **AWS
    )


def test_no_part_of_aws_credentials_is_kept_though_an_error_repeats_them(server, bedrock, traces):
    def converse(text):
        messages = [{"role": "user", "content": [{"text": text}]}]
        return bedrock.converse(modelId="amazon.nova-pro-v1:0", messages=messages)

    def wrong_signature(request):  # AWS quotes the request that it checked.
        message = f"The canonical string should have been {request.headers}"
        return Reply.json({"message": message}, status=403)

    said = {"message": {"role": "assistant", "content": [{"text": "Hello"}]}}
    server.script(Reply.json({"output": said, "stopReason": "end_turn"}), wrong_signature)
    prompt = f"{AWS['aws_access_key_id']} {AWS['aws_session_token']}"
    with capture("./shards", name="first"):
        converse(prompt)
        with pytest.raises(ClientError, match="MARKER"):
            converse("Again")
    with capture("./shards", "cache-only"), pytest.raises(ClientError) as miss:
        converse(f"{prompt}!")
    kept = traces() + str(miss.value)
    assert "Hello" in kept and "canonical string" in kept and "differs at" in kept
    signatures = [request.headers["authorization"][-64:] for request in server.requests]
    assert not any(secret in kept for secret in ("MARKER", *signatures))


def test_a_key_in_the_path_of_a_url_is_not_kept(server, traces):
    server.script(chat_reply("Hello"), Reply.json({"error": f"{KEY} is over quota"}, status=429))
    url, headers = f"{server.url}/{KEY}", {"authorization": f"Bearer {KEY}"}
    with httpx2.Client(base_url=url, headers=headers, trust_env=False) as client:
        with capture("./shards", name="first"):
            assert [client.post(CHAT, json=chat(each)).status_code for each in "ab"] == [200, 429]
        with capture("./shards", "cache-only"):
            assert client.post(CHAT, json=chat("a")).status_code == 200
            misses = [
                client.post(CHAT, json=chat("c")),
                client.post("/v1/responses", json={"input": "c", "background": True}),
                client.post("/v1/embeddings", json={"input": "c"}),
            ]
    assert {miss.status_code for miss in misses} == {412} and "endpoint" not in misses[0].text
    kept = traces() + "".join(miss.text for miss in misses)
    assert "Hello" in kept and "over quota" in kept and "MARKER" not in kept


async def test_nor_is_one_in_an_adapters_url(server, traces, monkeypatch, tmp_path):
    monkeypatch.setenv("GATEWAY_TOKEN", KEY)
    server.script(chat_reply("Hello"), Reply.json({"error": "no"}, status=400))
    roles = {"only": Role(adapter("chat", f"{server.url}/{KEY}", api_key="dummy"), "m")}
    async with Runtime(roles, store="./shards", name="first") as run:
        await run["only"].complete("a")
        with pytest.raises(LmProviderError) as failure:
            await run["only"].complete("b")
    async with Runtime(roles, store="./shards", policy="cache-only", run_dir=tmp_path / "r") as run:
        await run["only"].complete("a")
        with pytest.raises(CacheMissError) as miss:
            await run["only"].complete("c")
    assert "endpoint" not in str(miss.value)
    assert "MARKER" not in await asyncio.to_thread(traces) + str(failure.value) + str(miss.value)


async def test_nor_is_a_key_that_only_the_users_own_lm_knows_and_its_error_repeats(traces):
    def fail(request):
        raise ValueError(f"Illegal header value b'Bearer sk-{KEY} '")

    async with Runtime(
        {"only": Role(ScriptedLm(fail), "m")}, store="./shards", name="first"
    ) as run:
        with pytest.raises(ValueError, match=KEY):
            await run["only"].complete("a")
    kept = await asyncio.to_thread(traces)
    assert "Illegal header value" in kept and "MARKER" not in kept
