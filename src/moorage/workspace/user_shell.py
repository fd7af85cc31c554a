"""Captures what the user's interactive shell adds to its environment: functions such as `nvm`, and folders on PATH.

`.bashrc` is run once after each change to it, in the home folder and with no workspace folder on PATH.
"""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from moorage.core.credentials import masks_of
from moorage.workspace.programs import trusted_program, without_folders
from moorage.workspace.read_only_programs import only_reads

START_SECONDS = 10
MAX_BYTES = 4 << 20

_DUMP = r'{ compgen -A function; printf "\0"; declare -f; printf "\0"; command env -0; } > "$MOORAGE_DUMP"'
_SYSTEM_FOLDERS = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
# Permission checks trust these names, so the user's functions must not replace them.
_NEVER_REPLACED = ("cd", "git", "find", "sed", "printf", "pushd", "popd", "exec", "trap", "command_not_found_handle")
# These version managers are loaded directly, for a user whose shell is not bash.
_MANAGERS = {"nvm": ("NVM_DIR", ".nvm", "nvm.sh"), "sdk": ("SDKMAN_DIR", ".sdkman", "bin/sdkman-init.sh")}


class UserShell(Struct, frozen=True):
    """`script` defines the `functions`. `folders` are those that `.bashrc` adds to PATH."""

    functions: frozenset[str] = frozenset()
    script: str = ""
    folders: tuple[str, ...] = ()

    def is_used_by(self, command: str) -> bool:
        return bool(self.functions) and not self.functions.isdisjoint(re.findall(r"[\w.:+-]+", command))

    def with_path(self, environment: Mapping[str, str]) -> Mapping[str, str]:
        """Add the folders to PATH, before the system's and after the session's own, such as a virtual environment."""
        path = environment.get("PATH", "").split(":")
        if not (missing := [folder for folder in self.folders if folder not in path]):
            return environment
        at = next((number for number, folder in enumerate(path) if folder in _SYSTEM_FOLDERS), len(path))
        return {**environment, "PATH": ":".join([*path[:at], *missing, *path[at:]])}


def user_shell(environment: Mapping[str, str], changeable: Sequence[Path]) -> UserShell:
    """Load the user's shell setup, unless the agent could have changed `.bashrc`. It blocks."""
    home = environment.get("HOME", "")
    shell, rc = UserShell(), Path(os.path.realpath(f"{home}/.bashrc"))
    if home and os.path.isfile(rc) and not any(map(rc.is_relative_to, changeable)):  # noqa: PTH113 (it never raises)
        kept = {name: environment[name] for name in ("HOME", "USER", "LOGNAME", "LANG", "PATH") if name in environment}
        if bash := trusted_program("bash", environment, changeable):
            shell = _read(bash, tuple(without_folders(kept, changeable).items()), rc.stat().st_mtime_ns)
    for name, (variable, usual, file) in _MANAGERS.items():
        script = f"{environment.get(variable) or f'{home}/{usual}'}/{file}"
        if name not in shell.functions and os.path.isfile(script):  # noqa: PTH113
            loader = f'{name}() {{ unset -f {name}; . {shlex.quote(script)}; {name} "$@"; }}\n'
            shell = UserShell(shell.functions | {name}, shell.script + loader, shell.folders)
    return shell


@lru_cache(maxsize=8)
def _read(bash: str, variables: tuple[tuple[str, str], ...], _version: int) -> UserShell:
    given = dict(variables)
    names, _, rest = os.fsdecode(_dump(bash, given)).partition("\0")
    definitions, _, rest = rest.partition("\0")
    exported = dict(entry.partition("=")[::2] for entry in rest.split("\0") if entry)
    replacing = [name for name in names.split() if name in _NEVER_REPLACED or only_reads([name])]
    # A function may need what was exported beside it, as nvm needs NVM_DIR.
    needed = [name for name in exported.keys() - given.keys() if name.isidentifier() and name in definitions]
    exports = [
        f'[ -n "${{{name}+set}}" ] || export {name}={shlex.quote(exported[name])}'
        for name in sorted(needed)
        if not masks_of(name, exported[name])
    ]
    script = ["shopt -s extglob", *exports, definitions, *(f"unset -f {shlex.quote(name)}" for name in replacing), ""]
    added = [folder for folder in exported.get("PATH", "").split(":") if folder not in given.get("PATH", "").split(":")]
    functions = frozenset(name for name in names.split() if name not in replacing and not name.startswith("_"))
    return UserShell(functions, "\n".join(script), tuple(folder for folder in added if folder.startswith("/")))


def _dump(bash: str, variables: dict[str, str]) -> bytes:
    """Return the shell's functions and variables, or nothing if `.bashrc` never finishes or starts another program."""
    with tempfile.NamedTemporaryFile() as file, contextlib.suppress(OSError):
        quiet = subprocess.DEVNULL
        environment = variables | {"MOORAGE_DUMP": file.name, "TERM": "dumb", "HISTFILE": os.devnull}
        with subprocess.Popen(
            [bash, "-ic", _DUMP],
            cwd=variables["HOME"],
            env=environment,
            stdin=quiet,
            stdout=quiet,
            stderr=quiet,
            start_new_session=True,
        ) as process:
            try:
                process.wait(START_SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
        data = file.read(MAX_BYTES + 1)
        return data if len(data) <= MAX_BYTES else b""
    return b""
