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
