"""Decides which paths a session may use without asking. Every path is judged by where it really leads."""

import glob
import os
import re
from collections.abc import Sequence
from itertools import dropwhile, islice
from pathlib import Path

from msgspec import Struct

from moorage.core.text import clean, one_line
from moorage.workspace.errors import ToolError
from moorage.workspace.read_only_programs import descends

MAX_PATH_CHARACTERS = 10_000  # well above what any system opens
MAX_GLOB_MATCHES = 1000
MAX_GLOB_DEPTH = 256  # the number of folders after a pattern's first wildcard
MAX_GLOB_RETURNS = 2  # each `..` after a wildcard multiplies the work
MAX_FOLDERS = 32
TMP = Path("/tmp")

WILDCARD = re.compile(r"[*?\[]")
_VIEWED_DIFFERENTLY = tuple(map(Path, ("/dev", "/proc", "/run", "/sys")))


class SetupPath(Struct, frozen=True):
    """A part of the user's own set-up. `empty` is the content of such a file that sets nothing. A folder has None."""

    path: Path
    empty: str | None


class Scope(Struct, frozen=True, kw_only=True):
    """`folders` and `temp` are the session's own, and `outputs` is read-only. `private` paths are always closed.

    With `has_own_tmp`, the session's /tmp is `temp`, except for the entries in `shared_tmp`. `nested` are the `.git`
    paths of repositories below the workspace. `guarded` are scripts that the host runs and the `user_setup`, so
    changing one needs an approval. `enclosing` folders hold the workspace among those of others, so they are closed but
    for what is `enclosed`.
    """

    cwd: Path
    home: str
    folders: tuple[Path, ...]
    outputs: Path
    private: tuple[Path, ...]
    temp: Path | None = None
    has_own_tmp: bool = False
    shared_tmp: tuple[Path, ...] = ()
    nested: tuple[Path, ...] = ()
    guarded: tuple[Path, ...] = ()
    user_setup: tuple[SetupPath, ...] = ()
    enclosing: tuple[Path, ...] = ()
    enclosed: tuple[Path, ...] = ()

    def absolute(self, written: str, base: Path | None = None) -> Path:
        """Make a path absolute without following links."""
        return Path(os.path.normpath(self._joined(written, base)))

    def resolve(self, written: str, base: Path | None = None) -> Path:
        return Path(os.path.realpath(self._joined(written, base)))

    def locate(self, written: str, *, writing: bool) -> Path:
        """Return the file that a command would mean by this name. In /tmp, fall back to the machine's own file."""
        path = self.resolve(written)
        if not (self.temp and self.has_own_tmp and path.is_relative_to(TMP)):
            return path
        if any(map(path.is_relative_to, (*self.shared_tmp, self.outputs, self.temp))):
            return path
        own = self.resolve(str(self.temp / path.relative_to(TMP)))
        return own if os.path.lexists(own) or (writing and not os.path.lexists(path)) else path

    def holds(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.folders))

    def is_of_others(self, path: Path) -> bool:
        return any(map(path.is_relative_to, self.enclosing)) and not any(map(path.is_relative_to, self.enclosed))

    def show(self, path: Path) -> str:
        if self.temp and self.has_own_tmp and path.is_relative_to(self.temp):
            return clean(str(TMP / path.relative_to(self.temp)))
        return clean(str(path.relative_to(self.cwd) if path.is_relative_to(self.cwd) else path))

    def title(self, path: Path) -> str:
        """Like `show`, with `~` for the home folder, so that a one-line title has room for the file's name."""
        shown = Path(self.show(path))
        is_in_home = self.home.strip("/") and shown.is_absolute() and shown.is_relative_to(self.home)
        return str("~" / shown.relative_to(self.home) if is_in_home else shown)

    def barred(self, path: Path, *, writing: bool) -> str | None:
        """Return why a real path is closed even with an approval, or None if it is not."""
        is_closed = any(map(path.is_relative_to, self.private)) or self.is_of_others(path)
        if is_closed and not self._is_own(path, writing=writing):
            return f"{clean(str(path))} holds credentials or Moorage's own files."
        if writing and ".git" in map(str.lower, path.parts):
            return f"{self.show(path)} is one of git's own files, which can make git run commands."
        return None

    def beyond(self, path: Path, *, writing: bool) -> str | None:
        """Return why a real path needs an approval, or None if it is free to use."""
        if writing and any(path.is_relative_to(part.path) for part in self.user_setup):
            return f"{self.show(path)} is part of the user's own set-up, which can run programs and grant access."
        if writing and any(map(path.is_relative_to, self.guarded)):
            return f"{self.show(path)} is part of one of the user's hooks."
        if self._is_own(path, writing=writing) or self.holds(path):
            return self.barred(path, writing=writing)
        if not writing and self._commands_can_read(path):
            return self.barred(path, writing=False)
        return f"{clean(str(path))} is outside the workspace."

    def _commands_can_read(self, path: Path) -> bool:
        """Whether a sandboxed command sees this same file. The sandbox has its own view of some system folders."""
        if self.temp is None or any(map(path.is_relative_to, _VIEWED_DIFFERENTLY)):
            return False
        return not (self.has_own_tmp and path.is_relative_to(TMP)) or any(map(path.is_relative_to, self.shared_tmp))

    def _is_own(self, path: Path, *, writing: bool) -> bool:
        return bool(self.temp and path.is_relative_to(self.temp)) or (not writing and path.is_relative_to(self.outputs))

    def _joined(self, written: str, base: Path | None) -> Path:
        if "\0" in written:
            raise ToolError("a path cannot hold a NUL character")
        is_in_home = self.home and (written == "~" or written.startswith("~/"))
        return (base or self.cwd) / (self.home + written[1:] if is_in_home else written)

    def beyond_for_commands(self, commands: Sequence[Sequence[str]]) -> str | None:
        """Return why read-only commands need an approval. Any word that names an existing file counts as a read."""
        bases = [self.cwd]
        for program, *words in commands:
            if program in ("echo", "printf"):
                continue
            values = (word.partition("=")[2] if word.startswith("--") else word for word in words)
            paths = [path for word in values for base in bases for path in self.named(word, base)]
            for path in paths:
                if path != Path(os.devnull) and (reason := self.beyond(path, writing=False)):
                    return reason
            starts = [*paths, *bases] if descends([program, *words]) else []
            if any(own.is_relative_to(start) for own in self.private for start in starts):
                return "It could read credentials or Moorage's own files, which lie below here."
            if program == "git" and any(map(_may_be_in_a_bare_repository, bases)):
                return "Git could take its configuration from ordinary files here, and that can run commands."
            if program == "cd":
                bases = list({*bases, *(self.resolve(words[0], base) for base in bases)})
                if len(bases) > MAX_FOLDERS:
                    return "It changes folder too often to tell what it reads."
        return None

    def named(self, word: str, base: Path) -> list[Path]:
        if len(word) > MAX_PATH_CHARACTERS:
            return []
        word = self.home + word[1:] if word.partition("/")[0] == "~" else word
        names = [word, *glob_matches(word, base)]
        return [self.resolve(name, base) for name in names if name and os.path.exists(base / name)]  # noqa: PTH110


def glob_matches(word: str, base: Path) -> list[str]:
    """Return the first names that a pattern matches. Raise `ToolError` if matching would take too long."""
    parts = list(dropwhile(lambda part: not WILDCARD.search(part), word.split("/")))
    steps = "".join("u" if part == ".." else "w" if WILDCARD.search(part) else "" for part in parts)
    if len(parts) > MAX_GLOB_DEPTH or steps.count("uw") > MAX_GLOB_RETURNS:
        raise ToolError(f"the pattern `{one_line(word, 100)}` passes through too many folders to check. Shorten it")
    return list(islice(glob.iglob(word, root_dir=base), MAX_GLOB_MATCHES))  # noqa: PTH207


def _may_be_in_a_bare_repository(folder: Path) -> bool:
    for level in (folder, *folder.parents):
        if os.path.lexists(level / "HEAD") or os.path.lexists(level / ".git"):
            return os.path.lexists(level / "HEAD")
    return False
