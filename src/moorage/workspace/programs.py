"""Keeps programs that run outside the sandbox from loading code that a sandboxed command could have written."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

# These can make a program load code from the workspace. An empty entry in LD_LIBRARY_PATH is enough.
_LOADER_VARIABLES = ("LD_", "GCONV_PATH")
_SEARCH_PATHS = frozenset(
    (
        "PATH",
        "LD_LIBRARY_PATH",
        "PYTHONPATH",
        "NODE_PATH",
        "PERL5LIB",
        "RUBYLIB",
        "CLASSPATH",
        "VIRTUAL_ENV",
        "BASH_ENV",
    )
)


def without_loader_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Remove the dynamic loader's variables, for the programs that set up a sandbox and so run outside it."""
    return {name: value for name, value in environment.items() if not name.startswith(_LOADER_VARIABLES)}


def trusted_program(name: str, environment: Mapping[str, str], writable: Iterable[Path]) -> str | None:
    """Find a program for the host to run, skipping folders where a sandboxed command could have put it."""
    folders = [Path(entry) for entry in [*os.get_exec_path(environment), "/usr/bin"] if entry.startswith("/")]
    unsafe = [folder for folder in writable if folder != Path("/")]
    for folder in folders:
        if (found := shutil.which(name, path=folder)) and not any(map(folder.resolve().is_relative_to, unsafe)):
            return found
    return None


def without_folders(environment: Mapping[str, str], changeable: Sequence[Path]) -> dict[str, str]:
    """Remove these folders and all relative entries from every search path, for a program outside the sandbox."""
    unsafe = tuple(f"{folder}/" for folder in changeable if folder != Path("/"))

    def is_safe(entry: str) -> bool:
        return entry.startswith("/") and not any(f"{p}/".startswith(unsafe) for p in (entry, os.path.realpath(entry)))

    variables = dict(environment)
    for name in _SEARCH_PATHS & variables.keys():
        if kept := ":".join(filter(is_safe, variables.pop(name).split(":"))):
            variables[name] = kept
    return variables
