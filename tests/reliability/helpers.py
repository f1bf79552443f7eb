"""Real processes that start quickly, and a provider whose calls are counted across them."""

import asyncio
import multiprocessing
import os
import sqlite3
import traceback
from contextlib import closing
from pathlib import Path

from lmcache import CachedLm, open_store
from lmcache.testing import ScriptedLm
from tests.helpers import PATIENCE, ask

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["tests.warm.ahead", "tests.reliability.helpers"])


class Worker:
    """Runs `job(parent, *arguments)` in a new process. What it returns is its last message."""

    def __init__(self, job, *arguments, context=processes):
        self._pipe, theirs = context.Pipe()
        self.process = context.Process(target=_run, args=(job, theirs, arguments))
        self.process.start()
        theirs.close()

    def send(self, message=None):
        self._pipe.send(message)

    def receive(self, patience=PATIENCE):
        assert self._pipe.poll(patience), "the process hangs"
        message = self._pipe.recv()
        if isinstance(message, AssertionError):
            raise message
        return message

    def result(self, patience=PATIENCE):
        result = self.receive(patience)
        self.process.join(PATIENCE)
        assert self.process.exitcode == 0
        return result

    def signal(self, number):
        os.kill(self.process.pid, number)

    def kill(self):
        self.process.kill()
        self.process.join()

    def close(self):
        self.kill()
        self._pipe.close()


def _run(job, parent, arguments):
    try:
        result = job(parent, *arguments)
        parent.send(asyncio.run(result) if asyncio.iscoroutine(result) else result)
    except Exception:
        parent.send(AssertionError(traceback.format_exc()))


def together(workers):
    """The results of workers that each begin with `wait_for_the_others`."""
    for worker in workers:
        worker.receive()
    for worker in workers:
        worker.send()
    return [worker.result() for worker in workers]


def wait_for_the_others(parent):
    parent.send("ready")
    parent.recv()


def append_line(path, line):
    with open(path, "a") as file:  # One write, which a kill or another process cannot split.
        file.write(f"{line}\n")


def lines_of(path):
    """Whole lines only."""
    return Path(path).read_text().split("\n")[:-1] if os.path.exists(path) else []


def billed_lm(location, *, delay=0.0, padding=0, **options):
    """No two of its live answers are alike, and each adds its prompt to `bill()`."""

    def answer(request):
        append_line("bill", request.messages[-1].text)
        return os.urandom(8 + padding // 2).hex()

    return CachedLm(ScriptedLm(answer, delay=delay), open_store(location, **options))


def bill():
    return lines_of("bill")


async def answers_to(lm, prompts, policy=None):
    results = await asyncio.gather(*(lm.complete(ask(str(each)), policy) for each in prompts))
    return [result.value.text for result in results]


def kind_of(location):
    if location.startswith("redis://"):
        return "redis"
    return "sqlite" if location.endswith(".sqlite") else "json"


def sql(location, statement, *parameters):
    with closing(sqlite3.connect(location, isolation_level=None)) as db:
        return db.execute(statement, parameters).fetchall()


def redis_client(location):
    """A plain client of the store's server, and the store's prefix."""
    import redis

    url, _, prefix = location.partition("?prefix=")
    return redis.Redis.from_url(url, protocol=2), prefix or "lmcache:"


def leftovers(location):
    """The claims, temp files and locks in a store."""
    if kind_of(location) == "sqlite":
        return sql(location, "SELECT key FROM claims")
    if kind_of(location) == "json":
        return list(Path(location).glob(".*"))
    client, prefix = redis_client(location)
    with client:
        return client.keys(f"{prefix}*:claim")


def rewrite_entry(location, key, change):
    """Puts `change(stored bytes)` in place of an entry, behind the store's back."""
    if kind_of(location) == "sqlite":
        [(body,)] = sql(location, "SELECT body FROM entries WHERE key = ?", key)
        sql(location, "UPDATE entries SET body = ? WHERE key = ?", change(body), key)
    elif kind_of(location) == "json":
        file = Path(location, key[:2], f"{key}.json")
        file.write_bytes(change(file.read_bytes()))
    else:
        client, prefix = redis_client(location)
        with client:
            name = f"{prefix}{{{key}}}"
            client.set(name, change(client.get(name)), keepttl=True)


def first_half(data):
    return data[: len(data) // 2]


def with_a_bit_flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1 << place % 8]) + data[place + 1 :]


class Gate:
    """A provider whose calls wait until it is opened, and then give `answers` in turn."""

    def __init__(self, *answers):
        self.entered, self._opened = asyncio.Event(), asyncio.Event()
        self._answers = iter(answers)
        self.lm = ScriptedLm(self._answer)

    def open(self):
        self._opened.set()

    async def _answer(self, request):
        answer = next(self._answers)
        self.entered.set()
        await self._opened.wait()
        return answer
