"""Finds the settings files that hold hooks, and extracts the hooks from them. Every function here blocks."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from moorage.config.loader import MAX_CONFIG_BYTES, decode_text
from moorage.config.other_agents import without_comments
from moorage.config.project import ProjectFile, first_file, main_checkout, project_folder
from moorage.core.text import parse_json, parse_toml

# By each agent's folder, in a project or in the user's home.
HOOK_FILES = {
    ".claude": ("settings.json", "settings.local.json"),
    ".codex": ("hooks.json", "config.toml"),
    ".gemini": ("settings.json",),
}


class HookFile(ProjectFile, frozen=True):
    """Its content is the file's hooks alone, since other agents often rewrite the rest."""


def hook_files(cwd: Path) -> list[ProjectFile]:
    """Return the project's files with hooks for other agents. Files in the home folder are the user's own."""
    top = project_folder(cwd)
    if top == Path(os.path.realpath(Path.home())):
        return []
    checkouts = dict.fromkeys([top, main_checkout(top)])
    names = (f"{agent}/{name}" for agent, names in HOOK_FILES.items() for name in names)
    places = [checkouts] if cwd == top else [checkouts, {cwd: None}]
    paths = filter(None, (first_file(folders, name) for name in names for folders in places))
    return [HookFile(Path(path), hooks) for path in paths if (hooks := read_hooks(path))]


def hooks_by_file(cwd: Path, files: Iterable[ProjectFile]) -> dict[str, str]:
    """Return the hooks of these files in the form of `read_hooks`, by each file's path from the project's top."""
    found, top = {}, project_folder(cwd)
    for file in files:
        is_ours = file.path.match(".moorage/config.toml")
        if not (is_ours or isinstance(file, HookFile)):
            continue
        if hooks := hooks_in(file.content, is_toml=True) if is_ours else file.content:
            checkout = top if file.path.is_relative_to(top) else main_checkout(top)
            found[str(file.path.relative_to(checkout))] = hooks.decode()
    return found


def read_hooks(path: str) -> bytes:
    """Return a JSON object with the file's `hooks`, or with the `problem` in reading it. Empty if it has no hooks."""
    if not os.path.isfile(path):  # noqa: PTH113 (it never raises)
        return b""
    try:
        with Path(path).open("rb") as file:
            return hooks_in(file.read(MAX_CONFIG_BYTES + 1), is_toml=path.endswith(".toml"))
    except OSError as error:
        return _encoded({"problem": f"it cannot be read ({error.strerror})"})


def hooks_in(data: bytes, *, is_toml: bool) -> bytes:
    """Like `read_hooks`, but for a file's content."""
    if len(data) > MAX_CONFIG_BYTES:
        return _encoded({"problem": f"it is larger than {MAX_CONFIG_BYTES >> 20} MiB"})
    if "hooks" not in (text := decode_text(data)).lower():
        return b""
    try:
        settings = parse_toml(text) if is_toml else parse_json(without_comments(text))
    except ValueError as error:
        return _encoded({"problem": f"it cannot be read ({error})"})
    if not isinstance(settings, dict) or settings.get("disableAllHooks") is True:
        return b""
    hooks = next((value for key, value in settings.items() if key.lower() == "hooks"), None)
    return _encoded({"hooks": hooks}) if hooks else b""


def _encoded(found: dict[str, Any]) -> bytes:
    return msgspec.json.format(msgspec.json.encode(found))
