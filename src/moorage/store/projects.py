"""What the user has decided for each project. It is kept in the root, where nothing in a project can change it."""

import contextlib
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.config.project import ProjectFile, main_checkout, project_folder
from moorage.store.database import StoreError
from moorage.store.disk import replace_file

MAX_KEPT_RULES = 10_000  # of each kind of restriction


class ProjectRecord(Struct, frozen=True):
    """`trusted` is the hash of the `.moorage/config.toml` that the user has read, and `others` those of the rest.

    `deny` and `ask` are the rules that its files have had since they were last trusted, and `hooks` those of each file
    as it was then. They outlast a change to the files, which the agent itself could make.
    """

    allow: tuple[str, ...] = ()
    trusted: str | None = None
    others: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()
    hooks: dict[str, str] = {}
    scripts: dict[str, str] = {}  # a digest of each script that those hooks named then


class Projects:
    """A git worktree counts as the project that it was made of. Every method blocks."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._writing = threading.Lock()

    def get(self, folder: str) -> ProjectRecord:
        """With the restrictions of the projects around it, which `git init` in a subfolder must not shake off."""
        projects, key = self._all(), _key(folder)
        project = projects.get(key, ProjectRecord())
        for outer in _around(key, projects):
            project = _restricted(project, projects[outer].deny, projects[outer].ask)
        return project

    def own(self, folder: str) -> ProjectRecord:
        return self._all().get(_key(folder), ProjectRecord())

    def decided(self) -> list[str]:
        """The projects that the user has trusted, or has given a lasting approval in."""
        return [key for key, project in self._all().items() if project.allow or project.trusted or project.others]

    def restrict(self, folder: str, deny: Sequence[str], ask: Sequence[str]) -> ProjectRecord:
        """Keeps these rules, and returns what `get` then would. They hold even if they cannot be stored."""
        project = self.get(folder)
        if (restricted := _restricted(project, deny, ask)) != project:
            with contextlib.suppress(StoreError):
                self.change(folder, lambda old: _restricted(old, deny, ask))
        return restricted

    def with_hooks_around(self, folder: str) -> list[str]:
        """The trusted projects that hold this one, and whose hooks do not run in it."""
        projects = self._all()
        return [outer for outer in _around(_key(folder), projects) if projects[outer].hooks]

    def trusts(self, cwd: Path, file: ProjectFile) -> bool:
        """For any of the project's files but its `.moorage/config.toml`."""
        return file.digest in self.get(str(project_folder(cwd))).others

    def allow(self, folder: str, rules: tuple[str, ...]) -> None:
        self.change(folder, lambda old: replace(old, allow=tuple(dict.fromkeys([*old.allow, *rules]))))

    def change(self, folder: str, change: Callable[[ProjectRecord], ProjectRecord]) -> None:
        try:
            with self._writing:
                projects, key = self._all(), _key(folder)
                projects[key] = change(projects.get(key, ProjectRecord()))
                replace_file(self._path, msgspec.json.encode(projects))
        except OSError as error:
            raise StoreError(self._path, error) from None

    def _all(self) -> dict[str, ProjectRecord]:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=dict[str, ProjectRecord])
        except (OSError, ValueError, msgspec.DecodeError):
            return {}  # nothing is allowed or trusted


def _restricted(project: ProjectRecord, deny: Sequence[str], ask: Sequence[str]) -> ProjectRecord:
    def joined(old: tuple[str, ...], new: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*old, *new]))[:MAX_KEPT_RULES]

    return replace(project, deny=joined(project.deny, deny), ask=joined(project.ask, ask))


def _around(key: str, keys: Iterable[str]) -> list[str]:
    return [outer for outer in keys if key.startswith(f"{outer}/")]


def _key(folder: str) -> str:
    return str(main_checkout(Path(folder)))
