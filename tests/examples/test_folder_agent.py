import re

import pytest

from tests.examples.running import figures, run


@pytest.mark.parametrize(("records", "replays"), [([], ["--stream"]), (["--stream"], [])])
def test_it_replays_offline_and_its_files_land_in_todays_folder(records, replays, monkeypatch):
    monkeypatch.setenv("TZ", "UTC0")
    first = run("folder_agent.py", *records)
    monkeypatch.setenv("TZ", "XXX-5")  # So that ls prints other times.
    monkeypatch.setenv("LMCACHE_POLICY", "cache-only")
    second = run("folder_agent.py", *replays)

    old, (job, folder) = (
        re.search(r"Job (\S+) in (.+)", e.stdout).groups() for e in (first, second)
    )
    assert figures(second, "agent")[:2] == (3, 0)
    assert f"'{folder}/receipt.txt' has '{job}: 3 packs of tea'" in second.stdout
    assert not any(value in second.stdout for value in old)
