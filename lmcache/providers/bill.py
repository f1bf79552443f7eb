"""What an adapter's call has cost so far, kept current in its receipt."""

import time
from collections.abc import Callable

from lmcache.lm.cost import Cost
from lmcache.lm.remote import Receipt
from lmcache.wire.fields import Json
from lmcache.wire.reader import Reader


class Bill:
    """Adds up a call's requests: one, or two if its continuation comes to nothing."""

    _reader: Reader

    def __init__(self, receipt: Receipt, price: Callable[[Reader, float], Cost]) -> None:
        self._receipt = receipt
        self._price = price
        self._total = Cost.zero()

    def start(self, reader: Reader) -> None:
        """A request is about to be sent, and `reader` will read its reply."""
        self._reader, self._started = reader, time.perf_counter()
        self._earlier = self._total
        self._priced: Json | None = None

    def update(self) -> None:
        """Takes in what has been read since. Most of a stream's chunks bring nothing to price."""
        self._receipt.model = self._reader.model or self._receipt.model
        self._receipt.has_finish_reason = self._reader.has_finish_reason
        if self._reader.raw_usage and self._reader.raw_usage != self._priced:
            self.total()

    def total(self) -> Cost:
        """The cost up to now. The request counts as a call even if it has reported no usage."""
        reader, receipt = self._reader, self._receipt
        self._total = self._earlier + self._price(reader, time.perf_counter() - self._started)
        self._priced = reader.raw_usage
        receipt.usage, receipt.cost = reader.usage(), self._total
        self.update()
        return self._total
