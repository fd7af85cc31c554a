"""Hands a shell command to the keeper, inside its sandbox. Bash calls, jobs and host commands all start here."""

import asyncio
import re
import shlex
import shutil
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from moorage.core.jobs import TERMINAL_SIZE
from moorage.core.state import SessionState
from moorage.core.values import Value
from moorage.keeper.link import KeeperLink
from moorage.keeper.messages import CommandExit, JobOptions, StartRequest
from moorage.processes import COMMAND_VARIABLE
from moorage.tools.command_environment import command_environment
from moorage.tools.guard import Guard
from moorage.tools.job_output import wait_for_output
from moorage.tools.sandbox_setup import changeable_folders, write_if_changed
from moorage.tools.sandboxes import CommandLaunch, Sandboxes, SandboxSpec, prefixed_launch
from moorage.workspace.errors import ToolError
from moorage.workspace.programs import trusted_program, without_folders
from moorage.workspace.repository import git_folders
from moorage.workspace.user_shell import UserShell, user_shell

MAX_ARGUMENT_BYTES = 100_000  # Linux allows 128 KiB in one argument; a longer command is run from a file
SHELL_SECONDS = 5
MOUNT_TRIES = 3
MOUNT_SECONDS = 0.1  # a job's sandbox fails within this time, if it fails at all
NO_LIMIT_SECONDS = 10**9
STARTUP_SCRIPT = "startup.sh"  # among a session's outputs. Its shell commands run it first

# Nobody is there to answer an editor, a pager or a prompt.
_UNATTENDED = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER", "SYSTEMD_PAGER", "GH_PAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "TERM": "dumb",
}
# These keep package tools from prompting, unless the user's environment sets them.
_QUIET = {
    "DEBIAN_FRONTEND": "noninteractive",
    **dict.fromkeys(("PIP_NO_INPUT", "PIP_DISABLE_PIP_VERSION_CHECK", "POETRY_NO_INTERACTION"), "1"),
    "COMPOSER_NO_INTERACTION": "1",
    "COREPACK_ENABLE_DOWNLOAD_PROMPT": "0",
    **dict.fromkeys(("CONDA_ALWAYS_YES", "npm_config_yes"), "true"),
    **dict.fromkeys(("npm_config_fund", "npm_config_update_notifier"), "false"),
}
_OUTER_TERMINAL_VARIABLES = ("COLUMNS", "LINES", "TERMINFO", "TERM_PROGRAM", "TMUX", "TMUX_PANE", "STY")


class CommandIntent(Value, frozen=True):
    """The keeper that may run a command, and the sandbox that was authorised for it. No other keeper starts it."""

    keeper_epoch: str
    is_sandboxed: bool = False
    writable: tuple[str, ...] = ()
    with_network: bool = False
    passed: tuple[str, ...] = ()  # secret variables
    logins: tuple[str, ...] = ()  # settings files that it sees with their logins
    only_reads: bool = False
    folder: str | None = None  # where it starts, if not in the workspace
    has_lost_folder: bool = False  # its folder is gone, so it is not run

    @property
    def is_confined(self) -> bool:
        return self.is_sandboxed and not (self.writable or self.with_network or self.passed or self.logins)


class CommandSpec(Struct, frozen=True, kw_only=True):
    """A command to launch. `name` is the id of its call, job or host command. With no `guard`, it gets every variable.

    `variables` are added to its environment, and `secrets` are masked in its output. With `shown`, it runs outside the
    sandbox and sees nothing that the agent can change, except a copy of each of those files.
    """

    session_id: str
    name: str
    command: str
    intent: CommandIntent
    cwd: str
    output: Path
    environment: Mapping[str, str]
    guard: Guard | None
    secrets: Sequence[str]
    timeout_seconds: float = NO_LIMIT_SECONDS
    variables: Mapping[str, str] = {}
    input: str = ""
    shown: Mapping[str, str] | None = None
    shown_as: str = ""  # what an approval shows, if `command` has text that its author did not write
    with_functions: bool = False  # whether it gets the functions of the user's shell

    @property
    def key(self) -> str:
        return command_key(self.session_id, self.name)


def command_key(session_id: str, name: str) -> str:
    return f"{session_id}-{name}"


def variables_named_in(command: str, variables: Mapping[str, str]) -> dict[str, str]:
    words = set(re.findall(r"\w+", command)) if variables else ()
    return {name: value for name, value in variables.items() if name in words}


class _Shell(Struct, frozen=True):
    """The shell that was found for an environment and its folders, cached `until` a monotonic time."""

    cache_key: object
    program: str
    user: UserShell
    until: float


class Launcher:
    def __init__(self, keeper: KeeperLink, sandboxes: Sandboxes) -> None:
        self._keeper, self._sandboxes = keeper, sandboxes
        self._shell: _Shell | None = None

    async def run(self, spec: CommandSpec, on_output: Callable[[str], None] = lambda _: None) -> CommandExit:
        """Start the command unless the keeper already has it, and wait for its exit. Cancelling leaves it running."""

        async def run(launch: CommandLaunch) -> CommandExit:
            start = await self._start(spec, launch, is_pty=False)
            return await self._keeper.run(spec.key, spec.intent.keeper_epoch, start, on_output)

        ended = await self._in_its_sandbox(spec, run)
        assert ended is not None
        return ended

    async def start_job(self, spec: CommandSpec, *, is_pty: bool, has_input: bool) -> None:
        """Start the command as a job unless the keeper already has it, without waiting for its exit."""
        epoch, backend = spec.intent.keeper_epoch, spec.guard and spec.guard.backend
        claim = backend.claim_terminal if backend and is_pty and spec.intent.is_sandboxed else ()
        terminal = TERMINAL_SIZE if is_pty else None
        options = JobOptions(terminal=terminal, claims_terminal=bool(claim), has_input=has_input)

        async def start(launch: CommandLaunch) -> CommandExit | None:
            launch = CommandLaunch([*launch.prefix, *claim], launch.environment)
            await self._keeper.start_job(spec.key, epoch, await self._start(spec, launch, is_pty=is_pty), options)
            return (await wait_for_output(self._keeper, spec.key, epoch, 0, MOUNT_SECONDS if launch.prefix else 0)).exit

        await self._in_its_sandbox(spec, start)

    async def _shell_for(self, spec: CommandSpec) -> _Shell:
        guard, environment = spec.guard, spec.environment
        folders = guard.scope.folders if guard and guard.mode != "full" else () if guard else (Path(spec.cwd),)
        cache_key = (environment.get("PATH"), environment.get("HOME"), folders, spec.with_functions)

        def find() -> _Shell:
            program = trusted_program("bash", environment, folders) or shutil.which("/bin/bash") or "/bin/sh"
            changeable = changeable_folders(guard) if guard and folders else ()
            user = user_shell(environment, changeable) if spec.with_functions else UserShell()
            return _Shell(cache_key, program, user, time.monotonic() + SHELL_SECONDS)

        known = self._shell
        if known is None or known.cache_key != cache_key or known.until < time.monotonic():
            known = self._shell = await asyncio.to_thread(find)
        return known

    async def _start(self, spec: CommandSpec, launch: CommandLaunch, *, is_pty: bool) -> StartRequest:
        """Build the keeper's request. Most commands need no file, and so avoid the cost of a thread."""
        shell = await self._shell_for(spec)
        if shell.user.is_used_by(spec.command):
            tools, backend = self._sandboxes.tools(spec.session_id), spec.guard and spec.guard.backend
            await asyncio.to_thread(write_if_changed, tools / "functions.sh", shell.user.script)
            seen = backend.tools_seen_at(tools) if backend and spec.intent.is_sandboxed else tools
            spec = replace(spec, command=f". {shlex.quote(str(seen / 'functions.sh'))}; {spec.command}")
        if spec.with_functions and (startup := _startup_script(spec)):
            spec = replace(spec, command=f". {shlex.quote(str(startup))}; {spec.command}")
        describe = partial(_start, spec, launch, shell.program, self._sandboxes.root_tag, is_pty=is_pty)
        needs_files = spec.input or len(spec.command) > MAX_ARGUMENT_BYTES // 4
        return await asyncio.to_thread(describe) if needs_files else describe()

    async def _in_its_sandbox(
        self, spec: CommandSpec, act: Callable[[CommandLaunch], Awaitable[CommandExit | None]]
    ) -> CommandExit | None:
        for tries_left in reversed(range(MOUNT_TRIES)):
            ended = await act(launch := await self._launch(spec))
            if not (tries_left and ended and launch.lost_a_mount(ended)):
                break
            self._sandboxes.forget(spec.session_id)
            self._keeper.release(spec.key)  # the command never started
        return ended

    async def _launch(self, spec: CommandSpec) -> CommandLaunch:
        intent, guard = spec.intent, spec.guard
        outer = (await self._shell_for(spec)).user.with_path(spec.environment)
        if spec.shown is not None:
            assert guard is not None
            return await asyncio.to_thread(self._isolated_launch, guard, outer, spec.shown)
        environment = command_environment(outer, guard, intent.passed) if guard else outer
        if not intent.is_sandboxed:
            return CommandLaunch([], dict(environment))
        assert guard is not None
        sandbox = SandboxSpec(
            guard=guard,
            environment=environment,
            outer=outer,
            granted=list(map(Path, intent.writable)),
            logins=list(map(Path, intent.logins)),
            with_network=intent.with_network,
        )
        try:
            only_reads = intent.only_reads and not _startup_script(spec)  # that script may do anything
            return await self._sandboxes.launch(
                spec.session_id, sandbox, spec.key, spec.shown_as or spec.command, only_reads=only_reads
            )
        except ToolError:
            if spec.key in self._keeper.found_running | self._keeper.found_finished:  # the keeper ignores this
                return CommandLaunch(["/bin/sh", "-c", "echo Not run: its sandbox is gone.; exit 1"], {})
            raise

    def _isolated_launch(self, guard: Guard, environment: Mapping[str, str], shown: Mapping[str, str]) -> CommandLaunch:
        scope, changeable = guard.scope, changeable_folders(guard)
        variables = without_folders(environment, changeable)
        if guard.backend is None:  # an interpreter would import from the folder that it starts in
            return CommandLaunch([] if shown else ["/bin/sh", "-c", 'cd / && exec "$@"', "sh"], variables)
        own = [self._sandboxes.cache(scope.cwd), *filter(None, [scope.temp]), *git_folders(scope.cwd)]
        return prefixed_launch(guard.backend.wrap_isolated([*changeable, *own], shown, scope.cwd), variables)


def _startup_script(spec: CommandSpec) -> Path | None:
    """A sandboxed hook may have written the script, so a command that leaves the sandbox does not run it."""
    leaves_sandbox = spec.guard is None or (spec.guard.backend is not None and not spec.intent.is_confined)
    script = spec.output.with_name(STARTUP_SCRIPT)
    return script if not leaves_sandbox and script.exists() else None


def folders_of(state: SessionState) -> list[Path]:
    return [Path(folder) for folder in (state.cwd, *state.settings.add_dirs)]


def _start(spec: CommandSpec, launch: CommandLaunch, shell: str, root_tag: str, *, is_pty: bool) -> StartRequest:
    argv = [shell, "-c", spec.command]
    if len(spec.command.encode()) > MAX_ARGUMENT_BYTES:
        argv = [shell, str(write_if_changed(spec.output.with_suffix(".sh"), spec.command))]
    if spec.input:
        input_file = write_if_changed(spec.output.with_suffix(".in"), spec.input)
        argv = ["/bin/sh", "-c", 'exec "$@" < "$0"', str(input_file), *argv]
    if is_pty:
        own = {name: value for name, value in launch.environment.items() if name not in _OUTER_TERMINAL_VARIABLES}
        environment = own | {"TERM": "linux"}  # the terminal type that the screen emulator implements
    else:
        environment = _QUIET | launch.environment | _UNATTENDED
    mark = f"{spec.key}/{time.time():.3f}/{root_tag}"
    return StartRequest(
        argv=[*launch.prefix, *argv],
        cwd=spec.cwd,
        env={**environment, **spec.variables, "PWD": spec.cwd, COMMAND_VARIABLE: mark},
        timeout_seconds=spec.timeout_seconds,
        output_path=str(spec.output),
        masks=spec.secrets,
    )
