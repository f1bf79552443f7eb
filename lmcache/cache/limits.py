"""How large and how deep a request or an entry may be. Past these a call is not cached."""

from datetime import timedelta

MAX_REQUEST_BYTES = 256 * 2**20
# Base64 makes the largest request a third larger, and Redis takes no value over 512 MiB.
MAX_ENTRY_BYTES = 400 * 2**20
MAX_DEPTH = 100
MAX_TTL = timedelta(days=1_000_000)  # Its end must still be a date.

# An entry's figures are summed, multiplied by its hits, and shown as dates, floats and dollars.
MAX_COUNT = 10**20
MAX_SECONDS = MAX_USD = 10**12
FIRST_YEAR, LAST_YEAR = 1000, 7000
