"""Handing a shell command to the keeper, in its sandbox. Bash calls, jobs and errands all start here."""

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
from moorage.tools.sandboxes import Launch, Sandboxes, SandboxSpec, prefixed_launch
from moorage.workspace.errors import ToolError
from moorage.workspace.programs import trusted_program, without_folders
from moorage.workspace.repository import git_folders
from moorage.workspace.user_shell import UserShell, user_shell

MAX_ARGUMENT_BYTES = 100_000  # Linux allows 128 KiB in one argument; a longer command is run from a file
SHELL_SECONDS = 5
MOUNT_TRIES = 3
MOUNT_SECONDS = 0.1  # within which a job's sandbox fails, if it does
NO_LIMIT_SECONDS = 10**9

# Nobody is there to answer an editor, a pager or a prompt.
_UNATTENDED = {
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER", "SYSTEMD_PAGER", "GH_PAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "TERM": "dumb",
}
# Package tools, unless the user's environment says otherwise.
_QUIET = {
    "DEBIAN_FRONTEND": "noninteractive",
    **dict.fromkeys(("PIP_NO_INPUT", "PIP_DISABLE_PIP_VERSION_CHECK", "POETRY_NO_INTERACTION"), "1"),
    "COMPOSER_NO_INTERACTION": "1",
    "COREPACK_ENABLE_DOWNLOAD_PROMPT": "0",
    **dict.fromkeys(("CONDA_ALWAYS_YES", "npm_config_yes"), "true"),
    **dict.fromkeys(("npm_config_fund", "npm_config_update_notifier"), "false"),
}
_OF_ANOTHER_TERMINAL = ("COLUMNS", "LINES", "TERMINFO", "TERM_PROGRAM", "TMUX", "TMUX_PANE", "STY")


class CommandIntent(Value, frozen=True):
    """The keeper that was to run the command. Under any other, it is never started.

    The rest is the sandbox that it was authorised for.
    """

    keeper_epoch: str
    is_sandboxed: bool = False
    writable: tuple[str, ...] = ()
    with_network: bool = False
    passed: tuple[str, ...] = ()  # secret variables
    logins: tuple[str, ...] = ()  # settings files that it sees with their logins
    only_reads: bool = False
    folder: str | None = None  # where it starts, if not in the workspace
    has_lost_folder: bool = False  # so it is not run

    @property
    def is_confined(self) -> bool:
        return self.is_sandboxed and not (self.writable or self.with_network or self.passed or self.logins)


class CommandSpec(Struct, frozen=True, kw_only=True):
    """`name` is the id of its call, job or errand. With no `guard`, it gets the whole environment.

    `variables` are added to its environment, and `secrets` taken out of its output. With `shown`, it runs outside the
    sandbox, and sees nothing that the agent can change but these files, each as its copy.
    """

    session_id: str
    name: str
    command: str
    handoff: CommandIntent
    cwd: str
    output: Path
    environment: Mapping[str, str]
    guard: Guard | None
    secrets: Sequence[str]
    timeout_seconds: float = NO_LIMIT_SECONDS
    variables: Mapping[str, str] = {}
    input: str = ""
    shown: Mapping[str, str] | None = None
    shown_as: str = ""  # in an approval, if the command has more than its author wrote
    with_functions: bool = False  # those of the user's shell

    @property
    def key(self) -> str:
        return command_key(self.session_id, self.name)


def command_key(session_id: str, name: str) -> str:
    return f"{session_id}-{name}"


def variables_named_in(command: str, variables: Mapping[str, str]) -> dict[str, str]:
    words = set(re.findall(r"\w+", command)) if variables else ()
    return {name: value for name, value in variables.items() if name in words}


class _Shell(Struct, frozen=True):
    """What was found for a session's environment and folders, and until when that is believed."""

    found_for: object
    program: str
    user: UserShell
    until: float


class Launcher:
    def __init__(self, keeper: KeeperLink, sandboxes: Sandboxes) -> None:
        self._keeper, self._sandboxes = keeper, sandboxes
        self._shell: _Shell | None = None

    async def run(self, order: CommandSpec, on_output: Callable[[str], None] = lambda _: None) -> CommandExit:
        """Starts it unless the keeper has it already, and waits. Cancelling leaves it running."""

        async def run(launch: Launch) -> CommandExit:
            start = await self._start(order, launch, is_pty=False)
            return await self._keeper.run(order.key, order.handoff.keeper_epoch, start, on_output)

        ended = await self._in_its_sandbox(order, run)
        assert ended is not None
        return ended

    async def start_job(self, order: CommandSpec, *, is_pty: bool, has_input: bool) -> None:
        """The same, without the wait."""
        epoch, backend = order.handoff.keeper_epoch, order.guard and order.guard.backend
        claim = backend.claim_terminal if backend and is_pty and order.handoff.is_sandboxed else ()
        options = JobOptions(
            terminal=TERMINAL_SIZE if is_pty else None, claims_terminal=bool(claim), has_input=has_input
        )

        async def start(launch: Launch) -> CommandExit | None:
            launch = Launch([*launch.prefix, *claim], launch.environment)
            await self._keeper.start_job(order.key, epoch, await self._start(order, launch, is_pty=is_pty), options)
            return (
                await wait_for_output(self._keeper, order.key, epoch, 0, MOUNT_SECONDS if launch.prefix else 0)
            ).exit

        await self._in_its_sandbox(order, start)

    async def _shell_for(self, order: CommandSpec) -> _Shell:
        guard, environment = order.guard, order.environment
        folders = guard.scope.folders if guard and guard.mode != "full" else () if guard else (Path(order.cwd),)
        found_for = (environment.get("PATH"), environment.get("HOME"), folders, order.with_functions)

        def find() -> _Shell:
            program = trusted_program("bash", environment, folders) or shutil.which("/bin/bash") or "/bin/sh"
            changeable = changeable_folders(guard) if guard and folders else ()
            user = user_shell(environment, changeable) if order.with_functions else UserShell()
            return _Shell(found_for, program, user, time.monotonic() + SHELL_SECONDS)

        known = self._shell
        if known is None or known.found_for != found_for or known.until < time.monotonic():
            known = self._shell = await asyncio.to_thread(find)
        return known

    async def _start(self, order: CommandSpec, launch: Launch, *, is_pty: bool) -> StartRequest:
        """The usual command needs nothing of the disk, and so no thread."""
        shell = await self._shell_for(order)
        if shell.user.is_used_by(order.command):
            tools, backend = self._sandboxes.tools(order.session_id), order.guard and order.guard.backend
            await asyncio.to_thread(tools.mkdir, parents=True, exist_ok=True)
            await asyncio.to_thread(write_if_changed, tools / "functions.sh", shell.user.script)
            seen = backend.tools_seen_at(tools) if backend and order.handoff.is_sandboxed else tools
            order = replace(order, command=f". {shlex.quote(str(seen / 'functions.sh'))}; {order.command}")
        describe = partial(_start, order, launch, shell.program, self._sandboxes.root_tag, is_pty=is_pty)
        needs_files = order.input or len(order.command) > MAX_ARGUMENT_BYTES // 4
        return await asyncio.to_thread(describe) if needs_files else describe()

    async def _in_its_sandbox(
        self, order: CommandSpec, act: Callable[[Launch], Awaitable[CommandExit | None]]
    ) -> CommandExit | None:
        for tries_left in reversed(range(MOUNT_TRIES)):
            ended = await act(launch := await self._launch(order))
            if not (tries_left and ended and launch.lost_a_mount(ended)):
                break
            self._sandboxes.forget(order.session_id)
            self._keeper.release(order.key)  # it never began
        return ended

    async def _launch(self, order: CommandSpec) -> Launch:
        handoff, guard = order.handoff, order.guard
        outer = (await self._shell_for(order)).user.with_path(order.environment)
        if order.shown is not None:
            assert guard is not None
            return await asyncio.to_thread(self._apart, guard, outer, order.shown)
        environment = command_environment(outer, guard, handoff.passed) if guard else outer
        if not handoff.is_sandboxed:
            return Launch([], dict(environment))
        assert guard is not None
        wish = SandboxSpec(
            guard=guard,
            environment=environment,
            outer=outer,
            granted=list(map(Path, handoff.writable)),
            logins=list(map(Path, handoff.logins)),
            with_network=handoff.with_network,
        )
        try:
            return await self._sandboxes.launch(
                order.session_id, wish, order.key, order.shown_as or order.command, only_reads=handoff.only_reads
            )
        except ToolError:
            if order.key in self._keeper.found_running | self._keeper.found_finished:  # so this is never run
                return Launch(["/bin/sh", "-c", "echo Not run: its sandbox is gone.; exit 1"], {})
            raise

    def _apart(self, guard: Guard, environment: Mapping[str, str], shown: Mapping[str, str]) -> Launch:
        scope, changeable = guard.scope, changeable_folders(guard)
        variables = without_folders(environment, changeable)
        if guard.backend is None:  # an interpreter would import from the folder that it starts in
            return Launch([] if shown else ["/bin/sh", "-c", 'cd / && exec "$@"', "sh"], variables)
        own = [self._sandboxes.cache(scope.cwd), *filter(None, [scope.temp]), *git_folders(scope.cwd)]
        return prefixed_launch(guard.backend.apart([*changeable, *own], shown, scope.cwd), variables)


def folders_of(state: SessionState) -> list[Path]:
    return [Path(folder) for folder in (state.cwd, *state.settings.add_dirs)]


def _start(order: CommandSpec, launch: Launch, shell: str, root_tag: str, *, is_pty: bool) -> StartRequest:
    argv = [shell, "-c", order.command]
    if len(source := order.command.encode()) > MAX_ARGUMENT_BYTES:
        argv = [shell, _keep(order.output.with_suffix(".sh"), source)]
    if order.input:
        input_file = _keep(order.output.with_suffix(".in"), order.input.encode())
        argv = ["/bin/sh", "-c", 'exec "$@" < "$0"', input_file, *argv]
    if is_pty:
        own = {name: value for name, value in launch.environment.items() if name not in _OF_ANOTHER_TERMINAL}
        environment = own | {"TERM": "linux"}  # what the screen's emulator follows
    else:
        environment = _QUIET | launch.environment | _UNATTENDED
    mark = f"{order.key}/{time.time():.3f}/{root_tag}"
    return StartRequest(
        argv=[*launch.prefix, *argv],
        cwd=order.cwd,
        env={**environment, **order.variables, "PWD": order.cwd, COMMAND_VARIABLE: mark},
        timeout_seconds=order.timeout_seconds,
        output_path=str(order.output),
        masks=order.secrets,
    )


def _keep(file: Path, content: bytes) -> str:
    file.parent.mkdir(mode=0o700, exist_ok=True)
    if not file.exists() or file.read_bytes() != content:  # a shell may be reading it already
        file.write_bytes(content)
    return str(file)
