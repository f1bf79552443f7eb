"""The README, the manual and the specs are true: their code runs and what they cite exists."""

import ast
import asyncio
import inspect
import re

import pytest

from tests.helpers import REPO
from tests.loopback import Loopback, recorded

PAGES = sorted([*REPO.glob("*.md"), *REPO.glob("docs/*.md"), *REPO.glob("specs/*.md")])


def text_of(page):
    return page.read_text(encoding="utf-8")


def python_blocks(page):
    """Each is padded to its line on the page, so that a traceback points there."""
    text = text_of(page)
    for block in re.finditer(r"(?ms)^```python\n(.*?)^```", text):
        yield "\n" * text.count("\n", 0, block.start(1)) + block[1]


def pages(which):
    return pytest.mark.parametrize("page", which, ids=lambda page: str(page.relative_to(REPO)))


@pages([page for page in PAGES if any(python_blocks(page))])
def test_the_code_on_each_page_runs(page, monkeypatch):
    names = {"__name__": "__main__"}
    with Loopback(default=recorded) as server, asyncio.Runner() as runner:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
        for block in python_blocks(page):
            code = compile(block, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if inspect.iscoroutine(result := eval(code, names)):
                runner.run(result)


@pages(PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", text_of(target).lower())
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def test_each_test_that_a_page_cites_exists():
    sources = [*REPO.glob("tests/**/*.py"), REPO / "lmcache/testing/contract.py"]
    defined = set(re.findall(r"def (test_\w+)", "".join(map(text_of, sources))))
    cited = set(re.findall(r"`(test_\w+)`", "".join(map(text_of, PAGES))))
    assert cited and cited - defined == set()
