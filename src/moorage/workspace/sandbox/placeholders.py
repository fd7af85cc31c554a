"""Creates the placeholder files that a git folder needs while a sandbox uses it.

A new `commondir` would make git read another config, and only a file that exists can be made read-only. So a
`commondir` that points to its own folder is put there, with an empty `moorage` folder on which the session's copy of
the config is mounted. Removing either would unmount it in every sandbox, so each sandbox holds a shared lock,
and the last one to leave removes them. Holding and releasing block.
"""

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path

from moorage.workspace.files import closing

TRIES = 200
RETRY_SECONDS = 0.005

_ITSELF = b"./\n"


class Placeholders:
    def __init__(self) -> None:
        self._held: dict[Path, int] = {}

    def __bool__(self) -> bool:
        return bool(self._held)

    def hold(self, folders: Iterable[str]) -> None:
        for folder in map(Path, folders):
            if folder in self._held and not _is_in_place(folder, self._held[folder]):
                os.close(self._held.pop(folder))
            if folder not in self._held:
                self._held[folder] = _acquire(folder)
            with contextlib.suppress(FileExistsError):
                (folder / "moorage").mkdir()
            if not stat.S_ISDIR((folder / "moorage").lstat().st_mode):
                raise NotADirectoryError(f"{folder / 'moorage'} is in the way. Remove it")

    def release(self) -> None:
        while self._held:
            folder, descriptor = self._held.popitem()
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if _is_in_place(folder, descriptor):
                    with contextlib.suppress(OSError):
                        (folder / "moorage").rmdir()
                    (folder / "commondir").unlink()
            os.close(descriptor)


def _acquire(folder: Path) -> int:
    path, scratch = folder / "commondir", folder / f"commondir.{os.urandom(8).hex()}"
    for _ in range(TRIES):
        if not os.path.lexists(path):  # an empty file would break the user's git, so create it atomically
            with scratch.open("xb") as file:
                file.write(_ITSELF)
            try:
                os.link(scratch, path, follow_symlinks=False)
            except FileExistsError:
                pass
            except OSError:  # the file system has no hard links
                scratch.rename(path)
            scratch.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError, BlockingIOError):
            if (descriptor := _open_if_ours(path)) is None:
                path.unlink()
                continue
            with closing(descriptor):
                fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
                if _is_in_place(folder, descriptor):
                    return os.dup(descriptor)
        time.sleep(RETRY_SECONDS)
    raise BlockingIOError(f"another process keeps {path} locked")


def _open_if_ours(path: Path) -> int | None:
    if not stat.S_ISREG(path.lstat().st_mode):
        return None
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    if os.read(descriptor, len(_ITSELF) + 1) == _ITSELF:
        return descriptor
    os.close(descriptor)
    return None


def _is_in_place(folder: Path, descriptor: int) -> bool:
    try:
        return os.path.samestat((folder / "commondir").lstat(), os.fstat(descriptor))
    except OSError:
        return False
