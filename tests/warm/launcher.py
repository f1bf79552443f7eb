"""Stands in for a forked Python: hands it the streams and the signals, and ends as it does."""

import marshal
import os
import signal
import socket
import sys
from contextlib import suppress

server, *arguments = sys.argv[1:]
connection = socket.socket(socket.AF_UNIX)
connection.connect(f"{os.environ['LMCACHE_TEST_WARM_SOCKETS']}/{server}")
socket.send_fds(connection, [b"."], [0, 1, 2])
connection.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))
replies = connection.makefile()

pid = int(replies.readline())
for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(each, lambda number, _: os.kill(pid, number))
status = int(replies.readline())
if status < 0:
    with suppress(OSError):  # SIGKILL has no handler to reset.
        signal.signal(-status, signal.SIG_DFL)
    signal.raise_signal(-status)
os._exit(status)
