"""The non-blocking sockets that the keeper's and a relay's event loops are built on."""

import signal
import socket

READ_BYTES = 256 << 10


class LineSocket:
    """An accepted connection that carries lines. Bytes added to `unsent` go out with the next `flush`."""

    def __init__(self, listener: socket.socket) -> None:
        self.socket = listener.accept()[0]
        self.socket.settimeout(0)
        self.unsent = bytearray()
        self._received = bytearray()

    def receive(self) -> list[bytes] | None:
        """Return the complete lines that have arrived, or None once the other end has closed."""
        try:
            data = self.socket.recv(READ_BYTES)
        except BlockingIOError:
            return []
        except OSError:
            return None
        return take_lines(self._received, data) if data else None

    def flush(self) -> bool:
        """Send as much as the socket accepts. Return False if it accepts nothing."""
        try:
            del self.unsent[: self.socket.send(self.unsent) if self.unsent else 0]
        except BlockingIOError:
            return False
        except OSError:
            self.unsent.clear()  # the next `receive` reports the closed connection
            return False
        return True


def take_lines(buffer: bytearray, data: bytes) -> list[bytes]:
    """Append the data to the buffer, then remove and return the buffer's complete lines."""
    head, newline, tail = data.rpartition(b"\n")
    if not newline:
        buffer += data
        return []
    lines = (bytes(buffer) + head).split(b"\n")
    buffer[:] = tail
    return lines


def signal_socket() -> socket.socket:
    """Return a socket that becomes readable whenever a handled signal arrives."""
    reader, writer = socket.socketpair()
    writer.settimeout(0)
    signal.set_wakeup_fd(writer.detach(), warn_on_full_buffer=False)
    return reader
