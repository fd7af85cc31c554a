"""`@path` in a message: finding the file, and attaching it if it is an image or a PDF.

Any other file is only named, and the agent reads it within the rules. So a pasted `curl -d @.env` sends no file.
"""

import os
import re
import subprocess
from collections.abc import Sequence
from heapq import nsmallest
from itertools import islice
from pathlib import Path

from moorage.core.text import clean
from moorage.frontends.common.inputs import attachments_of
from moorage.protocol.turns import Attachment

MAX_LISTED_FILES = 100_000
MAX_OFFERED_FILES = 50
LISTING_SECONDS = 10

_ATTACHED = (".pdf", ".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp")
_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')
_SKIPPED = {"node_modules", "__pycache__", "venv"}


def mention(path: str) -> str:
    return f'@"{path}"' if " " in path else f"@{path}"


def dropped_file(pasted: str) -> str | None:
    """A terminal pastes the path of a file that is dropped on it, quoted or with its spaces escaped."""
    path = pasted.strip().strip("'\"").replace("\\ ", " ").removeprefix("file://")
    return path if path.startswith("/") and _is_attached(path) else None


def mentioned_files(text: str, cwd: str) -> tuple[Attachment, ...]:
    written = (quoted or bare.rstrip(".,;:!?)") for quoted, bare in _MENTION.findall(text))
    return attachments_of(list(dict.fromkeys(filter(_is_attached, (absolute_in(path, cwd) for path in written)))))


def list_files(cwd: str) -> list[str]:
    """Lists what git does not ignore or, outside a repository, what is not hidden. Folders end in a slash."""
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    try:
        listed = subprocess.run(
            command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=LISTING_SECONDS
        )
        files = listed.stdout.decode(errors="replace").split("\0")[:-1][:MAX_LISTED_FILES]
    except (OSError, subprocess.SubprocessError):
        files = _walk(cwd)
    folders = {path[: path.rfind("/") + 1] for path in files}
    return list({*files, *(path[: at.end()] for path in folders for at in re.finditer("/", path))})


def best_files(files: Sequence[str], query: str, cwd: str) -> list[str]:
    """A path that leads out of the workspace is completed from its folder, and any other by its letters in order."""
    if query.startswith(("/", "~/", "../")):
        folder, _, start = query.rpartition("/")
        try:
            entries = list(islice(os.scandir(absolute_in(f"{folder}/", cwd)), MAX_LISTED_FILES))
            names = [clean(e.name) + ("/" if e.is_dir() else "") for e in entries if e.name.startswith(start)]
        except (OSError, ValueError):
            return []
        return [f"{folder}/{name}" for name in nsmallest(MAX_OFFERED_FILES, names, lambda n: (n[0] == ".", n))]
    wanted = query.lower()
    in_order = re.compile("".join(f"[^{re.escape(letter)}]*+{re.escape(letter)}" for letter in wanted))

    def rank(path: str) -> tuple[bool, bool, bool, int, int, str]:
        lower = path.lower()
        name = lower.rstrip("/").rpartition("/")[2]
        misses = (not name.startswith(wanted), wanted not in name, wanted not in lower)
        return (*misses, lower.rstrip("/").count("/"), len(path) if wanted else 0, lower.lstrip("."))

    return nsmallest(MAX_OFFERED_FILES, (path for path in files if in_order.match(path.lower())), rank)


def absolute_in(path: str, cwd: str) -> str:
    return str(Path(cwd, os.path.expanduser(path)))  # noqa: PTH111 (it never raises)


def _is_attached(path: str) -> bool:
    return path.lower().endswith(_ATTACHED) and os.path.isfile(path)  # noqa: PTH113 (it never raises)


def _walk(cwd: str) -> list[str]:
    files: list[str] = []
    for folder, folders, names in os.walk(cwd):
        folders[:] = [name for name in folders if name[0] != "." and name not in _SKIPPED]
        files += [clean(str(Path(folder, name).relative_to(cwd))) for name in names]
        if len(files) >= MAX_LISTED_FILES:
            break
    return files[:MAX_LISTED_FILES]
