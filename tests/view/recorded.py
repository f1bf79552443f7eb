"""Real runs, with markup and script wherever a user or a model has a say."""

import asyncio
import json
import uuid
from base64 import b64decode
from contextlib import suppress

import httpx2

from lmcache import (
    Document,
    Image,
    LmError,
    Message,
    ProviderHints,
    Reasoning,
    Role,
    Runtime,
    ToolCall,
    scope,
)
from lmcache.http import capture
from lmcache.testing import ScriptedLm
from tests.loopback import Reply

PIXEL = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7"
PROBLEMS = "Add two to two.", "How many legs has a dog?", "Name the square root of 16."
FIELDS = set()


def hostile(field):
    """It leaves any attribute or element that it is in, and then runs."""
    FIELDS.add(field)
    return f"{field}'\"></title></select><img injected src=x onerror=alert(1)><script>alert()"


async def solve_and_judge(name, instructions, verdicts):
    solver = ScriptedLm(lambda request: f"{request.messages[-1].text} It is 4.", usd="0.02")
    judge = ScriptedLm([json.dumps({"correct": each}) for each in verdicts], usd="0.01")
    roles = {"solver": Role(solver, "small"), "judge": Role(judge, "big", system=instructions)}
    async with Runtime(roles, name=name) as run:
        for number, problem in enumerate(PROBLEMS, 1):
            with scope(label=f"problem-{number}"):
                solution = await run["solver"].complete(problem)
                await run["judge"].complete(solution.value.text)


async def use_tools(side):
    """Each side has a new uuid in its first prompt, its own system text and its own answers."""
    arguments = {hostile("argument-name"): hostile("argument")}
    call = ToolCall(id=hostile("call-id"), name=hostile("tool"), arguments=arguments)
    replies = [
        json.dumps({hostile("verdict-name"): f"<i injected>{side}"}),
        Message.assistant(Reasoning(text=hostile("reasoning")), call),
        f"{side} {hostile('answer')}",
        type(hostile("error"), (LmError,), {})(),
    ]
    lm, role, model = ScriptedLm(replies, usd="0.01"), hostile("role"), hostile("model")
    hints = ProviderHints(extra={hostile("option-name"): hostile("option")})
    roles = {
        "session": Role(lm, model),
        role: Role(lm, model, system=f"{side} {hostile('system')}", provider_hints=hints),
    }
    picture = Image(data=b64decode(PIXEL), media_type="image/gif")
    paper = Document(data=b"", media_type=hostile("media-type"), name=hostile("file-name"))
    turns = [Message.user(hostile("prompt") + "\nA line." * 50 + "\nThe end.", picture, paper)]
    async with Runtime(roles, name=hostile("run-name"), namespace=hostile("namespace")) as run:
        await run["session"].complete(f"Open session {uuid.uuid4()}.")
        with scope(label=hostile("label")), suppress(LmError):
            turns.append((await run[role].complete(turns)).value.assistant)
            await run[role].complete([*turns, Message.tool(call.id, hostile("result"))])
            await run[role].complete("Fail.")


def call_over_http(server):
    """Its images are at `server`, which must never be asked for them."""
    drawing = f'<svg xmlns="http://www.w3.org/2000/svg"><image href="{server.url}/in"/></svg>'
    urls = f"{server.url}/{hostile('image-url')}", f"data:image/svg+xml,{drawing}"
    content = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    body = {"model": "m", "messages": [{"role": hostile("speaker"), "content": content}]}
    choice = {"finish_reason": "stop", "message": {"content": hostile("reply")}}
    server.default = Reply.json({"model": hostile("answering-model"), "choices": [choice]})
    with capture(name="over-http"), httpx2.Client(trust_env=False) as client:
        client.post(f"{server.url}/v1/chat/completions", json=body).raise_for_status()


def make_runs(server):
    async def through_roles():
        await solve_and_judge("baseline", "Is it right?", [True, True, False])
        await solve_and_judge("strict", "Is it right and whole?", [True, False, False])
        await use_tools("before")
        await use_tools("after")

    asyncio.run(through_roles())
    call_over_http(server)
