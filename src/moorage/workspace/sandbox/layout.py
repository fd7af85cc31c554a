"""Describes what a sandboxed command may see and change, whichever backend enforces it."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from moorage.workspace.repository import controls, git_folders, open_git_folders, watched
from moorage.workspace.scope import TMP, Scope

RUN = Path("/run")
SHARED_MEMORY = Path("/dev/shm")

_SOCKETS = Path("/proc/net/unix")
# A row's last column, unless it is abstract, below /run, or a sandbox's own, which are hidden with the root.
_SOCKET_NAME = re.compile(rb"(?m)^ *+(?:\S++ ++){7}(?!@|/run/|broker$|[\w-]*(?:berth|sandboxes)-\w+\.sock$)(.+)")


class Layout(Struct, frozen=True, kw_only=True):
    """Only `writable` paths can be changed, except for the `protected` ones within them.

    `cache`, `outputs` and `tools` stay visible inside `hidden` folders. Each of the `copies` appears in its file's
    place. `git_copies` maps each git folder that gets placeholders to the folder with the copy of its config.
    """

    scope: Scope
    is_read_only: bool
    writable: Sequence[Path]
    protected: Sequence[Path]
    hidden: Sequence[Path]
    cache: Path
    sockets: Sequence[Path] = ()  # those of programs outside the sandbox
    tools: Path | None = None
    copies: Mapping[Path, Path] = {}
    git_copies: Mapping[Path, Path] = {}
    readable: Sequence[Path] = ()  # folders below /tmp and /run that are shown, and not writable
    max_tasks: int = 0

    def shows(self, program: Path) -> bool:
        """Whether commands can run this installed program, and cannot change it."""
        is_covered = is_in(program, [TMP]) and not is_in(program, self.scope.shared_tmp)
        return not (is_covered or is_in(program, [*self.hidden, *self.scope.folders, *self.writable]))

    def for_reading(self) -> "Layout":
        """Return the same view with only the temp and cache folders writable, which needs far fewer mounts."""
        unseen = [path for path in self.writable if is_in(path, [TMP, RUN]) and not is_in(path, self.scope.shared_tmp)]
        return replace(self, writable=[], protected=[], git_copies={}, readable=unseen)

    def layers(self, also_writable: Iterable[Path] = ()) -> list[tuple[Path, bool]]:
        """Return each path and whether it is writable. Inner paths come later, and override outer ones."""
        paths = dict.fromkeys([*self.writable, *also_writable], True) | dict.fromkeys(self.protected, False)
        return sorted(paths.items(), key=lambda layer: len(layer[0].parts))


def is_in(path: Path, folders: Iterable[Path]) -> bool:
    """Whether a path is one of the folders or lies below one. It is many times quicker than `is_relative_to`."""
    parts = path.parts
    return any(parts[: len(folder.parts)] == folder.parts for folder in folders)


def outermost(paths: Sequence[Path]) -> list[Path]:
    """Return the paths that lie below none of the others."""
    known = {path.parts for path in paths}
    return [path for path in paths if known.isdisjoint(path.parts[:end] for end in range(1, len(path.parts)))]


def build_layout(
    scope: Scope,
    granted: Sequence[Path],
    cache: Path,
    denied: Iterable[Path],
    unchangeable: Iterable[Path],
    *,
    is_read_only: bool,
) -> Layout:
    """Work out the layout. A folder that is `granted` by name is writable even if it would be protected."""
    git = open_git_folders(scope.folders, scope.nested)
    pointers = [path for workspace in scope.folders if (path := workspace / ".git").is_file()]
    closed = [path for path in scope.nested if path not in git]
    opened = [*scope.folders, *granted]
    kept = (path for path in (*scope.guarded, *unchangeable) if is_in(path, opened))
    protected = [*(path for folder in git for path in controls(folder)), *pointers, *closed, *kept]
    needed = [*scope.folders, *(folder for workspace in scope.folders for folder in git_folders(workspace))]
    around = {folder.parts[:end] for folder in needed for end in range(1, len(folder.parts) + 1)}
    hidden = [path for path in (*scope.private, *denied) if path.parts not in around]
    return Layout(
        scope=scope,
        is_read_only=is_read_only,
        writable=[] if is_read_only else _real([*scope.folders, *git, *granted]),
        protected=[] if is_read_only else _real(path for path in protected if path not in granted),
        hidden=_reachable(_real(hidden)),
        cache=cache,
    )


def watched_paths(scope: Scope) -> list[str]:
    return list(map(str, (*scope.private, *scope.guarded, *scope.nested, *watched(scope.folders, scope.nested))))


def layout_fingerprint(paths: Sequence[str], *, with_sockets: bool) -> object:
    """Return a value that changes whenever the layout may have changed."""

    def identity(path: str) -> object:
        try:
            info = os.lstat(path)
        except OSError:
            return None
        return info.st_ino, info.st_mode, path.endswith("/worktrees") and info.st_mtime_ns

    return list(map(identity, paths)), {name: identity(name) for name in (_socket_names() if with_sockets else ())}


def _real(paths: Iterable[Path]) -> list[Path]:
    """Return the paths that exist and contain no link, outer ones first. A link could lead a mount anywhere."""
    found = {path for path in paths if os.path.lexists(path) and os.path.realpath(path) == str(path)}
    return sorted(found, key=lambda path: (len(path.parts), path))


def _reachable(paths: Iterable[Path]) -> list[Path]:
    """In the sandbox even root cannot enter another user's private folder, so nothing can be mounted there."""
    groups = {os.getegid(), *os.getgroups()}

    @cache
    def can_enter(parts: tuple[str, ...]) -> bool:
        with contextlib.suppress(OSError):
            info = Path(*parts).stat()
            return info.st_uid == os.geteuid() or bool(info.st_mode & (0o010 if info.st_gid in groups else 0o001))
        return False

    return [path for path in paths if all(can_enter(path.parts[:end]) for end in range(1, len(path.parts)))]


def outside_sockets(cwd: Path) -> list[Path]:
    """Return the machine's Unix sockets, which must be hidden because a read-only mount does not stop `connect`."""
    paths = [Path(os.path.realpath(cwd / name)) for name in _socket_names()]
    return _reachable(_real(path for path in paths if os.path.exists(path) and path.is_socket()))  # noqa: PTH110


def _socket_names() -> set[str]:
    """List the Unix sockets of this network namespace, which excludes those made in a sandbox."""
    with contextlib.suppress(OSError):
        return set(map(os.fsdecode, set(_SOCKET_NAME.findall(_SOCKETS.read_bytes()))))
    return set()
