"""Allow and deny rules, such as `Bash(git status*)`, `Read(.env)` or `mcp__server__tool`.

A rule is matched against subjects, which tools work out: one parsed command, one real path, one host.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

# Each tool's name, and the family of subjects that its rules are about.
FAMILIES = {
    **dict.fromkeys(("read", "glob", "grep"), "Read"),
    **dict.fromkeys(("edit", "write", "formatjson"), "Edit"),
    **{name.lower(): name for name in ("Bash", "WriteStdin", "WebFetch", "Network", "Writable", "Unsandboxed")},
}
OUTSIDE = "mcp__"  # how the name of an MCP server's or a client's tool begins; also their family
RULE_PATTERN = rf"(?is)^\s*(({'|'.join(FAMILIES)})\s*(\(.+\))?|{OUTSIDE}[^\s()]+)\s*$"
_PATHS = ("Read", "Edit", "Writable")
_RULE = re.compile(r"\s*(\w+)\s*(?:\((.+)\))?\s*", re.DOTALL)
_PATH_WILDCARDS = {"**/": "(.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Subject(Struct, frozen=True):
    family: str
    text: str

    def as_rule(self) -> str:
        """The rule that matches this subject and no other."""
        if self.family == OUTSIDE:
            return self.text
        return "{}({})".format(self.family, re.sub(r"([\\*?])", r"\\\1", self.text))


def split_rule(rule: str) -> tuple[str, str | None] | None:
    """Its family and its pattern. None if it is not a rule."""
    if rule.strip().lower().startswith(OUTSIDE):
        return OUTSIDE, rule
    found = _RULE.fullmatch(rule)
    return (FAMILIES[found[1].lower()], found[2]) if found and found[1].lower() in FAMILIES else None


class Rules(Struct, frozen=True):
    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    cwd: str = "/"
    home: str = "/"

    def denying(self, subjects: Iterable[Subject]) -> str | None:
        return next((rule for subject in subjects for rule in self.deny if self._matches(rule, subject)), None)

    def allows(self, subject: Subject) -> bool:
        return any(self._matches(rule, subject) for rule in self.allow)

    def _matches(self, rule: str, subject: Subject) -> bool:
        family, pattern = _compile(rule, self.cwd, self.home)
        return family == subject.family and bool(pattern.fullmatch(subject.text))


def patterns(rules: Iterable[str], family: str) -> list[str]:
    found = filter(None, map(split_rule, rules))
    return [re.sub(r"\\(.)", r"\1", (pattern or "*").strip()) for kind, pattern in found if kind == family]


@lru_cache(maxsize=4096)
def _compile(rule: str, cwd: str, home: str) -> tuple[str, re.Pattern[str]]:
    family, pattern = split_rule(rule) or ("", None)
    if pattern is None:
        return family, re.compile(".*", re.DOTALL)
    pattern = pattern.strip()
    if family == OUTSIDE:  # a server's name alone stands for all of its tools
        tail = "" if "__" in pattern[len(OUTSIDE) :] else "(__.*)?"
        return family, re.compile(_translate(pattern, {"*": ".*"}) + tail, re.DOTALL | re.IGNORECASE)
    if family not in _PATHS:
        # `git *` and `git:*` match a bare `git` too.
        stem = re.sub(r"[ :]\*$", "", pattern.removeprefix("domain:"))
        tail = "( .*)?" if stem != pattern.removeprefix("domain:") else ""
        flags = re.DOTALL | (re.IGNORECASE if family in ("Network", "WebFetch") else 0)
        return family, re.compile(_translate(stem, {"*": ".*"}) + tail, flags)
    pattern = pattern.rstrip("/") or "/"
    if pattern.startswith(("/", "~/")):
        base, pattern = "" if pattern[0] == "/" else re.escape(home.rstrip("/")), "/" + pattern.lstrip("~/")
    else:  # as in .gitignore, a name with no slash counts at any depth
        base = re.escape(cwd.rstrip("/")) + ("/" if "/" in pattern else "/(.*/)?")
    return family, re.compile(f"{base}{_translate(pattern.removeprefix('./'), _PATH_WILDCARDS)}(/.*)?", re.DOTALL)


def _translate(pattern: str, wildcards: dict[str, str]) -> str:
    pieces = re.findall("|".join([r"\\.", *map(re.escape, wildcards), "."]), pattern, re.DOTALL)
    return "".join(wildcards.get(piece) or re.escape(piece[-1]) for piece in pieces)
