"""The public names, signatures and commands, a line each: `python -m tests.release.surface`."""

import dataclasses
import enum
import importlib
import inspect

import typer
from pydantic import BaseModel

from lmcache.cli.main import app

MODULES = ["lmcache", "lmcache.providers", "lmcache.http", "lmcache.manage", "lmcache.testing"]
PROTOCOL_METHODS = {"__add__", "__aenter__", "__call__", "__enter__", "__getitem__"}
# Users are handed these and never make one, so their constructors may change.
MADE_BY_LMCACHE = ("lmcache.manage.", "lmcache.Report", "lmcache.RoleLm", "lmcache.RoleReport")
MADE_BY_LMCACHE += ("lmcache.testing.LmCacheFixture",)
PYDANTICS_OWN = ("model_copy", "model_rebuild")


def signature(function):
    """Without annotations, whose spelling changes with the Python version."""
    given = inspect.signature(function)
    parameters = [
        each.replace(annotation=each.empty)
        for each in given.parameters.values()
        if each.name not in ("self", "cls")
    ]
    prefix = "async " if inspect.iscoroutinefunction(function) else ""
    return f"{given.replace(parameters=parameters, return_annotation=given.empty)} {prefix}".strip()


def is_ours(kind):
    return kind.__module__.startswith("lmcache.")


def class_lines(path, kind):
    bases = [base.__name__ for base in kind.__mro__[1:] if issubclass(base, Exception)]
    yield f"{path} < {bases[0]}" if bases else path
    if issubclass(kind, enum.Enum):
        yield from (f"{path}.{member.name} = {member.value!r}" for member in kind)
    elif issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            default = " = ..." if field.default_factory else f" = {field.default!r}"
            yield f"{path}.{name}{'' if field.is_required() else default}"
    elif dataclasses.is_dataclass(kind):
        yield from (f"{path}.{field.name}" for field in dataclasses.fields(kind))
    yield from (f"{path}.{name}" for name in getattr(kind, "_fields", ()))
    members = {}
    for base in filter(is_ours, reversed(kind.__mro__)):
        members |= vars(base)
    for name, member in sorted(members.items()):
        member = getattr(member, "__func__", member)
        is_constructor = name == "__init__" and is_ours(member)
        if name in PYDANTICS_OWN or (is_constructor and path.startswith(MADE_BY_LMCACHE)):
            continue
        if name.startswith(("_", "test_")) and not (is_constructor or name in PROTOCOL_METHODS):
            continue
        if isinstance(member, property):
            yield f"{path}.{name}"
        elif inspect.isfunction(inspect.unwrap(member)):
            yield f"{path}.{name}{signature(member)}"


def command_lines():
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        for parameter in command.params:
            yield f"$ lmcache {name} {' '.join([*parameter.opts, *parameter.secondary_opts])}"


def surface():
    seen = {}
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            path, thing = f"{module.__name__}.{name}", getattr(module, name)
            if thing in seen:
                yield f"{path} is {seen[thing]}"
            elif inspect.isclass(thing):
                yield from class_lines(path, thing)
            else:
                yield f"{path}{signature(thing)}"
            seen.setdefault(thing, path)
    yield from command_lines()


if __name__ == "__main__":
    print("\n".join(surface()))
