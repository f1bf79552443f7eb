"""Recordings whose prompts have paths that differ on every machine."""

from tests.testing.project import Project, warm_workers

_TESTS = """
    import json, pathlib

    def clerk(request):
        answer(request)
        source, target = request.messages[-1].text.split()[-2:]
        call = ToolCall(id="c", name="copy", arguments={"from": source, "to": target})
        return Message.assistant(call)

    @pytest.mark.parametrize("name", ["a", "b", "c", "d"])
    def test_a_file_is_copied_to_the_folder_of_this_test(lm_cache, tmp_path, name):
        prompt = f"Copy {name}: {__file__} {tmp_path}/{name}.py"
        (call,) = lm_cache(ScriptedLm(clerk)).complete_sync(ask(prompt)).value.tool_calls
        given = json.loads(call.arguments)
        pathlib.Path(given["to"]).write_bytes(pathlib.Path(given["from"]).read_bytes())
        assert given["from"] == __file__ and (tmp_path / f"{name}.py").exists()
"""


def test_a_suite_recorded_in_one_clone_replays_in_another_under_xdist(tmp_path):
    first, second = Project(tmp_path / "first"), Project(tmp_path / "else" / "where")
    first.write("lmcache.toml", 'masks = ["tmp", "cwd"]')
    first.write_tests(_TESTS)
    first.git("init")
    first.pytest()
    assert first.calls == 4
    first.commit()

    second.root = second.root.with_name("clone")
    first.git("clone", ".", str(second.root))
    output = second.pytest(*warm_workers(2), CI="1")
    assert "4 replayed, 0 recorded, 0 missing" in output
    assert (second.calls, second.git("status", "--porcelain")) == (0, "")
