"""512 bits in which similar requests differ little, to shortlist entries for a miss diff.

Each field and each message flips one bit. So do the words near the ends of the first two messages
and of the last, and their lines. A sketch is only a hint: those shortlisted are compared in full.
"""

from collections.abc import Sequence
from zlib import crc32

from lmcache.cache.keys.canonical import canonical
from lmcache.cache.keys.record import Record, fields_of, turns_field
from lmcache.support import jsontext
from lmcache.wire.marks import unmarked

SKETCH_BYTES = 64
_BITS = [1 << place for place in range(8 * SKETCH_BYTES)]
_WINDOW = 512
_LINES = 100
# Some of UTF-8's later bytes end a word too, or text that has no spaces would be one word.
_WORD_ENDS = b'\\"' + bytes(range(0x80, 0xC0, 8))
_AS_SPACES = bytes.maketrans(_WORD_ENDS, b" " * len(_WORD_ENDS))


def sketch(record: Record) -> int:
    name = turns_field(record)
    turns = [jsontext.dump(turn) for turn in fields_of(record)[name]] if name else []
    return sketch_from(record, turns, turns)


def sketch_from(record: Record, turns: Sequence[bytes], digests: Sequence[bytes]) -> int:
    """For a store that already has each message as JSON, and something short to stand for it."""
    name, fields = turns_field(record), fields_of(canonical(record))
    if name and fields[name] is not (written := fields_of(record)[name]):
        turns, digests = list(turns), list(digests)
        for place, turn in enumerate(fields[name]):
            if turn != written[place]:  # It has a mark.
                turns[place] = digests[place] = jsontext.dump(unmarked(turn))
    others = [jsontext.dump(unmarked(item)) for field, item in fields.items() if field != name]
    features = {*digests, *others, b"sample %a" % record.get("sample", 0)}
    for data in [*turns[:2], *turns[2:][-1:]] or others:
        if len(data) > 2 * _WINDOW:
            features.update(data.split(b"\\n", _LINES))
            data = data[:_WINDOW] + data[-_WINDOW:]
        features.update(data.translate(_AS_SPACES).split())
    bits, count = 0, len(_BITS)
    for number in map(crc32, features):
        bits ^= _BITS[number % count]
    return bits
