"""Finds a sandbox backend that works, and prepares and cleans up the sandbox around each command."""

import asyncio
import contextlib
import hashlib
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec import Struct
from msgspec.structs import replace

from moorage.core.ids import new_id
from moorage.core.rules import patterns
from moorage.core.text import one_line
from moorage.keeper.link import KeeperLink, KeeperLostError
from moorage.keeper.messages import CommandExit, StartRequest
from moorage.root import Root
from moorage.tools import sandbox_setup as setup
from moorage.tools.guard import Backend, Guard
from moorage.tools.sandbox_processes import SandboxGoneError, SandboxLink, SandboxProcesses
from moorage.workspace.errors import ToolError
from moorage.workspace.git import Git, git_program
from moorage.workspace.programs import trusted_program, without_loader_variables
from moorage.workspace.repository import configured_folders
from moorage.workspace.sandbox import config_link, stand_ins
from moorage.workspace.sandbox.bubblewrap import Bubblewrap
from moorage.workspace.sandbox.git_settings import GitSettings, add_lfs_hooks, named
from moorage.workspace.sandbox.layout import (
    Layout,
    build_layout,
    is_in,
    layout_fingerprint,
    outermost,
    outside_sockets,
    watched_paths,
)
from moorage.workspace.sandbox.packages import for_pnpm
from moorage.workspace.sandbox.policy import SandboxPolicy
from moorage.workspace.sandbox.seatbelt import Seatbelt

START_SECONDS = 20
MAX_SHOWN_CHARACTERS = 4000  # of a command's text, which an approval may show


class CommandLaunch(Struct, frozen=True):
    prefix: list[str]
    environment: dict[str, str]

    def lost_a_mount(self, ended: CommandExit) -> bool:
        """Whether the sandbox failed only because a file vanished just before it was to be hidden."""
        covered = [path for source, path in pairwise(self.prefix) if source == os.devnull]
        is_bwrap = ended.status == 1 and re.fullmatch(r"bwrap: [^\n]*\n", ended.head)
        return bool(is_bwrap) and any(path in ended.head for path in covered)


class SandboxSpec(Struct, frozen=True, kw_only=True):
    """The sandbox that a command is to have. `logins` are the settings files that it sees with their logins intact."""

    guard: Guard
    environment: Mapping[str, str]
    outer: Mapping[str, str]  # the session's full environment, for what the sandbox process runs outside
    granted: Sequence[Path] = ()
    logins: Sequence[Path] = ()
    with_network: bool = False


class _Prepared(Struct, frozen=True):
    spec: SandboxSpec
    launch: CommandLaunch
    is_for_readers: bool
    policy: SandboxPolicy
    git_folders: list[Path]
    mounts_on_links: bool
    watched: list[str]
    found: object


class Sandboxes:
    def __init__(self, root: Root, keeper: KeeperLink) -> None:
        self._root, self._keeper = root, keeper
        self.processes = SandboxProcesses(root, self._run)
        self.root_tag = root.tag
        # For each sandbox, by whether the command only reads. Working out the mounts costs more than making them.
        self._prepared: WeakKeyDictionary[SandboxLink, dict[bool, _Prepared]] = WeakKeyDictionary()
        self._working: dict[Backend, Backend] = {}
        self._trying = asyncio.Lock()
        self._git_settings_lock = threading.Lock()

    async def find(self, environment: Mapping[str, str], writable: Sequence[Path]) -> tuple[Backend | None, str]:
        """Return a backend that has passed a trial run, or None and the reason why there is none."""
        backend: Backend = Seatbelt()
        if sys.platform != "darwin":
            bwrap, nsenter = await asyncio.to_thread(
                lambda: [trusted_program(name, environment, writable) for name in ("bwrap", "nsenter")]
            )
            if not (bwrap and nsenter):
                return None, f"Install {'util-linux' if bwrap else 'bubblewrap'} to get one."
            backend = Bubblewrap(bwrap, nsenter)
        async with self._trying:  # sessions that start together share one trial
            if backend not in self._working:  # a failure is not cached, since the user may fix its cause
                best = replace(backend, python=setup.bare_python()) if isinstance(backend, Bubblewrap) else None
                if best and not await self._run(await asyncio.to_thread(best.probe_python)):
                    self._working[backend] = best
                elif error := await self._run(backend.probe()):
                    return None, f"{backend.name} is installed but cannot start: {error}"
        return self._working.setdefault(backend, backend), ""

    def cache(self, cwd: Path) -> Path:
        return self._root.work / f"cache-{hashlib.sha256(bytes(cwd)).hexdigest()[:16]}"

    def tools(self, session_id: str) -> Path:
        return self._root.sandbox_folder(session_id) / "tools"

    def layout(self, guard: Guard, granted: Sequence[Path] = (), *, is_read_only: bool = False) -> Layout:
        scope, cache = guard.scope, self.cache(guard.scope.cwd)
        for folder in filter(None, (cache, scope.temp, scope.outputs)):
            folder.mkdir(mode=0o700, exist_ok=True)
        # A mount would keep git and `sed -i` from replacing a granted file, and the workspace is writable without one.
        opened = [part.path for part in scope.user_setup if part.path in granted and part.path.is_file()]
        return build_layout(
            replace(scope, guarded=tuple(path for path in scope.guarded if path not in opened)),
            [*setup.writable_roots(guard), *(path for path in granted if path not in opened)],
            cache,
            setup.denied_files(guard, "Read"),
            setup.denied_files(guard, "Edit"),
            is_read_only=is_read_only or guard.mode == "read-only",
        )

    async def launch(
        self, session_id: str, spec: SandboxSpec, key: str, command: str, *, only_reads: bool = False
    ) -> CommandLaunch:
        """Prepare the sandbox for the command with this key. Call `finish` once the command has ended."""
        if (backend := spec.guard.backend) is None:
            raise ToolError(f"the sandbox that it was to run in is gone. {spec.guard.no_sandbox}")
        for _ in range(3):  # an idle sandbox may be ending just now
            link = await self.processes.open(session_id, backend)
            known = self._prepared.setdefault(link, {})
            prepare = partial(self._prepare, session_id, backend, spec, link, only_reads=only_reads)
            prepared = await asyncio.to_thread(
                self._before_command, session_id, spec, command, known.get(only_reads), prepare
            )
            known[only_reads] = prepared
            link.set_policy(prepared.policy)
            git_folders = list(map(str, prepared.git_folders))
            shown = command[:MAX_SHOWN_CHARACTERS]
            enter: dict[str, object] = {"type": "enter", "key": key, "command": shown, "gitFolders": git_folders}
            enter |= {"isOffline": prepared.is_for_readers, "mountsOnLinks": prepared.mounts_on_links}
            launch = prepared.launch
            with contextlib.suppress(SandboxGoneError):
                if error := await link.call(enter):
                    raise ToolError(f"its sandbox could not be prepared: {error}")
                return replace(launch, environment=for_pnpm(launch.environment)) if "pnpm" in command else launch
        raise ToolError("its sandbox ended as it started")

    def offline_launch(self, session_id: str, guard: Guard, environment: Mapping[str, str]) -> CommandLaunch:
        """Prepare a sandbox with no network, in which only the temp and cache folders are writable. It blocks."""
        assert guard.backend is not None
        setup.write_tools(tools := self.tools(session_id), seen_at := guard.backend.tools_seen_at(tools))
        layout = replace(
            self.layout(guard, is_read_only=True),
            is_read_only=False,
            sockets=outside_sockets(guard.scope.cwd),
            tools=tools,
            max_tasks=guard.settings.max_processes * setup.TASKS_IN_A_PROCESS,
        )
        variables = setup.sandbox_variables(environment, layout, seen_at, None, lends_logins=False)
        variables |= guard.backend.variables(layout)
        return prefixed_launch(guard.backend.wrap_offline(layout), variables)

    async def finish(
        self, session_id: str, key: str, folders: Sequence[Path], *, opens_hooks: bool = False
    ) -> list[str]:
        """Clean up after a command, and return what the sandbox blocked. Each text completes "The sandbox …"."""
        await self.processes.leave(session_id, key)
        blocked = self.processes.take_reports(session_id, lambda other: other in (key, ""))
        return [*blocked, *await self.save_git_settings(session_id, folders, opens_hooks=opens_hooks)]

    async def save_git_settings(
        self, session_id: str, folders: Sequence[Path], *, opens_hooks: bool = False
    ) -> list[str]:
        """Save the harmless git settings that commands have changed, and report the rest. A command may still run."""
        if not self._git_settings(session_id).has_copies:
            return []
        try:
            refused = await asyncio.to_thread(self._sync_git_settings, session_id, folders, opens_hooks=opens_hooks)
        except (ToolError, OSError) as error:
            return self._report(session_id, [f"could not save git's settings ({error})"])
        text = f"did not save these git settings, which could make git run programs: {named(refused)}"
        return self._report(session_id, [text] if refused else [])

    def _report(self, session_id: str, texts: list[str]) -> list[str]:
        if listener := self.processes.listener:
            for text in texts:
                listener.blocked(session_id, text)
        return texts

    def forget(self, session_id: str) -> None:
        if link := self.processes.connected(session_id):
            self._prepared.pop(link, None)

    def renew_policy(self, session_id: str, guard: Guard) -> None:
        """Send the policy again, so that what was just allowed stays allowed even if the host dies."""
        link = self.processes.connected(session_id)
        if link and (prepared := self._prepared.get(link, {}).get(False)):
            authorities = prepared.policy["authorities"] if prepared.policy["lendsLogins"] else None
            link.set_policy(setup.sandbox_policy(guard, prepared.spec.outer, authorities))

    def _git_settings(self, session_id: str) -> GitSettings:
        return GitSettings(self._root.sandbox_folder(session_id) / "git")

    def _sync_git_settings(self, session_id: str, folders: Sequence[Path], *, opens_hooks: bool = False) -> list[str]:
        with self._git_settings_lock:
            return self._git_settings(session_id).sync(lambda: _git(folders), folders, opens_hooks=opens_hooks)

    def _before_command(
        self,
        session_id: str,
        spec: SandboxSpec,
        command: str,
        prepared: _Prepared | None,
        prepare: Callable[[], _Prepared],
    ) -> _Prepared:
        """Prepare the launch again if its inputs have changed, and bring git's settings up to date. It blocks."""
        folders, cwd = spec.guard.scope.folders, spec.guard.scope.cwd
        if not cwd.is_dir():
            raise ToolError(f"it could not be started: the workspace {cwd} is gone")
        if not (
            prepared
            and prepared.spec == spec
            and layout_fingerprint(prepared.watched, with_sockets=not prepared.is_for_readers) == prepared.found
        ):
            prepared = prepare()
        if prepared.git_folders:
            self._sync_git_settings(session_id, folders)
        if "git" in command and trusted_program("git-lfs", spec.outer, folders):
            git = replace(_git(folders), variables={"PATH": prepared.policy["environment"].get("PATH", os.defpath)})
            add_lfs_hooks(git, prepared.git_folders, is_wanted="git lfs" in command)
        return prepared

    def _prepare(
        self, session_id: str, backend: Backend, spec: SandboxSpec, link: SandboxLink, *, only_reads: bool
    ) -> _Prepared:
        guard, scope, tools = spec.guard, spec.guard.scope, self.tools(session_id)
        authorities, port = setup.git_logins(guard, spec.outer), None if spec.with_network else link.port
        policy = setup.sandbox_policy(guard, spec.outer, authorities)
        # The system's `cat` or `grep` neither writes nor connects, so it needs no network, git copy or `confine.py`.
        is_for_readers = only_reads and isinstance(backend, Bubblewrap) and policy["environment"] == spec.outer
        if not is_for_readers and guard.mode != "read-only":
            setup.create_missing(scope.user_setup)
        watched = watched_paths(scope)
        # The fingerprint comes before the layout, so that a change in between shows next time.
        found = layout_fingerprint(watched, with_sockets=not is_for_readers)
        layout = self.layout(guard, spec.granted)
        copies = {
            file.path: setup.write_if_changed(tools / f"settings-{number}", file.clean)
            for number, file in enumerate(guard.package_settings)
            if file.path not in spec.logins and file.path in scope.private
        }
        layout = replace(
            layout,
            hidden=[path for path in layout.hidden if path not in spec.logins],
            tools=tools,
            copies=copies,
            max_tasks=guard.settings.max_processes * setup.TASKS_IN_A_PROCESS,
        )
        variables = setup.sandbox_variables(
            spec.environment, layout, backend.tools_seen_at(tools), port, lends_logins=authorities is not None
        )
        variables |= backend.variables(layout)
        if backend.shows_copies and not is_for_readers:
            # The folders that stay visible inside a hidden one need room to be mounted.
            hidden = [path for path in outermost(layout.hidden) if not is_in(layout.cache, [path])]
            if shown := stand_ins.stand_ins(hidden, [*scope.folders, *layout.writable], tools.with_name("stand-ins")):
                layout = replace(layout, copies=shown | copies)
                variables |= stand_ins.git_variables(variables)
        if is_for_readers:
            backend, layout = replace(backend, python=None), layout.for_reading()
        else:
            layout = self._for_any_command(session_id, backend, layout)
        launch = prefixed_launch(backend.wrap(layout, link.pid, with_network=spec.with_network), variables)
        # Any new file could match a deny rule, so mounts that depend on such rules are never cached.
        is_cacheable = not (patterns(guard.rules.deny, "Read") or patterns(guard.rules.deny, "Edit"))
        held = list(layout.git_copies) if backend.shows_copies else []
        on_links = isinstance(backend, Bubblewrap) and backend.mounts_on_links(layout)
        return _Prepared(spec, launch, is_for_readers, policy, held, on_links, watched, found if is_cacheable else None)

    def _for_any_command(self, session_id: str, backend: Backend, layout: Layout) -> Layout:
        """Add what a command that may do anything needs: git's helpers and copies, and the sockets to hide."""
        scope, tools, settings = layout.scope, self.tools(session_id), self._git_settings(session_id)
        setup.write_tools(tools, backend.tools_seen_at(tools))
        git_folders = [f for f in configured_folders(scope.folders, scope.nested) if f in layout.writable]
        with self._git_settings_lock:
            settings.add(git_folders if backend.shows_copies else ())
        git_copies = {folder: settings.copy_of(folder) for folder in git_folders}
        if isinstance(backend, Bubblewrap):
            # Whether a config is a link is settled only as the command enters. `confine.py` closes either kind.
            configs = [folder / "config" for folder in git_folders if config_link.read_config(folder) is not None]
            others = [path for path in layout.protected if path not in configs]
            layout = replace(layout, protected=others if backend.mounts_on_links(layout) else [*others, *configs])
        return replace(layout, git_copies=git_copies, sockets=outside_sockets(scope.cwd))

    async def _run(self, argv: list[str]) -> str:
        """Run a setup program through the keeper. Return its last line of output if it fails, or else ""."""
        key = f"setup-{new_id()}"
        output = str(self._root.outputs / key)
        start = StartRequest(
            argv=argv, cwd="/", env=dict(os.environ), timeout_seconds=START_SECONDS, output_path=output
        )
        try:
            ended = await self._keeper.run(key, await self._keeper.epoch(), start)
        except KeeperLostError:
            return await self._run(argv)
        finally:
            self._keeper.release(key)
        return "" if ended.status == 0 else one_line(ended.head.strip().rpartition("\n")[2], 300) or "it gave no reason"


def prefixed_launch(prefix: list[str], variables: Mapping[str, str]) -> CommandLaunch:
    """Build a launch that sets loader variables (such as LD_PRELOAD) only after the `prefix` programs have run."""
    outer = without_loader_variables(variables)
    inner = [f"{name}={value}" for name, value in variables.items() if name not in outer]
    return CommandLaunch([*prefix, "/usr/bin/env", *inner] if inner else prefix, outer)


def _git(folders: Sequence[Path]) -> Git:
    return Git(git_program(*folders), Path("/"))
