"""Stores the user's decisions about each project. They are kept in the root, where no project file can change them."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from moorage.config.project import ProjectFile, main_checkout, project_folder
from moorage.store.database import StoreError
from moorage.store.document import read_json_or, write_json

MAX_KEPT_RULES = 10_000  # of each kind of restriction


class ProjectRecord(Struct, frozen=True):
    """`trusted` is the hash of the trusted `.moorage/config.toml`, and `others` are those of other trusted files.

    `deny` and `ask` are all rules that the files have had since they were last trusted, and `hooks` are each file's
    hooks at that time. These outlast a change to the files, which the agent itself could make.
    """

    allow: tuple[str, ...] = ()
    trusted: str | None = None
    others: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    hooks: dict[str, str] = {}
    scripts: dict[str, str] = {}  # a digest of each script that those hooks named then
    grants: tuple[str, ...] = ()  # a digest of each trusted setting of another agent
    is_introduced: bool = False  # the user has been told what was picked up from other agents


class ProjectStore:
    """A git worktree counts as the project that it was made from. Every method blocks."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._writing = threading.Lock()

    def get(self, folder: str) -> ProjectRecord:
        """Include the restrictions of enclosing projects, so that `git init` in a subfolder does not escape them."""
        projects, key = self._all(), _key(folder)
        project = projects.get(key, ProjectRecord())
        for outer in _around(key, projects):
            project = _restricted(project, projects[outer].deny, projects[outer].ask)
        return project

    def own(self, folder: str) -> ProjectRecord:
        return self._all().get(_key(folder), ProjectRecord())

    def decided(self) -> list[str]:
        """Return the projects that the user has trusted, or has given a lasting approval in."""
        return [key for key, project in self._all().items() if project.allow or project.trusted or project.others]

    def restrict(self, folder: str, deny: Sequence[str], ask: Sequence[str]) -> ProjectRecord:
        """Store these rules, and return the project with them. They apply even if they cannot be stored."""
        project = self.get(folder)
        if (restricted := _restricted(project, deny, ask)) != project:
            with contextlib.suppress(StoreError):
                self.change(folder, lambda old: _restricted(old, deny, ask))
        return restricted

    def with_hooks_around(self, folder: str) -> list[str]:
        """Return the trusted projects that enclose this one and have hooks, which do not run in it."""
        projects = self._all()
        return [outer for outer in _around(_key(folder), projects) if projects[outer].hooks]

    def trusts(self, cwd: Path, file: ProjectFile) -> bool:
        """Whether a project file other than `.moorage/config.toml` is trusted."""
        return file.digest in self.get(str(project_folder(cwd))).others

    def allow(self, folder: str, rules: tuple[str, ...]) -> None:
        self.change(folder, lambda old: replace(old, allow=tuple(dict.fromkeys([*old.allow, *rules]))))

    def change(self, folder: str, change: Callable[[ProjectRecord], ProjectRecord]) -> None:
        with self._writing:
            projects, key = self._all(), _key(folder)
            projects[key] = change(projects.get(key, ProjectRecord()))
            write_json(self._path, projects)

    def _all(self) -> dict[str, ProjectRecord]:
        return read_json_or(self._path, dict[str, ProjectRecord], {})  # if damaged, nothing is allowed or trusted


def _restricted(project: ProjectRecord, deny: Sequence[str], ask: Sequence[str]) -> ProjectRecord:
    def joined(old: tuple[str, ...], new: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*old, *new]))[:MAX_KEPT_RULES]

    return replace(project, deny=joined(project.deny, deny), ask=joined(project.ask, ask))


def _around(key: str, keys: Iterable[str]) -> list[str]:
    return [outer for outer in keys if key.startswith(f"{outer}/")]


def _key(folder: str) -> str:
    return str(main_checkout(Path(folder)))
