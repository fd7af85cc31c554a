"""Tells the model and the user what the sandbox blocked.

The sandbox process reports connections, keys and limits exactly. A blocked file shows only in the command's output.
"""

import hashlib
import re
from collections.abc import Sequence

from moorage.core.events import HostWarning
from moorage.core.patterns import lazy_pattern
from moorage.core.state import SessionState
from moorage.core.text import clean, one_line
from moorage.workspace.scope import Scope

MAX_NAMED = 5
MAX_WARNINGS = 100  # in a session

_MAYBE_BLOCKED = lazy_pattern(
    r"(?i)read-only file system|device or resource busy|network is unreachable|could not resolve|name resolution"
    r"|operation not permitted|sandbox does not allow|tunnel.{1,30}403|\b(erofs|eai_again)\b"
)
_REFUSED_WRITE = lazy_pattern(r"(?im)^.{0,1000}(read-only file system|device or resource busy).{0,1000}$")
_SHELL_PREFIX = lazy_pattern(r"^\S*sh: (line )?\d+: ")
_QUOTED = lazy_pattern(r"['\"‘`]([^'\"’`\n]+)['\"’`]")  # noqa: RUF001
_PATH = lazy_pattern(r"[^\s:,()]*/[^\s:,()]+")
_DIRECT = lazy_pattern(r"(?i)(?:could not resolve host(?:name)?:?|getaddrinfo \w+) ([\w.-]+)")
_HINT = (
    "It lets a command write only to the workspace and its own /tmp, keeps git's hooks read-only, hides credentials, "
    "and reaches other machines only through its HTTP proxy. If more is really needed, run it again with `needs` and a "
    "`reason`, and the user will be asked."
)
_READ_ONLY_HINT = "The session is in read-only mode, so commands cannot write or use the network."


def blocked_in(command: str, output: str, scope: Scope | None, *, has_failed: bool) -> list[str]:
    """Infer from a command's output what was blocked. Each text completes "The sandbox …".

    A pipe may hide a failure, so a refused write counts even if the command succeeded.
    """
    found = []
    for refusal in _REFUSED_WRITE.finditer(output):
        line = _SHELL_PREFIX.sub("", refusal[0])
        paths = _QUOTED.findall(line) or _PATH.findall(line) or re.findall(r"(\S+): Read-only", line)
        if paths and scope and (kept := _kept_files(paths[-1], command, scope)):
            found += kept
        elif paths and (has_failed or "Read-only file system" in line):
            found.append(f"blocked a write to {one_line(paths[-1], 200)}")
    if has_failed:
        found += [f"blocked a direct connection to {host}" for host in _DIRECT.findall(output)]
    for path in map(str, scope.private if scope and has_failed else ()):
        short = path.replace(scope.home, "~", 1) if scope and scope.home else path
        if not path.startswith(str(scope and scope.outputs.parents[1])) and (
            _names(output, path) or _names(command, short)
        ):
            found.append(f"hides {short}")
    return list(dict.fromkeys(found))[:MAX_NAMED]


def _kept_files(written: str, command: str, scope: Scope) -> list[str]:
    """Name the set-up that a write failed on. Git goes on without such a file, and `sed -i` names only its copy."""
    path = scope.absolute(written.replace("\0", ""))
    if path in scope.private and scope.holds(path):
        return [f"hides {scope.show(path)}, and left it unchanged"]
    kept = [
        part.path
        for part in scope.user_setup
        if path.is_relative_to(part.path) or (path.parent == part.path.parent and _names(command, part.path.name))
    ]
    return [f"left {scope.show(each)} unchanged, since it is part of the user's own set-up" for each in kept]


def _names(text: str, path: str) -> bool:
    return path in text and bool(re.search(rf"{re.escape(path)}(?![\w-])", text))


def note(blocked: Sequence[str], output: str, mode: str, *, has_failed: bool) -> str:
    hint = _READ_ONLY_HINT if mode == "read-only" else _HINT
    if blocked:
        return clean(f"[{' '.join(f'The sandbox {text}.' for text in blocked)} {hint}]")
    return f"[The sandbox may have blocked this. {hint}]" if has_failed and _MAYBE_BLOCKED.search(output) else ""


def warnings(state: SessionState, blocked: Sequence[str]) -> list[HostWarning]:
    """Return warnings for the reports that the user has not yet seen in this session."""
    by_topic = {f"sandbox {hashlib.sha256(clean(text).encode()).hexdigest()[:12]}": text for text in blocked}
    room = max(0, MAX_WARNINGS - sum(topic.startswith("sandbox ") for topic in state.warned))
    new = [topic for topic in by_topic if topic not in state.warned][:room]
    return [HostWarning(topic=topic, text=clean(f"The sandbox {by_topic[topic]}.")) for topic in new]
