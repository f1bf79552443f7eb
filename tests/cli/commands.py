import asyncio
import json
from typing import NamedTuple

from lmcache import open_store
from tests.manage.helpers import prompts_in, put


class Printed(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def rows(self):
        """The lines, with each run of spaces made one."""
        return [" ".join(line.split()) for line in self.out.splitlines()]


def fill(location, *entries):
    async def write():
        async with open_store(location) as store:
            return await put(store, *entries)

    return asyncio.run(write())


def prompts_at(location):
    async def read():
        async with open_store(location) as store:
            return await prompts_in(store)

    return asyncio.run(read())
