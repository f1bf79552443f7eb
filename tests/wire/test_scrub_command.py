import shlex

import pytest

from lmcache.wire.secrets import scrub_command


@pytest.mark.parametrize(
    "command",
    [
        "eval --api-key MARKER --model kept",
        "eval --hf_token=MARKER kept",
        "env OPENAI_API_KEY=MARKER kept",
        "lm_eval --model_args base_url=http://host/v1,api_key=MARKER,model=kept",
        """eval --config '{"api_key": "MARKER MARKER", "model": "kept"}'""",
        "curl -H 'Authorization: Bearer MARKER' kept",
        "curl -u me:MARKER kept",
        "sh -c 'eval --token MARKER && echo kept'",
        "eval redis://:MARKER@host/0 'https://host/kept?sig=MARKER'",
        "eval sk-MARKER0123456789abc kept",
        "eval FROM-A-MARKER-VARIABLE-1 kept",
    ],
)
def test_a_command_line_keeps_all_but_its_secrets(command, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "FROM-A-MARKER-VARIABLE-1")
    scrubbed = " ".join(scrub_command(shlex.split(command)))
    assert "kept" in scrubbed and "MARKER" not in scrubbed


def test_a_command_line_with_no_secret_is_unchanged():
    command = shlex.split("eval --max-tokens 9 --no-auth data.csv --key-file k.pem -u a.py::test")
    assert scrub_command(command) == command
