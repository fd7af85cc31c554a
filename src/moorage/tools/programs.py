"""Starts a program that a feature talks to over pipes. Below full mode it can read the workspace, and nothing more.

The program is the host's child, and does not outlive it. So it suits only work that can simply be done again.
"""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence

from moorage.processes import signal_session
from moorage.tools.command_environment import command_environment
from moorage.tools.guard import Guard
from moorage.tools.sandbox_setup import changeable_folders
from moorage.tools.sandboxes import CommandLaunch, Sandboxes
from moorage.workspace.errors import ToolError
from moorage.workspace.programs import trusted_program

MAX_KEPT_ERROR_BYTES = 4096


class Program:
    """A running program, with its `input` and `output`. `errors` is the start of what it wrote to stderr."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.input, self.output = process.stdin, process.stdout
        self.errors = b""
        self._process = process
        self._reading_errors = asyncio.create_task(self._read_errors(process.stderr))

    async def _read_errors(self, stream: asyncio.StreamReader) -> None:
        while chunk := await stream.read(1 << 16):
            self.errors = (self.errors + chunk)[:MAX_KEPT_ERROR_BYTES]

    async def end(self) -> None:
        """Kill it and its children."""
        if self._process.returncode is None:
            signal_session(self._process.pid, signal.SIGKILL)
        self.input.close()
        with contextlib.suppress(TimeoutError):  # a child that left the session may hold the pipe open
            await asyncio.wait_for(self._reading_errors, 1)


def find(names: Sequence[str], guard: Guard, environment: Mapping[str, str]) -> dict[str, str]:
    folders = os.get_exec_path(environment)  # every turn looks, and this first pass is the faster one
    present = [name for name in names if any(os.access(f"{folder}/{name}", os.X_OK) for folder in folders)]
    changeable = changeable_folders(guard)
    return {name: path for name in present if (path := trusted_program(name, environment, changeable))}


async def start(
    sandboxes: Sandboxes,
    session_id: str,
    guard: Guard,
    command: Sequence[str],
    environment: Mapping[str, str],
    variables: Mapping[str, str],
) -> Program:
    launch = CommandLaunch([], command_environment(environment, guard))
    if guard.mode != "full":
        if guard.backend is None:
            raise ToolError(f"there is no sandbox for it. {guard.no_sandbox}")
        launch = await asyncio.to_thread(sandboxes.offline_launch, session_id, guard, launch.environment)
    settings = ["/usr/bin/env", *(f"{name}={value}" for name, value in variables.items())]  # these apply inside
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *launch.prefix,
        *settings,
        *command,
        cwd=guard.scope.cwd,
        env=launch.environment,
        stdin=pipe,
        stdout=pipe,
        stderr=pipe,
        start_new_session=True,
    )
    return Program(process)
