"""One reply has one price, from all that it says. Most replies have 1,000 and 100 tokens."""

from decimal import Decimal

import pytest

from lmcache import Budget
from lmcache.providers import Price
from tests.wire.hosted import chat, chat_stream, gemini, messages, responses

AZURE = "https://acme.openai.azure.com/openai/v1"
GROQ = "https://api.groq.com/openai/v1"
MISTRAL = "https://api.mistral.ai/v1"
OPENROUTER = "https://openrouter.ai/api/v1"
LOCAL = "http://127.0.0.1:9/v1"
SONNET = "claude-sonnet-4-5"
COUNTS = {"prompt_tokens": 1000, "completion_tokens": 100}
FREE = Price(input=0, output=0)
DEAR = Price(input=100, output=1000)


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


def search(action="search", status="completed"):
    return {"type": "web_search_call", "id": "ws", "status": status, "action": {"type": action}}


def step(kind, read, written, **more):
    return {"type": kind, "input_tokens": read, "output_tokens": written, **more}


@cases(
    {
        "a dearer snapshot": (chat("gpt-4o", "gpt-4o-2024-05-13"), {}, "0.0065"),
        "a deployment's name": (chat("gpt-4o-mini", "gpt-4o-2024-08-06", AZURE), {}, "0.0035"),
        "a failover from a free model": (chat("mine", "gpt-4o"), {"mine": FREE}, "0.0035"),
        "a failover to a model of the user's": (
            chat("mine", "other", LOCAL),
            {"mine": FREE, "other": DEAR},
            "0.2",
        ),
        "a failover with a stated cost": (
            chat("a/free", "b/dear", OPENROUTER, usage={"cost": 0.25}),
            {"a/free": FREE},
            "0.25",
        ),
        "a snapshot of the user's model": (
            chat("gpt-4o", "gpt-4o-2024-08-06"),
            {"gpt-4o": DEAR},
            "0.2",
        ),
        "the user's price over a stated one": (
            chat("a/b", root=OPENROUTER, usage={"cost": 0.25}),
            {"a/b": DEAR},
            "0.2",
        ),
        "an unpriced name for a listed model": (chat("gpt-4o", "backend-7"), {}, "0.0035"),
        "an unpriced name for the user's": (
            chat("mine", "mine.gguf", LOCAL),
            {"mine": DEAR},
            "0.2",
        ),
    }
)
async def test_the_model_that_answered_sets_the_price(case):
    hosted, prices, usd = case
    assert await hosted.spent(prices=prices) == (1000, 100, Decimal(usd))


@cases(
    {
        "image output": (
            gemini(
                "gemini-2.5-flash-image",
                candidatesTokensDetails=[{"modality": "IMAGE", "tokenCount": 100}],
            ),
            "0.0033",
        ),
        "audio": (
            chat(
                "gpt-audio",
                usage={
                    "prompt_tokens_details": {"audio_tokens": 1000},
                    "completion_tokens_details": {"audio_tokens": 100},
                },
            ),
            "0.0384",
        ),
        "one-hour cache writes": (
            messages(
                SONNET,
                input_tokens=0,
                cache_creation_input_tokens=1000,
                cache_creation={"ephemeral_1h_input_tokens": 1000, "ephemeral_5m_input_tokens": 0},
            ),
            "0.0075",
        ),
        "Anthropic's searches": (
            messages(SONNET, server_tool_use={"web_search_requests": 2}),
            "0.0245",
        ),
        "OpenAI's searches": (
            responses("gpt-5", search(), search(), search("open_page"), search(status="failed")),
            "0.02225",
        ),
        "Gemini's grounding": (
            gemini("gemini-2.5-flash", {"groundingMetadata": {"webSearchQueries": ["a", "b"]}}),
            "0.03555",
        ),
        "priority": (chat("gpt-5", service_tier="priority"), "0.0045"),
        "flex": (responses("gpt-5", service_tier="flex"), "0.001125"),
        "cache reads under Mistral's name": (
            chat("gpt-4o", usage={"num_cached_tokens": 1000}),
            "0.00225",
        ),
    }
)
async def test_each_thing_that_a_reply_used_has_its_own_price(case):
    hosted, usd = case
    assert await hosted.spent() == (1000, 100, Decimal(usd))


def test_a_budget_for_three_images_buys_three():
    image = [{"modality": "IMAGE", "tokenCount": 1290}]
    counts = {"promptTokenCount": 10, "candidatesTokenCount": 1290}
    hosted = gemini("gemini-2.5-flash-image", **counts, candidatesTokensDetails=image)
    with hosted.client(budget=Budget(usd="0.116")) as client:
        codes = [hosted.post(client, f"Draw {number}").status_code for number in range(5)]
    assert codes == [200, 200, 200, 402, 402]


@cases(
    {
        "a compaction": (
            messages(
                SONNET, iterations=[step("compaction", 50_000, 900), step("message", 1000, 100)]
            ),
            (51_000, 1000, "0.168"),
        ),
        "an advisor, at its own price": (
            messages(
                "claude-haiku-4-5",
                iterations=[
                    step("message", 1000, 100),
                    step("advisor_message", 2000, 200, model=SONNET),
                ],
            ),
            (3000, 300, "0.0105"),
        ),
        "thoughts that only the total shows": (
            chat("gpt-4o", usage={"total_tokens": 1500}),
            (1000, 500, "0.0075"),
        ),
        "the image tool's own model": (
            responses(
                "gpt-5", tool_usage={"image_gen": {"input_tokens": 20, "output_tokens": 1000}}
            ),
            (1020, 1100, "0.04235"),
        ),
        "Groq's last chunk": (
            chat_stream("llama-3.3-70b-versatile", GROQ, x_groq={"usage": COUNTS}),
            (1000, 100, "0.000669"),
        ),
        "llama.cpp's timings": (
            chat_stream("gpt-4o", LOCAL, timings={"prompt_n": 1000, "predicted_n": 100}),
            (1000, 100, "0.0035"),
        ),
    }
)
async def test_tokens_are_counted_wherever_a_server_reports_them(case):
    hosted, (read, written, usd) = case
    assert await hosted.spent() == (read, written, Decimal(usd))


async def test_a_total_outweighs_an_estimate_of_the_reasoning():
    usage = {"total_tokens": 1100, "completion_tokens_details": {"reasoning_tokens": 101}}
    assert await chat("gpt-4o", usage=usage).spent() == (1000, 100, Decimal("0.0035"))


@cases(
    {
        "Groq": (chat("llama-3.3-70b-versatile", root=GROQ), {"0.000669"}),
        "Mistral": (chat("mistral-large-latest", root=MISTRAL), {"0.0026"}),
        "DeepSeek, by the hour": (
            chat("deepseek-chat", root="https://api.deepseek.com"),
            {"0.00038", "0.00019"},
        ),
        "OpenRouter": (chat("new/model", root=OPENROUTER, usage={"cost": 0.1}), {"0.1"}),
        "OpenRouter with the user's upstream key": (
            chat(
                "new/model",
                root=OPENROUTER,
                usage={
                    "cost": 0.01,
                    "is_byok": True,
                    "cost_details": {"upstream_inference_cost": 0.2},
                },
            ),
            {"0.21"},
        ),
        "xAI": (
            chat("grok-next", root="https://api.x.ai/v1", usage={"cost_in_usd_ticks": 10**9}),
            {"0.1"},
        ),
        "an Azure deployment": (chat("prod", "gpt-4o-2024-08-06", AZURE), {"0.0035"}),
    }
)
async def test_a_dollar_budget_takes_a_price_by_host_or_a_stated_cost(case):
    hosted, prices = case
    *_, usd = await hosted.spent(budget=Budget(usd=5))
    assert usd in map(Decimal, prices)


@pytest.mark.parametrize("cost", [-1, 1e300, "0.5", True, [], {"total_cost": None}])
async def test_a_stated_cost_that_is_no_sum_of_money_is_ignored(cost):
    assert await chat("gpt-4o", usage={"cost": cost}).spent() == (1000, 100, Decimal("0.0035"))


async def test_details_that_do_not_add_up_cost_neither_the_answer_nor_its_price():
    usage = {"prompt_tokens_details": {"audio_tokens": 5000}, "completion_tokens_details": "many"}
    assert await chat("gpt-audio", usage=usage).spent() == (1000, 100, Decimal("0.0035"))
