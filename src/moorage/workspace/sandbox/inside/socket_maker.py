"""Makes sockets in a session's network for the sandbox process. Commands cannot see it, as it joins no other namespace.

A request on standard input is `PID FAMILY COUNT`, with a channel for the sockets. Pid 0 means this network.
"""

import contextlib
import os
import signal
import socket

with contextlib.suppress(ImportError):  # then every request has pid 0
    import ctypes

    _setns = ctypes.CDLL(None).setns


def _answer(channel: socket.socket, pid: int, family: int, count: int) -> None:
    namespaces = [os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY) for name in ("user", "net")] if pid else []
    if any(_setns(namespace, 0) for namespace in namespaces):
        return
    for _ in range(count):
        with socket.socket(family) as made:
            socket.send_fds(channel, [b"."], [made.fileno()])


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    line = socket.socket(fileno=0)
    while (received := socket.recv_fds(line, 64, 1))[0]:
        with socket.socket(fileno=received[1][0]) as channel:
            if os.fork() == 0:
                try:
                    _answer(channel, *map(int, received[0].split()))
                finally:
                    os._exit(0)


if __name__ == "__main__":
    main()
