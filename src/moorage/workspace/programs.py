import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

# These can make a program load code from the workspace. An empty entry in LD_LIBRARY_PATH is enough.
_LOADING = ("LD_", "GCONV_PATH")


def without_loading(environment: Mapping[str, str]) -> dict[str, str]:
    """For the programs that set a sandbox up, which run outside it."""
    return {name: value for name, value in environment.items() if not name.startswith(_LOADING)}


def trusted_program(name: str, environment: Mapping[str, str], writable: Iterable[Path]) -> str | None:
    """Finds a program that the host will run, but never in a folder where a sandboxed command could have put it."""
    folders = [Path(entry) for entry in [*os.get_exec_path(environment), "/usr/bin"] if entry.startswith("/")]
    unsafe = [folder for folder in writable if folder != Path("/")]
    for folder in folders:
        if (found := shutil.which(name, path=folder)) and not any(map(folder.resolve().is_relative_to, unsafe)):
            return found
    return None
