"""The messages between a hooked process and its run, on one connection for all its calls.

The process asks. If the run has no answer, it tells the process to send the call itself, and the
process streams the reply back. So the run needs none of the client's certificates or proxies, and
sends nothing anywhere. node/run.cjs speaks the same.
"""

from __future__ import annotations

import json
import struct
from typing import Any

HEADER = struct.Struct(">cIII")  # The kind, the number of a call, and the sizes of data and body.

# From the process. Its first frame is HELLO, with the run's secret as its body. ENDING says that
# only its live calls keep it, or one of its event loops, from ending.
HELLO, ASK, LEAVE, NOTE, ENDING = b"H", b"A", b"L", b"N", b"Q"
# From the run. SEND gives the live call a number of its own, which its reply then has. STOP ends
# it, and also acknowledges its reply. SPARE says that a retry has been answered in its place.
GO_AHEAD, SEND, STOP, SPARE = b"G", b"S", b"X", b"P"
SIGNALLED = b"T"  # The run has been told to stop, and waits for the live calls.
# A reply, either way.
HEAD, CHUNK, END, FAILED = b"R", b"D", b"E", b"F"


def packed(kind: bytes, number: int, data: Any = None, body: bytes = b"") -> bytes:
    text = b"" if data is None else json.dumps(data).encode()
    return b"".join((HEADER.pack(kind, number, len(text), len(body)), text, body))
