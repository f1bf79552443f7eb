"""Milliseconds that an import takes in a new process: `imports.py lmcache|floor`."""

import sys
from time import perf_counter

CODE = {
    "lmcache": "from lmcache import CachedLm, SqliteLmCache",
    "floor": "import asyncio, pydantic\nclass Model(pydantic.BaseModel):\n    text: str",
}

if __name__ == "__main__":
    started = perf_counter()
    exec(CODE[sys.argv[1]], {})
    print((perf_counter() - started) * 1000)
