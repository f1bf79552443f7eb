import re
from html import unescape

import pytest

from lmcache import Message, SqliteLmCache, ToolCall, manage
from lmcache.runs.writing import call_line
from tests.helpers import ask, entry_for
from tests.manage.helpers import damage, put
from tests.runs.records import a_call, said, start_record, write_run
from tests.view.helpers import links_of, viewing, words_of

MEGABYTE = 10**6


async def test_no_page_of_a_huge_call_passes_a_megabyte_and_all_of_it_can_be_read():
    huge = "<'\x01" * 50_000
    turns = [Message.user(f"turn-{number} {huge[:1400]}") for number in range(150)]
    calls = [ToolCall(id=str(number), name=f"tool-{number}") for number in range(300)]
    request = ask(messages=[*turns, Message.assistant(*calls)], model=huge)
    store = SqliteLmCache("cache.sqlite")
    (entry,) = await put(store, entry_for(request, f"{huge}the end", role=huge))
    path = f"/entries/{entry.key}"
    async with viewing(store) as client:
        last = await client.get(path)
        count = int(re.search(r"Page (\d+) of \1", last.text)[1])
        pages = [await client.get(path, params={"page": n}) for n in range(1, count + 1)]
        whole = next(link for link in reversed(links_of(last)) if "part=" in link)
        texts = [await client.get(f"{whole}&page={number}") for number in (1, 2)]
        others = [await client.get(each) for each in ("/entries", f"{path}/json")]
    assert max(len(reply.content) for reply in [*pages, *texts, *others]) < MEGABYTE
    named = re.findall(r"(?:turn|tool)-\d+", "".join(page.text for page in pages))
    assert list(dict.fromkeys(named)) == [f"turn-{n}" for n in range(150)] + [c.name for c in calls]
    answer = "".join(re.search("<pre>\n(.*)</pre>", text.text)[1] for text in texts)
    assert unescape(answer) == huge.replace("\x01", r"\x01") + "the end"


async def test_characters_that_hide_or_turn_text_are_spelled_out():
    store = SqliteLmCache("cache.sqlite")
    (entry,) = await put(store, entry_for(ask("a\u202eb\x00c"), "half \ud83d of é"))
    async with viewing(store) as client:
        words = words_of(await client.get(f"/entries/{entry.key[:8]}"))
    assert r"a\u202eb\x00c" in words and r"half \ud83d of é" in words


@pytest.mark.parametrize(("how", "says"), [("removed", "is gone"), ("damaged", "is damaged")])
async def test_a_call_whose_entry_is_gone_or_damaged_says_so_in_its_place(how, says):
    run = await manage.runs(await write_run("eval", [said("first"), said("second")]))
    store, key = SqliteLmCache.open_workspace(), run.calls[0].key
    await store.delete(key) if how == "removed" else damage(store, key)
    async with viewing(store) as client:
        listed = words_of(await client.get(f"/runs/{run.summary.id}"))
        call = words_of(await client.get(f"/runs/{run.summary.id}/calls/1"))
    assert listed.index("Call 1 ● miss m Its entry is gone or damaged") < listed.index("second")
    assert "Call 1 of 2" in call and says in call


async def test_a_link_into_a_run_in_progress_keeps_to_its_call():
    writer = start_record()
    writer.add([call_line(a_call(2, label="quick"))])
    run_id = (await manage.runs(writer.path)).summary.id
    async with viewing() as client:
        (link,) = [
            each for each in links_of(await client.get(f"/runs/{run_id}")) if "/calls/" in each
        ]
        writer.add([call_line(a_call(1, label="slow", answered=9))])
        writer.close()
        words = words_of(await client.get(link))
    assert "Call 2 of 2" in words and "quick" in words


async def test_a_miss_that_only_carries_a_conversation_on_says_so():
    turns = [Message.user("Hello"), Message.assistant("Hi"), Message.user("Go on")]
    calls = [(ask(messages=turns[:count]), "Hi", None, None) for count in (1, 3)]
    run = await manage.runs(await write_run("chat", calls))
    async with viewing() as client:
        words = words_of(await client.get(f"/runs/{run.summary.id}/calls/2"))
    assert f"carries on the conversation of {run.calls[0].key[:8]} by 2 turns" in words
