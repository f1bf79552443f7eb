"""Plays recorded exchanges with hosted providers through the transport, and checks its accounts.

    python benchmarks/traffic.py FOLDER

FOLDER has `exchanges.jsonl.gz`: a line for each call, with `source`, `url`, `headers`, `body`,
`status`, `reply_headers`, and `reply` or `reply_base64`. Nothing is sent anywhere. The exit status
is 1 if a count or a price is wrong.
"""

import argparse
import base64
import gzip
import json
import logging
import sys
from collections import Counter
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import httpx2
from traffic_accounts import Account, account_of

from lmcache import Cost, open_store
from lmcache.http import CachingTransport
from lmcache.wire.apis import apis_at


class Played(NamedTuple):
    spent: Cost
    why_not_replayed: str | None


def play(exchange: dict[str, Any], reply: bytes) -> Played:
    """Sends the request twice, to a provider that has just this reply."""
    headers, calls = exchange["reply_headers"], []

    def provider(request: httpx2.Request) -> httpx2.Response:
        calls.append(request)
        return httpx2.Response(exchange["status"], headers=headers, content=reply)

    transport = CachingTransport(open_store("memory:"), transport=httpx2.MockTransport(provider))
    request = {"content": exchange["body"].encode(), "headers": exchange["headers"]}
    with httpx2.Client(transport=transport) as client:
        live = client.post(exchange["url"], **request)
        report = transport.report().total
        again = client.post(exchange["url"], **request)
    if live.content != reply:
        why = "the live reply was changed"
    elif len(calls) > 1:
        why = live.headers.get("x-lmcache-reason") or ", ".join(report.not_stored) or "not stored"
    elif again.content == reply:
        why = None
    elif again.content.strip() == reply.strip():
        why = "replayed, less the blank lines around it"
    else:
        why = "replayed with other bytes"
    return Played(report.spent, why)


def judge(spent: Cost, account: Account) -> tuple[str, bool]:
    """What the price agrees with, and whether that is right."""
    if account.stated is not None:
        return "the stated cost", _is_near(spent.usd, account.stated)
    if account.listed is None:
        return "no price" if spent.usd is None else "priced by us alone", True
    omitted = f", with what it omits: {', '.join(account.omitted)}" if account.omitted else ""
    usd = account.listed + sum(account.omitted.values())
    return f"genai-prices{omitted}", _is_near(spent.usd, usd)


def _is_near(ours: Decimal | None, theirs: Decimal) -> bool:
    return ours is not None and abs(ours - theirs) <= theirs / 100


def check(folder: Path) -> int:
    prices: Counter[str] = Counter()
    replays: Counter[str | None] = Counter()
    counted, faults = 0, []
    with gzip.open(folder / "exchanges.jsonl.gz", "rt", encoding="utf-8") as lines:
        exchanges = [json.loads(line) for line in lines]
    for exchange in exchanges:
        if exchange["status"] != 200:
            continue
        text, url = exchange.get("reply"), httpx2.URL(exchange["url"])
        reply = base64.b64decode(exchange["reply_base64"]) if text is None else text.encode()
        spent, why = play(exchange, reply)
        if not apis_at("POST", url.raw_path.decode().partition("?")[0]):
            replays["an API that is not cached"] += 1
            continue
        replays[why] += 1
        counted += 1
        account = account_of(exchange, reply)
        if (ours := (spent.input_tokens, spent.output_tokens)) != account.tokens:
            faults.append(f"{exchange['source']}: {ours} tokens, not {account.tokens}")
        label, is_right = judge(spent, account)
        prices[label] += 1
        if not is_right:
            faults.append(f"{exchange['source']}: ${spent.usd} against {label}; {account}")
    succeeded, exact = replays.total(), replays.pop(None, 0)
    print(f"{len(exchanges)} exchanges, {succeeded} successful, {counted} in APIs that are cached")
    print(f"\n{exact} replay byte for byte ({exact / max(succeeded, 1):.1%}). The others:")
    for why, count in replays.most_common():
        print(f"{count:6}  {why}")
    print("\nPrices, checked to 1% against:")
    for label, count in prices.most_common():
        print(f"{count:6}  {label}")
    print(f"\n{len(faults)} wrong counts or prices", *faults, sep="\n")
    return 1 if faults or not counted else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    if not (folder / "exchanges.jsonl.gz").is_file():
        parser.error(f"{folder} has no exchanges.jsonl.gz")
    logging.getLogger("lmcache").setLevel(logging.ERROR)
    sys.exit(check(folder))
