"""Imports what is slow to import, and forks a Python for each launcher, until its input closes."""

import gc
import importlib
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import threading
import types
from contextlib import suppress

# Not pytest's plugins, which it wants to import itself.
LIBRARIES = ["filelock", "genai_prices.data", "httpcore2", "httpx2", "uvicorn"]
LIBRARIES += ["execnet", "pdb", "pytest", "unittest", "xml.etree.ElementTree"]
SDKS = ["anthropic.resources", "openai.resources"]
NOT_AHEAD = ("lmcache.__main__", "lmcache.testing.plugin", "lmcache.testing.contract")


def import_ahead(name):
    gc.disable()
    own = pkgutil.walk_packages(importlib.import_module("lmcache").__path__, "lmcache.")
    modules = [each.name for each in own if not each.name.startswith(NOT_AHEAD)]
    for module in [*LIBRARIES, *modules, *(SDKS if name == "sdks" else [])]:
        with suppress(Exception):  # The test that needs it will say what is wrong.
            importlib.import_module(module)
    gc.freeze()  # Or each fork would copy and search all of it.
    gc.enable()


def serve(name, listener):
    """Returns only in a fork, with its arguments."""
    is_warm = False
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        if not is_warm:
            import_ahead(name)
            is_warm = True
        connection, _ = listener.accept()
        if not os.fork():
            listener.close()
            return start(connection)
        connection.close()
        reap(os.WNOHANG)
    reap(0)
    os._exit(0)


def reap(options):
    with suppress(ChildProcessError):
        while os.waitpid(-1, options)[0]:
            pass


def start(connection):
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile("rb") as request:
        arguments, folder, environment = marshal.load(request)
    if pid := os.fork():
        watch(pid, connection)
    connection.close()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    return arguments


def watch(pid, connection):
    """Tells the launcher how the process ended, and kills it if the launcher is killed."""

    def kill_when_left():
        with suppress(OSError):
            connection.recv(1)
        os.kill(pid, signal.SIGKILL)

    try:
        connection.sendall(b"%d\n" % pid)
        threading.Thread(target=kill_when_left).start()
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def run(arguments):
    """As `python [-u] [-B] (-c CODE | -m MODULE | SCRIPT) ARGUMENTS` does."""
    first, *rest = arguments
    if first == "-u":
        sys.stdout.reconfigure(write_through=True, line_buffering=True)
        return run(rest)
    if first == "-B":
        sys.dont_write_bytecode = True
        return run(rest)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if first == "-c":
        sys.argv, sys.path[0] = ["-c", *rest[1:]], ""
        return exec(rest[0], vars(main))
    if first == "-m":
        sys.argv, sys.path[0] = rest, os.getcwd()
        return runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.abspath(first))
    return runpy.run_path(first, run_name="__main__")


run(serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2]))))
