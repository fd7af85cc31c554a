"""Makes sockets in the sessions' network namespaces. A socket stays in the namespace that it was made in.

A process with threads cannot enter a user namespace, and none can leave one. So a helper forks a child for each
request (`inside/socket_maker.py`), and nothing has to stay in a sandbox for this.
"""

import importlib.util
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence

from moorage.workspace.sandbox import inside

ANSWER_SECONDS = 30

_MAKER = [sys.executable, "-I", "-S", "-c", inside.source("socket_maker")]


class SocketSource:
    def __init__(self) -> None:
        self._can_join = importlib.util.find_spec("_ctypes") is not None
        self._lock = threading.Lock()
        self._line: socket.socket | None = None

    def make(self, pid: int, join_network: Sequence[str], family: int, count: int) -> list[socket.socket]:
        """Return TCP sockets in the network of this process. It blocks.

        Each request has a channel of its own for the answer, so no socket can reach the wrong session.
        """
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                if self._can_join:
                    self._ask_helper(f"{pid} {family} {count}".encode(), theirs)
                else:  # a Python with no ctypes pays for a new helper each time
                    with _start([*join_network, f"--target={pid}", *_MAKER]) as line:
                        socket.send_fds(line, [f"0 {family} {count}".encode()], [theirs.fileno()])
            ours.settimeout(ANSWER_SECONDS)
            made = [socket.socket(fileno=number) for _ in range(count) for number in socket.recv_fds(ours, 1, 1)[1]]
        if len(made) < count:
            raise OSError("no socket could be made in the session's network")
        return made

    def close(self) -> None:
        if self._line:
            self._line.close()

    def _ask_helper(self, request: bytes, answers: socket.socket) -> None:
        with self._lock:
            if self._line:
                try:
                    socket.send_fds(self._line, [request], [answers.fileno()])
                except OSError:  # the helper has died
                    self._line.close()
                else:
                    return
            self._line = _start(_MAKER)
            socket.send_fds(self._line, [request], [answers.fileno()])


def _start(command: list[str]) -> socket.socket:
    """Start a helper, which exits once the returned socket is closed."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, env={})
    threading.Thread(target=process.wait, daemon=True).start()
    ours.settimeout(ANSWER_SECONDS)
    return ours
