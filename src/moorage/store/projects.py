"""What the user has decided for each project. It is kept in the root, where nothing in a project can change it."""

import threading
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec import Struct

from moorage.store.database import StoreError
from moorage.store.disk import replace_file


class Project(Struct, frozen=True):
    """`trusted` is the hash of the `.moorage/config.toml` that the user has read."""

    allow: tuple[str, ...] = ()
    trusted: str | None = None


class Projects:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._writing = threading.Lock()

    def get(self, folder: str) -> Project:
        return self._all().get(folder, Project())

    def allow(self, folder: str, rules: tuple[str, ...]) -> None:
        self.change(folder, lambda old: Project(tuple(dict.fromkeys([*old.allow, *rules])), old.trusted))

    def change(self, folder: str, change: Callable[[Project], Project]) -> None:
        try:
            with self._writing:
                replace_file(self._path, msgspec.json.encode(self._all() | {folder: change(self.get(folder))}))
        except OSError as error:
            raise StoreError(self._path, error) from None

    def _all(self) -> dict[str, Project]:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=dict[str, Project])
        except (OSError, ValueError, msgspec.DecodeError):
            return {}  # nothing is allowed or trusted
