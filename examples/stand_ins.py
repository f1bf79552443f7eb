"""Offline stand-ins for a model, so that the examples run with no server, key or bill."""

import json
import re
from decimal import Decimal
from functools import reduce
from operator import add, mul, sub

from lmcache import JsonSchemaOutput, Lm, LmRequest, Message, ToolCall, ToolResult
from lmcache.testing import ScriptedLm


def guessing_lm() -> Lm:
    """As a solver, it tries one operation on a question's numbers. As a judge, it compares two."""
    return ScriptedLm(_guess, delay=0.2, usd="0", id="stand-in", fingerprint="stand-in/guess/1")


def shop_lm() -> Lm:
    """It calls each tool in turn on the item that the question names, then lists the results."""
    return ScriptedLm(_shop, delay=0.2, usd="0", id="stand-in", fingerprint="stand-in/shop/1")


def clerk_lm() -> Lm:
    """It reads the order in the folder that the task names, and writes a receipt beside it."""
    return ScriptedLm(_clerk, delay=0.2, usd="0", id="stand-in", fingerprint="stand-in/clerk/1")


def _guess(request: LmRequest) -> str:
    prompt = request.messages[-1].text
    if isinstance(request.output, JsonSchemaOutput):
        solution, _, expected = prompt.rpartition("\n")
        return json.dumps({"correct": _numbers(solution)[-1:] == _numbers(expected)})
    verb, operation = [("add", add), ("multiply", mul), ("subtract", sub)][request.sample % 3]
    return f"I {verb} the numbers and get {reduce(operation, _numbers(prompt) or [Decimal()])}."


def _numbers(text: str) -> list[Decimal]:
    return [Decimal(each) for each in re.findall(r"-?\d+(?:\.\d+)?", text.replace(",", ""))]


def _shop(request: LmRequest) -> Message:
    question, tools = request.messages[0].text.lower(), request.tools
    items = tools[0].parameters["properties"]["item"]["enum"]
    item = next((each for each in items if each in question), None)
    if item is None:
        return Message.assistant(f"Ask me about {', '.join(items)}.")
    parts = [part for message in request.messages for part in message.parts]
    results = [part.content for part in parts if isinstance(part, ToolResult)]
    if len(results) < len(tools):
        name = tools[len(results)].name
        call = ToolCall(id=f"call_{name}", name=name, arguments=json.dumps({"item": item}))
        return Message.assistant(call)
    found = [f"{tool.name} gave {result}" for tool, result in zip(tools, results, strict=True)]
    return Message.assistant(f"For {item}, {' and '.join(found)}.")


def _clerk(request: LmRequest) -> Message:
    ((job, folder),) = re.findall(
        r"job (\S+)\. Its folder is (.+), which", request.messages[0].text
    )
    parts = [part for message in request.messages for part in message.parts]
    results = [part.content for part in parts if isinstance(part, ToolResult)]
    if not results:
        name, arguments = "read_file", {"path": f"{folder}/order.txt"}
    elif len(results) == 1:
        name, arguments = (
            "write_file",
            {"path": f"{folder}/receipt.txt", "text": f"{job}: {results[0]}"},
        )
    else:
        return Message.assistant(f"The receipt for {job} is in {folder}.")
    return Message.assistant(
        ToolCall(id=f"call_{name}", name=name, arguments=json.dumps(arguments))
    )
