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
    name = f"./{path.relative_to(top)}"

    def git(folder: Path | str) -> Git:
        # check-ignore takes plain names, and fails if it is told that they are literal.
        variables = {"GIT_DIR": str(folder), "GIT_WORK_TREE": str(top), "GIT_LITERAL_PATHSPECS": "0"}
        return Git(program, top, variables, seconds=CHECK_SECONDS)

    try:
        if repository:
            return _matches_a_rule(git(repository[-1]), name) and not _is_tracked(git(repository[-1]), name)
        if not any((level / ".gitignore").is_file() for level in path.parents if level.is_relative_to(top)):
            return False
        with tempfile.TemporaryDirectory(prefix="moorage-git-") as empty:
            git(empty).run("init", "--quiet", "--template=")
            return _matches_a_rule(git(empty), name)
    except ToolError:
        return if_unknown


def _matches_a_rule(git: Git, name: str) -> bool:
    return git.attempt("check-ignore", "--quiet", "--no-index", "--", name).returncode != 1


def _is_tracked(git: Git, name: str) -> bool:
    return bool(git.run("ls-files", "--", f":(literal){name}"))
