"""A copy between two SQLite stores moves rows directly, and keeps the laws of any copy."""

import pytest

from lmcache import SqliteLmCache, manage
from tests.helpers import ask, entry_for
from tests.manage.helpers import aged, contents, put, sql
from tests.stores.sqlite.test_growth import conversation


@pytest.fixture
def source():
    return SqliteLmCache("source.sqlite")


@pytest.fixture
def target():
    return SqliteLmCache("target.sqlite")


async def test_every_shape_of_row_arrives_whole_and_a_second_copy_writes_none(source, target):
    turns = [entry_for(request) for request in conversation(20, 0)]
    await put(source, *turns, entry_for(ask("bare")).model_copy(update={"request": None}))
    await put(target, aged("own"), turns[5])
    own, seen = await contents(target), []
    done = await manage.copy(source, target, progress=lambda *counts: seen.append(counts))
    assert (done.written, done.present, seen[-1]) == (20, 1, (21, 21))
    assert await contents(target) == own | await contents(source)
    sketches = "SELECT key, sketch FROM entries"
    assert set(sql(source, sketches)) < set(sql(target, sketches))
    assert (await manage.copy(source, target)).present == 21


@pytest.mark.parametrize(
    ("damage", "written"),
    [
        ("UPDATE entries SET body = replace(body, 'stored', 'stoned') WHERE id = 1", 1),
        ("UPDATE entries SET outline = replace(outline, 'model', 'modem') WHERE id = 1", 2),
        ("UPDATE texts SET body = replace(body, 'bad', 'sad')", 2),
    ],
)
async def test_a_changed_byte_is_named_and_not_copied(source, target, damage, written):
    bad, good = await put(source, aged("bad"), aged("good"))
    sql(source, damage)
    done = await manage.copy(source, target)
    assert (done.written, list(done.faults)) == (written, [bad.key])
    assert await target.read(good.key) == good and not (await manage.verify(target)).damaged


async def test_a_conflict_is_settled_as_in_any_copy(source, target):
    (theirs,), _ = await put(source, aged("q", 0, "theirs")), await put(target, aged("q", 1, "own"))
    assert (await manage.copy(source, target)).conflicts == 1
    assert (await manage.copy(source, target, replace=True)).written == 1
    assert await target.read(theirs.key) == theirs
