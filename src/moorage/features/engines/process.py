"""An engine's process, in a process session of its own. When it exits, or is closed, all that it started is ended."""

import asyncio
import contextlib
import os
import shlex
import signal
from asyncio.subprocess import PIPE
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from moorage.acp.rpc import Handler, Peer
from moorage.config.engines import PACKAGES
from moorage.core.errors import MoorageError
from moorage.core.text import mask, one_line
from moorage.processes import record, signal_session

READ_BYTES = 1 << 18
KEPT_STDERR_BYTES = 1 << 16  # far more than is shown, so that a key is still whole when it is masked
SHOWN_STDERR_CHARACTERS = 600
POLL_SECONDS = 0.05
WATCH_SECONDS = 0.5
EXIT_SECONDS = 3  # after its input closes, in which to save its session
TERMINATE_SECONDS = 1


class Launch(Struct, frozen=True, kw_only=True):
    command: str | tuple[str, ...]
    cwd: str
    environment: Mapping[str, str]


class Process:
    def __init__(self, name: str, launch: Launch, records: Path, secrets: list[str]) -> None:
        self.launch, self.secrets = launch, secrets
        self.peer = Peer(self._read, self._write, lenient=True)
        self._name, self._records = name, records
        self._child: asyncio.subprocess.Process | None = None
        self._life: asyncio.Task[None] | None = None
        self._stderr = b""
        self._is_dismissed = asyncio.Event()

    @property
    def is_alive(self) -> bool:
        return self._child is not None and self._child.returncode is None and not self.peer.is_closed

    async def start(self, on_request: Handler, on_notification: Handler) -> None:
        launch, fix = self.launch, f"Set its `command` in [engines.{self._name}]."
        try:
            program, *words = shlex.split(launch.command) if isinstance(launch.command, str) else launch.command
            self._child = await asyncio.create_subprocess_exec(
                os.path.expanduser(program),  # noqa: ASYNC240, PTH111
                *words,
                cwd=launch.cwd,
                env=launch.environment,
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                start_new_session=True,
            )
        except ValueError as error:
            raise MoorageError("invalid_config", f"The engine {self._name} cannot start: {error}. {fix}") from None
        except OSError as error:
            if package := PACKAGES.get(error.filename):
                fix = f"Install it with `npm install -g {package}`."
            cause = f"{error.filename}: {error.strerror}"
            raise MoorageError("invalid_config", f"The engine {self._name} cannot start. {cause}. {fix}") from None
        self._life = asyncio.create_task(self._live(self._child, on_request, on_notification))

    def kill(self) -> None:
        """For one that will not stop when it is told to."""
        if self._child and self._child.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, signal.SIGKILL)

    async def close(self) -> None:
        self._is_dismissed.set()
        if self._life:
            await asyncio.shield(self._life)

    async def cause_of_death(self) -> str:
        await self.close()
        status = self._child.returncode if self._child else None
        how = f"was killed by signal {-status}" if status and status < 0 else f"exited with status {status}"
        said = mask(self._stderr.decode(errors="replace"), self.secrets)
        said = one_line(said[-SHOWN_STDERR_CHARACTERS:], SHOWN_STDERR_CHARACTERS)
        return f"{how} (it last said: {said})" if said else how

    async def _live(self, child: asyncio.subprocess.Process, on_request: Handler, on_notification: Handler) -> None:
        """A child of its own may keep its pipes open, so neither their end nor `wait` says that it has exited."""
        serving = asyncio.create_task(self.peer.serve(on_request, on_notification))
        listening, dismissed = asyncio.create_task(self._listen(child)), asyncio.create_task(self._is_dismissed.wait())
        await asyncio.to_thread(record, self._records / str(child.pid), child.pid)
        while child.returncode is None and not serving.done() and not dismissed.done():
            await asyncio.wait([serving, dismissed], timeout=WATCH_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        assert child.stdin is not None
        child.stdin.close()
        for patience, number in ((EXIT_SECONDS, signal.SIGTERM), (TERMINATE_SECONDS, signal.SIGKILL)):
            await _exit_of(child, patience)
            await asyncio.to_thread(signal_session, child.pid, number)
        await _exit_of(child, TERMINATE_SECONDS)
        await asyncio.wait([serving, listening], timeout=TERMINATE_SECONDS)
        for task in (serving, listening, dismissed):
            task.cancel()
        await asyncio.to_thread((self._records / str(child.pid)).unlink, missing_ok=True)

    async def _listen(self, child: asyncio.subprocess.Process) -> None:
        while child.stderr and (data := await child.stderr.read(READ_BYTES)):
            self._stderr = (self._stderr + data)[-KEPT_STDERR_BYTES:]

    async def _read(self) -> bytes:
        assert self._child and self._child.stdout
        return await self._child.stdout.read(READ_BYTES)

    async def _write(self, data: bytes) -> None:
        assert self._child and self._child.stdin
        self._child.stdin.write(data)
        await self._child.stdin.drain()


async def _exit_of(child: asyncio.subprocess.Process, patience: float) -> None:
    for _ in range(round(patience / POLL_SECONDS)):
        if child.returncode is not None:
            return
        await asyncio.sleep(POLL_SECONDS)
