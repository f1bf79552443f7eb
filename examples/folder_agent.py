"""An agent that works in a new temporary folder each time, and is replayed all the same.

    uv run examples/folder_agent.py
    LMCACHE_POLICY=cache-only uv run examples/folder_agent.py --stream
    uv run examples/folder_agent.py --base-url URL --model NAME

Its prompts hold the folder, a uuid and the times that `ls -l` prints, so no two runs ask the same.
Masks leave those out of the key, and put today's into the stored answers: the tools really run, and
their files land in today's folder.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

from stand_ins import clerk_lm

from lmcache import (
    LmError,
    LmResponse,
    Message,
    Metered,
    Role,
    Runtime,
    SamplingOptions,
    Tool,
    ToolCall,
)
from lmcache.providers import OpenAiLm

MAX_TURNS = 8
MASKS = ["tmp", "uuid", "timestamp"]


def tool(name: str, description: str, *arguments: str) -> Tool:
    properties = {each: {"type": "string"} for each in arguments}
    schema = {"type": "object", "properties": properties, "required": list(arguments)}
    return Tool(name=name, description=description, parameters=schema)


TOOLS = [
    tool("write_file", "Write text to the file at an absolute path.", "path", "text"),
    tool("read_file", "Read the file at an absolute path.", "path"),
]


def listing(folder: Path) -> str:
    return subprocess.run(["ls", "-l", folder], capture_output=True, text=True, check=True).stdout


def use_tool(call: ToolCall, folder: Path) -> Message:
    print(f"  {call.name!a} {call.arguments!a}")
    try:
        arguments = json.loads(call.arguments)
        path = (folder / arguments["path"]).resolve()
        if not path.is_relative_to(folder):
            return Message.tool(call.id, f"stay inside {folder}", is_error=True)
        if call.name == "read_file":
            return Message.tool(call.id, path.read_text())
        if call.name == "write_file":
            path.write_text(arguments["text"])
            return Message.tool(call.id, f"Written. The folder has:\n{listing(folder)}")
    except (KeyError, OSError, TypeError, ValueError) as error:  # The model may put it right.
        return Message.tool(call.id, f"{type(error).__name__}: {error}", is_error=True)
    return Message.tool(call.id, "there is no such tool", is_error=True)


async def ask(run: Runtime, messages: list[Message], streams: bool) -> Metered[LmResponse]:
    if not streams:
        return await run["agent"].complete(messages)
    async for event in run["agent"].stream(messages):
        if event.metered:
            reply = event.metered
    return reply


async def work(run: Runtime, folder: Path, streams: bool) -> str:
    job = uuid.uuid4()
    (folder / "order.txt").write_text("3 packs of tea")
    print(f"Job {job} in {folder}")
    task = (
        f"This is job {job}. Its folder is {folder}, which has:\n{listing(folder)}\n"
        f"Read {folder}/order.txt, then write the job and its order to {folder}/receipt.txt."
    )
    messages = [Message.user(task)]
    async with run:
        for turn in range(1, MAX_TURNS + 1):
            reply = await ask(run, messages, streams)
            print(f"Turn {turn}: {reply.cache.status if reply.cache else 'live'}")
            if not (calls := reply.value.tool_calls):
                return reply.value.text
            messages += [reply.value.assistant, *(use_tool(call, folder) for call in calls)]
    return f"(none in {MAX_TURNS} turns)"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--base-url", help="a server that speaks OpenAI's Chat Completions; it may charge you")
    add("--model", help="the model to ask there")
    add("--stream", action="store_true", help="take each answer as a stream")
    args = parser.parse_args()
    if bool(args.base_url) != bool(args.model):
        parser.error("give both --base-url and --model, or neither for the offline stand-in")
    if not args.base_url:
        print(
            "This is an offline stand-in with a script. For a model, give --base-url and --model."
        )
    try:
        lm = OpenAiLm(args.base_url) if args.base_url else clerk_lm()
        steady = SamplingOptions(temperature=0, max_output_tokens=256)
        role = Role(lm, args.model or "stand-in", sampling=steady, tools=TOOLS)
        run = Runtime({"agent": role}, masks=MASKS)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    try:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name).resolve()
            print(f"Answer: {asyncio.run(work(run, folder, args.stream))!a}")
            for file in sorted(filter(Path.is_file, folder.iterdir())):
                print(f"{str(file)!a} has {file.read_text()!a}")
    except (LmError, ImportError, ValueError) as error:
        sys.exit(f"error: {error}")
    finally:
        print(f"\n{run.report()}")


if __name__ == "__main__":
    main()
