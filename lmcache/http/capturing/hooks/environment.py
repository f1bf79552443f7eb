"""Shows a hooked program the environment that it would have had, and its children the run's.

The run passes each value that it set as LMCACHE_RUN_SET_<name>, any that it replaced as
LMCACHE_RUN_WAS_<name>, and what it added to a list as LMCACHE_RUN_ADDED_<name>.
node/environment.cjs does the same.
"""

from __future__ import annotations

import os
import sys

from .patches import ImportWatcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

RUN = "LMCACHE_RUN"
SET, WAS, ADDED = f"{RUN}_SET_", f"{RUN}_WAS_", f"{RUN}_ADDED_"


def hide() -> None:
    """Only from `os.environ`: native code, `os.system` and the like still find the variables."""
    ours = {name: value for name, value in os.environ.items() if name.startswith(RUN)}
    seen: dict[str, str | None] = dict.fromkeys(ours)
    for name, value in _named(SET, ours).items():
        if os.environ.get(name) == value:
            seen[name] = ours.get(WAS + name)
    for name, added in _named(ADDED, ours).items():
        if added in (value := os.environ.get(name, "")):
            seen[name] = _without(added, value, _separator(name)) or None
    for name, original in seen.items():
        real = os.environ[name]
        if original is None:
            del os.environ[name]
        else:
            os.environ[name] = original
        os.putenv(name, real)

    def for_child(given: Mapping[Any, Any] | None) -> dict[str, str]:
        source = os.environ if given is None else given
        return _for_child({os.fsdecode(k): os.fsdecode(v) for k, v in source.items()}, ours)

    def hook_subprocess(_: str, subprocess: Any) -> None:
        subprocess.Popen.__init__ = _passing(for_child, subprocess.Popen.__init__, 11)

    for name in ("execve", "posix_spawn", "posix_spawnp"):
        if name in vars(os):
            setattr(os, name, _passing(for_child, vars(os)[name], 2))
    if "subprocess" in sys.modules:
        hook_subprocess("", sys.modules["subprocess"])
    sys.meta_path.insert(0, ImportWatcher(["subprocess"], hook_subprocess))


def _for_child(environment: dict[str, str], ours: dict[str, str]) -> dict[str, str]:
    if environment.get(RUN, ours[RUN]) != ours[RUN]:  # It is the command of another run.
        return environment
    urls = _named(SET, ours)
    # Where the program has chosen a server itself, no variable may lead its child to another.
    chosen = {
        _provider(name)
        for name, url in urls.items()
        if environment.get(name) not in (url, ours.get(WAS + name))
    }
    environment.update(ours)
    environment.update({name: url for name, url in urls.items() if _provider(name) not in chosen})
    return with_added(environment, _named(ADDED, ours))


def with_added(environment: dict[str, str], items: dict[str, str]) -> dict[str, str]:
    """Puts each of `items` at the start of the list that its variable holds."""
    for name, added in items.items():
        if added not in (value := environment.get(name, "")):
            environment[name] = added + _separator(name) + value if value else added
    return environment


def _passing(for_child: Callable[[Any], object], start: Any, position: int) -> Callable[..., Any]:
    """`start`, whose argument `env` is at `position`, with the run's variables added to it."""

    def starting(*arguments: Any, **options: Any) -> Any:
        if len(arguments) > position:
            before, (given, *after) = arguments[:position], arguments[position:]
            return start(*before, for_child(given), *after, **options)
        return start(*arguments, **{**options, "env": for_child(options.get("env"))})

    starting.__wrapped__ = start  # type: ignore[attr-defined]
    return starting


def _named(prefix: str, ours: dict[str, str]) -> dict[str, str]:
    return {name[len(prefix) :]: value for name, value in ours.items() if name.startswith(prefix)}


def _provider(variable: str) -> str:
    return variable.replace("GOOGLE_", "").partition("_")[0]


def _separator(variable: str) -> str:
    return {"PYTHONPATH": os.pathsep, "NODE_OPTIONS": " "}.get(variable, ",")


def _without(added: str, value: str, separator: str) -> str:
    for part in (added + separator, separator + added, added):
        if part in value:
            return value.replace(part, "", 1)
    return value
