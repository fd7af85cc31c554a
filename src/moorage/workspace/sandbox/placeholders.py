"""Creates the placeholder files that a git folder needs while a sandbox uses it.

A new `commondir` would make git read another config, and only a file that exists can be made read-only. So a
`commondir` that points to its own folder is put there, with a `moorage` folder that keeps the real config, and on
which the session's copy is mounted. Removing either would unmount it in every sandbox, so each sandbox holds a shared
lock. The first one to come makes the config a link, and the last one to leave removes everything. Every method blocks.
"""

import contextlib
import fcntl
import os
import stat
import time
from collections.abc import Iterable
from pathlib import Path

from moorage.workspace.files import closing
from moorage.workspace.sandbox import config_link

TRIES = 1000
RETRY_SECONDS = 0.005

_ITSELF = b"./\n"
_PATH_ONLY = getattr(os, "O_PATH", 0)


class Placeholders:
    def __init__(self) -> None:
        self._held: dict[Path, int] = {}
        self._configs: dict[Path, int | None] = {}  # held open, so that no new file can get the same inode

    def __bool__(self) -> bool:
        return bool(self._held)

    def hold(self, folders: Iterable[str], *, mounts_on_links: bool = False) -> None:
        """`mounts_on_links` says whether the command's sandbox can close a config that is a link."""
        for folder in map(Path, folders):
            if folder in self._held and not _is_in_place(folder, self._held[folder]):
                os.close(self._held.pop(folder))
                self._forget_config(folder)
            if folder not in self._held:
                self._held[folder] = _acquire(folder, mounts_on_links=mounts_on_links)
            if folder not in self._configs:
                self._note_config(folder)
            _make_home(folder)
            config_link.keep_copy(folder)
            if not mounts_on_links and config_link.is_linked(folder):
                raise OSError(f"it cannot protect {folder / 'config'} while another session runs a command there")

    def tidy(self) -> None:
        for folder in self._held:
            config_link.tidy(folder)

    def take_replaced(self) -> list[Path]:
        """Return the folders whose config has been replaced since the last call, which has opened it to commands."""
        replaced = [
            folder
            for folder, config in self._configs.items()
            if not _is_same(folder / "config", config) and _is_in_place(folder, self._held[folder])
        ]
        for folder in replaced:
            self._note_config(folder)
        return replaced

    def _note_config(self, folder: Path) -> None:
        try:
            config = os.open(folder / "config", _PATH_ONLY | os.O_NOFOLLOW)
        except FileNotFoundError:
            config = None
        self._forget_config(folder)
        self._configs[folder] = config

    def _forget_config(self, folder: Path) -> None:
        if (config := self._configs.pop(folder, None)) is not None:
            os.close(config)

    def release(self) -> None:
        while self._held:
            folder, descriptor = self._held.popitem()
            self._forget_config(folder)
            with contextlib.suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if _is_in_place(folder, descriptor):
                    with contextlib.suppress(OSError):
                        config_link.unlink(folder)
                    (folder / "commondir").unlink()
            os.close(descriptor)


def _make_home(folder: Path) -> None:
    with contextlib.suppress(FileExistsError):
        (folder / "moorage").mkdir()
        with contextlib.suppress(OSError):
            config_link.copy_access(folder, folder / "moorage")
    if not stat.S_ISDIR((folder / "moorage").lstat().st_mode):
        raise NotADirectoryError(f"{folder / 'moorage'} is in the way. Remove it")


def _arrange_config(folder: Path, *, mounts_on_links: bool) -> None:
    """A sandbox that died may have left the link, or a copy that is out of date."""
    if not (mounts_on_links and config_link.is_linked(folder)):
        with contextlib.suppress(OSError):
            config_link.unlink(folder)
    _make_home(folder)
    if mounts_on_links:
        config_link.link(folder)


def _acquire(folder: Path, *, mounts_on_links: bool) -> int:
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
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    if _is_in_place(folder, descriptor):
                        _arrange_config(folder, mounts_on_links=mounts_on_links)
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
    return _is_same(folder / "commondir", descriptor)


def _is_same(path: Path, descriptor: int | None) -> bool:
    """Whether the path is this open file. With no descriptor, whether there is no such path."""
    try:
        info = path.lstat()
    except OSError:
        return descriptor is None
    return descriptor is not None and os.path.samestat(info, os.fstat(descriptor))
