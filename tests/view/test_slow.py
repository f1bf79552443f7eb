import itertools
from concurrent.futures import Future

import pytest

from lmcache.support.waiting import result_of
from lmcache.view.slow import SlowReads
from tests.helpers import PATIENCE


async def test_a_slow_read_goes_on_once_for_the_page_to_ask_again():
    reads, gate, started = SlowReads(0.01), Future(), []

    def read():
        started.append(True)
        return result_of(gate)

    assert [await reads.get("name", read) for _ in range(2)] == [None, None]
    gate.set_result("found")
    while (found := await reads.get("name", read)) is None:
        pass
    assert (found, started) == ("found", [True])


async def test_a_quick_read_is_made_afresh_and_its_error_is_the_pages():
    reads, numbers = SlowReads(PATIENCE), itertools.count(-1)

    async def read():
        return 1 / next(numbers)

    assert await reads.get("name", read) == -1
    with pytest.raises(ZeroDivisionError):
        await reads.get("name", read)
    assert await reads.get("name", read) == 1
