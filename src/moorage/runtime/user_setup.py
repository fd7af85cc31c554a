"""Finds the user's own set-up, where it lies in a session's folders. It blocks.

Moorage acts on these files without asking for trust: they start servers and hooks, and grant access. So the agent must
not change or create one unasked, even if it works in the home folder, or in a repository of dotfiles that they link to.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from moorage.config.opencode_rules import FILE_NAMES
from moorage.config.other_agents import agent_folder, home_folder
from moorage.root import Root
from moorage.workspace.sandbox.layout import is_in, outermost
from moorage.workspace.scope import SetupPath

MAX_ENTRIES = 2000  # of one folder, such as `agents`, that are checked for links

# What is read from each agent's folder, besides what features name. The folder counts as a whole, unless the session
# works inside it.
_PARTS = {
    ".agents": (),
    ".claude": ("settings.json", "settings.local.json", "plugins", "agents"),
    ".codex": ("config.toml", "hooks.json", "rules"),
    ".gemini": ("settings.json", "policies"),
    ".opencode": FILE_NAMES,
    ".pi": ("mcp.json",),
}
_OWN_PARTS = ("config.toml", "agents")
# By a file's suffix or, if it has none, its name. Anything else is a folder.
_EMPTY = {
    **dict.fromkeys((".json", ".jsonc"), "{}\n"),
    **dict.fromkeys((".toml", ".md", ".rules", ".bashrc", ".gitconfig", "config"), ""),
}


def user_setup_in(
    folders: Sequence[Path], root: Root, environment: Mapping[str, str], more_parts: Callable[[str], Iterable[str]]
) -> tuple[SetupPath, ...]:
    """Return the real paths, whether or not they exist. `more_parts` names what features read in an agent's folder."""
    named = [*_settings(root, environment, more_parts)]
    if is_in(Path(os.path.realpath(home_folder(environment))), folders):  # elsewhere it is the project's own
        named += [sys.prefix, sys.base_prefix]
    found = {Path(os.path.realpath(path)): _empty(Path(path)) for path in named}
    inside = [path for path in found if is_in(path, folders) and not any(is_in(folder, [path]) for folder in folders)]
    return tuple(SetupPath(path, found[path]) for path in outermost(inside) if not is_in(path, [root.path]))


def _empty(path: Path) -> str | None:
    return _EMPTY.get(path.suffix or path.name)


def _settings(root: Root, environment: Mapping[str, str], more_parts: Callable[[str], Iterable[str]]) -> Iterator[str]:
    home = home_folder(environment)
    configs = environment.get("XDG_CONFIG_HOME") or f"{home}/.config"
    yield from (str(root.config), f"{home}/.bashrc", f"{environment.get('CLAUDE_CONFIG_DIR') or home}/.claude.json")
    # An empty ~/.gitconfig would take the place of the other file in `git config --global`.
    if os.path.lexists(f"{home}/.gitconfig") or not os.path.lexists(f"{configs}/git/config"):
        yield f"{home}/.gitconfig"
    tops = {agent_folder(agent, environment): (*parts, *more_parts(agent)) for agent, parts in _PARTS.items()}
    tops |= dict.fromkeys((str(root.config.parent), f"{configs}/moorage"), (*_OWN_PARTS, *more_parts(".moorage")))
    tops |= dict.fromkeys((f"{home}/.ssh", f"{configs}/git"), ("config",))
    for top, parts in tops.items():
        yield top
        for part in parts if os.path.isdir(top) else ():  # noqa: PTH112 (it never raises)
            yield f"{top}/{part}"
            yield from (entry.path for entry in islice(_entries(f"{top}/{part}"), MAX_ENTRIES) if entry.is_symlink())


def _entries(folder: str, *, is_top: bool = True) -> Iterator[os.DirEntry[str]]:
    """Below the first level only Markdown and TOML files count, since other links may lead to a project's code."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if is_top:
                yield entry
                yield from _entries(entry.path, is_top=False)
            elif entry.name.lower().endswith((".md", ".toml")):
                yield entry
