"""One session's sandbox: its namespaces, its proxy and ports, and its git broker.

Its network is opened by the first command that can use it. It ends when its folder is deleted, or when no process is
left inside and it has been idle for a while or has no host. An error in its work ends this sandbox alone.

The protocol on its socket is one JSON object per line, with a `type`. An old sandbox may meet a new host, so messages
and fields are only ever added.

    host to sandbox: policy, answer, and enter and leave, which surround each command and get a reply
    sandbox to host: hello, reply, ask, withdrawn, blocked, and use, which says whether its death would end any process
"""

import asyncio
import contextlib
import json
import socket
import time
from collections.abc import Callable
from pathlib import Path

from moorage import processes
from moorage.root import Root
from moorage.workspace.sandbox.broker import DESCRIPTORS_OF_A_REQUEST, GitBroker
from moorage.workspace.sandbox.descriptors import Share
from moorage.workspace.sandbox.host_channel import HostChannel, Json
from moorage.workspace.sandbox.listeners import Listeners, listen_at, streams_of
from moorage.workspace.sandbox.logins import Logins
from moorage.workspace.sandbox.namespace import Namespace
from moorage.workspace.sandbox.placeholders import Placeholders
from moorage.workspace.sandbox.policy import MAX_MESSAGE_BYTES
from moorage.workspace.sandbox.ports import MachinePorts, Ports
from moorage.workspace.sandbox.proxy import SandboxProxy

IDLE_SECONDS = 30
IDLE_POLL_SECONDS = 2
REPAIR_ROUNDS = 3
START_SECONDS = 10  # a command that has entered has a process inside within this time


class SessionSandbox:
    def __init__(self, folder: Path, control: Path, namespace: Namespace, machine: MachinePorts, share: Share) -> None:
        self.folder = folder
        self.was_in_use = False
        self._is_ending = False
        self._control, self._share = control, share
        self._namespace, self._machine = namespace, machine
        self._channel = HostChannel()
        self._listeners = Listeners(share, self._report_no_room)
        self._logins = Logins(folder, self._channel)
        proxy = SandboxProxy(self._channel, self._namespace, self._logins, lambda port: self._ports.dial_inside(port))
        self._ports: Ports = Ports(self._namespace, self._listeners, proxy)
        self._placeholders = Placeholders()
        self._placing = asyncio.Lock()
        self._starting: dict[str, float] = {}
        self._used_at = time.monotonic()
        self._has_had_host = False
        self._woken = asyncio.Event()
        self._enforcing = asyncio.Lock()

    @property
    def is_ending(self) -> bool:
        return self._is_ending or not self._namespace.is_whole()

    @property
    def _has_processes_to_lose(self) -> bool:
        return self.was_in_use and self._namespace.exists

    async def serve(self, on_started: Callable[[str], None], poll_seconds: Callable[[], float]) -> None:
        """Run until the sandbox is no longer needed. `on_started` is told what went wrong, or "" once it is ready."""
        try:
            try:
                await self._start()
            except Exception as error:
                on_started(str(error) or type(error).__name__)
                return
            on_started("")
            while not self.is_ending and await self._is_needed():
                await self._rest(poll_seconds())
            if not self.is_ending:
                self._note_use(is_in_use=False)
        finally:
            await self._end()

    async def _start(self) -> None:
        with contextlib.ExitStack() as on_failure:
            control = on_failure.enter_context(listen_at(self._control))  # first, so that a new host waits for this one
            await self._namespace.start()
            await self._ports.start()
            on_failure.pop_all()
        self._listeners.add(control, self._serve_host, descriptors=0)
        broker = GitBroker(self.folder, self._channel, self._logins)
        self._listeners.add(listen_at(self.folder / "tools" / "broker"), broker.serve, DESCRIPTORS_OF_A_REQUEST)
        if self._namespace.exists:
            processes.record(self.folder / "holder", self._namespace.pid)

    async def _end(self) -> None:
        self._is_ending = True
        try:
            with contextlib.suppress(OSError):
                self._control.unlink()
            await self._listeners.close()
            await self._namespace.end()
            async with self._placing:
                await self._repair_configs()
                await asyncio.to_thread(self._placeholders.release)
        finally:
            self._share.release()

    async def _rest(self, poll_seconds: float) -> None:
        if not self.was_in_use:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(IDLE_POLL_SECONDS):
                    await self._woken.wait()
        await asyncio.sleep(poll_seconds)
        self._woken.clear()

    async def _is_needed(self) -> bool:
        try:
            return self.folder.exists() and await self._tick()
        except OSError:  # a passing lack of processes or descriptors must not end the commands
            return True

    async def _tick(self) -> bool:
        """Update the ports and enforce the limits. Return False once the sandbox is no longer needed."""
        self._channel.tick()
        policy, had_been_in_use = self._channel.policy, self.was_in_use
        self._note_use(is_in_use=self._is_in_use())
        if self.was_in_use:
            async with self._enforcing:
                if ended := await self._namespace.enforce(policy["maxProcesses"], policy["maxBytes"]):
                    self._channel.report(*ended)
        if self.was_in_use or had_been_in_use or self._ports.has_published:
            await self._ports.follow(policy["ports"], self._machine.recent)
        await self._check_placeholders()
        if self.was_in_use:
            self._used_at = time.monotonic()
            return True
        is_awaited = self._channel.host or not self._namespace.exists or not self._has_had_host
        return bool(is_awaited and time.monotonic() - self._used_at < IDLE_SECONDS) or self._is_in_use()

    def _note_use(self, *, is_in_use: bool) -> None:
        if is_in_use != self.was_in_use:
            self.was_in_use = is_in_use
            self._channel.send({"type": "use", "isInUse": self._has_processes_to_lose})

    def _is_in_use(self) -> bool:
        now = time.monotonic()
        self._starting = {key: since for key, since in self._starting.items() if now - since < START_SECONDS}
        if self._namespace.exists:
            return bool(self._starting or self._namespace.processes())
        # With no namespace to look into, the keeper's records say whether a command of this session is running.
        records = Root(self.folder.parents[2]).commands
        return bool(self._starting) or any(records.glob(f"{self.folder.name}-*"))

    async def _check_placeholders(self) -> None:
        """Repair any config that was replaced, and release the placeholders if no process is left."""
        async with self._placing:
            if self._placeholders:
                was_idle = not self._is_in_use()
                await self._repair_configs()
                if was_idle and not self._is_in_use():
                    await asyncio.to_thread(self._placeholders.release)
                else:
                    await asyncio.to_thread(self._placeholders.tidy)

    async def _repair_configs(self) -> None:
        """A program other than git may replace a config in spite of its link, which opens it to running commands."""
        for _ in range(REPAIR_ROUNDS if self._placeholders else 0):  # a repair replaces the config too
            if not (folders := await asyncio.to_thread(self._placeholders.take_replaced)):
                return
            has_killed = not self.is_ending and await asyncio.to_thread(self._namespace.kill_processes)
            for folder in folders:
                undone = await asyncio.to_thread(_repair, folder, self._channel.policy["changeable"])
                if has_killed or undone:
                    act = "ended its processes, because" if has_killed else "found that"
                    text = f"{act} another program replaced {folder / 'config'}, which let commands write to it"
                    self._channel.report("", f"{text}. {undone}" if undone else text)

    def _report_no_room(self) -> None:
        self._channel.report("", "closed a connection, because the session had too many open")

    async def _serve_host(self, connection: socket.socket) -> None:
        if self.is_ending:
            connection.close()
            return
        reader, writer = await streams_of(connection, MAX_MESSAGE_BYTES)
        hello = {
            "type": "hello",
            "pid": self._namespace.pid,
            "port": self._ports.proxy_port,
            "isInUse": self._has_processes_to_lose,
        }
        writer.write(json.dumps(hello).encode() + b"\n")
        self._channel.attach(writer)
        self._has_had_host = True
        try:
            with contextlib.suppress(OSError, ValueError):
                while (line := await reader.readline()) and not self.is_ending:
                    await self._handle(json.loads(line))
        finally:
            writer.close()
            if self._channel.host is writer:
                self._channel.host = None
            self._woken.set()

    async def _handle(self, message: Json) -> None:
        self._used_at = time.monotonic()
        match message["type"]:
            case "policy":
                self._channel.policy = message["policy"]
            case "answer":
                self._channel.answer(message["id"], allow=message["allow"])
            case "enter":
                self._channel.send({"type": "reply", "id": message["id"], "problem": await self._enter(message)})
            case "leave":
                self._starting.pop(message["key"], None)
                async with self._enforcing:  # a command that was just killed must first get the report that says why
                    self._channel.leave(message["key"])
                await self._check_placeholders()
                self._channel.send({"type": "reply", "id": message["id"], "problem": ""})
            case _:
                pass

    async def _enter(self, message: Json) -> str:
        self._starting[message["key"]] = time.monotonic()
        self._note_use(is_in_use=True)
        self._woken.set()
        self._channel.enter(message["key"], message["command"])
        try:
            if not message.get("isOffline"):
                await self._ports.open()
                await self._ports.follow(self._channel.policy["ports"], self._machine.now)
            if "git" in message["command"]:
                await self._logins.prepare()
            if message["gitFolders"]:
                async with self._placing:
                    await self._repair_configs()
                    links = message.get("mountsOnLinks", False)
                    await asyncio.to_thread(self._placeholders.hold, message["gitFolders"], mounts_on_links=links)
        except OSError as error:
            return str(error)
        self._starting[message["key"]] = time.monotonic()
        return ""


def _repair(folder: Path, changeable: list[str]) -> str:
    from moorage.workspace.sandbox.git_settings import repair_config  # it is large, and seldom needed

    try:
        return repair_config(folder, list(map(Path, changeable)))
    except OSError as error:
        return f"It could not check that file ({error.strerror}). Read it before you run git"
