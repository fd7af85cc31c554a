"""Tells whether a folder is the top of a git checkout, without running git."""

import os
from pathlib import Path


def holds_repository(folder: Path) -> bool:
    """Other programs leave an empty `.git` behind, which git passes over. A damaged repository still counts."""
    dot_git = f"{folder}/.git"
    if not os.path.lexists(dot_git):
        return False
    is_folder = os.path.isdir(dot_git) and not os.path.islink(dot_git)  # noqa: PTH112, PTH114 (they never raise)
    return not is_folder or any(os.path.lexists(f"{dot_git}/{name}") for name in ("HEAD", "config", "objects"))
