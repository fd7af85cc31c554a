"""Tracks the folder that the next command starts in. Each command has a new shell, so the log keeps the folder.

A command that may change folder prints its final one in an escape sequence as it exits, because a read-only sandbox has
nowhere to write. Any program could print that sequence, so the folder is checked like any path from the model.
"""

import os
import re
import shlex
from pathlib import Path

from moorage.core.events import ShellMoved
from moorage.core.text import clean
from moorage.tools.base import CallContext
from moorage.tools.launcher import CommandIntent
from moorage.workspace.errors import ToolError

_MOVES = re.compile(r"\b(cd|pushd|popd)\b")
# The command may redirect its own output, so the report goes to a copy of that descriptor.
_REPORTING = r"""exec 97>&1; trap '{ printf "\033]moorage;%s\007" "$(pwd -P)" >&97; } 2>/dev/null || :' EXIT; """
_REPORT = re.compile(r"\x1b]moorage;([^\x07]*)\x07")


def start_folder(workdir: str, call: CallContext) -> Path | None:
    """Return the folder to start in, or None if the shell's last folder can no longer be used. It blocks."""
    if not workdir:
        kept = Path(call.state.shell_folder or call.scope.cwd)
        return kept if kept == call.scope.cwd or _is_usable(kept, call) else None
    if not call.scope.locate(workdir, writing=False).is_dir():
        raise ToolError(f"its workdir, {workdir[:200]}, is not a folder")
    return Path(clean(str(call.scope.resolve(workdir))))


def as_judged(command: str, folder: Path, call: CallContext) -> str:
    """Return the command as rules and approvals see it: with its folder, which changes what the words mean."""
    if folder == call.scope.cwd:
        return command
    shown = call.scope.show(folder)
    word = shlex.quote(f"./{shown}" if shown.startswith(("-", "~")) else shown)
    return f"cd {word}\n{command}"


def as_run(command: str, intent: CommandIntent, *, keeps_folder: bool) -> str:
    """Return the command as it is run. Additions go on its first line, so shell errors keep their line numbers."""
    entering = f"cd -- {shlex.quote(intent.folder)} || exit; " if intent.folder else ""
    return entering + (_REPORTING if keeps_folder and _MOVES.search(command) else "") + command


def without_report(output: str) -> str:
    return _REPORT.sub("", output)


def last_folder(output: str) -> str | None:
    return next(reversed(_REPORT.findall(output)), None)


def moved(last: str, intent: CommandIntent, call: CallContext) -> tuple[str, ShellMoved] | None:
    """Return the note for the model and the event, if the command changed folder. It blocks."""
    if last == (intent.folder or call.state.cwd):
        return None
    if last == call.state.cwd or not (last.startswith("/") and last.isprintable() and _is_usable(Path(last), call)):
        return "[The next command starts in the workspace.]", ShellMoved(folder=None)
    return f"[{folder_notice(call.scope.show(Path(last)))}]", ShellMoved(folder=last)


def folder_notice(folder: str) -> str:
    return f"Commands now start in {folder}. The paths for other tools still count from the workspace."


def _is_usable(folder: Path, call: CallContext) -> bool:
    """Below full mode, a path outside the session's folders may lead elsewhere in the next command's sandbox."""
    is_real = os.path.realpath(folder) == str(folder) and os.path.isdir(folder)  # noqa: PTH112 (is_dir can raise)
    return is_real and (call.guard.mode == "full" or call.scope.holds(folder))
