"""A limit on concurrent live calls, which holds across threads and event loops."""

from collections import OrderedDict
from concurrent.futures import Future

from lmcache.support.process import LOCK, process_id

Turn = Future[None]


class Limiter:
    """A slot belongs to a turn, not to a task, so it can be given back for one that cannot run."""

    def __init__(self, slots: int) -> None:
        if type(slots) is not int or slots < 1:
            raise ValueError(f"the concurrency limit is {slots!r}; give a whole number from 1 up")
        self._slots = slots
        self._reset()

    def _reset(self) -> None:
        self._owner = process_id()
        self._holding: set[Turn] = set()
        self._waiting: OrderedDict[Turn, None] = OrderedDict()

    def join(self) -> Turn:
        """A place in the queue, which is done once it has a slot or has left."""
        turn: Turn = Future()
        turn.set_running_or_notify_cancel()  # So that only `leave` ends it.
        with LOCK:
            if (
                self._owner != process_id()
            ):  # The slots were taken by the process that forked this one.
                self._reset()
            self._waiting[turn] = None
            self._fill_slots()
        return turn

    def leave(self, turn: Turn) -> None:
        with LOCK:
            if turn in self._waiting:
                del self._waiting[turn]
                turn.set_result(None)
            self._holding.discard(turn)
            self._fill_slots()

    def _fill_slots(self) -> None:
        while self._waiting and len(self._holding) < self._slots:
            turn, _ = self._waiting.popitem(last=False)
            self._holding.add(turn)
            turn.set_result(None)
