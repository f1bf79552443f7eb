"""Puts the hooks into the libraries while any cache wants calls, and takes them out after."""

from __future__ import annotations

import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    from .calls import Cache

# By library, the module that hooks it. requests and botocore both send through urllib3.
_HOOKS = {
    "httpx2": "in_httpx",
    "httpx": "in_httpx",
    "urllib3": "in_urllib3",
    "urllib.request": "in_urllib",
    "aiohttp": "in_aiohttp",
    "socket": "in_socket",
}

caches: tuple[Cache, ...] = ()
"""Those that want calls, the innermost last."""

_lock = _thread.RLock()
_hooked: set[str] = set()
_replaced: list[tuple[object, str, object, object]] = []


class CannotHook(Exception):
    """A library is not as its hook expects."""


def add(cache: Cache) -> None:
    global caches
    with _lock:
        caches = (*caches, cache)
        if _watcher not in sys.meta_path:
            sys.meta_path.insert(0, _watcher)
    try:
        for name in _HOOKS:
            if sys.modules.get(name):
                __import__(name)  # Waits for a thread that is still importing it.
                _hook(name, sys.modules[name])
    except BaseException:
        remove(cache)
        raise


def remove(cache: Cache) -> None:
    global caches
    with _lock:
        caches = tuple(each for each in caches if each is not cache)
        if caches:
            return
        if _watcher in sys.meta_path:
            sys.meta_path.remove(_watcher)
        _hooked.clear()
        while _replaced:
            owner, name, original, hook = _replaced.pop()
            # Under someone else's patch the hook has to stay. It then passes every call on.
            if vars(owner).get(name) is hook:
                setattr(owner, name, original)


def _hook(name: str, library: ModuleType) -> None:
    hooks = __import__(_HOOKS[name], globals(), level=1)
    with _lock:
        if name in _hooked or not caches:
            return
        try:
            found = [
                (owner, method, getattr(owner, method), hook)
                for owner, method, hook in hooks.hooks(library)
            ]
        except (AttributeError, CannotHook):
            version = vars(library).get("__version__", "of this version")
            for cache in caches:
                cache.cannot_hook(f"{name} {version}")
            return
        _hooked.add(name)
        for owner, method, original, hook in found:
            _replaced.append((owner, method, original, hook))
            setattr(owner, method, hook)


def _renew_lock() -> None:
    global _lock
    _lock = _thread.RLock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)


class ImportWatcher:
    """A finder for `sys.meta_path` that calls `then` when one of `names` has been imported."""

    def __init__(self, names: Sequence[str], then: Callable[[str, ModuleType], None]) -> None:
        self._names = frozenset(names)
        self._then = then

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._names:
            return None
        finders = list(sys.meta_path)
        for finder in finders[finders.index(self) + 1 :] if self in finders else ():
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = _Loader(spec, self._then)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: ModuleSpec, then: Callable[[str, ModuleType], None]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._then = then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._then(self._spec.name, module)


def _hook_new(name: str, library: ModuleType) -> None:
    _hooked.discard(name)  # A library that is imported afresh has new classes.
    _hook(name, library)


_watcher = ImportWatcher(list(_HOOKS), _hook_new)
