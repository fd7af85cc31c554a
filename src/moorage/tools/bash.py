"""Shell commands. The keeper runs them, so they go on when the host dies, and the next host collects them."""

import asyncio
import contextlib
import re
import shutil
import signal
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from moorage.core.permissions import Access
from moorage.core.text import duration, one_line
from moorage.core.values import Value
from moorage.keeper.command import HEAD_BYTES, TAIL_BYTES
from moorage.keeper.link import Exit, KeeperLink, KeeperLost
from moorage.tools.base import Call, Plan, Result, Tool
from moorage.workspace.errors import Problem
from moorage.workspace.shell import read_only_commands

DEFAULT_TIMEOUT_MS = 600_000
MAX_TIMEOUT_MS = 24 * 3_600_000
MAX_ARGUMENT_BYTES = 100_000  # Linux allows 128 KiB in one argument; a longer command is run from a file
TITLE_WIDTH = 160

# Nobody is there to answer an editor, a pager or a prompt.
_UNATTENDED = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER", "SYSTEMD_PAGER", "GH_PAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "TERM": "dumb",
}
_COLOURS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class BashArguments(Struct, frozen=True):
    command: Annotated[str, Meta(min_length=1)]
    timeout_ms: Annotated[int, Meta(ge=1, le=MAX_TIMEOUT_MS, description="Default 600000")] = DEFAULT_TIMEOUT_MS


class Handoff(Value, frozen=True):
    """The keeper that was to run the command. Under any other, it is never started."""

    keeper_epoch: str


def command_key(session_id: str, call_id: str) -> str:
    return f"{session_id}-{call_id}"


class Bash(Tool[BashArguments, Handoff]):
    name = "Bash"
    description = (
        "Run a bash command in the workspace, and get its output and exit status. Each call is a new shell "
        "with no input. For files, prefer Read, Edit, Glob and Grep."
    )

    def __init__(self, keeper: KeeperLink) -> None:
        self._keeper = keeper

    async def prepare(self, arguments: BashArguments, call: Call) -> Plan[Handoff]:
        command = arguments.command
        if "\0" in command:
            raise Problem("a command cannot hold a NUL character")
        access = Access("command") if call.is_unrestricted else await asyncio.to_thread(_access, command, call)
        intent = Handoff(await self._keeper.epoch())
        return Plan(title=one_line(command, TITLE_WIDTH), intent=intent, access=access, detail=command)

    async def run(self, arguments: BashArguments, intent: Handoff, call: Call) -> Result:
        seconds = arguments.timeout_ms / 1000
        try:
            ended = await self._keeper.run(
                command_key(call.session_id, call.id),
                intent.keeper_epoch,
                argv=await asyncio.to_thread(_argv, arguments.command, call),
                cwd=str(call.scope.cwd),
                env={**call.environment, **_UNATTENDED, "PWD": str(call.scope.cwd)},
                timeout_seconds=seconds,
                output=_output_file(call),
                on_output=call.show_output,
            )
        except KeeperLost:
            return await asyncio.to_thread(_unknown, _output_file(call))
        return _report(ended, _output_file(call), f" of {duration(seconds)}")

    async def stop(self, intent: Handoff, call: Call) -> Result:
        try:
            ended = await self._keeper.stop(command_key(call.session_id, call.id), intent.keeper_epoch)
        except KeeperLost:
            return await asyncio.to_thread(_unknown, _output_file(call))
        return _report(ended, _output_file(call), "")

    def release(self, call: Call) -> None:
        self._keeper.release(command_key(call.session_id, call.id))


def _access(command: str, call: Call) -> Access:
    commands = read_only_commands(command)
    return Access("command") if commands is None else Access("read", call.scope.beyond_for_commands(commands))


def _output_file(call: Call) -> Path:
    return call.scope.outputs / f"{call.id}.log"


def _argv(command: str, call: Call) -> list[str]:
    shell = shutil.which("bash", path=call.environment.get("PATH")) or shutil.which("/bin/bash") or "/bin/sh"
    if len(source := command.encode()) <= MAX_ARGUMENT_BYTES:
        return [shell, "-c", command]
    script = _output_file(call).with_suffix(".sh")
    script.parent.mkdir(mode=0o700, exist_ok=True)
    if not script.exists() or script.read_bytes() != source:  # a shell may be reading it already
        script.write_bytes(source)
    return [shell, str(script)]


def _report(ended: Exit, file: Path, limit: str) -> Result:
    if ended.ended_by == "error":
        raise Problem(f"it could not be started: {ended.head}")
    if ended.status is None:
        return Result("Not run: the turn ended first.", "cancelled")
    output = _output(ended, file)
    if ended.ended_by == "timeout":
        return Result(f"{output}[Timed out: it was ended at its limit{limit}. Raise timeout_ms if needed.]", "error")
    if ended.ended_by == "stop":
        return Result(f"{output}[Stopped before it finished.]", "cancelled")
    if ended.status < 0:
        return Result(f"{output}[Killed by signal {-ended.status} ({signal.strsignal(-ended.status)}).]", "error")
    if ended.status:
        return Result(f"{output}[Exit status {ended.status}.]", "error")
    return Result(output or "[No output. Exit status 0.]")


def _output(ended: Exit, file: Path) -> str:
    text = ended.head
    if ended.omitted:
        is_whole = ended.saved >= ended.omitted + HEAD_BYTES + TAIL_BYTES
        kept = "The whole output is" if is_whole else f"The first {ended.saved:,} bytes are"
        where = f" {kept} in {file}: use Read with an offset, or Grep." if ended.saved else ""
        text += f"\n[… {ended.omitted:,} bytes left out.{where} …]\n{ended.tail}"
    text = _COLOURS.sub("", text).replace("\0", "\ufffd")
    return text if not text or text.endswith("\n") else f"{text}\n"


def _unknown(file: Path) -> Result:
    so_far = Exit()
    with contextlib.suppress(OSError):
        data = file.read_bytes()
        omitted = max(0, len(data) - HEAD_BYTES - TAIL_BYTES)
        head, tail = (data[:HEAD_BYTES], data[-TAIL_BYTES:]) if omitted else (data, b"")
        head_text, tail_text = head.decode(errors="replace"), tail.decode(errors="replace")
        so_far = Exit(head=head_text, tail=tail_text, omitted=omitted, saved=len(data))
    return Result(
        f"{_output(so_far, file)}[The outcome is unknown: the process that kept this command died, or the machine "
        "restarted. The command may have run in part, in full or not at all, and it was not run again. "
        "Any output above is what it had printed. Check its effects before you repeat it.]",
        "unknown",
    )
