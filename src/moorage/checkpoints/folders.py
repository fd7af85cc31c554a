"""Opens folders without following symlinks, so that a running command cannot redirect a read or a write."""

import os
from collections.abc import Collection
from typing import Self

from moorage.checkpoints.versions import parent_and_name
from moorage.workspace.files import FOLDER_FLAGS, closing, readable

MAX_OPEN_FOLDERS = 64


class OpenFolders:
    """Caches descriptors of recently used folders. A descriptor is valid only until the next call."""

    def __init__(self) -> None:
        self._open: dict[str, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def get(self, folder: str) -> int:
        if (descriptor := self._open.pop(folder, None)) is None:
            parent, name = parent_and_name(folder)
            descriptor = os.open(name, FOLDER_FLAGS, dir_fd=self.get(parent)) if name else os.open("/", FOLDER_FLAGS)
        self._open[folder] = descriptor
        if len(self._open) > MAX_OPEN_FOLDERS:
            os.close(self._open.pop(next(iter(self._open))))
        return descriptor

    def rename(self, source: str, target: str) -> None:
        source_folder, source_name = self.locate(source)
        with closing(os.dup(source_folder)) as held:
            target_folder, target_name = self.locate(target)
            os.rename(source_name, target_name, src_dir_fd=held, dst_dir_fd=target_folder)

    def locate(self, path: str) -> tuple[int, str]:
        """Return the descriptor of a path's parent folder, and the path's last name."""
        parent, name = parent_and_name(path)
        return self.get(parent), name

    def look(self, path: str) -> os.stat_result | None:
        """Return a path's `lstat`, or None if it is missing or lies below a file or a symlink."""
        try:
            folder, name = self.locate(path)
            return os.stat(name, dir_fd=folder, follow_symlinks=False)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def list(self, folder: str, only: Collection[str] | None = None) -> dict[str, os.stat_result]:
        found = {}
        with readable(self.get(folder)) as descriptor:
            for name in os.listdir(descriptor) if only is None else only:  # noqa: PTH208
                try:  # noqa: SIM105
                    found[name] = os.lstat(name, dir_fd=descriptor)
                except FileNotFoundError:
                    pass
        return found

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])
