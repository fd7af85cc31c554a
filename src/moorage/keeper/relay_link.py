"""The host's side of the relays: it starts new ones, and takes over those that an earlier host left running."""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from moorage.core.ids import new_id
from moorage.keeper.link import KeeperLink
from moorage.keeper.messages import StartRequest
from moorage.keeper.relay import IDLE_SECONDS, MAX_LINE_BYTES, NO_KEY, WORKING_SECONDS
from moorage.root import Root

ID_DIGITS = 8
CONNECT_POLL_SECONDS = 0.005
START_SECONDS = 30
GREETING_SECONDS = 5
END_SECONDS = 10
UNCLAIMED_WORK_SECONDS = 600  # sessions suspected of causing a crash are resumed one at a time
QUEUED_LINES = 16

Line = tuple[int, bytes]


class NotStartedError(Exception):
    """A relay's program could not be started. `file` names the program or folder at fault, if it is known."""

    def __init__(self, cause: str, file: str | None = None) -> None:
        super().__init__(cause)
        self.cause, self.file = cause, file


class RelayLink:
    """The connection to one relay. `keys` are those of the lines sent so far, and `note` is the caller's own data."""

    def __init__(self, relay_id: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, hello: Any) -> None:
        self.id = relay_id
        self.name: str = hello["name"]
        self.keys: set[str] = set(hello["keys"])
        self.note: Any = hello["note"]
        self.is_usable: bool = hello["isUsable"]
        self.stderr = ""
        self.status: int | None = None
        self.is_overlong = False
        self.is_over = asyncio.Event()  # no more lines will arrive, though some may be waiting
        self._reader, self._writer = reader, writer
        self._lines: asyncio.Queue[Line | None] = asyncio.Queue()
        self._has_room = asyncio.Event()
        self._is_ending = False
        self._started: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._reading = asyncio.create_task(self._read())

    async def start(self, argv: Sequence[str], cwd: str, env: Mapping[str, str], exit_seconds: float) -> None:
        self._send(b"start", _json({"argv": argv, "cwd": cwd, "env": dict(env), "exitSeconds": exit_seconds}))
        if failure := await self._started:
            raise NotStartedError(failure["error"], failure["file"])

    async def next_line(self) -> Line | None:
        """Return the next line with the number to `drop` it by, or None after the last one."""
        if (line := await self._lines.get()) is None:
            self._lines.put_nowait(None)
        self._has_room.set()
        return line

    def send(self, line: bytes, key: str | None = None) -> None:
        """Send a line to the program. With a key, the relay writes it only if no host has sent that key before."""
        self.keys.update([key] if key else [])
        self._send(b"send", b"%s %s" % (key.encode() if key else NO_KEY, line))

    def drop(self, numbers: Iterable[int]) -> None:
        """Tell the relay that these lines have been handled, so no later host needs them."""
        self._send(b"drop", b" ".join(b"%d" % number for number in numbers))

    def hold(self, key: str) -> None:
        """Count the program as working until the key is forgotten, though nothing has been sent under it."""
        self.keys.add(key)
        self._send(b"hold", key.encode())

    def forget(self, key: str) -> None:
        self.keys.discard(key)
        self._send(b"forget", key.encode())

    def set_note(self, note: object) -> None:
        self._send(b"note", _json(note))

    def kill(self) -> None:
        self._send(b"kill")

    async def end(self) -> None:
        """End the program and its children, and return once they are gone."""
        self._is_ending = True
        self._has_room.set()
        self._send(b"end")
        try:
            await asyncio.wait([self._reading], timeout=END_SECONDS)
        finally:
            self.detach()

    def detach(self) -> None:
        """Disconnect, and leave the program running for the next host."""
        self._writer.close()
        self._reading.cancel()

    def how_it_ended(self) -> str:
        if self.status is None:
            return "was lost with the keeper"
        return f"was killed by signal {-self.status}" if self.status < 0 else f"exited with status {self.status}"

    def _send(self, word: bytes, rest: bytes = b"") -> None:
        if not self._writer.is_closing():
            self._writer.write(b"%s %s\n" % (word, rest))

    async def _read(self) -> None:
        try:
            with contextlib.suppress(OSError, ValueError):
                while (message := await self._reader.readline()).endswith(b"\n"):
                    self._handle(*message[:-1].partition(b" ")[::2])
                    while self._lines.qsize() > QUEUED_LINES and not self._is_ending:
                        self._has_room.clear()
                        await self._has_room.wait()
        finally:
            self._finish()

    def _handle(self, word: bytes, rest: bytes) -> None:
        if word == b"line" and not self._is_ending:
            number, _, line = rest.partition(b" ")
            self._lines.put_nowait((int(number), line))
        elif word == b"stderr":
            self.stderr = json.loads(rest)
        elif word == b"started" and not self._started.done():
            self._started.set_result(json.loads(rest))
        elif word == b"exited":
            ended = json.loads(rest)
            self.status, self.is_overlong = ended["status"], ended["isOverlong"]
            self._finish()

    def _finish(self) -> None:
        if not self._started.done():
            self._started.set_result({"error": "its relay ended", "file": None})
        self.is_over.set()
        self._lines.put_nowait(None)


class Relays:
    def __init__(self, root: Root, keeper: KeeperLink) -> None:
        self._root, self._keeper = root, keeper
        self._unclaimed: list[RelayLink] = []  # left by an earlier host
        self._finding: asyncio.Future[None] | None = None
        self._endings: set[asyncio.Task[None]] = set()

    async def start(
        self, name: str, argv: Sequence[str], cwd: str, env: Mapping[str, str], exit_seconds: float
    ) -> RelayLink:
        """Start a program, or raise `NotStartedError`. It gets `exit_seconds` to exit once its input is closed."""
        await self._find()
        path = self._socket(relay_id := new_id(ID_DIGITS))
        relay = StartRequest(
            argv=[sys.executable, "-P", "-m", "moorage.keeper.relay", str(path), name],
            cwd="/",
            env={key: value for key, value in os.environ.items() if key.startswith(("PYTHON", "LD_", "DYLD_"))},
            timeout_seconds=100 * WORKING_SECONDS,
            output_path=str(self._root.logs / "relay.log"),
        )
        await self._keeper.start_unwatched(f"relay-{relay_id}", relay)
        try:
            async with asyncio.timeout(START_SECONDS):
                while (link := await _connect(relay_id, path)) is None:  # noqa: ASYNC110
                    await asyncio.sleep(CONNECT_POLL_SECONDS)
        except TimeoutError:
            raise NotStartedError("its relay did not start") from None
        try:
            await link.start(argv, cwd, env, exit_seconds)
        except BaseException:
            self._end_later(link, 0)
            raise
        return link

    async def take(self, name: str) -> RelayLink | None:
        """Claim the relay with this name that an earlier host left running, if there is one."""
        await self._find()
        named = (link for link in self._unclaimed if link.name == name and link.is_usable)
        if link := max(named, key=lambda link: len(link.keys), default=None):
            self._unclaimed.remove(link)
        return link

    async def end_unclaimed(self, *, has_open_work: bool, has_work_set_aside: bool) -> None:
        """End the unclaimed relays, after a delay if an open turn may need their state, such as a browser's page.

        Work that is set aside waits for a person, who may take days to retry it.
        """
        await self._find()
        for link in list(self._unclaimed):
            grace = UNCLAIMED_WORK_SECONDS if link.keys else IDLE_SECONDS if has_open_work else 0
            grace = WORKING_SECONDS if has_work_set_aside else grace
            self._end_later(link, grace if link.is_usable else 0)

    async def close(self) -> None:
        for link in self._unclaimed:
            link.detach()
        for task in self._endings:
            task.cancel()

    def _end_later(self, link: RelayLink, seconds: float) -> None:
        async def end() -> None:
            await asyncio.sleep(seconds)
            if link in self._unclaimed:
                self._unclaimed.remove(link)
            elif was_unclaimed:
                return  # it was claimed in the meantime
            await link.end()

        was_unclaimed = link in self._unclaimed
        self._endings.add(task := asyncio.create_task(end()))
        task.add_done_callback(self._endings.remove)

    async def _find(self) -> None:
        async def find() -> None:
            await self._keeper.epoch()  # a new keeper first ends the relays of a dead one
            pattern = self._socket("?" * ID_DIGITS)
            for path in await asyncio.to_thread(lambda: list(pattern.parent.glob(pattern.name))):
                if link := await _connect(path.stem[-ID_DIGITS:], path):
                    self._unclaimed.append(link)
                else:
                    path.unlink(missing_ok=True)

        self._finding = self._finding or asyncio.ensure_future(find())
        await asyncio.shield(self._finding)

    def _socket(self, relay_id: str) -> Path:
        return self._root.socket(f"r{relay_id}")


async def _connect(relay_id: str, path: Path) -> RelayLink | None:
    try:
        reader, writer = await asyncio.open_unix_connection(path, limit=2 * MAX_LINE_BYTES)
    except OSError:
        return None
    try:
        async with asyncio.timeout(GREETING_SECONDS):
            hello = json.loads((await reader.readline()).partition(b" ")[2])
    except BaseException as error:
        writer.close()
        if isinstance(error, OSError | ValueError):
            return None
        raise
    return RelayLink(relay_id, reader, writer, hello)


def _json(value: object) -> bytes:
    return json.dumps(value).encode()  # unlike msgspec, json accepts variables that are not UTF-8
