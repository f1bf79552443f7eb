"""An import into SQLite keeps each line's own JSON where it can, and the laws of any import."""

import io
import json

import pytest

from lmcache import InMemoryLmCache, LmResponse, Message, SqliteLmCache, manage
from lmcache.stores.sqlite import importing
from tests.helpers import ask, entry_for
from tests.manage.helpers import aged, contents, prompts_in, put, sql


@pytest.fixture
def target():
    return SqliteLmCache("target.sqlite")


def lines(*each):
    return io.BytesIO(b"\n".join(each))


def answered(prompt, **fields):
    response = LmResponse(assistant=Message.assistant("yes"), **fields)
    return entry_for(ask(prompt)).model_copy(update={"response": response})


async def test_every_shape_of_line_gives_the_rows_that_a_call_would_have(target):
    entries = [
        aged("plain"),
        aged("bare").model_copy(update={"request": None}),
        aged("half a pair \ud83d", answer="\x01 \udc00"),
        answered("named like the cut", extra={"a": 1, "request": {"b": float("nan")}}),
    ]
    written = SqliteLmCache("written.sqlite")
    await put(written, *entries)
    done = await manage.import_entries(target, lines(*(each.to_bytes() for each in entries)))
    assert done.written == 4
    rows = "SELECT key, created_at, expires_at, body, outline, sketch, size FROM entries"
    assert set(sql(target, rows)) == set(sql(written, rows))
    assert await contents(target) == await contents(written)


async def test_an_answer_that_another_tool_escaped_is_found_by_its_text(target):
    line = json.dumps(json.loads(aged("q", answer="café").to_bytes()), separators=(",", ":"))
    await manage.import_entries(target, lines(line.encode()))
    assert await prompts_in(target, text="café") == ["q"]


async def test_a_line_with_no_time_is_given_one_for_good(target):
    fields = json.loads((entry := aged("q")).to_bytes())
    del fields["created_at"]
    await manage.import_entries(target, lines(json.dumps(fields, separators=(",", ":")).encode()))
    assert await target.read(entry.key) == await target.read(entry.key)


@pytest.mark.parametrize(
    "request_text", [b'{"a":1', b"[1]", b'{"a":1},"stray":2', b'{"a":' * 150 + b"1" + b"}" * 150]
)
async def test_a_line_whose_request_is_broken_is_named_and_nothing_is_written(target, request_text):
    start = aged("bad").to_bytes().partition(b'"request":')[0]
    file = lines(aged("good").to_bytes(), b'%b"request":%b}' % (start, request_text))
    with pytest.raises(ValueError, match="line 2 of the input is not an entry"):
        await manage.import_entries(target, file)
    assert await contents(target) == {}


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("rows", [1, 2, 100])
async def test_a_key_that_comes_twice_is_settled_as_in_any_store(
    target, monkeypatch, rows, replace
):
    monkeypatch.setattr(importing, "_READ_SECONDS", -1)
    monkeypatch.setattr(importing, "_PAGE_ROWS", rows)
    first, second, third = (aged("q", answer=word) for word in ("first", "second", "third"))
    file = [each.to_bytes() for each in (first, second, aged("other"), second, third)]
    memory = InMemoryLmCache()
    expected = await manage.import_entries(memory, lines(*file), replace=replace)
    done = await manage.import_entries(target, lines(*file), replace=replace)
    assert await target.read(first.key) == (third if replace else first)
    assert await contents(target) == await contents(memory)
    assert done.conflicts == expected.conflicts == (0 if replace else 3)
