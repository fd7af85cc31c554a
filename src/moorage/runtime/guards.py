"""Builds a session's `Guard`: its mode, rules, folders and sandbox."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from moorage.config.connections import Connections
from moorage.config.project import project_folder
from moorage.core.rules import Rules
from moorage.core.state import SessionState
from moorage.root import JOB_OBJECTS
from moorage.runtime.services import Services
from moorage.runtime.user_setup import user_setup_in
from moorage.tools.guard import Backend, Guard
from moorage.workspace.repository import git_folders, nested_repositories
from moorage.workspace.sandbox.credentials import credential_paths
from moorage.workspace.sandbox.layout import SHARED_MEMORY, is_in, outermost
from moorage.workspace.sandbox.packages import SettingsFile, settings_files
from moorage.workspace.scope import Scope


class SandboxContext(Struct, frozen=True):
    """The part of a guard that is looked up once a turn."""

    scope: Scope
    project: str
    allowed_here: tuple[str, ...]
    backend: Backend | None
    no_sandbox: str
    package_settings: tuple[SettingsFile, ...]


async def find_sandbox_context(
    services: Services, state: SessionState, environment: Mapping[str, str], guarded: Sequence[Path] = ()
) -> SandboxContext:
    root, cwd = services.root, Path(state.cwd)
    folders = (cwd, *map(Path, state.settings.add_dirs))
    unseen = next((path for path in (*folders, root.path) if is_in(path, [SHARED_MEMORY])), None)
    backend, why = None, "Full mode has none."
    if state.settings.mode != "full" and Path("/") in folders:
        why = "The workspace is the whole file system."
    elif state.settings.mode != "full" and unseen:
        why = f"A sandbox has its own {SHARED_MEMORY}, so it cannot show {unseen}. Move that folder to get one."
    elif state.settings.mode != "full":
        backend, why = await services.sandboxes.find(environment, folders)

    def read_by_features(agent: str) -> list[str]:
        return [name for feature in services.features for name in feature.user_folders(agent)]

    def look() -> SandboxContext:
        fleet = Path(os.path.realpath(root.fleet))
        own = (root.path, *root.private_paths, root.spare_sockets, fleet)
        settings = settings_files(environment) if backend else ()
        with_logins = [file.path for file in settings if file.has_logins and backend and backend.shows_copies]
        home = environment.get("HOME", "")
        needed = [*folders, *git_folders(cwd)]
        enclosing, enclosed = _job_enclosure(root.path, fleet, needed)
        in_use = [*needed, *map(Path, [home, *os.get_exec_path(environment)])]
        has_own_tmp = backend is not None and backend.name == "bubblewrap" and Path("/tmp") not in folders
        user_setup = user_setup_in(folders, root, environment, read_by_features)
        scope = Scope(
            cwd=cwd,
            home=home,
            folders=folders,
            outputs=root.outputs / state.id,
            private=tuple(
                p
                for p in dict.fromkeys([*own, *credential_paths(environment), *with_logins])
                if not any(f.is_relative_to(p) for f in folders)
            ),
            temp=root.work / state.id if backend else None,
            has_own_tmp=has_own_tmp,
            shared_tmp=tuple({Path(*path.parts[:3]) for path in in_use if path.parent.is_relative_to("/tmp")}),
            nested=tuple(path for folder in folders for path in nested_repositories(folder)) if backend else (),
            guarded=(*guarded, *(part.path for part in user_setup)),
            user_setup=user_setup,
            enclosing=enclosing,
            enclosed=enclosed,
        )
        project = str(project_folder(cwd))
        return SandboxContext(scope, project, services.projects.get(project).allow, backend, why, settings)

    return await asyncio.to_thread(look)


def _job_enclosure(root: Path, fleet: Path, needed: Sequence[Path]) -> tuple[tuple[Path, ...], tuple[Path, ...]]:
    """For a fleet job or its child agent, return the folders that it shares with other jobs, and its own parts."""
    jobs = fleet / "jobs"
    names = {path.parts[len(jobs.parts)] for path in needed if is_in(path.parent, [jobs])}
    if not names:
        return (), ()
    borrowed = [Path(os.path.realpath(jobs / name / JOB_OBJECTS)) for name in sorted(names)]
    enclosing = [folder for folder in outermost([root, fleet]) if any(is_in(path, [folder]) for path in needed)]
    return tuple(enclosing), tuple(outermost([path for path in (*needed, *borrowed) if is_in(path, enclosing)]))


def build_guard(state: SessionState, context: SandboxContext, connections: Connections) -> Guard:
    config, scope = connections.config, context.scope
    allow = (*config.permissions.allow, *context.allowed_here, *state.allowed, *state.settings.allow)
    deny = (*config.permissions.deny, *state.settings.deny)
    anchors = tuple(folder for folder in (*state.settings.add_dirs, context.project) if folder != state.cwd)
    return Guard(
        mode=state.settings.mode,
        rules=Rules(allow, deny, state.cwd, scope.home, anchors, config.permissions.ask),
        scope=scope,
        settings=config.sandbox,
        backend=context.backend,
        no_sandbox=context.no_sandbox,
        key_variables=connections.key_variables(),
        package_settings=context.package_settings,
    )
