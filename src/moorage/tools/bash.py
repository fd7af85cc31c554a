"""Shell commands. The keeper runs them, so they go on when the host dies, and the next host collects them."""

import asyncio
import contextlib
import os
import re
import shutil
import signal
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from moorage.core.permissions import Access
from moorage.core.rules import Subject
from moorage.core.text import duration, one_line
from moorage.core.values import Value
from moorage.keeper.command import HEAD_BYTES, TAIL_BYTES
from moorage.keeper.link import Exit, KeeperLink, KeeperLost
from moorage.tools.base import Call, Plan, Result, Tool
from moorage.tools.command_access import NETWORK, UNSANDBOXED, command_access, granted_paths
from moorage.tools.sandboxing import Launch, Sandboxes
from moorage.workspace.errors import Problem

DEFAULT_TIMEOUT_MS = 600_000
MAX_TIMEOUT_MS = 24 * 3_600_000
MAX_ARGUMENT_BYTES = 100_000  # Linux allows 128 KiB in one argument; a longer command is run from a file
TITLE_WIDTH = 160
ASK_POLL_SECONDS = 0.15
MOUNT_TRIES = 3

# Nobody is there to answer an editor, a pager or a prompt.
UNATTENDED = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER", "SYSTEMD_PAGER", "GH_PAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "TERM": "dumb",
}
_BLOCKED = re.compile(
    r"(?i)read-only file system|device or resource busy|network is unreachable|could not resolve|name resolution"
    r"|operation not permitted|sandbox does not allow|connection refused|couldn.t connect"
    r"|\b(erofs|eai_again|econnrefused)\b"
)
_HINT = (
    "[The sandbox may have blocked this. It lets a command write only to the workspace and its own /tmp, keeps git's "
    "config and hooks read-only, hides credentials, and passes only HTTP(S) to approved hosts. If more is really "
    "needed, run it again with `needs` and a `reason`, and the user will be asked.]"
)
_READ_ONLY_HINT = "[The session is in read-only mode, so commands cannot write or use the network.]"
_COLOURS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class BashArguments(Struct, frozen=True):
    command: Annotated[str, Meta(min_length=1)]
    timeout_ms: Annotated[int, Meta(ge=1, le=MAX_TIMEOUT_MS, description="Default 600000")] = DEFAULT_TIMEOUT_MS
    needs: Annotated[
        tuple[str, ...],
        Meta(max_length=20, description='Only if the sandbox blocks it: folders to write, "network" or "unsandboxed"'),
    ] = ()
    reason: Annotated[str, Meta(description="Why it needs those")] = ""


class Handoff(Value, frozen=True):
    """The keeper that was to run the command. Under any other, it is never started.

    The rest is the sandbox that it was authorised for.
    """

    keeper_epoch: str
    is_sandboxed: bool = False
    writable: tuple[str, ...] = ()
    with_network: bool = False


def command_key(session_id: str, call_id: str) -> str:
    return f"{session_id}-{call_id}"


class Bash(Tool[BashArguments, Handoff]):
    name = "Bash"
    description = (
        "Run a bash command in the workspace, and get its output and exit status. Each call is a new shell "
        "with no input. For files, prefer Read, Edit, Glob and Grep."
    )

    def __init__(self, keeper: KeeperLink, sandboxes: Sandboxes) -> None:
        self._keeper, self._sandboxes = keeper, sandboxes

    async def prepare(self, arguments: BashArguments, call: Call) -> Plan[Handoff]:
        command, needs, guard = arguments.command, arguments.needs, call.guard
        if "\0" in command:
            raise Problem("a command cannot hold a NUL character")
        intent, access = Handoff(await self._keeper.epoch()), Access("command")
        if guard.mode != "full" or guard.rules.deny:
            access = await asyncio.to_thread(command_access, command, needs, arguments.reason, guard)
        if guard.backend and UNSANDBOXED not in needs:
            paths = await asyncio.to_thread(granted_paths, needs, guard) if needs else []
            intent = Handoff(intent.keeper_epoch, True, tuple(map(str, paths)), NETWORK in needs)
        fingerprint = "" if guard.mode == "full" else f"{intent.is_sandboxed} {intent.writable}"
        title = one_line(command, TITLE_WIDTH)
        return Plan(title=title, intent=intent, access=access, detail=command, fingerprint=fingerprint)

    async def run(self, arguments: BashArguments, intent: Handoff, call: Call) -> Result:
        if not intent.is_sandboxed:
            return await self._run(arguments, intent, call, Launch([], dict(call.environment)))
        refused: list[str] = []
        for tries_left in reversed(range(MOUNT_TRIES)):
            launch = await self._launch(intent, call)
            asking = asyncio.create_task(self._ask_for_hosts(call, refused))
            try:
                result = await self._run(arguments, intent, call, launch)
            finally:
                asking.cancel()
                await asyncio.wait([asking])
            if not (tries_left and launch.lost_a_mount(result.text)):
                break
            self._sandboxes.forget(call.session_id)
            self.release(call)  # it never began
        if refused:
            self._sandboxes.forget(call.session_id)  # a refusal lasts for the turn, and the policy must not outlast it
        if await asyncio.to_thread(_remove, launch.redirection):
            return Result(f"{result.text}\n[Refused: .git/commondir would redirect git, so it was removed.]", "error")
        has_failed = result.status == "error" or ": Read-only file system" in result.text
        is_blocked = refused or (has_failed and _BLOCKED.search(result.text))
        hint = _READ_ONLY_HINT if call.guard.mode == "read-only" else _HINT
        return Result(f"{result.text.rstrip()}\n{hint}", result.status) if is_blocked else result

    async def _launch(self, intent: Handoff, call: Call) -> Launch:
        granted = list(map(Path, intent.writable))
        try:
            return await self._sandboxes.launch(
                call.session_id, call.guard, call.environment, granted, with_network=intent.with_network
            )
        except Problem:
            if call.is_resumed:  # the keeper may be running it already. If not, it must not start without its sandbox
                return Launch(["/bin/sh", "-c", "echo Not run: its sandbox is gone.; exit 1"], {})
            raise

    async def _ask_for_hosts(self, call: Call, refused: list[str]) -> None:
        """While the command runs, each new host that it reaches for is put to the user."""
        settled: set[str] = set()
        while True:
            await asyncio.sleep(ASK_POLL_SECONDS)
            for host in set(await asyncio.to_thread(self._sandboxes.asks, call.session_id)) - settled:
                settled.add(host)
                if not await call.ask_midway(Subject("Network", host), f"The running command wants to reach {host}."):
                    refused.append(host)
                policy = (call.session_id, await call.current_guard(), call.environment, refused)
                await asyncio.to_thread(self._sandboxes.set_policy, *policy)

    async def _run(self, arguments: BashArguments, intent: Handoff, call: Call, launch: Launch) -> Result:
        seconds = arguments.timeout_ms / 1000
        try:
            ended = await self._keeper.run(
                command_key(call.session_id, call.id),
                intent.keeper_epoch,
                argv=[*launch.prefix, *await asyncio.to_thread(_argv, arguments.command, call)],
                cwd=str(call.scope.cwd),
                env={**launch.environment, **UNATTENDED, "PWD": str(call.scope.cwd)},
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


def _remove(file: Path | None) -> bool:
    if file is None or not os.path.lexists(file):
        return False
    with contextlib.suppress(OSError):
        file.unlink()
    return True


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
