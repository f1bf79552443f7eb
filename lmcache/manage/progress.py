"""How a long job says how far it has come."""

from collections.abc import Callable

Progress = Callable[[int, int], object]
"""Called with how many entries are done, and how many there are."""
