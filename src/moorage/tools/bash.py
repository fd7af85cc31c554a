"""The Bash tool. The keeper runs its commands, so they survive the host, and the next host collects their results."""

import asyncio
import contextlib
import re
import signal
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.core.events import ShellMoved
from moorage.core.jobs import Job, JobChanged
from moorage.core.permissions import Access
from moorage.core.screen import last_frames, plain_text
from moorage.core.state import SessionState
from moorage.core.text import MASK, duration, mask, one_line
from moorage.keeper.command import HEAD_BYTES, TAIL_BYTES
from moorage.keeper.link import KeeperLink, KeeperLostError
from moorage.keeper.messages import CommandExit
from moorage.tools import blocked, launcher
from moorage.tools.base import TITLE_WIDTH, CallContext, Plan, Result, Tool
from moorage.tools.command_access import NETWORK, UNSANDBOXED, access_of, granted_paths, granted_variables, hooks_needed
from moorage.tools.command_environment import withheld, withheld_among
from moorage.tools.guard import Guard
from moorage.tools.job_output import unread_output, wait_for_output
from moorage.tools.launcher import CommandIntent, CommandSpec, Launcher, command_key
from moorage.tools.masked_files import has_seen_masks
from moorage.tools.package_logins import with_logins
from moorage.tools.sandboxes import Sandboxes
from moorage.tools.shell_folder import as_judged, as_run, last_folder, moved, start_folder, without_report
from moorage.view.calls import CallStyle
from moorage.workspace.effects import effects_of
from moorage.workspace.errors import ToolError
from moorage.workspace.shell import read_only_commands

DEFAULT_TIMEOUT_MS = 600_000
MAX_TIMEOUT_MS = 24 * 3_600_000
MAX_RUNNING_JOBS = 32


class BashArguments(Struct, frozen=True):
    command: Annotated[str, Meta(min_length=1)]
    timeout_ms: (
        Annotated[int, Meta(ge=1, le=MAX_TIMEOUT_MS, description="Default 600000; none in the background")] | None
    ) = None
    workdir: Annotated[str, Meta(description="For this call only")] = ""
    run_in_background: Annotated[bool, Meta(description="Return at once. You are told when it exits")] = False
    pty: Annotated[bool, Meta(description="Give it a terminal, to type into")] = False
    needs: Annotated[
        tuple[str, ...],
        Meta(
            max_length=20,
            description='Only if the sandbox blocks it: folders to write, "$SECRET", "network" or "unsandboxed"',
        ),
    ] = ()
    reason: Annotated[str, Meta(description="Why it needs those")] = ""

    @property
    def is_job(self) -> bool:
        return self.run_in_background or self.pty


class Bash(Tool[BashArguments, CommandIntent]):
    name = "Bash"
    style = CallStyle(kind="execute", is_shell=True)
    recovers_exactly = True
    description = (
        "Run a bash command. Each call is a new shell, in the folder where the last one ended. "
        "For files, prefer Read, Edit, Glob and Grep."
    )

    def __init__(self, keeper: KeeperLink, sandboxes: Sandboxes) -> None:
        self._keeper, self._sandboxes = keeper, sandboxes
        self._launcher = Launcher(keeper, sandboxes)

    async def prepare(self, arguments: BashArguments, call: CallContext) -> Plan[CommandIntent]:
        command, guard = arguments.command, call.guard
        if guard.backend and (hooks := await hooks_needed(command, guard)):
            reason = arguments.reason or "It adds git hooks."
            arguments = replace(arguments, needs=(*arguments.needs, *hooks), reason=reason)
        needs = arguments.needs
        if "\0" in command:
            raise ToolError("a command cannot hold a NUL character")
        if MASK in command and has_seen_masks(call.state.history) and read_only_commands(command) is None:
            raise ToolError(
                f"it holds `{MASK}`, which only stands for a hidden value. Take that from its variable or file"
            )
        if arguments.is_job:
            require_job_slot(call.state)
        intent, access = CommandIntent(await self._keeper.epoch()), Access("command")
        folder: Path | None = call.scope.cwd
        if arguments.workdir or call.state.shell_folder:
            folder = await asyncio.to_thread(start_folder, arguments.workdir, call)
        if folder is None:
            return Plan(title=one_line(command, TITLE_WIDTH), intent=replace(intent, has_lost_folder=True))
        judged = as_judged(command, folder, call)
        if guard.mode != "full" or guard.rules.has_restrictions:
            access = await asyncio.to_thread(_access, arguments, judged, folder, guard)
        if guard.backend and UNSANDBOXED not in needs:
            paths = await asyncio.to_thread(granted_paths, needs, guard) if needs else ([], [])
            folders, logins = (tuple(map(str, each)) for each in paths)
            intent = replace(intent, is_sandboxed=True, writable=folders, with_network=NETWORK in needs, logins=logins)
            # Git runs whatever a repository's config names, and a command may have made that repository.
            # A reader sees the workspace read-only, which would change what `find -writable` finds.
            intent = replace(intent, only_reads=access.kind == "read" and not re.search("git|-writable", command))
        intent = replace(intent, passed=granted_variables(needs), folder=None if judged == command else str(folder))
        fingerprint = "" if guard.mode == "full" else f"{intent.is_sandboxed} {(*intent.writable, *intent.logins)}"
        fingerprint += f" {intent.folder}" if intent.folder else ""
        title = one_line(judged.replace("\n", "; ", judged != command), TITLE_WIDTH)
        is_read = access.kind == "read"
        effects = None if is_read else await asyncio.to_thread(effects_of, command, call.scope, folder)
        return Plan(
            title=title,
            intent=intent,
            access=access,
            detail=judged,
            fingerprint=fingerprint,
            effects=effects,
            starts_job=arguments.is_job,
        )

    async def run(self, arguments: BashArguments, intent: CommandIntent, call: CallContext) -> Result:
        if intent.has_lost_folder:
            text = "Not run: the shell's folder is gone or out of bounds. The next command starts in the workspace."
            return Result(text, "error", events=[ShellMoved(folder=None)])
        if intent.is_sandboxed and not call.is_resumed:
            intent = await with_logins(arguments.command, intent, call)
        spec = _command_spec(arguments, intent, call)
        try:
            result = await (self._start_job(spec, arguments, call) if arguments.is_job else self._run(spec, call))
        except KeeperLostError:
            result = await asyncio.to_thread(_unknown_outcome, spec.output)
        if result.status == "error" and "apply_patch: command not found" in result.text:
            result = replace(result, text=f"{result.text}\n[apply_patch works only as a call of its own.]")
        mentioned = f"{arguments.command}\n{result.text if result.status == 'error' else ''}"
        if names := withheld_among(mentioned, withheld(call.environment, call.guard, intent.passed)):
            how = f'To ask the user for it, run it again with `needs`: ["${names[0]}"]'
            result = result.with_note(f"[Commands do not get {', '.join(names)}. {how}.]")
        is_running = any(isinstance(event, JobChanged) for event in result.events)
        return await self._with_sandbox_note(result, spec, call) if intent.is_sandboxed and not is_running else result

    async def _with_sandbox_note(self, result: Result, spec: CommandSpec, call: CallContext) -> Result:
        opens_hooks = any(Path(path).name == "hooks" and ".git" in path for path in spec.intent.writable)
        texts = await self._sandboxes.finish(call.session_id, spec.key, call.scope.folders, opens_hooks=opens_hooks)
        has_failed = result.status == "error"
        in_output = blocked.blocked_in(spec.shown_as, result.text, call.scope, has_failed=has_failed)
        shown = [mask(text, call.secrets) for text in in_output]  # the user was already warned of the other reports
        texts = [*(mask(text, call.secrets) for text in texts), *shown]
        note = blocked.note(texts, result.text, call.guard.mode, has_failed=has_failed)
        return result.with_note(note, *blocked.warnings(call.state, shown))

    async def _run(self, spec: CommandSpec, call: CallContext) -> Result:
        ended = await self._launcher.run(spec, lambda text: call.show_output(without_report(text)))
        result = _result_of(ended, spec.output, f" of {duration(spec.timeout_seconds)}")
        last = last_folder(ended.head + ended.tail)
        if last is not None and (move := await asyncio.to_thread(moved, last, spec.intent, call)):
            result = result.with_note(*move)
        return replace(result, ended_at=ended.ended_at)

    async def _start_job(self, spec: CommandSpec, arguments: BashArguments, call: CallContext) -> Result:
        """Start a background command. It becomes a job once this result is committed. Until then a stop ends it."""
        epoch = spec.intent.keeper_epoch
        await self._launcher.start_job(spec, is_pty=arguments.pty, has_input=True)
        recent = await wait_for_output(self._keeper, spec.key, epoch, 0, None if arguments.pty else 0)
        screen = await unread_output(recent, 0) if arguments.pty else ""
        if recent.exit and (recent.exit.status is None or not arguments.run_in_background):
            ended = replace(recent.exit, head=screen or recent.exit.head, omitted=0)
            return _result_of(ended, spec.output, f" of {duration(spec.timeout_seconds)}")
        job = Job(
            id=call.id,
            command=mask(arguments.command, spec.secrets),
            keeper_epoch=epoch,
            is_pty=arguments.pty,
            mode=call.guard.mode,
            sender=call.state.allowance.limits.sender,
            is_confined=spec.intent.is_confined,
            read_offset=recent.end if arguments.pty else 0,
        )
        where = "Type with WriteStdin" if arguments.pty else f"Its output goes to {spec.output}"
        text = f"{screen}\n[Running in the background, with ref {job.id}. {where}. You will be told when it exits.]"
        return Result(text.lstrip("\n"), events=[JobChanged(job=job)])

    async def stop(self, intent: CommandIntent, call: CallContext) -> Result:
        try:
            ended = await self._keeper.stop(command_key(call.session_id, call.id), intent.keeper_epoch)
        except KeeperLostError:
            return await asyncio.to_thread(_unknown_outcome, _output_file(call))
        if intent.is_sandboxed:
            await self._sandboxes.finish(call.session_id, command_key(call.session_id, call.id), call.scope.folders)
        return replace(_result_of(ended, _output_file(call), ""), ended_at=ended.ended_at)

    def release(self, call: CallContext) -> None:
        if call.id not in call.state.jobs:
            self._keeper.release(command_key(call.session_id, call.id))


def require_job_slot(state: SessionState) -> None:
    if sum(job.is_running for job in state.jobs.values()) >= MAX_RUNNING_JOBS:
        raise MoorageError("too_many_jobs", f"The session has {MAX_RUNNING_JOBS} jobs running. Stop one first.")


def _access(arguments: BashArguments, judged: str, folder: Path, guard: Guard) -> Access:
    """Return the command's access. File rules are also checked against its words as paths from its start folder."""
    access = access_of(judged, arguments.needs, arguments.reason, guard)
    if folder == guard.scope.cwd or not guard.rules.has_restrictions:
        return access
    there = replace(guard, scope=replace(guard.scope, cwd=folder))
    return replace(access, touches=(*access.touches, *access_of(arguments.command, (), "", there).touches))


def _command_spec(arguments: BashArguments, intent: CommandIntent, call: CallContext) -> CommandSpec:
    default = launcher.NO_LIMIT_SECONDS if arguments.is_job else DEFAULT_TIMEOUT_MS / 1000
    return CommandSpec(
        session_id=call.session_id,
        name=call.id,
        command=as_run(arguments.command, intent, keeps_folder=not (arguments.is_job or arguments.workdir)),
        intent=intent,
        cwd=str(call.scope.cwd),
        output=_output_file(call),
        environment=call.environment,
        guard=call.guard,
        secrets=call.secrets,
        timeout_seconds=arguments.timeout_ms / 1000 if arguments.timeout_ms else default,
        variables=launcher.variables_named_in(arguments.command, call.variables),
        shown_as=arguments.command,
        with_functions=True,
    )


def _output_file(call: CallContext) -> Path:
    return call.scope.outputs / f"{call.id}.log"


def _result_of(ended: CommandExit, file: Path, limit: str) -> Result:
    if ended.ended_by == "error":
        raise ToolError(f"it could not be started: {ended.head}")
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


def _output(ended: CommandExit, file: Path) -> str:
    text = ended.head
    if ended.omitted:
        last_line = text.rpartition("\n")[2]
        if last_line.count("\r") > 1:  # a progress bar, whose final state comes later
            text = text.removesuffix(last_line)
        is_whole = ended.saved >= ended.omitted + HEAD_BYTES + TAIL_BYTES
        kept = "The whole output is" if is_whole else f"The first {ended.saved:,} bytes are"
        where = f" {kept} in {file}: use Read with an offset, or Grep." if ended.saved else ""
        text += f"\n[… {ended.omitted:,} bytes left out.{where} …]\n{ended.tail}"
    text = last_frames(plain_text(text))
    return text if not text or text.endswith("\n") else f"{text}\n"


def _unknown_outcome(file: Path) -> Result:
    so_far = CommandExit()
    with contextlib.suppress(OSError):
        data = file.read_bytes()
        omitted = max(0, len(data) - HEAD_BYTES - TAIL_BYTES)
        head, tail = (data[:HEAD_BYTES], data[-TAIL_BYTES:]) if omitted else (data, b"")
        head_text, tail_text = head.decode(errors="replace"), tail.decode(errors="replace")
        so_far = CommandExit(head=head_text, tail=tail_text, omitted=omitted, saved=len(data))
    return Result(
        f"{_output(so_far, file)}[The outcome is unknown: the process that kept this command died, or the machine "
        "restarted. The command may have run in part, in full or not at all, and it was not run again. "
        "Any output above is what it had printed. Check its effects before you repeat it.]",
        "unknown",
    )
