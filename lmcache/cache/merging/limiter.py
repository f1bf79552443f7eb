"""A limit on concurrent live calls, which holds across threads and event loops."""

from collections import OrderedDict
from concurrent.futures import Future

from lmcache.support.process import LOCK, process_id
from lmcache.support.waiting import promise


class Slot:
    """A place in the limiter's queue, and then one of its slots."""

    def __init__(self, limiter: "Limiter") -> None:
        self.turn: Future[None] = promise()
        self._limiter = limiter

    def give_back(self) -> None:
        self._limiter.leave(self)


class Limiter:
    """Hands out slots in order of arrival."""

    def __init__(self, slots: int) -> None:
        if type(slots) is not int or slots < 1:
            raise ValueError(f"the concurrency limit is {slots!r}; give a whole number from 1 up")
        self._slots = slots
        self._reset()

    def _reset(self) -> None:
        self._process = process_id()
        self._holding: set[Slot] = set()
        self._waiting: OrderedDict[Slot, None] = OrderedDict()

    def join(self) -> Slot:
        slot = Slot(self)
        with LOCK:
            if self._process != process_id():  # The slots are those of the parent process.
                self._reset()
            self._waiting[slot] = None
            self._fill_slots()
        return slot

    def leave(self, slot: Slot) -> None:
        with LOCK:
            if slot in self._waiting:
                del self._waiting[slot]
                slot.turn.set_result(None)
            self._holding.discard(slot)
            self._fill_slots()

    def _fill_slots(self) -> None:
        while self._waiting and len(self._holding) < self._slots:
            slot, _ = self._waiting.popitem(last=False)
            self._holding.add(slot)
            slot.turn.set_result(None)
