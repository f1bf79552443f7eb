"""The stretches that are running, of which the innermost gets the process's model calls."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from lmcache.cache.engine.engine import Engine, stand_ins
from lmcache.cache.engine.events import CallEvent, listeners_to_all
from lmcache.testing.stretch import Stretch

if TYPE_CHECKING:
    from lmcache.testing.catching import StretchCatcher


class Stretches:
    """A stack, where None stands for a stretch whose calls are left alone.

    Nothing is patched unless a stretch on it is captured.
    """

    def __init__(self) -> None:
        self.lacking: ImportError | None = None  # Why HTTP clients cannot be captured.
        self.watched: list[Stretch] = []  # Those that may have something to report.
        self._stack: list[Stretch | None] = []
        self._patched = ExitStack()
        self._catcher: StretchCatcher | None = None
        listeners_to_all.append(self._note)

    def watch(self, stretch: Stretch) -> None:
        if stretch not in self.watched:
            self.watched = [*self.watched, stretch]  # Other threads read it.

    def forget_the_ended(self) -> None:
        self.watched = [each for each in self.watched if each in self._stack]

    def push(self, stretch: Stretch | None) -> None:
        """Raises for a wrong option, or offline for a library that cannot be hooked."""
        is_first = stretch and not any(self._stack)
        self._stack.append(stretch)
        try:
            if is_first:
                self._patch()
            if stretch:
                self.watch(stretch)
            self._follow()
        except BaseException:
            self.pop()
            raise

    def pop(self) -> None:
        self._stack.pop()
        if any(self._stack):
            self._follow()
        else:
            self._patched.close()
            self._catcher = None

    def close(self) -> None:
        self._patched.close()
        listeners_to_all.remove(self._note)

    def _patch(self) -> None:
        stand_ins.append(self._stand_in_for)
        self._patched.callback(stand_ins.remove, self._stand_in_for)
        try:
            from lmcache.testing.catching import StretchCatcher
        except ImportError as error:
            self.lacking = error
        else:
            self._catcher = self._patched.enter_context(StretchCatcher())

    def _follow(self) -> None:
        if self._catcher:
            self._catcher.follow(self._stack[-1])

    def _stand_in_for(self, engine: Engine) -> Engine:
        stretch = next(reversed(self._stack), None)
        return stretch.stand_in_for(engine) if stretch else engine

    def _note(self, event: CallEvent) -> None:
        for stretch in self.watched:
            stretch.note(event)
