"""An engine's process, which runs under a relay. When it exits or is closed, everything that it started is ended.

While a prompt is open, the relay keeps all the engine's output since the prompt began, and writes the prompt and each
answer only once. So the next host can repeat the same exchange from its start.
"""

import asyncio
import os
import shlex
from collections import Counter
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from moorage.acp.rpc import Handler, RpcConnection
from moorage.core.errors import MoorageError
from moorage.core.text import mask, one_line
from moorage.features.engines.api import PACKAGES
from moorage.keeper.relay_link import NotStartedError, RelayLink, Relays

SHOWN_STDERR_CHARACTERS = 600
EXIT_SECONDS = 3  # the time to save its session after its input closes


class EngineLaunch(Struct, frozen=True, kw_only=True):
    command: str | tuple[str, ...]
    cwd: str
    environment: Mapping[str, str]


class _Sent(Struct):
    id: int | str | None = None
    method: str | None = None


class EngineProcess:
    def __init__(self, name: str, session_id: str, launch: EngineLaunch, relays: Relays, secrets: list[str]) -> None:
        self.launch, self.secrets = launch, secrets
        self.peer = RpcConnection(self._read, self._write, lenient=True)
        self.relay: RelayLink | None = None
        self._name, self._relay_name, self._relays = name, f"engine {session_id}", relays
        self._serving: asyncio.Task[None] | None = None
        self._held: list[int] | None = None  # the numbers of the lines that have been read since the prompt began
        self._answers: Counter[int | str | None] = Counter()  # an engine may use a request's id again

    @property
    def is_alive(self) -> bool:
        return self.relay is not None and not self.relay.is_over.is_set() and not self.peer.is_closed

    async def start(self) -> None:
        launch, fix = self.launch, f"Set its `command` in [engines.{self._name}]."
        if left := await self._relays.take(self._relay_name):
            await left.end()  # it may hold a lock on its session
        try:
            program, *words = shlex.split(launch.command) if isinstance(launch.command, str) else launch.command
            argv = [os.path.expanduser(program), *words]  # noqa: ASYNC240, PTH111
            self.relay = await self._relays.start(self._relay_name, argv, launch.cwd, launch.environment, EXIT_SECONDS)
        except ValueError as error:
            raise MoorageError("invalid_config", f"The engine {self._name} cannot start: {error}. {fix}") from None
        except NotStartedError as error:
            if package := PACKAGES.get(error.file or ""):
                fix = f"Install it with `npm install -g {package}`."
            cause = f"{error.file}: {error.cause}" if error.file else error.cause
            raise MoorageError("invalid_config", f"The engine {self._name} cannot start. {cause}. {fix}") from None

    async def take_over(self) -> RelayLink | None:
        """Connect to the relay that an earlier host left for this session, if it is still running."""
        self.relay = await self._relays.take(self._relay_name)
        return self.relay

    def serve(self, on_request: Handler, on_notification: Handler) -> None:
        self._serving = self._serving or asyncio.create_task(self.peer.serve(on_request, on_notification))

    def hold_lines(self) -> None:
        self._held, self._answers = [], Counter()

    def release_lines(self) -> None:
        """Let the relay drop what it kept, now that the prompt's end is in the log."""
        if self.relay and self._held is not None:
            self.relay.drop(self._held)
            for key in list(self.relay.keys):
                self.relay.forget(key)
        self._held = None

    def kill(self) -> None:
        """Kill an engine that ignores a cancel."""
        if self.relay:
            self.relay.kill()

    def detach(self) -> None:
        """Disconnect, and leave the engine running."""
        if self.relay:
            self.relay.detach()
        if self._serving:
            self._serving.cancel()
        self.peer.abandon()

    async def close(self) -> None:
        if self.relay:
            await self.relay.end()

    async def exit_reason(self) -> str:
        await self.close()
        assert self.relay is not None
        said = one_line(mask(self.relay.stderr, self.secrets)[-SHOWN_STDERR_CHARACTERS:], SHOWN_STDERR_CHARACTERS)
        how = "sent a line that is too long" if self.relay.is_overlong else self.relay.how_it_ended()
        return f"{how} (it last said: {said})" if said else how

    async def _read(self) -> bytes:
        """Read a single line, so that each has taken effect before the next counts as read."""
        assert self.relay is not None
        if (numbered := await self.relay.next_line()) is None:
            return b""
        number, line = numbered
        self.relay.drop([number]) if self._held is None else self._held.append(number)
        return line + b"\n"

    async def _write(self, data: bytes) -> None:
        assert self.relay is not None
        for line in data.splitlines():
            self.relay.send(line, None if self._held is None else self._key_of(line))

    def _key_of(self, line: bytes) -> str | None:
        """Return the relay's write-once key for the prompt, or for an answer to the engine's request."""
        sent = msgspec.json.decode(line, type=_Sent)
        if sent.method is None:
            self._answers[sent.id] += 1
            return f"answer-{str(sent.id).encode().hex()}-{self._answers[sent.id]}"
        return "prompt" if sent.method == "session/prompt" else None
