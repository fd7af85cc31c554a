"""Checks whether git ignores a file. Such files often hold secrets, so diffs and exports leave out their content."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from moorage.workspace.errors import ToolError
from moorage.workspace.git import Git
from moorage.workspace.programs import trusted_program
from moorage.workspace.repository import checkout_root, git_folders

CHECK_SECONDS = 10


def is_ignored(path: Path, folders: Sequence[Path], *, if_unknown: bool = True) -> bool:
    """Whether this real path is ignored and not tracked. If git fails to answer, return `if_unknown`.

    `folders` are the session's own. Their `.gitignore` files count even outside a repository.
    """
    top = checkout_root(path.parent)
    repository = git_folders(top) if top else []
    top = top or next((folder for folder in folders if folder in path.parents), None)
    if top is None or (program := trusted_program("git", os.environ, [top, *folders])) is None:
        return False
    name = str(path.relative_to(top))

    def git(folder: Path | str) -> Git:
        return Git(program, top, {"GIT_DIR": str(folder), "GIT_WORK_TREE": str(top)}, seconds=CHECK_SECONDS)

    try:
        if repository:
            own = git(repository[-1])
            return bool(own.ignored([name])) and not own.run("ls-files", "--", name)
        if not any((level / ".gitignore").is_file() for level in path.parents if level.is_relative_to(top)):
            return False
        with tempfile.TemporaryDirectory(prefix="moorage-git-") as empty:
            git(empty).run("init", "--quiet", "--template=")
            return bool(git(empty).ignored([name]))
    except ToolError:
        return if_unknown
