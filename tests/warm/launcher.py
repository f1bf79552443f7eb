"""Stands in for a forked Python: hands it the streams and the signals, and ends as it does.

It uses only built-in modules: importing `socket`, `signal` and `os` would triple its start-up.
"""

import _signal
import _socket
import marshal
import posix
import sys

PASSED_ON = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP)
# The fork may be at work, and be signalled, before its pid is known here.
_signal.pthread_sigmask(_signal.SIG_BLOCK, PASSED_ON)

server, *arguments = sys.argv[1:]
connection = _socket.socket(_socket.AF_UNIX)
connection.connect(b"%b/%b" % (posix.environ[b"LMCACHE_TEST_WARM_SOCKETS"], server.encode()))
streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
connection.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
request = marshal.dumps((arguments, posix.getcwd(), posix.environ))
connection.sendall(b"%d\n%b" % (len(request), request))

with open(connection.detach(), "rb") as replies:
    pid = int(replies.readline())
    for each in PASSED_ON:
        _signal.signal(each, lambda number, _: posix.kill(pid, number))
    _signal.pthread_sigmask(_signal.SIG_UNBLOCK, PASSED_ON)
    status = int(replies.readline())
if status < 0:
    if -status != _signal.SIGKILL:  # It has no handler to reset.
        _signal.signal(-status, _signal.SIG_DFL)
    _signal.raise_signal(-status)
posix._exit(status)
