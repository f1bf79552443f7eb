"""The viewer in Chromium, on the records of real runs. All these share one browser."""

import asyncio
import os
import re
import shutil
import threading
from contextlib import chdir, contextmanager
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from lmcache import Role, Runtime, SqliteLmCache, manage
from lmcache.cli.main import main
from lmcache.view.server import ViewServer
from lmcache.view.slow import SlowReads
from lmcache.view.sources import Sources
from tests.helpers import PATIENCE, counting_lm, files_under
from tests.loopback import Loopback
from tests.view.recorded import FIELDS, make_runs

OFFLINE = [
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Or it would start a process for each page, and draw each on a simulated GPU.
FRUGAL = ["--disable-gpu", "--in-process-gpu", "--renderer-process-limit=1", "--no-zygote"]


@contextmanager
def serving(*runs):
    sources = Sources(SqliteLmCache.open_workspace(), runs)
    sources.slow = SlowReads(PATIENCE)
    server = ViewServer(sources)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        yield SimpleNamespace(url=server.url, sources=sources)
    finally:
        server.stop()
        thread.join(PATIENCE)


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (program and find_spec("playwright")):
        give_up = pytest.fail if os.environ.get("LMCACHE_TEST_NEEDS_BROWSER") else pytest.skip
        give_up("the browser tests need chromium on the PATH, and playwright")
    return program


@pytest.fixture(scope="module")
def records(chromium, tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    with Loopback() as provider, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("LMCACHE_")]:
            patch.delenv(name)
        with chdir(folder):
            make_runs(provider)
            assert main(["export", "strict.jsonl", "--run", "strict"]) == 0
            strict = asyncio.run(manage.runs("strict.jsonl")).summary
        yield SimpleNamespace(folder=folder, provider=provider, exported=strict)


@pytest.fixture(scope="module")
def tab(chromium, records):
    """After the records, since Playwright keeps an event loop running in this thread."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE + FRUGAL)
        tab = browser.new_page()
        tab.set_default_timeout(PATIENCE * 1000)
        yield tab


@pytest.fixture
def page(tab, records, monkeypatch):
    """At the list of runs."""
    monkeypatch.chdir(records.folder)
    with serving() as viewer:
        tab.set_viewport_size({"width": 1200, "height": 800})
        tab.goto(f"{viewer.url}/")
        yield tab
        tab.goto("about:blank")


def follow(page, name, key="Enter", role="link"):
    with page.expect_navigation():
        page.get_by_role(role, name=name).first.press(key)


def texts(page, selector):
    return [" ".join(each.split()) for each in page.locator(selector).all_inner_texts()]


def test_markup_stays_text_nothing_is_fetched_or_written_and_every_page_fits_a_phone(page, records):
    def stored():  # SQLite's readers share an index of its log, and may leave an empty one.
        files = files_under(records.folder)
        return {name: data for name, data in files.items() if not name.endswith(("-shm", "-wal"))}

    before, root, events, seen = stored(), page.url, [], ""
    page.on("dialog", lambda dialog: (events.append(dialog.message), dialog.dismiss()))
    page.on("console", lambda message: events.append(message.text))
    page.on("request", lambda request: request.url.startswith(root) or events.append(request.url))
    page.set_viewport_size({"width": 360, "height": 800})
    http, after, before_it = (
        each.get_attribute("value") for each in page.locator("[name=run]").all()[:3]
    )
    compared = f"compare/{before_it}/{after}"
    key = re.search("entries/[0-9a-f]{64}", page.request.get(f"{root}entries").text())[0]
    calls = [f"runs/{after}/calls/{each}" for each in (1, 2, 3, "3/why", "3/json", 4)]
    others = [f"runs/{after}", f"runs/{http}/calls/1", compared, f"{compared}/calls/3/3", key]
    for path in ["", "entries?text=<img injected", *calls, *others]:
        assert page.goto(root + path).ok, path
        assert page.locator("[injected], main script").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        seen += page.locator("main").text_content()
    assert [field for field in FIELDS if not re.search(rf"{field}'\\?\"></title>", seen)] == []
    assert (events, len(records.provider.requests)) == ([], 1)
    assert stored() == before


def test_two_runs_are_picked_compared_and_read_by_keyboard_and_back_returns(page):
    assert [row.split()[-4:] for row in texts(page, "tbody tr")[-2:]] == [
        ["6", "50%", "$0.0300", "$0.0600"],
        ["6", "0%", "$0.0900", "$0"],
    ]
    for name in ("baseline", "strict"):
        page.get_by_role("row").filter(has_text=name).get_by_role("checkbox").press("Space")
    follow(page, "Compare", role="button")
    assert texts(page, "h1") == ["1 answer changed; 3 of 6 calls asked something else."]
    assert texts(page, "h3") == [
        "3 judge calls: system differs",
        "problem-2 judge correct: true → false",
    ]
    assert (texts(page, "del"), texts(page, "ins")) == (["true"], ["and whole", "false"])
    old, new = (page.locator(f".pair {tag}").bounding_box() for tag in ("del", "ins"))
    assert old["y"] == new["y"] and old["x"] < new["x"]
    compared = page.url

    follow(page, "strict")
    assert texts(page, ".timeline > div")[:2] == ["✓ hit 3", "● miss 3"]
    page.get_by_label("Status").select_option("miss")
    page.get_by_label("Label").fill("problem-2")
    follow(page, "Label", role="searchbox")
    assert texts(page, "#listed td:first-child") == ["Call 4 problem-2"]
    follow(page, "Call 4")
    assert texts(page, "#why ins") == ["and whole"]

    page.go_back()
    assert texts(page, "#listed td:first-child") == ["Call 4 problem-2"]
    page.go_back()
    page.go_back()
    assert page.url == compared


def test_a_call_reads_as_a_conversation_and_a_miss_offers_its_mask(page):
    follow(page, "run-name")
    follow(page, "Compare with the run before")
    assert texts(page, ".mask pre") == ['masks = ["uuid"]']
    page.go_back()
    follow(page, "Call 1")
    assert texts(page, ".mask pre") == ['masks = ["uuid"]']
    follow(page, "Next call")
    follow(page, "Next call")
    assert texts(page, ".turn > h3") == ["SYSTEM", "USER", "ASSISTANT", "ANSWER"]
    assert page.locator(".turn img").evaluate("image => image.naturalWidth") == 1
    call, result = (each.bounding_box() for each in page.locator(".tool > div").all())
    assert call["y"] == result["y"] and texts(page, ".tool > div")[1].startswith("Result result")
    assert "The end." not in texts(page, ".user")[0]
    page.locator(".user summary").press("Enter")
    assert texts(page, ".user")[0].count("A line.") == 50 and "The end." in texts(page, ".user")[0]
    follow(page, "Raw JSON")
    assert '"type": "tool_result"' in texts(page, "pre")[0]


def test_the_theme_is_the_systems_and_its_text_can_be_read(page):
    def luminance(colour):
        red, green, blue = ((int(each) / 255) ** 2.2 for each in re.findall(r"\d+", colour))
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue

    follow(page, "strict")
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        ground = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        assert (ground < 0.5) == (scheme == "dark")
        every = "all => all.map(each => getComputedStyle(each).color)"
        for colour in set(page.locator("h1, a, th, small, .status").evaluate_all(every)):
            low, high = sorted([ground, luminance(colour)])
            assert (high + 0.05) / (low + 0.05) >= 4.5, (scheme, colour)


def test_a_run_in_progress_updates_by_itself_and_keeps_the_focus(tab):
    with serving() as viewer:
        with Runtime({"agent": Role(counting_lm(), "m")}, name="going") as run:
            run["agent"].complete_sync("First?")
            tab.goto(f"{viewer.url}/")
            follow(tab, "going")
            assert texts(tab, "h1") == ["going running"]
            tab.get_by_role("link", name="Call 1").focus()
            run["agent"].complete_sync("Second?")
        tab.get_by_text("answer 2").wait_for()
        tab.get_by_text("running").wait_for(state="detached")
        assert texts(tab, ":focus") == ["Call 1"]
        tab.goto("about:blank")


def test_an_exported_run_is_read_with_nothing_else_and_a_slow_page_fills_in(tab, records):
    with serving(records.exported) as viewer:
        tab.goto(f"{viewer.url}/runs/{records.exported.id}/calls/4")
        assert texts(tab, ".answer > div") == ['{"correct": false}']
        viewer.sources.slow = SlowReads(0)
        tab.goto(f"{viewer.url}/entries?role=judge")
        tab.get_by_text("6 entries").wait_for()
        tab.locator("tbody tr").nth(2).wait_for()
        assert len(texts(tab, "tbody tr")) == 3
        tab.goto("about:blank")
