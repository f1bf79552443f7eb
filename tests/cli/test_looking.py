"""`stats`, `ls`, `show`, `why` and `verify`."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import pytest
from rich.cells import cell_len

from lmcache import (
    CachedLm,
    Cost,
    Image,
    LmCacheEntry,
    Message,
    SamplingOptions,
    ToolCall,
    open_store,
)
from tests.cli.commands import fill
from tests.helpers import PATIENCE, ask, counting_lm, entry_for
from tests.manage.helpers import DAY, aged, damage

PAID = Cost(llm_calls=1, input_tokens=1000, output_tokens=200, seconds=45, usd="0.75")


def test_stats_show_what_was_saved_or_say_that_hits_are_not_counted(command, chosen):
    fill(chosen, aged("a", 6.9, role="judge", cost=PAID), aged("b", 3, role="solver"))

    async def hit_twice():
        async with open_store(chosen) as store:
            for _ in range(2):
                await CachedLm(counting_lm(), store).complete(ask("a"))

    asyncio.run(hit_twice())
    printed, counts_hits = command("stats"), chosen.endswith(".sqlite")
    *_, total = (row for row in printed.rows if row.startswith("total 2 "))
    assert total.endswith("6d 2 2,400 1.5min $1.50+" if counts_hits else "1,200 45.0s $0.7500+")
    assert ("does not count hits" in printed.out) != counts_hits
    assert "+ leaves out 1 entry with no known price." in printed.rows
    figures = command("stats", "--json").json
    assert [group["role"] for group in figures["groups"]] == ["judge", "solver"]
    assert figures["total"]["paid"]["usd"] == "0.75"
    assert figures["total"]["hits"] == (2 if counts_hits else None)


def test_ls_lists_the_newest_and_says_if_there_are_more(command, chosen):
    first, *_ = fill(chosen, *(aged(f"q{n}", n + 2, f"a{n}", role="judge") for n in range(22)))
    printed = command("ls")
    assert printed.rows[:2] == [
        "key age model role prompt answer",
        f"{first.key[:8]} 2d m judge q0 a0",
    ]
    assert len(printed.rows) == 21 and "newest 20" in printed.err
    for options in (["-n", 0], ["-n", 22]):
        assert (len(command("ls", *options).rows), command("ls", *options).err) == (23, "")
    assert len(command("ls", "--json").json) == 22
    filters = "--older-than 1w --newer-than 2W --text Q1 --role judge --model m --provider scripted"
    found = command("ls", *filters.split(), "--json").json
    assert [each["answer"] for each in found] == ["a10", "a11"]
    assert command("ls", "--role", "none").out == "no entries\n"
    assert command("ls", "--role", "none", "--json").json == []


def test_show_prints_the_conversation_and_the_answer(command, chosen):
    turns = [
        Message.system("Be brief."),
        Message.user("Where is this?", Image(data=b"pixels", media_type="image/png")),
        Message.assistant(ToolCall(id="1", name="locate", arguments={"hint": "fjord"})),
        Message.tool("1", "Oslo"),
    ]
    request = ask(messages=turns, sampling=SamplingOptions(temperature=0.2))
    (entry,) = fill(chosen, entry_for(request, "Norway:\n  Oslo", cost=PAID, ttl=9.5 * DAY))
    facts, _, said = command("show", entry.key[:4]).out.partition("\n\n")
    assert facts.splitlines()[2:] == [
        "expires    in 9d",
        "model      scripted m",
        "endpoint   scripted",
        "cost       1,000 tokens in, 200 out, 45.0s, $0.7500",
        "finish     stop",
        "options    sampling.temperature: 0.2",
    ]
    assert said.split("\n\n") == [
        "system:\n  Be brief.",
        "user:\n  Where is this?\n  [image image/png]",
        'assistant:\n  locate({"hint": "fjord"})',
        "tool:\n  Oslo",
        "answer:\n  Norway:\n    Oslo\n",
    ]
    assert LmCacheEntry.from_bytes(command("show", entry.key, "--json").out) == entry


def test_why_points_at_the_difference(command, chosen):
    old, new = fill(chosen, aged("Grade it.", 3), aged("Grade  it.", 2))
    assert command("why").out.splitlines() == [
        f"- nearest  {old.key[:8]}  scripted m, 3d ago",
        f"+ entry    {new.key[:8]}  scripted m, 2d ago",
        "",
        "messages[0].content differs (whitespace only)",
        '  - "Grade it."',
        '  + "Grade  it."',
        "           ^",
    ]
    assert command("why", "--json").json["nearest"] == old.key
    assert "has no earlier request" in command("why", old.key[:6]).out
    fill(chosen, entry_for(ask("Grade it.", sample=1)))
    assert command("why").rows[3:] == ["only the sample differs", "- 0", "+ 1"]


def test_requests_that_were_not_kept_are_said_to_be_so(command):
    store = open_store("cache.sqlite", keep_requests=False)
    key = CachedLm(counting_lm(), store).complete_sync(ask()).cache.key
    assert "(not kept) answer 1" in command("ls", "--store", "cache.sqlite").rows[1]
    assert "its text was not kept" in command("--store", "cache.sqlite", "show", key).out


def test_verify_names_damaged_entries_and_fails_until_they_are_removed(command, chosen):
    _, bad = fill(chosen, aged("a"), aged("b"))
    assert command("verify") == (0, "2 entries, none damaged\n", "")
    damage(open_store(chosen), bad.key)
    printed = command("verify")
    assert (printed.status, printed.rows[0]) == (1, bad.key) and "1 damaged" in printed.out
    assert list(command("verify", "--json").json["damaged"]) == [bad.key]
    assert command("show", bad.key).status == 1
    assert command("rm", bad.key[:8]).status == command("verify").status == 0


def test_stored_text_is_printed_as_text(command, chosen):
    odd = "[bold]x[/]\x1b[2J\x1b]0;t\x07\r\x9b\u202e\ud800"
    names = {"role": odd, "provider": odd, "model": odd, "fingerprint": odd, "namespace": odd}
    _, entry = fill(chosen, aged(odd, 2, odd, **names), aged(f"{odd}!", 1, odd, **names))
    for words in (["stats"], ["ls"], ["show", entry.key], ["why"], ["clear", "--dry-run"]):
        printed = command(*words)
        assert "[bold]x[/]" in printed.out and printed.out.replace("\n", "").isprintable(), words
        assert command(*words, "--json").out.replace("\n", "").isprintable(), words
    assert command("ls", "--json").json[0]["answer"] == odd


@pytest.mark.parametrize("text", ["漢字😀" * 60, "lorem ipsum " * 60], ids=["wide", "long"])
def test_everything_fits_in_80_columns(command, text):
    huge = Cost(llm_calls=1, input_tokens=10**10, seconds=10**7, usd="123456.78")
    names = {"model": "claude-sonnet-4-5-20250929", "role": "second-opinion-judge", "cost": huge}
    _, entry = fill(
        "c.db", aged(f"{text}a {text}", 2, text, **names), aged(text * 2, 1, text, **names)
    )
    commands = ["stats", "ls", "why", "clear --dry-run"]
    if " " in text:  # A word is never broken, so that it can be copied.
        commands.append(f"show {entry.key}")
    for line in commands:
        _, *printed = command(*line.split(), "--store", "c.db").out.splitlines()  # Less the path.
        assert max(map(cell_len, printed)) <= 80, line


@pytest.mark.parametrize("name", ["lmcache.toml", "pyproject.toml"])
def test_the_settings_file_chooses_the_store_as_people_save_it(command, name, monkeypatch):
    fill("kept/cache.sqlite", aged("from the file"))
    table = "[tool.lmcache]\r\n" * (name == "pyproject.toml")
    Path(name).write_bytes(f'\ufeff\r\n{table}\r\nstore = "kept/cache.sqlite"\r\n'.encode())
    monkeypatch.chdir("kept")
    assert "from the file" in command("ls").out


def test_the_module_runs_in_any_encoding_and_stops_quietly_at_a_closed_pipe():
    fill(".lmcache/lm-cache.sqlite", aged("漢字"))
    line = [sys.executable, "-m", "lmcache", "ls"]
    options = {"stderr": subprocess.PIPE, "timeout": PATIENCE}
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(line, stdout=subprocess.PIPE, env=environment, check=True, **options)
    assert rb"\u6f22\u5b57" in done.stdout
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as closed:
        assert subprocess.run(line, stdout=closed, **options).stderr == b""
