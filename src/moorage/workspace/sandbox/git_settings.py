"""Lets sandboxed commands change git's settings safely.

Commands change a copy of each repository's config. After a command, the settings that cannot make git run a program are
copied to the real config, and the copy is reset to match it. Every function blocks.
"""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from moorage.core.text import one_line
from moorage.workspace.errors import ToolError, first_few
from moorage.workspace.git import Git, git_program
from moorage.workspace.sandbox.config_link import (
    KEPT,
    is_linked,
    locked,
    read_config,
    read_file,
    real_config,
    replace_with,
    was_probed,
)

MAX_CHANGED_SETTINGS = 200
WRITE_TRIES = 5
STALE_LOCK_SECONDS = 5

Settings = dict[str, list[str]]

_UNREADABLE = "a config that git cannot read"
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

    def sync(self, git: Callable[[], Git], writable: Sequence[Path], *, opens_hooks: bool = False) -> list[str]:
        """Return the risky settings that were refused."""
        refused: list[str] = []
        for base_file in self._home.glob("*.base"):
            name, _, base = base_file.read_bytes().partition(b"\0")
            folder, copy = Path(os.fsdecode(name)), base_file.with_suffix("")
            changed, real = read_file(copy / "config"), read_config(folder)
            if real is None or changed == base == real or os.path.realpath(folder) != str(folder):
                continue
            with contextlib.suppress(FileExistsError), locked(copy / "config.lock", STALE_LOCK_SECONDS) as lock:
                changed = read_file(copy / "config")
                if changed is not None and changed != base:
                    with tempfile.TemporaryDirectory(dir=self._home) as scratch:
                        file = Path(scratch, "config")
                        kept, risky = _sort_changes(
                            git(), file, folder, base, changed, writable, opens_hooks=opens_hooks
                        )
                        if was_probed(copy / "config"):
                            kept.pop("core.filemode", None)
                        if kept:
                            _write(git(), folder, file, kept)
                    refused += risky
                    real = read_config(folder) or real
                os.write(lock, real)
                if (copy / "config").is_dir() and not (copy / "config").is_symlink():
                    shutil.rmtree(copy / "config")
                (copy / "config.lock").replace(copy / "config")
                base_file.write_bytes(name + b"\0" + real)
        return refused


def repair_config(folder: Path, writable: Sequence[Path]) -> str:
    """Take the new risky settings out of a config that commands could write to. Return a sentence on them, if any."""
    config, trusted = folder / "config", read_file(folder / KEPT)
    if trusted is None or is_linked(folder):
        return ""
    found = read_file(config)
    content, risky = trusted, [_UNREADABLE]
    with contextlib.suppress(ToolError), tempfile.TemporaryDirectory(dir=folder / "moorage") as scratch:
        if found is not None:
            git, file = Git(git_program(*writable), Path("/")), Path(scratch, "config")
            kept, refused = _sort_changes(git, file, folder, trusted, found, writable, opens_hooks=False)
            content = _with_changes(git, file, trusted, kept) if refused else found
            risky = refused
    replace_with(folder, folder / KEPT, content)
    if not risky and config.lstat().st_nlink == 1:  # under another name, a later command could write to it
        return ""
    rejected = folder / f"config.rejected-{os.urandom(4).hex()}"
    if found is None and os.path.lexists(config):
        config.rename(rejected)
    replace_with(folder, config, content)
    if risky and found is not None:
        replace_with(folder, rejected, found)
    saved = f". That version is in {rejected}" if os.path.lexists(rejected) else ""
    return f"It undid these changes, which could make git run programs: {named(risky)}{saved}" if risky else ""


def named(settings: Sequence[str]) -> str:
    return first_few([one_line(key, 100) for key in settings])


def _sort_changes(
    git: Git, scratch: Path, folder: Path, base: bytes, changed: bytes, writable: Sequence[Path], *, opens_hooks: bool
) -> tuple[Settings, list[str]]:
    """Return the harmless changes from one config to another, and the keys of the others."""
    try:
        old, new = (_parse(git, scratch, content) for content in (base, changed))
    except ToolError:
        return {}, [_UNREADABLE]
    keys = [key for key in new | old if old.get(key) != new.get(key)]

    def is_changeable(path: str) -> bool:
        if path == "." or (f"remote.{path}.url" in new and not _is_address(path, new)):
            return False
        places = (os.path.abspath(folder.parent / path), os.path.realpath(folder.parent / path))  # noqa: PTH100
        return any(Path(place).is_relative_to(top) for place in places for top in (*writable, folder))

    def is_kept(key: str) -> bool:
        return is_harmless(key, new.get(key, []), is_changeable) or (opens_hooks and key == "core.hookspath")

    kept = {key: new.get(key, []) for key in list(filter(is_kept, keys))[:MAX_CHANGED_SETTINGS]}
    return kept, [key for key in keys if key not in kept]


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


def _with_changes(git: Git, scratch: Path, content: bytes, changes: Settings) -> bytes:
    scratch.write_bytes(content)
    for key, values in changes.items():
        if len(values) == 1:
            git.run("config", "--file", scratch, "--replace-all", "--", key, values[0])
            continue
        git.attempt("config", "--file", scratch, "--unset-all", "--", key)
        for value in values:
            git.run("config", "--file", scratch, "--add", "--", key, value)
    return scratch.read_bytes()


def _write(git: Git, folder: Path, scratch: Path, changes: Settings) -> None:
    """Write in place, as a rename could lift every sandbox's mount. The lock file holds a copy meanwhile."""
    for _ in range(WRITE_TRIES):  # another session's sandbox may be adding or removing the link
        config = real_config(folder)
        with contextlib.suppress(FileNotFoundError), locked(lock_path := config.with_name("config.lock")) as lock:
            if (before := read_file(config)) is not None and config == real_config(folder):
                content = _with_changes(git, scratch, before, changes)
                os.write(lock, content)
                os.fsync(lock)
                with os.fdopen(os.open(config, os.O_WRONLY | os.O_NOFOLLOW), "wb") as real:
                    real.write(content.ljust(len(before), b"\n"))  # padded, so that no reader sees the old text's tail
                    real.truncate(len(content))
                    os.fsync(real.fileno())
                lock_path.unlink(missing_ok=True)
                return
            lock_path.unlink()
    raise ToolError(f"{folder / 'config'} keeps changing")
