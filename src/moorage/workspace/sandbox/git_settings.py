"""Lets sandboxed commands change git's settings safely.

Commands change a copy of each repository's config. After a command, the settings that cannot make git run a program are
copied to the real config, and the copy is reset to match it. Every function blocks.
"""

import contextlib
import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from moorage.workspace.errors import ToolError
from moorage.workspace.git import Git

MAX_CONFIG_BYTES = 1 << 20
MAX_CHANGED_SETTINGS = 200
LOCK_SECONDS = 1  # for the user's own git to finish a write
STALE_LOCK_SECONDS = 5

Settings = dict[str, list[str]]

_PLAIN = re.compile(
    r"""(user|author|committer)\.(name|email) | user\.useconfigonly
    | branch\..+\.(merge|rebase|description|vscode-merge-base|gh-merge-base) | branch\.(autosetup\w+|sort)
    | remote\..+\.(fetch|push|prune|prunetags|tagopt|skipfetchall|skipdefaultupdate|gh-resolved)
    | submodule\..+\.(active|branch|ignore|shallow)
    | pull\.(rebase|ff|autostash) | push\.(default|autosetupremote|followtags) | fetch\.(prune|prunetags)
    | rebase\.(autostash|autosquash|updaterefs) | merge\.(ff|conflictstyle|autostash|renames) | rerere\.\w+
    | diff\.(algorithm|renames|colormoved) | status\.\w+ | log\.(date|decorate|follow) | init\.defaultbranch
    | (color|advice)\..+ | (commit|tag)\.gpgsign | commit\.(verbose|cleanup) | gc\.auto | http\.postbuffer
    | core\.(autocrlf|safecrlf|eol|filemode|ignorecase|precomposeunicode|quotepath|whitespace|longpaths|abbrev)
    | lfs\.(repositoryformatversion|locksverify|fetchinclude|fetchexclude|https?://.+\.(access|locksverify))""",
    re.VERBOSE,
)
_ADDRESS = re.compile(
    r"(remote|submodule)\..+\.(url|pushurl)|branch\..+\.(remote|pushremote)|remote\.pushdefault|lfs\.(url|pushurl)"
)
_SERVER = re.compile(r"(https?|ssh|git)://\w\S*|(\w[\w.+-]*@)?\w[\w.-]*:(?!:|//)\S+")
_LFS_FILTER = {
    "filter.lfs.clean": "git-lfs clean -- %f",
    "filter.lfs.smudge": "git-lfs smudge -- %f",
    "filter.lfs.process": "git-lfs filter-process",
    "filter.lfs.required": "true",
}


def is_harmless(key: str, values: Sequence[str], is_changeable: Callable[[str], bool]) -> bool:
    """Whether a setting is safe. No `values` means removal. `is_changeable` says if commands can write to a path."""
    if _ADDRESS.fullmatch(key):  # a push to a folder runs that repository's hooks
        local = [value.removeprefix("file://") for value in values if not _SERVER.fullmatch(value)]
        return not any(":" in path or path.startswith("-") or is_changeable(path) for path in local)
    return bool(_PLAIN.fullmatch(key)) or list(values) == [_LFS_FILTER.get(key)]


class SyncResult(NamedTuple):
    """The risky settings that were `refused` from a copy, and those that newly `appeared` in the real config."""

    refused: list[str]
    appeared: list[str]


class GitSettings:
    """`home` holds a folder for each copy and, where commands cannot reach it, the config that it was made from."""

    def __init__(self, home: Path) -> None:
        self._home = home

    @property
    def has_copies(self) -> bool:
        return os.path.isdir(self._home)  # noqa: PTH112 (it never raises)

    def copy_of(self, folder: Path) -> Path:
        return self._home / hashlib.sha256(bytes(folder)).hexdigest()[:16]

    def add(self, folders: Iterable[Path]) -> None:
        for folder in folders:
            self.copy_of(folder).mkdir(parents=True, exist_ok=True)
            if not (base := self.copy_of(folder).with_suffix(".base")).exists():
                base.write_bytes(bytes(folder) + b"\0")

    def sync(self, git: Callable[[], Git], writable: Sequence[Path], *, opens_hooks: bool = False) -> SyncResult:
        outcome = SyncResult([], [])
        for base_file in self._home.glob("*.base"):
            name, _, base = base_file.read_bytes().partition(b"\0")
            folder, copy = Path(os.fsdecode(name)), base_file.with_suffix("")
            changed, real = _read(copy / "config"), _read(folder / "config")
            if real is None or changed == base == real or os.path.realpath(folder) != str(folder):
                continue
            with contextlib.suppress(FileExistsError), _locked(copy / "config.lock", STALE_LOCK_SECONDS) as lock:
                changed = _read(copy / "config")
                if base and real != base:
                    outcome.appeared.extend(self._appeared(git(), base, real))
                if changed is not None and changed != base:
                    refused = self._copy_back(git(), folder, base, changed, writable, opens_hooks=opens_hooks)
                    outcome.refused.extend(refused)
                    real = _read(folder / "config") or real
                os.write(lock, real)
                if (copy / "config").is_dir() and not (copy / "config").is_symlink():
                    shutil.rmtree(copy / "config")
                (copy / "config.lock").replace(copy / "config")
                base_file.write_bytes(name + b"\0" + real)
        return outcome

    def _appeared(self, git: Git, base: bytes, real: bytes) -> list[str]:
        with contextlib.suppress(ToolError), tempfile.TemporaryDirectory(dir=self._home) as scratch:
            old, new = (_parse(git, Path(scratch, "config"), content) for content in (base, real))
            return [key for key in new if old.get(key) != new[key] and not is_harmless(key, new[key], lambda _: False)]
        return []

    def _copy_back(
        self, git: Git, folder: Path, base: bytes, changed: bytes, writable: Sequence[Path], *, opens_hooks: bool
    ) -> list[str]:
        with tempfile.TemporaryDirectory(dir=self._home) as scratch:
            file = Path(scratch, "config")
            try:
                old, new = (_parse(git, file, content) for content in (base, changed))
            except ToolError:
                return ["a config that git cannot read"]
            keys = [key for key in new | old if old.get(key) != new.get(key)]

            def is_changeable(path: str) -> bool:
                if path == "." or (f"remote.{path}.url" in new and not _is_address(path, new)):
                    return False
                places = (os.path.abspath(folder.parent / path), os.path.realpath(folder.parent / path))  # noqa: PTH100
                return any(Path(place).is_relative_to(top) for place in places for top in (*writable, folder))

            def is_kept(key: str) -> bool:
                return is_harmless(key, new.get(key, []), is_changeable) or (opens_hooks and key == "core.hookspath")

            if kept := list(filter(is_kept, keys))[:MAX_CHANGED_SETTINGS]:
                _write(git, folder, file, {key: new.get(key, []) for key in kept})
            return [key for key in keys if key not in kept]


def add_lfs_hooks(git: Git, folders: Iterable[Path], *, is_wanted: bool) -> None:
    """Install Git LFS's hooks, which it cannot do itself in the sandbox. Without them a push omits its files.

    Git LFS is run in an empty repository of ours, because a command may have made the real one.
    """
    for hooks in (folder / "hooks" for folder in folders if is_wanted or (folder / "lfs").is_dir()):
        if os.path.lexists(hooks / "pre-push") or os.path.realpath(hooks) != str(hooks):
            continue
        with contextlib.suppress(OSError, ToolError), tempfile.TemporaryDirectory() as scratch:
            empty = Git(git.program, Path(scratch), {**git.variables, "GIT_CONFIG_GLOBAL": os.devnull})
            empty.run("init", "--quiet", "--template=")
            empty.run("-c", f"core.hooksPath={scratch}/hooks", "lfs", "update")
            for hook in Path(scratch, "hooks").iterdir():
                with contextlib.suppress(FileExistsError), (hooks / hook.name).open("xb") as file:
                    file.write(hook.read_bytes())
                    os.fchmod(file.fileno(), 0o755)


def _is_address(name: str, settings: Settings) -> bool:
    """Whether a remote's name also serves as a remote's address, where it would be read as a path."""
    return any(name in values for key, values in settings.items() if key.endswith("url"))


def _parse(git: Git, file: Path, content: bytes) -> Settings:
    file.write_bytes(content)
    settings: Settings = {}
    for entry in git.names("config", "--file", file, "--no-includes", "--list", "-z"):
        key, has_value, value = entry.partition("\n")
        settings.setdefault(key, []).append(value if has_value else "true")
    return settings


def _write(git: Git, folder: Path, scratch: Path, changes: Settings) -> None:
    """Write in place, as a rename would lift every sandbox's read-only mount. The lock file holds a copy meanwhile."""
    with _locked(folder / "config.lock", None) as lock:
        scratch.write_bytes(_read(folder / "config") or b"")
        for key, values in changes.items():
            if len(values) == 1:
                git.run("config", "--file", scratch, "--replace-all", "--", key, values[0])
                continue
            git.attempt("config", "--file", scratch, "--unset-all", "--", key)
            for value in values:
                git.run("config", "--file", scratch, "--add", "--", key, value)
        content = scratch.read_bytes()
        os.write(lock, content)
        os.fsync(lock)
        with os.fdopen(os.open(folder / "config", os.O_WRONLY | os.O_NOFOLLOW), "wb") as real:
            length = os.fstat(real.fileno()).st_size
            real.write(content.ljust(length, b"\n"))  # padded, so that no reader sees the old text's tail
            real.truncate(len(content))
            os.fsync(real.fileno())
        (folder / "config.lock").unlink(missing_ok=True)


@contextlib.contextmanager
def _locked(path: Path, stale_after: float | None) -> Iterator[int]:
    """Take git's lock file, or raise if another process keeps it. On success the block must remove or rename it."""
    deadline = time.monotonic() + LOCK_SECONDS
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


def _read(path: Path) -> bytes | None:
    """Return the content, or None unless the path is a regular file within the size limit."""
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with contextlib.suppress(OSError), os.fdopen(os.open(path, flags), "rb") as file:
        info = os.fstat(file.fileno())
        return file.read() if stat.S_ISREG(info.st_mode) and info.st_size <= MAX_CONFIG_BYTES else None
    return None
