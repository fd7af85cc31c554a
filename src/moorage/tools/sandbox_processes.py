"""The sessions' berths, as the host knows them: starting and finding them, their questions, and what they blocked."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct

from moorage.root import Root
from moorage.tools.sandbox_link import Json, SandboxGoneError, SandboxLink
from moorage.workspace.errors import ToolError

MAX_UNTOLD = 50  # reports that the model has yet to get, for each session

_MODULE = "moorage.workspace.sandbox.berth"


class SandboxRequest(Struct, frozen=True):
    """What a running command wants: what a rule of this `family` and `subject` would give it."""

    family: str
    subject: str
    key: str
    command: str


class SandboxListener(Protocol):
    async def decide(self, session_id: str, request: SandboxRequest) -> bool:
        """It is cancelled if nobody waits for the answer any more."""

    def blocked(self, session_id: str, text: str) -> None: ...


class SandboxProcesses:
    def __init__(self, root: Root, run: Callable[[list[str]], Awaitable[str]]) -> None:
        """`run` runs a program through the keeper, and returns what it complained of."""
        self._root, self._run = root, run
        self.listener: SandboxListener | None = None
        self._links: dict[str, SandboxLink] = {}
        self._opening: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[None]] = set()
        self._untold: dict[str, list[tuple[str, str]]] = {}

    async def find(self, session_id: str) -> SandboxLink | None:
        async with self._opening.setdefault(session_id, asyncio.Lock()):
            return self._links.get(session_id) or await self._connect(session_id)

    async def open(self, session_id: str, holder: list[str]) -> SandboxLink:
        async with self._opening.setdefault(session_id, asyncio.Lock()):
            if link := self._links.get(session_id) or await self._connect(session_id):
                return link
            folder = self._root.sandbox_folder(session_id)
            await asyncio.to_thread(folder.mkdir, parents=True, exist_ok=True)
            socket = await asyncio.to_thread(self._root.socket, f"berth-{session_id}")
            complaint = await self._run([sys.executable, "-P", "-m", _MODULE, str(folder), str(socket), *holder])
            if complaint or (link := await self._connect(session_id)) is None:
                raise ToolError(f"its sandbox could not be started: {complaint or 'it ended at once'}")
            return link

    async def leave(self, session_id: str, key: str) -> None:
        """The command with this key has ended."""
        if link := await self.find(session_id):
            try:
                await link.call({"type": "leave", "key": key})
            except SandboxGoneError:
                return

    def take_reports(self, session_id: str, is_wanted: Callable[[str], bool]) -> list[str]:
        """Those about the commands whose keys are wanted. Each completes "The sandbox …"."""
        reports = self._untold.pop(session_id, [])
        if rest := [report for report in reports if not is_wanted(report[0])]:
            self._untold[session_id] = rest
        return [text for key, text in reports if is_wanted(key)]

    async def close(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    async def _connect(self, session_id: str) -> SandboxLink | None:
        link = await SandboxLink.connect(await asyncio.to_thread(self._root.socket, f"berth-{session_id}"))
        if link:
            self._links[session_id] = link
            self._spawn(self._follow(session_id, link))
        return link

    def _spawn(self, work: Awaitable[None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def _follow(self, session_id: str, link: SandboxLink) -> None:
        deciding: dict[str, asyncio.Task[None]] = {}
        try:
            await link.follow(partial(self._receive, session_id, link, deciding))
        finally:
            del self._links[session_id]
            for task in deciding.values():
                task.cancel()

    def _receive(self, session_id: str, link: SandboxLink, deciding: dict[str, asyncio.Task[None]], said: Json) -> None:
        async def decide(listener: SandboxListener) -> None:
            allow = await listener.decide(session_id, msgspec.convert(said, SandboxRequest))
            del deciding[said["id"]]
            link.send({"type": "answer", "id": said["id"], "allow": allow})

        if self.listener is None:
            return
        if said["type"] == "ask":
            deciding[said["id"]] = self._spawn(decide(self.listener))
        elif said["type"] == "withdrawn" and (task := deciding.pop(said["id"], None)):
            task.cancel()
        elif said["type"] == "blocked":
            untold = self._untold.setdefault(session_id, [])
            if (report := (said["key"], said["text"])) not in untold and len(untold) < MAX_UNTOLD:
                untold.append(report)
                self.listener.blocked(session_id, said["text"])
