"""What the user has decided for each project. It is kept in the root, where nothing in a project can change it."""

import threading
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.config.project import ProjectFile, main_checkout, project_folder
from moorage.store.database import StoreError
from moorage.store.disk import replace_file


class Project(Struct, frozen=True):
    """`trusted` is the hash of the `.moorage/config.toml` that the user has read, and `others` those of the rest.

    `deny` are that file's deny rules, and `hooks` those of each file, as they were when trusted. Both outlast a change
    to the files, which the agent itself could make.
    """

    allow: tuple[str, ...] = ()
    trusted: str | None = None
    others: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    hooks: dict[str, str] = {}


class Projects:
    """A git worktree counts as the project that it was made of. Every method blocks."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._writing = threading.Lock()

    def get(self, folder: str) -> Project:
        return self._all().get(_key(folder), Project())

    def trusts(self, cwd: Path, file: ProjectFile) -> bool:
        """For any of the project's files but its `.moorage/config.toml`."""
        return file.digest in self.get(str(project_folder(cwd))).others

    def allow(self, folder: str, rules: tuple[str, ...]) -> None:
        self.change(folder, lambda old: replace(old, allow=tuple(dict.fromkeys([*old.allow, *rules]))))

    def change(self, folder: str, change: Callable[[Project], Project]) -> None:
        try:
            with self._writing:
                replace_file(self._path, msgspec.json.encode(self._all() | {_key(folder): change(self.get(folder))}))
        except OSError as error:
            raise StoreError(self._path, error) from None

    def _all(self) -> dict[str, Project]:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=dict[str, Project])
        except (OSError, ValueError, msgspec.DecodeError):
            return {}  # nothing is allowed or trusted


def _key(folder: str) -> str:
    return str(main_checkout(Path(folder)))
