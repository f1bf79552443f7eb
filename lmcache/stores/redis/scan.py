"""Listing a store's keys on every node."""

import re
from collections.abc import Iterator
from operator import methodcaller

from lmcache.stores.redis.link import RedisLink


def scan(link: RedisLink, prefix: str, start: str, pattern: str, *suffixes: str) -> Iterator[str]:
    """Once each, what is in the braces of the names `prefix{start...}suffix`."""
    ending = suffixes[0] if len(suffixes) == 1 else ":*"
    glob = re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + f"{{{start}*}}{ending}"
    is_wanted = re.compile(
        rf"{re.escape(prefix)}\{{({pattern})\}}(?:{'|'.join(suffixes)})".encode()
    ).fullmatch
    seen: set[bytes] = set()  # A scan may repeat itself.
    for node in link.run(methodcaller("nodes")):
        cursor = 0
        while True:
            cursor, names = link.run(methodcaller("scan", node, cursor, glob))
            for name in names:
                if (found := is_wanted(name)) and found[1][:32] not in seen:
                    seen.add(found[1][:32])
                    yield found[1].decode()
            if not cursor:
                break
