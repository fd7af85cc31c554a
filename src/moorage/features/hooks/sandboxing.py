"""Decides where a hook runs below full mode, and which of its files the agent may not change.

A hook runs in the session's sandbox, unless it only notifies the user. Then it runs outside, and sees nothing that
the agent can change except for copies of the scripts that the user trusted. Every function here blocks.
"""

import contextlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from moorage.core.rules import Subject
from moorage.features.hooks.definitions import (
    AFTER,
    BEFORE,
    DECIDING_EVENTS,
    FAILURE,
    NOTIFICATION,
    PERMISSION,
    Hook,
    HookSet,
)
from moorage.store.packing import digest
from moorage.tools.guard import Guard
from moorage.tools.sandbox_setup import changeable_folders
from moorage.workspace.scripts import INTERPRETER, MAX_SCRIPT_BYTES, Scripts

PROJECT_VARIABLES = ("MOORAGE_PROJECT_DIR", "CLAUDE_PROJECT_DIR", "GEMINI_PROJECT_DIR")

_NOTIFIERS = """
    afplay aplay apprise canberra-gtk-play curl dunstify espeak espeak-ng ffplay gdbus kdialog logger mpv notify-send
    ntfy osascript paplay play powershell.exe pw-play say spd-say terminal-notifier tmux wget wsl-notify-send.exe zenity
""".split()  # noqa: SIM905
_BASIC_PROGRAMS = frozenset(
    """
    [ awk basename cat cut date dirname echo env false grep head hostname jq mkdir nohup printf pwd sed sleep tail tee
    test timeout touch tr true uname wc which whoami xargs
    """.split()  # noqa: SIM905
)
_NOTIFIES = re.compile(rf"\b({'|'.join(map(re.escape, _NOTIFIERS))}|urlopen|requests\.post|fetch\(|plyer)(?![\w-])")
_HOOK_FOLDERS = ("hooks", ".hooks")


class HookPlacement(Struct, frozen=True, kw_only=True):
    """A hook that runs outside has `shown`, the copies of its scripts. With `needs_approval`, there is no sandbox."""

    is_sandboxed: bool = False
    shown: dict[str, str] | None = None
    variables: dict[str, str] = {}
    needs_approval: bool = False
    has_untrusted_script: bool = False


def choose_placement(
    hook: Hook, guard: Guard, top: Path, environment: Mapping[str, str], pins: Mapping[str, str]
) -> HookPlacement:
    scripts, changeable = scripts_of(hook, guard.scope.cwd, top, environment), changeable_folders(guard)
    if notifies := hook.table.sandbox is None and only_notifies(hook, scripts, changeable):
        shown = trusted_copies(scripts, top, changeable, pins, guard.scope.outputs)
        if shown is not None:
            return HookPlacement(shown=shown)
    if guard.backend is None:
        return HookPlacement(needs_approval=not guard.rules.allows(Subject("Unsandboxed", hook.command)))
    variables = protective_variables(hook, scripts, guard.scope.folders, environment.get("PATH", ""))
    return HookPlacement(is_sandboxed=True, variables=variables, has_untrusted_script=notifies)


def scripts_of(hook: Hook, cwd: Path, top: Path, environment: Mapping[str, str]) -> Scripts:
    variables = {**environment, **dict.fromkeys(PROJECT_VARIABLES, str(top)), **hook.variables}
    return Scripts(hook.command, Path(hook.folder or cwd), top, variables)


def only_notifies(hook: Hook, scripts: Scripts, changeable: Sequence[Path]) -> bool:
    """Whether the hook only notifies or writes its own log, and so does not need the workspace."""

    def is_inside(path: Path) -> bool:
        return any(map(path.is_relative_to, changeable))

    written = [path for path in scripts.written if path is None or not path.is_relative_to("/dev")]
    notifies = bool(_NOTIFIES.search(scripts.text))
    if hook.event == NOTIFICATION and notifies:
        return not any(path and is_inside(path) for path in written)
    if any(path is None or is_inside(path) for path in written):
        return False
    others = {name for name in scripts.programs - _BASIC_PROGRAMS - {*_NOTIFIERS} if not INTERPRETER.fullmatch(name)}
    if others == {"git"} and not re.search(r"\bgit (?!(-C \S+ )?(branch --show-current|rev-parse))", scripts.text):
        others = set()  # it only wants a name for the message
    names_files = any(is_inside(path) and os.path.lexists(path) and path not in changeable for path in scripts.paths)
    runs_packages = bool(scripts.programs & {"npx", "uv", "bun", "deno"}) and not scripts.files
    if others or "CLAUDE_ENV_FILE" in scripts.text or names_files or runs_packages:
        return False
    is_all_read = scripts.programs <= {*_BASIC_PROGRAMS, *_NOTIFIERS, "sh", "bash"} and not scripts.has_other_languages
    if hook.event in (BEFORE, PERMISSION, AFTER, FAILURE) and ("file_path" in scripts.text or not is_all_read):
        return False  # it may look at the call's files
    if scripts.programs & {"tee", "touch"}:
        return any(not is_inside(path) for path in scripts.paths)
    return notifies or bool(written) or hook.event == NOTIFICATION


def guarded_scripts(hook: Hook, scripts: Scripts, folders: Sequence[Path]) -> list[Path]:
    """Return the hook's scripts if it can refuse something, or may run outside the sandbox."""
    is_outside = hook.table.sandbox is False or (hook.table.sandbox is None and only_notifies(hook, scripts, folders))
    if hook.event not in DECIDING_EVENTS and not is_outside:
        return []
    found = [*scripts.files, *scripts.modules]
    for named, real in zip(scripts.named, scripts.files, strict=True):
        # A link can be replaced, and Python imports whatever is put beside a script.
        if named != real or (real.suffix == ".py" and real.parent.name in _HOOK_FOLDERS):
            found.append(next((p.parent for p in (named, *named.parents) if p.is_symlink()), real.parent))
    paths = (Path(os.path.realpath(path)) for path in found)
    return [path for path in dict.fromkeys(paths) if path not in folders and any(map(path.is_relative_to, folders))]


def protective_variables(hook: Hook, scripts: Scripts, folders: Sequence[Path], path: str) -> dict[str, str]:
    """Return variables that keep files of the agent's from shadowing a PreToolUse hook's programs and modules."""
    if hook.event not in (BEFORE, PERMISSION):
        return {}
    entries = path.split(":")
    ours = [entry for entry in entries if not entry.startswith("/") or any(map(Path(entry).is_relative_to, folders))]
    uses_project = (
        any("/" in name and Path(name).name not in _BASIC_PROGRAMS for name in scripts.programs) and not scripts.files
    )
    variables = {} if uses_project or not ours else {"PATH": ":".join([*(e for e in entries if e not in ours), *ours])}
    has_python = any(file.suffix == ".py" for file in scripts.files) and not scripts.modules
    return variables | ({"PYTHONSAFEPATH": "1"} if has_python else {})


def script_pins(hooks: Mapping[str, str], top: Path) -> dict[str, str]:
    """Return a digest of each project script that these hooks name, by its path from the project's top."""
    files = (
        file for hook in HookSet.in_files(hooks, top).hooks for file in scripts_of(hook, top, top, os.environ).files
    )
    return {str(file.relative_to(top)): digest(_read(file)) for file in files if file.is_relative_to(top)}


def trusted_copies(
    scripts: Scripts, top: Path, changeable: Sequence[Path], pins: Mapping[str, str], folder: Path
) -> dict[str, str] | None:
    """Copy each script that the agent could change. Returns None if one differs from what the user trusted."""
    copies = {}
    for named, file in zip(scripts.named, scripts.files, strict=True):
        if not any(path.is_relative_to(other) for path in (named, file) for other in changeable):
            continue
        content = _read(file)
        if not file.is_relative_to(top) or pins.get(str(file.relative_to(top))) != digest(content):
            return None
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (copy := folder / f"script-{digest(content)[:16]}").exists():
            copy.write_bytes(content)
            copy.chmod(0o700)
        copies[str(named)] = str(copy)
    return copies


def _read(file: Path) -> bytes:
    with contextlib.suppress(OSError), os.fdopen(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as opened:
        return opened.read(MAX_SCRIPT_BYTES * 64) or b""
    return b""
