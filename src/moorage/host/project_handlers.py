"""The operations that help a person to choose a project, and a file in it."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from moorage import protocol as op
from moorage.config.project import main_checkout, project_folder
from moorage.core.text import clean
from moorage.host.core import HostCore
from moorage.runtime.handlers import ClientConnection, handles, handles_with_connection
from moorage.runtime.remote_folders import folder_check, real_path, why_unsafe
from moorage.runtime.settings import real_folder
from moorage.workspace.errors import ToolError
from moorage.workspace.git import Git, git_program

MAX_PROJECTS = 200
MAX_SCANNED_FOLDERS = 200  # in each folder that is searched for repositories
SCAN_DEPTH = 2
MAX_FILES = 50_000
LISTING_SECONDS = 10

_SKIPPED = ("node_modules", "__pycache__", "venv", "Library")


@handles_with_connection(op.ProjectList)
async def list_projects(core: HostCore, _: op.ProjectList, connection: ClientConnection) -> op.Projects:
    services, caller = core.services, connection.hello.caller
    served = caller.folder if caller else None
    is_owner = caller is None or caller.access == "full"
    why_unfit = await folder_check(services, served)
    used = await services.index.folders()
    listed = (await services.config()).gateway.folders or ()

    def find() -> Iterator[op.Project]:
        tops = [real_path(top) for top in (served, *listed) if top]
        searched = tops if is_owner else tops[bool(served) :]
        found = (repository for top in searched for repository in _repositories(top, SCAN_DEPTH))
        projects = (main_checkout(project_folder(folder)) for folder in (*map(Path, used), *tops))
        for folder in dict.fromkeys([*projects, *found]):
            is_fit = not (why_unsafe(folder, services.root, None) if is_owner else why_unfit(folder))
            if is_fit and os.path.isdir(folder) and not folder.is_relative_to(services.root.path):  # noqa: PTH112
                yield op.Project(folder=clean(str(folder)), is_repository=os.path.lexists(folder / ".git"))

    return op.Projects(projects=await asyncio.to_thread(lambda: tuple(islice(find(), MAX_PROJECTS))))


def _repositories(top: Path, depth: int) -> Iterator[Path]:
    with contextlib.suppress(OSError), os.scandir(top) as entries:
        folders = (Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False) and _is_shown(entry.name))
        for folder in sorted(islice(folders, MAX_SCANNED_FOLDERS)):
            if os.path.lexists(folder / ".git"):
                yield main_checkout(folder)
            elif depth > 1:
                yield from _repositories(folder, depth - 1)


def _is_shown(name: str) -> bool:
    return not name.startswith(".") and name not in _SKIPPED


@handles(op.FileList)
async def list_files(_: HostCore, request: op.FileList) -> op.Files:
    paths = await asyncio.to_thread(_files, request.cwd)
    return op.Files(paths=tuple(map(clean, paths)))


def _files(given: str) -> list[str]:
    cwd = Path(real_folder(given))
    with contextlib.suppress(ToolError):
        git = Git(git_program(cwd), cwd, seconds=LISTING_SECONDS)
        return git.names("ls-files", "-z", "--cached", "--others", "--exclude-standard")[:MAX_FILES]
    return list(islice(_walk(cwd), MAX_FILES))


def _walk(cwd: Path) -> Iterator[str]:
    for folder, folders, names in os.walk(cwd):
        folders[:] = filter(_is_shown, folders)
        yield from (str(Path(folder, name).relative_to(cwd)) for name in names if _is_shown(name))
