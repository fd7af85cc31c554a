"""Finds and parses the files of other agents. Every function that takes a path blocks."""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from moorage.config.loader import MAX_CONFIG_BYTES, decode_text, normalize_setting
from moorage.core.text import one_line, parse_json, parse_toml

_MOVED_BY = {".claude": "CLAUDE_CONFIG_DIR", ".codex": "CODEX_HOME"}
_TEXT = r'("(?:[^"\\]|\\.)*+"?)'
_TEXT_OR_COMMENT = re.compile(_TEXT + r"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TEXT_OR_LAST_COMMA = re.compile(_TEXT + r"|,(?=\s*+[]}])", re.DOTALL)


class SetupItem(Struct, frozen=True):
    """Something that the file `source` sets up. `kind` is a noun, such as hook.

    With a `problem` it is not honoured, and the problem is a sentence that says so. It may have no kind then.
    """

    source: str
    kind: str = ""
    name: str = ""
    problem: str = ""
    needs_trust: bool = False


def not_honoured(source: str, names: list[str], owner: str = "") -> list[SetupItem]:
    """Return one item that names these settings, if there are any."""
    listed = ", ".join(one_line(name, 100) for name in dict.fromkeys(names))
    return [SetupItem(source, problem=f"Not honoured{f' for {owner}' if owner else ''}: {listed}.")] if names else []


def agent_folder(agent: str, environment: Mapping[str, str]) -> str:
    """Return the user's folder for an agent, such as `.claude`."""
    if agent == ".opencode":
        return f"{environment.get('XDG_CONFIG_HOME') or f'{home_folder(environment)}/.config'}/opencode"
    if agent == ".pi":
        return os.path.normpath(environment.get("PI_CODING_AGENT_DIR") or f"{home_folder(environment)}/.pi/agent")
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
    for extra in (_TEXT_OR_COMMENT, _TEXT_OR_LAST_COMMA):  # a comment may stand between the comma and the bracket
        text = extra.sub(lambda found: found[1] or "", text)
    return text


def read_settings(path: str, limit: int = MAX_CONFIG_BYTES) -> dict[str, Any]:
    """Return a JSON or TOML file's settings, or none if there is no file. Raises `ValueError` with the cause."""
    if not os.path.isfile(path):  # noqa: PTH113 (it never raises)
        return {}
    try:
        with Path(path).open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ValueError(error.strerror) from None
    if len(data) > limit:
        raise ValueError(f"it is larger than {limit >> 20} MiB")
    parse = _parse if len(data) <= MAX_CONFIG_BYTES else _parse.__wrapped__
    return parse(data, is_toml=path.endswith(".toml"))


@lru_cache(maxsize=16)  # every turn reads the same few files
def _parse(data: bytes, *, is_toml: bool) -> dict[str, Any]:
    text = decode_text(data)
    try:
        found = parse_toml(text) if is_toml else parse_json(text)
    except ValueError:
        if is_toml:
            raise
        found = parse_json(without_comments(text).strip() or "{}")
    if not isinstance(found, dict):
        raise ValueError("it holds no table of settings")
    return found


def entry_of(table: object, key: str) -> object:
    """Look a setting up, however its name is capitalised or divided."""
    entries = table.items() if isinstance(table, dict) else ()
    return next((value for name, value in entries if normalize_setting(name) == normalize_setting(key)), None)


def table_of(table: object, key: str) -> dict[str, Any]:
    return found if isinstance(found := entry_of(table, key), dict) else {}


def texts_of(table: object, key: str) -> list[str]:
    found = entry_of(table, key) or []
    texts = (str(item).strip() for item in (found if isinstance(found, list) else [found]))
    return [text for text in texts if text]


def other_keys(table: Mapping[str, Any], known: str) -> list[str]:
    """Return the keys that are set, and are not among the words of `known`."""
    normalized = set(map(normalize_setting, known.split()))
    is_set = (key for key, value in table.items() if value not in (None, "", [], {}))
    return [key for key in is_set if normalize_setting(key) not in normalized]
