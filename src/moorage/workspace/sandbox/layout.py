"""Describes what a sandboxed command may see and change, whichever backend enforces it."""

import contextlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from moorage.workspace.repository import controls, git_folders, open_git_folders, watched
from moorage.workspace.scope import TMP, Scope

_SOCKETS = Path("/proc/net/unix")
# The sandboxes' own sockets are hidden with the root.
_IGNORED_SOCKET = re.compile(rb"@|/run/|broker$|[\w-]*(berth-\w+|sandboxes-\w+)\.sock$")
_CREDENTIALS = """
    .ssh .gnupg .aws .azure .kube .docker .netrc .git-credentials .npmrc .pypirc .pgpass .password-store .vault-token
    .config/gcloud .config/gh .config/git/credentials .config/op .cargo/credentials.toml .terraform.d
    .local/share/keyrings .local/share/python_keyring Library/Keychains .mozilla .config/google-chrome .config/chromium
    .codex .claude/.credentials.json .claude.json .gemini .pi .local/share/opencode .local/share/moorage
""".split()  # noqa: SIM905
_CREDENTIAL_VARIABLES = (
    "AWS_CONFIG_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "CLOUDSDK_CONFIG",
    "DOCKER_CONFIG",
    "GH_CONFIG_DIR",
    "GNUPGHOME",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "KUBECONFIG",
)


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
    sockets: list[Path]  # those of programs outside the sandbox
    cache: Path
    tools: Path | None = None
    copies: Mapping[Path, Path] = {}
    git_copies: Mapping[Path, Path] = {}
    max_tasks: int = 0

    def shows(self, program: Path) -> bool:
        """Whether commands can run this installed program, and cannot change it."""
        is_covered = program.is_relative_to(TMP) and not any(map(program.is_relative_to, self.scope.shared_tmp))
        return not (is_covered or any(map(program.is_relative_to, [*self.hidden, *self.scope.folders, *self.writable])))

    def layers(self, also_writable: Iterable[Path] = ()) -> list[tuple[Path, bool]]:
        """Return each path and whether it is writable. Inner paths come later, and override outer ones."""
        paths = dict.fromkeys([*self.writable, *also_writable], True) | dict.fromkeys(self.protected, False)
        return sorted(paths.items(), key=lambda layer: len(layer[0].parts))


def credential_paths(environment: Mapping[str, str]) -> tuple[Path, ...]:
    homes = {environment.get("HOME", ""), os.path.expanduser("~")} - {""}  # noqa: PTH111
    named = [path for name in _CREDENTIAL_VARIABLES for path in environment.get(name, "").split(":") if path[:1] == "/"]
    usual = [f"{home}/{name}" for home in homes for name in _CREDENTIALS]
    return tuple({Path(os.path.realpath(path)): None for path in [*usual, *named]})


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
    kept = (path for path in (*scope.guarded, *unchangeable) if any(map(path.is_relative_to, opened)))
    protected = [*(path for folder in git for path in controls(folder)), *pointers, *closed, *kept]
    needed = [*scope.folders, *(folder for workspace in scope.folders for folder in git_folders(workspace))]
    hidden = [path for path in (*scope.private, *denied) if not any(folder.is_relative_to(path) for folder in needed)]
    return Layout(
        scope=scope,
        is_read_only=is_read_only,
        writable=[] if is_read_only else _real([*scope.folders, *git, *granted]),
        protected=[] if is_read_only else _real(path for path in protected if path not in granted),
        hidden=list(filter(_is_reachable, _real(hidden))),
        sockets=list(filter(_is_reachable, _real(_outside_sockets(scope.cwd)))),
        cache=cache,
    )


def watched_paths(scope: Scope) -> list[str]:
    return list(map(str, (*scope.private, *scope.guarded, *scope.nested, *watched(scope.folders, scope.nested))))


def layout_fingerprint(paths: Sequence[str]) -> object:
    """Return a value that changes whenever the layout may have changed."""

    def identity(path: str) -> object:
        try:
            info = os.lstat(path)
        except OSError:
            return None
        return info.st_ino, info.st_mode, path.endswith("/worktrees") and info.st_mtime_ns

    return list(map(identity, paths)), {name: identity(name) for name in _socket_names()}


def _real(paths: Iterable[Path]) -> list[Path]:
    """Return the paths that exist and contain no link, outer ones first. A link could lead a mount anywhere."""
    found = {path for path in paths if os.path.lexists(path) and os.path.realpath(path) == str(path)}
    return sorted(found, key=lambda path: (len(path.parts), path))


def _is_reachable(path: Path) -> bool:
    """In the sandbox even root cannot enter another user's private folder, so nothing can be mounted there."""
    groups = {os.getegid(), *os.getgroups()}
    with contextlib.suppress(OSError):
        above = [folder.stat() for folder in path.parents]
        return all(i.st_uid == os.geteuid() or i.st_mode & (0o010 if i.st_gid in groups else 0o001) for i in above)
    return False


def _outside_sockets(cwd: Path) -> list[Path]:
    """Return the machine's Unix sockets, which must be hidden because a read-only mount does not stop `connect`."""
    paths = [Path(os.path.realpath(cwd / name)) for name in _socket_names()]
    return [path for path in paths if os.path.exists(path) and path.is_socket()]  # noqa: PTH110 (it never raises)


def _socket_names() -> set[str]:
    """List the Unix sockets of this network namespace, which excludes those made in a sandbox."""
    with contextlib.suppress(OSError):
        rows = [row.split(None, 7) for row in _SOCKETS.read_bytes().split(b"\n")[1:]]
        return {os.fsdecode(row[7]) for row in rows if len(row) == 8 and not _IGNORED_SOCKET.match(row[7])}
    return set()
