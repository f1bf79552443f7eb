"""An async agent that uses tools. Run it twice: the second run replays every turn for free.

    uv run examples/agent.py
    uv run examples/agent.py "How much tea is in stock?" --base-url URL --model NAME

The model's turns are cached, and the tools run every time. So if a tool gives another result, the
turns before it are still hits, and those after it are asked again. With LMCACHE_POLICY=cache-only
the replay needs no server and no key.
"""

import argparse
import asyncio
import json
import sys

from stand_ins import shop_lm

from lmcache import Budget, LmError, Message, Role, Runtime, SamplingOptions, Tool, ToolCall
from lmcache.providers import OpenAiLm

MAX_TURNS = 10
STOCK = {"tea": 14, "coffee": 0, "cocoa": 6}
PRICES = {"tea": 4.5, "coffee": 9.0, "cocoa": 7.25}


async def get_stock(item: str) -> int:
    """Get the number of packs of an item that are in stock."""
    return STOCK[item]


async def get_price(item: str) -> float:
    """Get the price of one pack of an item, in euros."""
    return PRICES[item]


FUNCTIONS = {"get_stock": get_stock, "get_price": get_price}
ONE_ITEM = {
    "type": "object",
    "properties": {"item": {"type": "string", "enum": list(STOCK)}},
    "required": ["item"],
}
TOOLS = [
    Tool(name=name, description=function.__doc__ or "", parameters=ONE_ITEM)
    for name, function in FUNCTIONS.items()
]


async def use_tool(call: ToolCall, facts: list[str]) -> Message:
    try:
        arguments = json.loads(call.arguments)
        result = await FUNCTIONS[call.name](**arguments)
    except (KeyError, TypeError, ValueError):  # The model's mistake, which it may put right.
        problem = f"call one of {list(FUNCTIONS)} with an item from {list(STOCK)}"
        print(f"  {call.name!a} {call.arguments!a} -> {problem}")
        return Message.tool(call.id, problem, is_error=True)
    fact = f"{call.name}({arguments['item']}) = {result}"
    print(f"  {fact}")
    facts.append(fact)
    return Message.tool(call.id, result)


async def converse(run: Runtime, question: str) -> str:
    role, messages = "agent", [Message.user(question)]
    facts: list[str] = []
    async with run:
        for turn in range(1, MAX_TURNS + 1):
            reply = await run[role].complete(messages)
            print(f"Turn {turn}: {reply.cache.status if reply.cache else 'live'}")
            if not (calls := reply.value.tool_calls):
                return reply.value.text
            messages.append(reply.value.assistant)
            known = len(facts)
            messages += await asyncio.gather(*(use_tool(call, facts) for call in calls))
            # A small model may repeat its calls for as long as it has tools.
            if facts[known:] and set(facts[known:]) <= set(facts[:known]):
                found = "; ".join(sorted(set(facts)))
                role, messages = "writer", [Message.user(f"Facts: {found}\n\n{question}")]
    raise LmError(f"the model gave no answer in {MAX_TURNS} turns")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("question", nargs="?", default="What is the price of tea, and how much is in stock?")
    add("--base-url", help="a server that speaks OpenAI's Chat Completions; it may charge you")
    add("--model", help="the model to ask there")
    add("--no-cache", action="store_true", help="read and store nothing")
    args = parser.parse_args()
    if bool(args.base_url) != bool(args.model):
        parser.error("give both --base-url and --model, or neither for the offline stand-in")
    if not args.base_url:
        print(
            "This is an offline stand-in with a script. For a model, give --base-url and --model."
        )
    try:
        lm, model = (
            OpenAiLm(args.base_url) if args.base_url else shop_lm(),
            args.model or "stand-in",
        )
        steady = SamplingOptions(temperature=0, max_output_tokens=256)
        roles = {
            "agent": Role(lm, model, sampling=steady, tools=TOOLS),
            "writer": Role(lm, model, sampling=steady),
        }
        budget = Budget(tokens=50_000)  # For live calls. Hits are free, and go on when it is spent.
        run = Runtime(roles, budget=budget, enabled=False if args.no_cache else None)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    try:
        print(f"Answer: {asyncio.run(converse(run, args.question))!a}")
    except (LmError, ImportError, ValueError) as error:
        sys.exit(f"error: {error}")
    finally:
        print(f"\n{run.report()}")


if __name__ == "__main__":
    main()
