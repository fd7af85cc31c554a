"""Which paths a session may use without asking. Every path is judged by where it really leads."""

import glob
import os
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from msgspec import Struct

from moorage.core.text import clean
from moorage.workspace.errors import Problem
from moorage.workspace.readers import descends

MAX_GLOB_MATCHES = 1000
MAX_FOLDERS = 32


class Scope(Struct, frozen=True):
    """`folders` are the session's own, `outputs` is only to read, and `private` is the host's, wherever it lies."""

    cwd: Path
    home: str
    folders: tuple[Path, ...]
    outputs: Path
    private: tuple[Path, ...]

    def resolve(self, written: str, base: Path | None = None) -> Path:
        if "\0" in written:
            raise Problem("a path cannot hold a NUL character")
        if self.home and (written == "~" or written.startswith("~/")):
            written = self.home + written[1:]
        return Path(os.path.realpath((base or self.cwd) / written))

    def show(self, path: Path) -> str:
        return clean(str(path.relative_to(self.cwd) if path.is_relative_to(self.cwd) else path))

    def beyond(self, path: Path, *, writing: bool) -> str | None:
        """Why a real path is not free to use, if it is not."""
        if not writing and path.is_relative_to(self.outputs):
            return None
        if any(map(path.is_relative_to, self.private)):
            return f"{clean(str(path))} is one of Moorage's own files."
        homes = [folder for folder in self.folders if path.is_relative_to(folder)]
        if not homes:
            return f"{clean(str(path))} is outside the workspace."
        if writing and all(".git" in map(str.lower, path.relative_to(folder).parts) for folder in homes):
            return f"{self.show(path)} is one of git's own files, which can make git run commands."
        return None

    def beyond_for_commands(self, commands: Sequence[Sequence[str]]) -> str | None:
        """The same for read-only commands: any word that names an existing file counts as reading it."""
        bases = [self.cwd]
        for program, *words in commands:
            if program in ("echo", "printf"):
                continue
            values = (word.partition("=")[2] if word.startswith("--") else word for word in words)
            paths = [path for word in values for base in bases for path in self._named(word, base)]
            for path in paths:
                if path != Path(os.devnull) and (reason := self.beyond(path, writing=False)):
                    return reason
            if descends([program, *words]) and any(
                own.is_relative_to(p) for own in self.private for p in [*paths, *bases]
            ):
                return "It could read Moorage's own files, which lie below here."
            if program == "git" and any(map(_may_be_in_a_bare_repository, bases)):
                return "Git could take its configuration from ordinary files here, and that can run commands."
            if program == "cd":
                bases = list({*bases, *(self.resolve(words[0], base) for base in bases)})
                if len(bases) > MAX_FOLDERS:
                    return "It changes folder too often to tell what it reads."
        return None

    def _named(self, word: str, base: Path) -> list[Path]:
        word = self.home + word[1:] if word.partition("/")[0] == "~" else word
        names = [word, *islice(glob.iglob(word, root_dir=base), MAX_GLOB_MATCHES)]  # noqa: PTH207
        return [self.resolve(name, base) for name in names if name and os.path.exists(base / name)]  # noqa: PTH110


def _may_be_in_a_bare_repository(folder: Path) -> bool:
    for level in (folder, *folder.parents):
        if os.path.lexists(level / "HEAD") or os.path.lexists(level / ".git"):
            return os.path.lexists(level / "HEAD")
    return False
