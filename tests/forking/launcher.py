"""Stands in for a program: `launcher.py SOCKET PROGRAM [WORD...]`. It imports only what is built into Python."""

import _socket
import marshal
import posix
import sys


def is_inherited(descriptor):
    try:
        return posix.get_inheritable(descriptor)
    except OSError:  # the one that listed the folder
        return False


descriptors = [number for number in map(int, posix.listdir("/dev/fd")) if is_inherited(number)]
is_leader = posix.getsid(0) == posix.getpid()
request = marshal.dumps((sys.argv[2:], posix.environ, posix.getcwd(), descriptors, is_leader))
rights = b"".join(number.to_bytes(4, sys.byteorder) for number in descriptors)

connection = _socket.socket(_socket.AF_UNIX)
connection.connect(sys.argv[1])
connection.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
connection.sendall(request)
for number in descriptors:
    posix.close(number)  # a lock or a pipe must end with the program's own copy
if (status := int(connection.recv(16) or 1)) < 0:
    posix.kill(posix.getpid(), -status)
posix._exit(status)
