"""The files in which other agents keep their hooks."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from moorage.config.loader import MAX_CONFIG_BYTES, decode_text
from moorage.core.text import parse_json

# By each agent's folder, in a project or in the user's home.
HOOK_FILES = {
    ".claude": ("settings.json", "settings.local.json"),
    ".codex": ("hooks.json", "config.toml"),
    ".gemini": ("settings.json",),
}

_TEXT_OR_EXTRA = re.compile(r'("(?:[^"\\]|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)|,(?=\s*+[]}])', re.DOTALL)


def project_hooks(folder: Path) -> list[tuple[Path, bytes]]:
    """Each file that has hooks, and those as JSON. Trust covers only them, since the agents often rewrite the rest."""
    paths = (f"{folder}/{agent}/{name}" for agent, names in HOOK_FILES.items() for name in names)
    return [(Path(path), found) for path in paths if (found := hooks_in(path))]


def hooks_in(path: str) -> bytes:
    """A JSON object with the file's `hooks`, or with the `problem` that hides them. Empty if it has none."""
    if not os.path.isfile(path):  # noqa: PTH113 (it never raises)
        return b""
    try:
        found = {"hooks": hooks} if (hooks := _hooks(Path(path))) else None
    except (OSError, ValueError, RecursionError) as error:
        found = {"problem": f"it cannot be read ({error.strerror if isinstance(error, OSError) else error})"}
    return msgspec.json.format(msgspec.json.encode(found)) if found else b""


def without_comments(text: str) -> str:
    """People leave comments and trailing commas in their JSON settings."""
    return _TEXT_OR_EXTRA.sub(lambda found: found[1] or "", text)


def _hooks(path: Path) -> Any:
    with path.open("rb") as file:
        data = file.read(MAX_CONFIG_BYTES + 1)
    if len(data) > MAX_CONFIG_BYTES:
        raise ValueError(f"it is larger than {MAX_CONFIG_BYTES >> 20} MiB")
    if "hooks" not in (text := decode_text(data)).lower():
        return None
    settings = tomllib.loads(text) if path.suffix == ".toml" else parse_json(without_comments(text))
    if not isinstance(settings, dict) or settings.get("disableAllHooks") is True:
        return None
    return next((value for key, value in settings.items() if key.lower() == "hooks"), None)
