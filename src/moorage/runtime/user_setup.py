"""Finds the user's own set-up, where it lies in a session's folders. It blocks.

Moorage acts on these files without asking for trust: they start servers and hooks, and grant access. So the agent must
not change or create one unasked, even if it works in the home folder, or in a repository of dotfiles that they link to.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from moorage.config.opencode_rules import FILE_NAMES
from moorage.config.other_agents import agent_folder, home_folder
from moorage.root import Root
from moorage.workspace.sandbox.layout import is_in, outermost
from moorage.workspace.scope import SetupPath

# What is read from each agent's folder. The folder counts as a whole, unless the session works inside it.
_PARTS = {
    ".agents": (),
    ".claude": ("settings.json", "settings.local.json", "plugins"),
    ".codex": ("config.toml", "hooks.json", "rules"),
    ".gemini": ("settings.json",),
    ".opencode": FILE_NAMES,
    ".pi": ("mcp.json",),
}
_EMPTY = {".json": "{}\n", ".jsonc": "{}\n", ".toml": ""}


def user_setup_in(folders: Sequence[Path], root: Root, environment: Mapping[str, str]) -> tuple[SetupPath, ...]:
    """Return the real paths, whether or not they exist."""
    home = home_folder(environment)
    named = [str(root.config.parent), str(root.config), f"{home}/.ssh"]
    named += [f"{environment.get('CLAUDE_CONFIG_DIR') or home}/.claude.json"]
    for agent, parts in _PARTS.items():
        top = agent_folder(agent, environment)
        named += [top, *(f"{top}/{part}" for part in parts)]
    found = {Path(os.path.realpath(path)): _EMPTY.get(Path(path).suffix) for path in named}
    inside = [path for path in found if is_in(path, folders) and not any(is_in(folder, [path]) for folder in folders)]
    return tuple(SetupPath(path, found[path]) for path in outermost(inside) if not is_in(path, [root.path]))
