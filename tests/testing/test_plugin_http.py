from tests.loopback import Loopback, recorded
from tests.testing.project import Project
from tests.warm import COLD_PYTHON, WARM_PYTHON_WITH_SDKS

_THE_SDKS = """
    import anthropic, contextlib, openai

    KEY, URL = os.environ["KEY"], os.environ["URL"]
    ASK = {"model": "smol", "messages": [{"role": "user", "content": os.environ["PROMPT"]}]}

    def test_sync(lm_cache):
        with openai.OpenAI(api_key=KEY, base_url=URL, http_client=lm_cache.http_client()) as sdk:
            with contextlib.suppress(openai.APIStatusError):
                live = {"x-lmcache-policy": "refresh"} if "CI" in os.environ else {}
                answer = sdk.chat.completions.create(**ASK, extra_headers=live)
                print("said", ascii(answer.choices[0].message.content))

    def test_async_and_streamed(lm_cache):
        async def stream():
            client = lm_cache.async_http_client()
            async with anthropic.AsyncAnthropic(api_key=KEY, base_url=URL, http_client=client) as a:
                async with a.messages.stream(**ASK, max_tokens=50) as events:
                    print("said", ascii(await events.get_final_text()))

        asyncio.run(stream())
"""


def said(output):
    return [line.partition("said ")[2] for line in output.splitlines() if "said '" in line]


def test_the_sdks_record_replay_with_no_server_or_key_and_fail_on_a_miss(tmp_path):
    project = Project(tmp_path, WARM_PYTHON_WITH_SDKS)
    project.write_tests(_THE_SDKS)
    with Loopback(default=recorded) as server:
        first = project.pytest("-s", URL=server.url, KEY="sk-marker", PROMPT="Hello.")
    assert len(server.requests) == len(project.recordings()) == len(said(first)) == 2
    assert not any(b"sk-marker" in content for content in project.recordings().values())

    offline = {"URL": server.url, "KEY": "none", "CI": "1"}
    second = project.pytest("-s", PROMPT="Hello.", **offline)
    assert said(second) == said(first)
    assert "2 replayed, 0 recorded, 0 missing" in second

    missed = project.pytest("-rN", status=1, PROMPT="Hello. ", **offline)
    assert "2 failed" in missed
    assert missed.count("run pytest once with --lm-cache=read-write") == 2
    assert missed.count('"Hello." -> "Hello. "') == 2
    assert "async with a.messages.stream" in missed  # The test's own line,
    assert "_base_client.py" not in missed  # and not pages of the SDK's.


_LEFT_OPEN = """
    ASK = {"model": "smol", "messages": [{"role": "user", "content": "Hello."}]}
    URL = os.environ["URL"] + "/v1/chat/completions"

    def test_it(lm_cache):
        lm_cache.http_client().post(URL, json=ASK).raise_for_status()
        client = lm_cache.async_http_client(namespace="async")
        asyncio.run(client.post(URL, json=ASK)).raise_for_status()
"""


def test_clients_that_are_never_closed_leave_no_socket_to_warn_about(tmp_path):
    project = Project(tmp_path, COLD_PYTHON)  # The warning could come at the very end.
    project.write_tests(_LEFT_OPEN)
    with Loopback(default=recorded) as server:
        output = project.pytest("-W", "error", URL=server.url)
    assert "2 recorded" in output and "ResourceWarning" not in output


def test_a_client_without_its_extra_names_it(tmp_path):
    project = Project(tmp_path, COLD_PYTHON)
    project.write("conftest.py", "import sys; sys.modules['httpx2'] = None")
    project.write_tests("def test_it(lm_cache): lm_cache.http_client()")
    assert "needs the 'proxy' extra" in project.pytest(status=1)
