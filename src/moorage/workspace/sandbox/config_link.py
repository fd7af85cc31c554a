"""Keeps a repository's config closed to sandboxed commands while the user's own git rewrites it.

A mount closes the config, and Linux removes a mount whose file is replaced. Git replaces its config at every change,
but follows a link first. So while sandboxes use a git folder, its config is a link into the folder `moorage`, which no
command can see. If it cannot be a link, that folder has a copy. Either way, no command has touched the file there.

Every function blocks.
"""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Iterator
from pathlib import Path

KEPT = "moorage/config"
MAX_CONFIG_BYTES = 1 << 20
LOCK_SECONDS = 1.0  # for the user's own git to finish a write
BRIEF_LOCK_SECONDS = 0.1  # every command would wait this long for a lock that a dead git has left
LINK_LOCK_SECONDS = 1.0  # for a git that saw no link to reach the lock

_OUR_LOCK = b"moorage\n"
_ACCESS = "moorage/access"  # an empty file with the config's own mode
_PROBED_MODE = 0o677


def is_linked(folder: Path) -> bool:
    try:
        return str((folder / "config").readlink()) == KEPT
    except OSError:
        return False


def real_config(folder: Path) -> Path:
    return folder / (KEPT if is_linked(folder) else "config")


def read_config(folder: Path) -> bytes | None:
    """Return the config's content. The link may come or go meanwhile."""
    for _ in range(3):
        if (content := read_file(real_config(folder))) is not None:
            return content
    return None


def link(folder: Path) -> None:
    """Make the config a link, if that can be done now. No other sandbox may be using the folder.

    Git looks for a link before it takes the lock, so one that has just looked would replace the link. The lock
    therefore stays until `tidy` removes it. A git that sees the link takes another lock.
    """
    config, kept = folder / "config", folder / KEPT
    if is_linked(folder) or read_file(config) is None:
        return
    with contextlib.suppress(OSError), locked(folder / "config.lock", seconds=BRIEF_LOCK_SECONDS) as lock:
        os.write(lock, _OUR_LOCK)
        (folder / _ACCESS).touch()
        copy_access(config, folder / _ACCESS)
        spare = kept.with_name("link")
        os.link(config, kept, follow_symlinks=False)
        try:
            spare.symlink_to(KEPT)
            spare.replace(config)
        except OSError:
            kept.unlink()
            raise


def tidy(folder: Path, lock_seconds: float = LINK_LOCK_SECONDS) -> None:
    """Remove the lock that `link` left, once it is this old, and undo what `git init` got wrong because of the link."""
    lock, kept = folder / "config.lock", folder / KEPT
    with contextlib.suppress(OSError):
        is_due = not is_linked(folder) or abs(time.time() - lock.lstat().st_mtime) >= lock_seconds
        if is_due and read_file(lock) == _OUR_LOCK:
            lock.unlink()
    if not (is_linked(folder) and was_probed(kept)):
        return
    with contextlib.suppress(OSError), locked(lock := kept.with_name("config.lock"), seconds=0):
        if (content := read_file(kept)) and b"\tfilemode = false\n" in content:  # or git has yet to write it
            content = content.replace(b"\tfilemode = false\n", b"\tfilemode = true\n")
            replace_with(folder, kept, content, like=folder / _ACCESS)
        lock.unlink()


def was_probed(config: Path) -> bool:
    """Whether `git init` has run on a link to this file.

    It flips a bit of the config's mode and looks for the change on the link. So it concludes that the file system has
    no modes, sets `core.filemode` to false, and leaves the file writable by everyone.
    """
    try:
        return stat.S_IMODE(config.lstat().st_mode) == _PROBED_MODE
    except OSError:
        return False


def keep_copy(folder: Path) -> None:
    """Keep a copy of a config that is not a link, unless there is one."""
    if not os.path.lexists(folder / KEPT) and (content := read_file(folder / "config")) is not None:
        replace_with(folder, folder / KEPT, content)


def unlink(folder: Path) -> None:
    """Put the config back, and remove the folder `moorage`. No other sandbox may be using the git folder."""
    home, gone = folder / "moorage", folder / f"moorage.{os.urandom(8).hex()}"
    if home.is_symlink() or not home.is_dir():
        return
    tidy(folder, lock_seconds=0)
    if (is_linked(folder) or not os.path.lexists(folder / "config")) and os.path.lexists(folder / KEPT):
        with locked(home / "config.lock", stale_after=10 * LOCK_SECONDS, seconds=BRIEF_LOCK_SECONDS):
            (folder / KEPT).replace(folder / "config")
            home.rename(gone)  # with its lock, so that a git that has just followed the link cannot write there
        shutil.rmtree(gone)
    else:
        for name in ("config", "config.lock", "link", "access"):
            (home / name).unlink(missing_ok=True)
        home.rmdir()


def replace_with(folder: Path, target: Path, content: bytes, like: Path | None = None) -> None:
    """Write a file of the git folder by a rename, from where no command can change it. It gets the mode of `like`."""
    like = like or folder / (KEPT if os.path.lexists(folder / KEPT) else "config")
    spare = folder / f"{KEPT}.{os.urandom(8).hex()}"
    try:
        with spare.open("xb") as file:
            with contextlib.suppress(OSError):
                copy_access(like, spare)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        spare.replace(target)
    finally:
        spare.unlink(missing_ok=True)


def copy_access(source: Path, target: Path) -> None:
    """Let whoever can use `source` use `target`, as in a repository that a group shares."""
    info = source.stat()
    target.chmod(stat.S_IMODE(info.st_mode))
    if os.geteuid() == 0:
        os.chown(target, info.st_uid, info.st_gid, follow_symlinks=False)


@contextlib.contextmanager
def locked(path: Path, stale_after: float | None = None, seconds: float = LOCK_SECONDS) -> Iterator[int]:
    """Take git's lock file, or raise if another process keeps it. On success the block must remove or rename it."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
            break
        except FileExistsError:
            with contextlib.suppress(OSError):
                if stale_after and abs(time.time() - path.lstat().st_mtime) > stale_after:
                    path.unlink()
                    continue
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    try:
        yield descriptor
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    finally:
        os.close(descriptor)


def read_file(path: Path) -> bytes | None:
    """Return the content, or None unless the path is a regular file within the size limit."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with contextlib.suppress(OSError), os.fdopen(os.open(path, flags), "rb") as file:
        info = os.fstat(file.fileno())
        return file.read() if stat.S_ISREG(info.st_mode) and info.st_size <= MAX_CONFIG_BYTES else None
    return None
