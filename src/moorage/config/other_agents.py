"""Reads settings that were written for Claude Code, Codex or Gemini CLI."""

import os
import re
from collections.abc import Mapping

_MOVED_BY = {".claude": "CLAUDE_CONFIG_DIR", ".codex": "CODEX_HOME"}
_TEXT_OR_EXTRA = re.compile(r'("(?:[^"\\]|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)|,(?=\s*+[]}])', re.DOTALL)


def agent_folder(agent: str, environment: Mapping[str, str]) -> str:
    """Return the user's folder for an agent, such as `.claude`."""
    return os.path.normpath(environment.get(_MOVED_BY.get(agent, "")) or f"{home_folder(environment)}/{agent}")


def home_folder(environment: Mapping[str, str]) -> str:
    return environment.get("HOME") or os.path.expanduser("~")  # noqa: PTH111 (it never raises)


def names_in(folder: str) -> list[str]:
    """List a folder's names, sorted. A folder that cannot be listed has none."""
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208
    except OSError:
        return []


def without_comments(text: str) -> str:
    """Remove the comments and trailing commas that people leave in JSON settings."""
    return _TEXT_OR_EXTRA.sub(lambda found: found[1] or "", text)
