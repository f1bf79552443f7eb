"""Calls whose cost cannot be counted do not slip past a budget."""

import pytest

from lmcache import Budget
from tests.http.helpers import CONTENTS, GEMINI_STREAM, RESPONSES, client_of
from tests.loopback import Reply


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (RESPONSES, {"model": "m", "input": "Hi", "background": True}),
        (GEMINI_STREAM.removesuffix("?alt=sse"), CONTENTS),
    ],
)
def test_a_call_that_will_report_no_usage_is_refused(server, path, body):
    reply = client_of(server, budget=Budget(tokens=1000)).post(path, json=body)
    assert reply.status_code == 402 and "cannot count" in reply.text
    assert server.requests == []


@pytest.mark.parametrize(("dollars", "code"), [(1, 200), (0, 402)])
def test_another_api_is_refused_once_the_budget_is_spent(server, dollars, code):
    server.default = Reply.json({})
    client = client_of(server, budget=Budget(usd=dollars))
    assert client.post("/v1/images/generations", json={"prompt": "A pear"}).status_code == code
    assert client.get("/v1/models").status_code == 200
