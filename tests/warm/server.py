"""Imports what is slow to import, and forks a Python for each launcher, until its input closes."""

import atexit
import gc
import importlib
import marshal
import os
import runpy
import select
import signal
import socket
import sys
import types
from contextlib import suppress

SDKS = ["anthropic.resources", "openai.resources", "google.genai", "aiohttp", "botocore.session"]
SDKS += ["hypothesis.stateful", "trustme"]  # For the suite's own workers.


def import_ahead(name):
    ahead = importlib.import_module("ahead")
    del sys.modules["ahead"]
    ahead.import_all(SDKS if name == "sdks" else [])
    spare_libraries_at_exit()


def spare_libraries_at_exit():
    """An exit takes each module apart, which in a fork first copies every page of it.

    That still happens to the program, to lmcache and to the standard library.
    """
    taken_apart = {"__main__", "lmcache", *sys.stdlib_module_names}
    names = [name for name in sys.modules if name.partition(".")[0] not in taken_apart]
    kept = [sys.modules[name] for name in names]
    kept.append(kept)  # A frozen cycle is never freed.
    gc.freeze()
    atexit.register(lambda: [sys.modules.pop(name, None) for name in names])


def serve(name, listener):
    """Returns only in a fork, with its arguments."""
    if sys.stdin in select.select([listener, sys.stdin], [], [])[0]:
        os._exit(0)
    atexit.register(leave_early)  # The first, so it runs last.
    import_ahead(name)
    launchers = {}  # Each one's connection, and the pid of its fork.
    ended, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        ready = select.select([sys.stdin, ended, *launchers, listener], [], [])[0][0]
        if ready is sys.stdin:
            end(launchers)
        elif ready is ended:
            ended.recv(4096)
            report_endings(launchers)
        elif ready is not listener:  # A launcher was killed.
            os.kill(launchers.pop(ready), signal.SIGKILL)
            ready.close()
        elif request := accept(listener):
            connection, streams, *rest = request
            if not (pid := os.fork()):
                signal.set_wakeup_fd(-1)
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                for each in (listener, connection, ended, wake, *launchers):
                    each.close()
                return start(streams, *rest)
            launchers[connection] = pid
            tell(connection, pid)
            for stream in streams:
                os.close(stream)


def accept(listener):
    """A launcher's connection, streams, arguments, folder and environment, unless it was killed."""
    connection, _ = listener.accept()
    _, streams, _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile("rb") as request, suppress(ValueError, EOFError):
        return connection, streams, *marshal.loads(request.read(int(request.readline())))
    for stream in streams:
        os.close(stream)
    return connection.close()


def tell(connection, number):
    with suppress(OSError):
        connection.sendall(b"%d\n" % number)


def report_endings(launchers):
    with suppress(ChildProcessError):
        while (ending := os.waitpid(-1, os.WNOHANG))[0]:
            for connection in [each for each, pid in launchers.items() if pid == ending[0]]:
                del launchers[connection]
                tell(connection, os.waitstatus_to_exitcode(ending[1]))
                connection.close()


def end(launchers):
    for pid in launchers.values():
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
    os._exit(0)


def start(streams, arguments, folder, environment):
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environb.clear()
    os.environb.update(environment)
    sys.dont_write_bytecode = bool(os.environ.get("PYTHONDONTWRITEBYTECODE"))
    sys.path[1:1] = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    if "LMCACHE_RUN" in os.environ:
        sys.modules.pop("sitecustomize", None)
        importlib.import_module("sitecustomize")
    return arguments


def run(arguments):
    """As `python [-u] (-c CODE | -m MODULE | SCRIPT) ARGUMENTS` does."""
    first, *rest = arguments
    if first == "-u":
        sys.stdout.reconfigure(write_through=True, line_buffering=True)
        return run(rest)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if first == "-c":
        sys.argv, sys.path[0] = ["-c", *rest[1:]], ""
        return exec(rest[0], vars(main))
    if first == "-m":
        sys.argv, sys.path[0] = rest, os.getcwd()
        try:
            return runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
        except SystemExit as ending:
            statuses.append(ending.code)
            raise
    sys.argv, sys.path[0] = arguments, os.path.dirname(os.path.abspath(first))
    return runpy.run_path(first, run_name="__main__")


def leave_early():
    """Spares `-m pytest` and `-m lmcache` taking every module apart, a third of their time."""
    if statuses and isinstance(statuses[0], int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(statuses[0])


statuses = []
run(serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2]))))
