"""The host's side of the sandboxes: it opens or finds them, answers their requests and keeps their reports.

A session's sandbox has a socket of its own, at which any later host finds it. To open one, the host asks the sandbox
processes of its own version in turn, and starts another when all are full.
"""

import asyncio
import contextlib
import itertools
import json
import sys
import zlib
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Protocol
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct

from moorage.keeper.command import Json
from moorage.root import Root
from moorage.tools.guard import Backend
from moorage.version import VERSION
from moorage.workspace.errors import ToolError
from moorage.workspace.sandbox.policy import FULL, MAX_MESSAGE_BYTES, SandboxPolicy

MAX_PENDING_REPORTS = 50  # for each session, the reports that the model has not received yet
MAX_PROCESSES = 256
OPEN_TRIES = 3

_DIED = "died, which ended every process in it. The next command gets a new one"
_MODULE = "moorage.workspace.sandbox.process"


class SandboxRequest(Struct, frozen=True):
    """A running command asks for the access that a rule with this `family` and `subject` would grant."""

    family: str
    subject: str
    key: str
    command: str


class SandboxListener(Protocol):
    async def decide(self, session_id: str, request: SandboxRequest) -> bool:
        """Answer a request. The task is cancelled if no command waits for the answer any more."""

    def blocked(self, session_id: str, text: str) -> None: ...


class SandboxGoneError(Exception):
    """The sandbox or its process has ended, as each does after being idle."""


class SandboxLink:
    """A connection to a sandbox or its process. Commands enter the namespaces of `pid`, and `port` is the proxy's."""

    def __init__(self, hello: Json, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.pid: int = hello["pid"]
        self.port: int = hello["port"]
        self.is_in_use: bool = hello.get("isInUse", False)
        self._reader, self._writer = reader, writer
        self._policy: SandboxPolicy | None = None
        self._replies: dict[int, asyncio.Future[str]] = {}
        self._numbers = itertools.count()

    @classmethod
    async def connect(cls, socket: Path) -> "SandboxLink | None":
        try:
            reader, writer = await asyncio.open_unix_connection(socket, limit=MAX_MESSAGE_BYTES)
        except OSError:
            return None
        with contextlib.suppress(OSError, ValueError):
            return cls(json.loads(await reader.readline()), reader, writer)
        writer.close()
        return None

    async def follow(self, on_message: Callable[[Json], None]) -> None:
        """Dispatch messages until the other side ends."""
        try:
            with contextlib.suppress(OSError):
                while (line := await self._reader.readline()).endswith(b"\n"):
                    message = json.loads(line)
                    if message["type"] != "reply":
                        on_message(message)
                    elif (waiter := self._replies.get(message["id"])) and not waiter.done():
                        waiter.set_result(message["problem"])
        finally:
            self._writer.close()
            for waiter in self._replies.values():
                if not waiter.done():
                    waiter.set_exception(SandboxGoneError())

    def set_policy(self, policy: SandboxPolicy) -> None:
        if policy != self._policy:
            self._policy = policy
            self.send({"type": "policy", "policy": policy})

    def send(self, message: Json) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps(message).encode() + b"\n")

    async def call(self, message: Json) -> str:
        """Send a message and wait for the reply, which is an error text, or empty on success."""
        if self._writer.is_closing():
            raise SandboxGoneError
        self._replies[number := next(self._numbers)] = asyncio.get_running_loop().create_future()
        self.send(message | {"id": number})
        try:
            return await self._replies[number]
        finally:
            del self._replies[number]


class SandboxProcesses:
    def __init__(self, root: Root, run: Callable[[list[str]], Awaitable[str]]) -> None:
        """`run` runs a program through the keeper, and returns its error text if it fails."""
        self._root, self._run = root, run
        self.listener: SandboxListener | None = None
        self._links: dict[str, SandboxLink] = {}
        self._processes: dict[int, SandboxLink] = {}
        self._starting_process = asyncio.Lock()
        self._opening: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()
        self._reports: dict[str, list[tuple[str, str]]] = {}

    def connected(self, session_id: str) -> SandboxLink | None:
        return self._links.get(session_id)

    async def find(self, session_id: str) -> SandboxLink | None:
        async with self._opening.setdefault(session_id, asyncio.Lock()):
            return self._links.get(session_id) or await self._connect(session_id)

    async def open(self, session_id: str, backend: Backend) -> SandboxLink:
        async with self._opening.setdefault(session_id, asyncio.Lock()):
            for _ in range(OPEN_TRIES):  # an idle sandbox process may be exiting just now
                if link := self._links.get(session_id) or await self._connect(session_id):
                    return link
                with contextlib.suppress(SandboxGoneError):
                    if error := await self._create(session_id, backend):
                        raise ToolError(f"its sandbox could not be started: {error}")
            raise ToolError("its sandbox could not be started: it ended at once")

    async def leave(self, session_id: str, key: str) -> None:
        """Tell the sandbox that the command with this key has ended."""
        if link := await self.find(session_id):
            with contextlib.suppress(SandboxGoneError):
                await link.call({"type": "leave", "key": key})

    def take_reports(self, session_id: str, is_wanted: Callable[[str], bool]) -> list[str]:
        """Remove and return the reports on the wanted commands. Each text completes "The sandbox …"."""
        reports = self._reports.pop(session_id, [])
        if rest := [report for report in reports if not is_wanted(report[0])]:
            self._reports[session_id] = rest
        return [text for key, text in reports if is_wanted(key)]

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    async def _create(self, session_id: str, backend: Backend) -> str:
        """Have the first sandbox process with room open the session's sandbox. Return its error text, if any."""
        folder = self._root.sandbox_folder(session_id)
        await asyncio.to_thread(folder.mkdir, parents=True, exist_ok=True)
        request = {"type": "open", "folder": str(folder), "socket": str(self._socket(session_id))}
        commands = {"holder": backend.holder(), "joinNetwork": backend.join_network()}
        for number in range(MAX_PROCESSES):
            process = self._processes.get(number) or await self._start_process(number)
            if (error := await process.call(request | commands)) != FULL:
                return error
        return "too many sessions have one. Raise the limit on open files (ulimit -Hn), or stop some sessions"

    async def _start_process(self, number: int) -> SandboxLink:
        """Connect to the sandbox process with this number, and start it if it is not running."""

        async def follow(link: SandboxLink) -> None:
            try:
                await link.follow(lambda _: None)
            finally:
                del self._processes[number]

        async with self._starting_process:
            if link := self._processes.get(number):
                return link
            socket = self._root.socket(f"sandboxes-{zlib.crc32(VERSION.encode()):08x}_{number}")
            if (link := await SandboxLink.connect(socket)) is None:
                error = await self._run([sys.executable, "-P", "-m", _MODULE, str(socket)])
                if error or (link := await SandboxLink.connect(socket)) is None:
                    raise ToolError(f"its sandbox could not be started: {error or 'it ended at once'}")
            self._processes[number] = link
            self._spawn(follow(link))
            return link

    async def _connect(self, session_id: str) -> SandboxLink | None:
        link = await SandboxLink.connect(self._socket(session_id))
        if link:
            self._links[session_id] = link
            self._spawn(self._follow(session_id, link))
        return link

    def _socket(self, session_id: str) -> Path:
        return self._root.socket(f"berth-{session_id}")  # a sandbox from before an upgrade listens under this name

    def _spawn(self, work: Awaitable[None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _follow(self, session_id: str, link: SandboxLink) -> None:
        deciding: dict[str, asyncio.Task[None]] = {}
        try:
            await link.follow(partial(self._receive, session_id, link, deciding))
            if link.is_in_use:
                self._report(session_id, "", _DIED)
        finally:
            del self._links[session_id]
            for task in deciding.values():
                task.cancel()

    def _receive(
        self, session_id: str, link: SandboxLink, deciding: dict[str, asyncio.Task[None]], message: Json
    ) -> None:
        async def decide(listener: SandboxListener) -> None:
            allow = await listener.decide(session_id, msgspec.convert(message, SandboxRequest))
            del deciding[message["id"]]
            link.send({"type": "answer", "id": message["id"], "allow": allow})

        if message["type"] == "use":
            link.is_in_use = message["isInUse"]
        elif message["type"] == "ask" and self.listener:
            deciding[message["id"]] = self._spawn(decide(self.listener))
        elif message["type"] == "withdrawn" and (task := deciding.pop(message["id"], None)):
            task.cancel()
        elif message["type"] == "blocked":
            self._report(session_id, message["key"], message["text"])

    def _report(self, session_id: str, key: str, text: str) -> None:
        pending = self._reports.setdefault(session_id, [])
        if self.listener and (key, text) not in pending and len(pending) < MAX_PENDING_REPORTS:
            pending.append((key, text))
            self.listener.blocked(session_id, text)
