"""Translates the `permission` table of opencode.json into deny and ask rules.

In opencode the last rule that matches wins, so a restriction can have exceptions. Our rules cannot. A deny rule with
exceptions therefore becomes an ask rule, which lets the user make them.
"""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from typing import Literal, NamedTuple

MAX_ENTRIES = 500  # each is compared with all that follow it
FILE_NAMES = ("opencode.json", "opencode.jsonc")

_FAMILIES = {"bash": "Bash", "edit": "Edit", "read": "Read", "webfetch": "WebFetch", "websearch": "WebSearch"}
_NEED_NO_RULE = ("doom_loop", "browser")  # Moorage has no such tools


class _Entry(NamedTuple):
    tool: str
    pattern: str
    action: str

    def __str__(self) -> str:
        return f"{self.tool} {self.pattern} ({self.action})"

    @property
    def restricts(self) -> bool:
        """To ask about every use of a tool is left to Moorage's mode, since here commands run in a sandbox."""
        is_blanket = (self.action, self.pattern) == ("ask", "*")
        return not (self.action == "allow" or is_blanket or self.tool in _NEED_NO_RULE)

    def covers(self, other: "_Entry") -> bool:
        """Whether it matches all that the other does. A `?` does not match all that a `*` does."""
        pattern = re.sub(r"[\[?]", r"[\g<0>]", self.pattern)
        return fnmatchcase(other.tool, self.tool) and fnmatchcase(other.pattern, pattern)


def opencode_rules(permission: object) -> Iterator[tuple[Literal["deny", "ask"] | None, str]]:
    """Yield each rule after its kind. A restriction that cannot be translated has None, and words that name it."""
    entries = list(islice(_entries(permission), MAX_ENTRIES + 1))
    if len(entries) > MAX_ENTRIES:
        yield None, f"all after the first {MAX_ENTRIES:,}"
    for at, entry in enumerate(entries[:MAX_ENTRIES]):
        later = entries[at + 1 :]
        if not entry.restricts:
            continue
        action = next((other.action for other in reversed(later) if other.covers(entry)), entry.action)
        if action == "allow":
            continue
        if (rule := _rule(entry)) is None or action not in ("deny", "ask"):
            yield None, str(entry)
        elif action == "ask" or any(other.action != "deny" and entry.covers(other) for other in later):
            yield "ask", rule
        else:
            yield "deny", rule


def unused_entries(permission: object) -> list[str]:
    """Name the entries that are no restrictions."""
    return [f"permission {entry}" for entry in islice(_entries(permission), MAX_ENTRIES) if not entry.restricts]


def _entries(permission: object) -> Iterator[_Entry]:
    tools = permission if isinstance(permission, dict) else {"*": permission} if permission else {}
    for tool, given in tools.items():
        for pattern, action in given.items() if isinstance(given, dict) else [("*", given)]:
            yield _Entry(tool.strip().lower(), pattern.strip(), str(action).strip().lower())


def _rule(entry: _Entry) -> str | None:
    family, pattern = _FAMILIES.get(entry.tool), entry.pattern.replace("\\", "\\\\")
    if family is None or pattern == "*":
        return family
    if family == "WebFetch":  # its pattern matches a whole URL, and ours a host
        return None
    return f"{family}({_path_pattern(pattern) if family in ('Read', 'Edit') else pattern})"


def _path_pattern(pattern: str) -> str:
    """In opencode, `*` also matches across folders."""
    if "/" not in pattern:
        return pattern
    names = re.sub(r"^\$HOME(?=/)", "~", pattern).split("/")
    return "/".join("**" if not name.strip("*") and name else re.sub(r"^\*+", "**/*", name) for name in names)
