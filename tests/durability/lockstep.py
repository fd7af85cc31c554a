"""An event loop in which one seed gives one run, though the keeper, the sandbox and the database are real.

Nothing outside runs at the same time as the host. Work for a thread is done on the spot, and a message to another
process is followed by a wait for all that it causes. The host hears of the outcome a seeded while later, on a clock
that jumps whenever there is nothing to do. The host can die at any *moment*: just before or after it changes something.
"""

import asyncio
import contextlib
import http.client
import json
import re
import selectors
import socket
import time
from types import SimpleNamespace
from urllib.parse import urlsplit

from moorage.runtime.clock import Clock
from moorage.store.database import Database, _Write

EPOCH = 1_800_000_000
REAL_PATIENCE_SECONDS = 60
MARKER = b"#marker"  # a program under a relay says it back, once it has dealt with all that came before

# The sandbox process has the real clock, and would exit for being idle at a time that no seed decides.
_SANDBOX_PROCESS = "moorage.workspace.sandbox.process"
_WITH_PATIENCE = f"import {_SANDBOX_PROCESS} as process; process.IDLE_SECONDS = 600; process.main()"


class Death(asyncio.CancelledError):
    pass


class _Idle(selectors.SelectSelector):
    def select(self, timeout=None):
        assert timeout is not None, "nothing is left to wait for"
        self.loop.now += timeout
        return []


class Lockstep(asyncio.SelectorEventLoop):
    """The life of one host. `at_last_moment` is called once, when its moments are used up."""

    def __init__(self, rng, now, moments):
        super().__init__(selector := _Idle())
        selector.loop, self.rng, self.now, self.moments = self, rng, now, moments
        self.at_last_moment = self.die
        self.died = self.create_future()
        self.sockets, self.held_open = [], []

    def time(self):
        return self.now

    def delay(self):
        return self.rng.choice([0.001, 0.003, 0.02]) * self.rng.random()

    def moment(self):
        self.moments -= 1
        if self.moments == -1:
            self.at_last_moment()
        if self.died.done():
            raise Death

    def die(self):
        if not self.died.done():
            self.died.set_result(None)
        for each in self.sockets:
            each.close()

    def run_in_executor(self, executor, work, *arguments):
        done = self.create_future()
        try:
            if self.died.done():
                raise Death
            self.call_soon(_settle, done, work(*arguments))
        except Death:
            done.cancel()
        except Exception as error:
            self.call_soon(_settle, done, error, True)
        return done

    async def open_unix_connection(self, path, limit):
        if self.died.done():
            raise Death
        is_relay = re.fullmatch(r"(.*-)?r[0-9a-f]{8}", path.stem)
        line = (KeeperLine if "keeper" in path.name else RelayLine if is_relay else SandboxLine)(self, path, limit)
        self.sockets.append(line)
        return line.reader, line

    def bury(self):
        """Unwinds what a dead host had under way. None of it reaches the outside."""
        self.die()
        while tasks := asyncio.all_tasks(self):
            for task in tasks:
                task.cancel()
            self.run_until_complete(asyncio.wait(tasks, timeout=0.001))
            for task in tasks:
                task.done() and not task.cancelled() and task.exception()
        self.close()


def _settle(future, value, is_error=False):
    if not future.done():
        future.set_exception(value) if is_error else future.set_result(value)


class LockstepClock(Clock):
    def __init__(self, loop):
        self._loop = loop

    def now(self):
        return EPOCH + self._loop.now


class LockstepDatabase(Database):
    async def write(self, work, *, in_transaction=True):
        loop = self._loop
        loop.moment()
        batch = [_Write(work, loop.create_future(), in_transaction)]
        outcomes = self._commit(batch)
        loop.moment()
        loop.call_later(loop.delay(), self._resolve, batch, outcomes)
        return await batch[0].done


class _Line:
    """A real socket, as the reader and the writer of a stream."""

    def __init__(self, loop, path, limit):
        self.loop, self.reader, self._last = loop, asyncio.StreamReader(limit, loop), 0
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.settimeout(REAL_PATIENCE_SECONDS)
        try:
            self.socket.connect(str(path))
        except OSError:
            self.socket.close()
            raise
        self.lines = self.socket.makefile("rb")

    def deliver(self, lines):
        """In order. An empty line is the end of the stream."""
        if lines:
            self._last = max(self._last + 1e-6, self.loop.now + self.loop.delay())
            self.loop.call_at(self._last, self._feed, lines)

    def _feed(self, lines):
        for line in lines:
            self.reader.feed_data(line) if line else self.reader.feed_eof()

    def read_through(self, is_last):
        lines = []
        while not lines or (lines[-1] and not is_last(lines[-1])):
            try:
                lines.append(self.lines.readline())
            except ConnectionError:
                lines.append(b"")
        return lines

    def is_closing(self):
        return self.lines.closed

    def close(self):
        """The other end has taken all that this host sent before the next one connects."""
        if not self.is_closing():
            with contextlib.suppress(OSError):
                self.socket.shutdown(socket.SHUT_WR)
                self.lines.read()
        self.lines.close()
        self.socket.close()

    async def wait_closed(self):
        pass


class KeeperLine(_Line):
    def write(self, data):
        message = json.loads(data)
        kind, changes = message["type"], message["type"] in ("start", "stop", "release")
        if _SANDBOX_PROCESS in message.get("argv", ()):
            message["argv"][-3:-1] = "-c", _WITH_PATIENCE
        with contextlib.suppress(Death):
            changes and self.loop.moment()
            # A keeper that left by itself between two hosts would do so at a time that no seed decides.
            self.socket.sendall(json.dumps(message | {"busy": True}).encode() + b"\n")
            if message.get("isUnwatched"):
                _until_listening(message["argv"][-2])
            elif kind in ("attach", "start", "stop"):
                self.deliver(self.read_through(lambda line: b'"type": "output"' not in line[:20])[-1:])
            changes and self.loop.moment()


class SandboxLine(_Line):
    def __init__(self, loop, path, limit):
        super().__init__(loop, path, limit)
        self.is_to_the_process = "sandboxes-" in path.name
        self.deliver(self.read_through(bool))

    def write(self, data):
        with contextlib.suppress(ConnectionError):
            self.socket.sendall(data)
        if "id" in json.loads(data):
            self.deliver(self.read_through(lambda line: json.loads(line)["type"] == "reply"))

    def is_closing(self):
        return self in self.loop.held_open

    def close(self):
        """The socket stays open until `hang_up`. With no host, a sandbox would exit at a time that no seed decides."""
        if not self.is_closing():
            self.loop.held_open.append(self)

    def hang_up(self):
        self.lines.close()
        self.socket.close()


def _until_listening(path):
    deadline = time.perf_counter() + REAL_PATIENCE_SECONDS
    with socket.socket(socket.AF_UNIX) as probe:
        while probe.connect_ex(path):
            assert time.perf_counter() < deadline, "a relay did not start"
            time.sleep(0.002)


class RelayLine(_Line):
    def __init__(self, loop, path, limit):
        super().__init__(loop, path, limit)
        (hello,) = self.read_through(bool)
        if not hello:
            self.close()
            raise ConnectionRefusedError
        self.deliver([hello, *(self._until_quiet() if b'"isUsable": true' in hello else [])])

    def write(self, data):
        word = data.partition(b" ")[0]
        with contextlib.suppress(Death):
            word == b"send" and self.loop.moment()
            with contextlib.suppress(ConnectionError):
                self.socket.sendall(data)
            if word == b"start":
                self.deliver(self.read_through(lambda line: line.startswith(b"started")))
            elif word == b"send":
                for line in self._until_quiet():
                    self.deliver([line])
                self.loop.moment()
            elif word == b"end":
                self.deliver(self.read_through(lambda line: False))

    def _until_quiet(self):
        self.socket.sendall(b"send - %s\n" % MARKER)
        *lines, marker = self.read_through(lambda line: line.endswith(MARKER + b"\n"))
        assert marker, "a program under a relay ended"
        self.socket.sendall(b"drop %s\n" % marker.split()[1])
        return lines


class ModelLine:
    """Stands in for the transport's HTTP request. The scripted server answers it whole, before the host goes on."""

    def __init__(self, url):
        self._connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=REAL_PATIENCE_SECONDS)

    @contextlib.asynccontextmanager
    async def request(self, endpoint, address, body, headers):
        loop = asyncio.get_running_loop()
        loop.moment()
        self._connection.request("POST", urlsplit(address).path, body, headers)
        response = self._connection.getresponse()
        try:
            chunks = [b"", response.read()]
        except http.client.IncompleteRead as cut:
            chunks = [b"", cut.partial]
            self._connection.close()
        await asyncio.sleep(loop.delay())

        async def read():
            return chunks.pop() if chunks else b""

        content = SimpleNamespace(readany=read, is_eof=lambda: True)
        yield SimpleNamespace(
            content_type="text/event-stream",
            status=response.status,
            headers=response.headers,
            content=content,
            connection=None,
        )

    def close(self):
        self._connection.close()
