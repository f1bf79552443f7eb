"""The requests and the answer that every contender is measured on."""

import random

Conversation = list[dict[str, str]]

MODEL = "bench-model"
SIZES = {"2 KB": (2, 1000), "100 KB": (40, 2500)}  # Messages, and bytes in each.

_VOCABULARY = (
    "the a of to and in is that for with as on by we each then so answer step total number cost "
    'first second result because therefore gives equals times plus 12 48 365 (x) "quoted" line.\n'
)


def prose(seed: object, size: int) -> str:
    words = random.Random(str(seed)).choices(_VOCABULARY.split(" "), k=size // 3)
    return f"{seed} {' '.join(words)}"[:size]


ANSWER = prose("answer", 1000)


def conversation(size: str, number: int) -> Conversation:
    """No two conversations share a message, so no store gains from keeping each only once."""
    count, length = SIZES[size]
    roles = ["system", *(("user", "assistant")[turn % 2] for turn in range(count - 1))]
    return [
        {"role": role, "content": prose(f"{number}.{turn}", length)}
        for turn, role in enumerate(roles)
    ]
