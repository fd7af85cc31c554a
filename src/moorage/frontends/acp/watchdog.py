"""Stops the work of an editor's prompt, even if `moorage acp` is killed outright, as it is when an editor quits.

For that, a shell waits at the far end of a pipe. The last line in the pipe always names the prompts that are open,
and when the pipe closes on a line that names any, the shell runs this module.
"""

import asyncio
import contextlib
import os
import subprocess
import sys

from moorage import protocol as p
from moorage.client import Client, MoorageError

_WAIT = 'turns=$(command -p tail -n 1); [ -z "$turns" ] || exec "$@" $turns'


async def stop_work(client: Client, session_id: str, turn_id: str | None) -> None:
    """Stops the turn or, if that has ended, the work that continues it."""
    stopping = await client.call(p.TurnStop(session_id=session_id, turn_id=turn_id))
    if stopping.turn_id is None and not stopping.withdrawn:
        status = (await client.call(p.ViewQuery(session_id=session_id, limit=0))).status
        if status and status.has_more_turns:
            await client.call(p.TurnStop(session_id=session_id))


class Watchdog:
    def __init__(self) -> None:
        self._open: dict[str, str] = {}
        self._shell: subprocess.Popen[bytes] | None = None

    def hold(self, session_id: str, turn_id: str | None) -> None:
        self._open[session_id] = turn_id or ""
        self._write_open_prompts()

    def release(self, session_id: str) -> None:
        self._open.pop(session_id, None)
        self._write_open_prompts()

    def _write_open_prompts(self) -> None:
        with contextlib.suppress(OSError):  # the turn matters more than its watchdog
            self._shell = self._shell or subprocess.Popen(
                ["/bin/sh", "-fc", _WAIT, "moorage-watchdog", sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
            assert self._shell.stdin is not None
            line = " ".join(f"{session_id}/{turn_id}" for session_id, turn_id in self._open.items())
            os.write(self._shell.stdin.fileno(), f"{line}\n".encode())


async def _stop_all(names: list[str]) -> None:
    async with Client(surface="acp") as client:
        for session_id, _, turn_id in (name.partition("/") for name in names):
            with contextlib.suppress(MoorageError):
                await stop_work(client, session_id, turn_id or None)


if __name__ == "__main__":
    asyncio.run(_stop_all(sys.argv[1:]))
