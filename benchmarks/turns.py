"""Processes that work in short turns, so that a slow spell of the machine falls on all alike."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from subprocess import PIPE, Popen
from typing import Any

TURNS = 10


def take_turns(commands: Iterable[list[Any]]) -> list[Any]:
    """Runs commands that use `my_turns`, and returns the JSON that each prints last."""
    with ExitStack() as stack:
        processes = []
        for command in commands:
            processes.append(stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE)))
            _wait_for(processes[-1])
        for _ in range(TURNS):
            for process in processes:
                process.stdin.write(b"\n")
                process.stdin.flush()
                _wait_for(process)
        return [json.loads(process.communicate(b"\n")[0]) for process in processes]


def _wait_for(process: Popen) -> None:
    if process.stdout.readline() != b"waiting\n":
        raise RuntimeError(f"{process.args} failed")


def my_turns(work: list[Any]) -> Iterator[list[Any]]:
    """A share of `work` each time that this process has the turn."""
    for turn in range(TURNS):
        input("waiting\n")
        yield work[len(work) * turn // TURNS : len(work) * (turn + 1) // TURNS]
    input("waiting\n")  # Its exit must not fall in another's turn.
