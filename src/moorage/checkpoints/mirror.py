"""Keeps hard links to the git objects of a folder's repositories.

The links take no space, and they survive `rm -rf .git`. So a clean tracked file need not be read or copied, and commits
need not be bundled until they have been lost.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from moorage.checkpoints.folders import OpenFolders
from moorage.workspace.files import readable
from moorage.workspace.git import Git, make_git_folder

BLOBS_PER_READ = 500

_SUBFOLDER = re.compile(r"[0-9a-f]{2}|pack")
_OBJECT_FILE = re.compile(r"[0-9a-f]{38}|[\w-]+\.(pack|idx)")


class Mirror:
    def __init__(self, git_path: str, folder: Path) -> None:
        self.objects = folder / "objects"
        self._folder = folder
        self._git = Git(git_path, folder).within(folder)

    def git(self) -> Git:
        """Return git for the mirror, which is a bare repository with no refs."""
        if not (self._folder / "refs").exists():
            make_git_folder(self._folder)
        return self._git

    def add(self, source: Path, linked: dict[str, int]) -> bool:
        """Link a repository's objects, and return whether all of them could be linked.

        `linked` maps each subfolder to its ctime when it was last linked, and is updated in place.
        """
        self.git()
        if (source / "info" / "alternates").exists():
            return False
        try:
            with OpenFolders() as folders:
                for name, info in folders.list(str(source)).items():
                    if _SUBFOLDER.fullmatch(name) and linked.get(name) != info.st_ctime_ns:
                        self._link_folder(folders, source / name, self.objects / name)
                        linked[name] = info.st_ctime_ns
        except OSError:
            return False
        return True

    def read(self, names: Sequence[str]) -> Iterator[bytes]:
        """Yield the blobs with these names, skipping any that are missing."""
        if names:
            yield from read_blobs(self.git(), names)

    def _link_folder(self, folders: OpenFolders, source: Path, target: Path) -> None:
        target.mkdir(exist_ok=True)
        present = set(os.listdir(target))  # noqa: PTH208
        with readable(folders.get(str(source))) as listed:
            into = folders.get(os.path.realpath(target))
            for name in os.listdir(listed):  # noqa: PTH208
                if name not in present and _OBJECT_FILE.fullmatch(name):
                    with contextlib.suppress(FileExistsError):
                        os.link(name, name, src_dir_fd=listed, dst_dir_fd=into, follow_symlinks=False)


def has_orphans(folder: Path) -> bool:
    """Whether a mirror holds a pack that its repository has dropped, which now takes space of its own."""
    return any(pack.lstat().st_nlink == 1 for pack in folder.glob("objects/pack/*.pack"))


def read_blobs(git: Git, names: Sequence[str]) -> Iterator[bytes]:
    for start in range(0, len(names), BLOBS_PER_READ):
        asked = "".join(f"{name}\n" for name in names[start : start + BLOBS_PER_READ])
        output = git.run("cat-file", "--batch", given=asked.encode())
        position = 0
        while position < len(output):
            end = output.index(b"\n", position)
            *_, size = output[position:end].split()
            position = end + 1
            if size != b"missing":
                yield output[position : position + int(size)]
                position += int(size) + 1
