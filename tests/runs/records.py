"""Records that are written line by line, with no engine, beside the entries that they name."""

import os
from datetime import UTC, datetime
from decimal import Decimal
from zlib import crc32

from lmcache import Cost, Message, SqliteLmCache
from lmcache.runs.folder import workspace_folder
from lmcache.runs.kept import answer_id
from lmcache.runs.record import Header, RecordedCall
from lmcache.runs.writing import RecordWriter, call_line
from tests.helpers import ask, entry_for

CENT = (1, 10, 2, 0.5, "0.01")


def start_record(name="eval.py", is_named=False, store="memory:"):
    header = Header(
        id=os.urandom(6).hex(),
        name=name,
        is_named=is_named,
        started=datetime.now(UTC),
        commit=None,
        store=store,
        policy="read-write",
    )
    return RecordWriter(workspace_folder(), header)


def a_call(number=0, **fields):
    usual = {"key": f"{number:064x}", "status": "miss", "model": "m", "paid": CENT}
    return RecordedCall(**usual | {"asked": number, "answered": number + 0.5} | fields)


def write_record(calls=(), *arguments, **options):
    writer = start_record(*arguments, **options)
    for call in calls:
        writer.add([call_line(call)])
    writer.close()
    return writer.path


def said(prompt, answer="yes", *, system=None, role=None, label=None, **fields):
    """A call for `write_run`."""
    messages = [*([Message.system(system)] if system else []), Message.user(prompt)]
    return ask(messages=messages, **fields), answer, role, label


async def write_run(name, calls):
    """As if the calls had been made under `refresh`, but for those whose answer is stored."""
    async with SqliteLmCache.open_workspace() as store:
        lines = []
        for number, (request, answer, role, label) in enumerate(calls):
            entry = entry_for(request, answer, cost=Cost(llm_calls=1, usd=Decimal("0.01")))
            stored = await store.get(entry.key)
            is_hit = stored is not None and stored.response.text == answer
            if not is_hit:
                await store.put(entry.key, entry)
            fields = {"status": "hit", "paid": RecordedCall.__dataclass_fields__["paid"].default}
            lines.append(
                a_call(
                    number,
                    key=entry.key,
                    answer=answer_id(stored if is_hit else entry),
                    said=crc32(answer.encode()),
                    role=role,
                    label=label,
                    model=request.model,
                    **(fields | {"spared": CENT} if is_hit else {}),
                )
            )
        return write_record(lines, name, True, str(workspace_folder().parent / "lm-cache.sqlite"))
