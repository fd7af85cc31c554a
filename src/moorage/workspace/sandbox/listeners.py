"""A sandbox's listening sockets and their connections. They count against its descriptors, and all end with it."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from pathlib import Path

from moorage.workspace.sandbox.descriptors import Share

BUFFER_BYTES = 1 << 16
PAUSE_SECONDS = 0.1
FLUSH_SECONDS = 300

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Serve = Callable[[socket.socket], Coroutine[None, None, None]]


class Listeners:
    """`on_no_room` is called when a connection is closed because the sandbox has used up its descriptors."""

    def __init__(self, share: Share, on_no_room: Callable[[], None]) -> None:
        self._share, self._on_no_room = share, on_no_room
        self._loop = asyncio.get_running_loop()
        self._sockets: set[socket.socket] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, listener: socket.socket, serve: Serve, descriptors: int) -> None:
        """Take over a listening socket. Serving one of its connections uses up to this many `descriptors`."""
        if not self._share.take(1):
            listener.close()
            raise OSError("the session has too many connections open")
        listener.settimeout(0)
        self._sockets.add(listener)
        self._watch(listener, serve, descriptors)

    def remove(self, listener: socket.socket) -> None:
        """Stop listening. The connections that it has accepted go on."""
        if listener in self._sockets:
            self._sockets.remove(listener)
            self._loop.remove_reader(listener)
            listener.close()
            self._share.give_back(1)

    async def close(self) -> None:
        for listener in list(self._sockets):
            self.remove(listener)
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _watch(self, listener: socket.socket, serve: Serve, descriptors: int) -> None:
        if listener in self._sockets:
            self._loop.add_reader(listener, self._accept, listener, serve, descriptors)

    def _accept(self, listener: socket.socket, serve: Serve, descriptors: int) -> None:
        try:
            connection = listener.accept()[0]
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # the machine is out of descriptors or memory
            self._loop.remove_reader(listener)
            self._loop.call_later(PAUSE_SECONDS, self._watch, listener, serve, descriptors)
            return
        if descriptors and not self._share.take(descriptors):
            connection.close()
            self._on_no_room()
            return
        connection.settimeout(0)
        self._tasks.add(task := asyncio.create_task(serve(connection)))
        task.add_done_callback(partial(self._finish, descriptors))

    def _finish(self, descriptors: int, task: asyncio.Task[None]) -> None:
        self._tasks.remove(task)
        self._share.give_back(descriptors)


async def streams_of(connection: socket.socket, limit: int = BUFFER_BYTES) -> Streams:
    """Wrap an accepted connection as a server's, which is the side that it takes if it starts TLS."""
    writers: list[asyncio.StreamWriter] = []
    reader = asyncio.StreamReader(limit)
    protocol = asyncio.StreamReaderProtocol(reader, lambda _, writer: writers.append(writer))
    await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, connection)
    return reader, writers[0]


@contextlib.asynccontextmanager
async def closed_after(writer: asyncio.StreamWriter) -> AsyncIterator[None]:
    """Leave only once the descriptor is free. A peer that does not read would keep it open after a plain `close`."""
    try:
        yield
        if not writer.is_closing():
            writer.close()
        async with asyncio.timeout(FLUSH_SECONDS):
            with contextlib.suppress(OSError):
                await writer.wait_closed()
    except BaseException:
        writer.transport.abort()
        raise


def listen_at(path: Path) -> socket.socket:
    """Bind by a relative name, which fits a socket's length limit and keeps the path out of /proc/net/unix."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.unlink(missing_ok=True)
    with contextlib.ExitStack() as on_failure:
        listener = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        with contextlib.chdir(path.parent):
            listener.bind(path.name)
        listener.listen()
        on_failure.pop_all()
    return listener
