import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

# These can make a program load code from the workspace. An empty entry in LD_LIBRARY_PATH is enough.
_LOADING = ("LD_", "GCONV_PATH")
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


def without_folders(environment: Mapping[str, str], changeable: Sequence[Path]) -> dict[str, str]:
    """For a program outside the sandbox: no search path leads it to code in these folders, or in its working folder."""
    unsafe = [f"{folder}/" for folder in changeable if folder != Path("/")]

    def is_safe(entry: str) -> bool:
        return entry.startswith("/") and not any(
            f"{p}/".startswith(tuple(unsafe)) for p in (entry, os.path.realpath(entry))
        )

    variables = dict(environment)
    for name in _SEARCH_PATHS & variables.keys():
        if kept := ":".join(filter(is_safe, variables.pop(name).split(":"))):
            variables[name] = kept
    return variables
