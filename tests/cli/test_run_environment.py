"""The variables of `lmcache run`, by configuration alone."""

import json
import urllib.request

from lmcache.cli.run_environment import Redirection, hooking


def destinations(environment):
    redirection = Redirection(environment)
    found = {}
    for variable, value in redirection.variables("", is_offline=False).items():
        name, slash, path = value[1:].partition("/")
        found[variable] = str(redirection.upstreams[name]).rstrip("/") + slash + path
    return found


def test_with_nothing_set_the_upstreams_are_the_hosted_apis():
    google = "https://generativelanguage.googleapis.com"
    assert destinations({"OPENAI_BASE_URL": " "}) == {
        "OPENAI_BASE_URL": "https://api.openai.com/v1",
        "OPENAI_API_BASE": "https://api.openai.com/v1",
        "ANTHROPIC_BASE_URL": "https://api.anthropic.com",
        "ANTHROPIC_API_URL": "https://api.anthropic.com",
        "ANTHROPIC_API_BASE": "https://api.anthropic.com",
        "GOOGLE_GEMINI_BASE_URL": google,
        "GEMINI_API_BASE": f"{google}/v1beta",
    }


def test_each_variable_that_was_set_keeps_its_own_upstream():
    given = {
        "OPENAI_BASE_URL": "http://localhost:1/v1",
        "OPENAI_API_BASE": "http://localhost:2/team/v1",
        "ANTHROPIC_API_BASE": "http://localhost:3/team/v1/messages",
    }
    found = destinations(given)
    assert given.items() <= found.items()
    assert found["ANTHROPIC_BASE_URL"] == "http://localhost:3/team"


def test_a_stand_in_key_is_never_given_over_a_real_one():
    keys = Redirection({"ANTHROPIC_AUTH_TOKEN": "mine"}).stand_in_keys()
    assert keys.keys() == {"OPENAI_API_KEY", "GEMINI_API_KEY"}


def providers_redirected(environment, is_offline=False):
    variables = Redirection(environment).variables("", is_offline=is_offline)
    return {name.removeprefix("GOOGLE_").partition("_")[0] for name in variables}


def test_a_server_that_a_dotenv_file_names_is_overridden_only_offline(tmp_path):
    lines = [
        "export OPENAI_API_BASE = http://a",
        "# GEMINI_API_BASE=a",
        "ANTHROPIC_API_URL=",
        "A=1",
    ]
    (tmp_path / ".env").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    assert providers_redirected({}) == {"ANTHROPIC", "GEMINI"}
    assert "OPENAI" in providers_redirected({}, is_offline=True)
    assert "OPENAI" in providers_redirected({"OPENAI_API_BASE": "http://localhost:1"})


def test_a_gateway_that_an_anthropic_profile_names_is_not_overridden(tmp_path):
    (tmp_path / "configs").mkdir()
    (tmp_path / "configs/broken.json").write_text("[")
    (tmp_path / "configs/work.json").write_text(json.dumps({"base_url": "http://localhost:1"}))
    environment = {"ANTHROPIC_CONFIG_DIR": str(tmp_path)}
    assert providers_redirected(environment) == {"OPENAI", "GEMINI"}
    assert "ANTHROPIC_API_KEY" not in Redirection(environment).stand_in_keys()


def test_a_client_that_leaves_out_anthropics_v1_reaches_it_all_the_same():
    redirection = Redirection({})
    base = redirection.variables("", is_offline=False)["ANTHROPIC_BASE_URL"]
    assert redirection.aliases[f"{base}/messages"] == f"{base}/v1/messages"


def test_a_system_wide_web_proxy_is_bypassed_for_loopback_and_kept_for_the_rest(monkeypatch):
    system = {"http": "http://localhost:1", "https": "http://localhost:2"}
    with monkeypatch.context() as as_on_macos:
        as_on_macos.setattr(urllib.request, "getproxies", lambda: system)
        environment = hooking({}, {}, "{}")
    monkeypatch.setattr("os.environ", environment)
    assert urllib.request.getproxies_environment().items() >= system.items()
    assert urllib.request.proxy_bypass_environment("127.0.0.1:8417")
    assert not urllib.request.proxy_bypass_environment("localhost:8000")
