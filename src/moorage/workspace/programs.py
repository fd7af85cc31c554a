import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path


def trusted_program(name: str, environment: Mapping[str, str], writable: Iterable[Path]) -> str | None:
    """Finds a program that the host will run, but never in a folder where a sandboxed command could have put it."""
    folders = [Path(entry) for entry in [*os.get_exec_path(environment), "/usr/bin"] if entry.startswith("/")]
    unsafe = [folder for folder in writable if folder != Path("/")]
    for folder in folders:
        if (found := shutil.which(name, path=folder)) and not any(map(folder.resolve().is_relative_to, unsafe)):
            return found
    return None
