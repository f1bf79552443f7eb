"""Importing this does, once, the slow work that each forked process would otherwise repeat."""

import gc
import importlib
import inspect
import pkgutil
from contextlib import suppress
from functools import cache

# Not pytest's plugins from other packages, which it wants to import itself.
LIBRARIES = ["filelock", "genai_prices.data", "httpcore2", "httpx2", "redis", "urllib.request"]
LIBRARIES += ["execnet", "pdb", "pytest", "unittest", "xml.etree.ElementTree"]
LIBRARIES += ["uvicorn.lifespan.off", "uvicorn.protocols.http.auto", "anyio._backends._asyncio"]
LIBRARIES += ["anyio._core._sockets", "genai_prices.decompose", "genai_prices.validation"]
NOT_AHEAD = ("lmcache.__main__", "lmcache.testing.plugin", "lmcache.testing.contract")


def import_all(names):
    gc.disable()
    for name in names:
        with suppress(Exception):  # The test that needs it will say what is wrong.
            importlib.import_module(name)
    gc.freeze()  # Or each fork would copy and search all of it.
    gc.enable()


def modules_of(package):
    found = pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
    return (each.name for each in found if not each.name.startswith(NOT_AHEAD))


def build_models(base):
    """pydantic would build each at its first use."""
    for model in base.__subclasses__():
        model.model_rebuild(raise_errors=False)
        build_models(model)


def build_validators():
    from lmcache.lm.value import Value
    from lmcache.runs import reading, record

    build_models(Value)
    for kind in (record.Header, record.RecordedCall, record.Checkpoint):
        reading.adapter_of(kind)


def build_commands():
    """It takes longer than most commands do."""
    import typer

    from lmcache.cli.main import app

    typer.main.get_command = cache(typer.main.get_command)
    typer.main.get_command(app)


import_all(LIBRARIES)
import_all(modules_of("_pytest"))
import_all(modules_of("lmcache"))
with suppress(Exception):
    build_validators()
    build_commands()
inspect.signature(len)  # Compiles the tokenizer's patterns.
gc.freeze()
gc.set_threshold(10_000)  # With 700, collecting is a twentieth of the work.
