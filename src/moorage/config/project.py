"""A project's own `.moorage/config.toml`. Anyone may have written it, so it acts only once its content is trusted."""

import hashlib
import os
from pathlib import Path

from msgspec import Struct

from moorage.config.loader import read_bytes


class ProjectFile(Struct, frozen=True):
    path: Path
    content: bytes

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.content).hexdigest()


def project_folder(cwd: Path) -> Path:
    """The top of the repository that this folder is in, or else the folder itself."""
    return next((level for level in (cwd, *cwd.parents) if os.path.lexists(level / ".git")), cwd)


def project_file(cwd: Path, user_config: Path) -> ProjectFile | None:
    for folder in (cwd, project_folder(cwd)):
        path = folder / ".moorage" / "config.toml"
        if os.path.isfile(path) and path != user_config:  # noqa: PTH113 (it never raises)
            return ProjectFile(path, read_bytes(path))
    return None
