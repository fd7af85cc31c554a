"""Allow, ask and deny rules, such as `Bash(git status*)`, `Read(.env)` or `mcp__server__tool`.

A rule is matched against subjects, which tools work out: one parsed command, one real path, one host.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import takewhile

from msgspec import Struct

_SINGLE_TOOL_FAMILIES = (
    "Bash",
    "WriteStdin",
    "WebFetch",
    "WebSearch",
    "Network",
    "Writable",
    "Online",
    "Unsandboxed",
    "Env",
    "Sign",
    "Login",
)
# Each tool's name, and the family of subjects that its rules are about.
FAMILIES = {
    **dict.fromkeys(("read", "glob", "grep"), "Read"),
    **dict.fromkeys(("edit", "write", "formatjson"), "Edit"),
    **{name.lower(): name for name in _SINGLE_TOOL_FAMILIES},
}
EXTERNAL_PREFIX = "mcp__"  # starts the names of MCP servers' and clients' tools, and is also their family
_PLAIN_RULE = r"[\w*-]++(?:\([^()]*+\))?"
_SEVERAL_RULES = rf"\s*{_PLAIN_RULE}(?:[\s,]++{_PLAIN_RULE})++[\s,]*$"  # as one rule, these would match nothing
RULE_PATTERN = rf"(?is)^(?!{_SEVERAL_RULES})\s*(({'|'.join(FAMILIES)})\s*(\(.+\))?|{EXTERNAL_PREFIX}[^\s()]+)\s*$"
_PATHS = ("Read", "Edit", "Writable")
_HOSTS = ("Network", "WebFetch")
_RULE = re.compile(r"\s*(\w+)\s*(?:\((.+)\))?\s*", re.DOTALL)
_PIECE = re.compile(r"\\.|.", re.DOTALL)
_PATH_PIECE = re.compile(r"\\.|(?<=/)\*\*/|\*\*|.", re.DOTALL)
_ACROSS_FOLDERS = {"**/": "(?:.*?/)??", "**": ".*?"}


class Subject(Struct, frozen=True):
    family: str
    text: str

    def as_rule(self) -> str:
        """Return the rule that matches this subject and no other."""
        if self.family == EXTERNAL_PREFIX:
            return self.text
        return f"{self.family}({escape_pattern(self.text)})"


def escape_pattern(text: str) -> str:
    return re.sub(r"([\\*?])", r"\\\1", text)


def separate_rules(text: str) -> list[str]:
    """Return each rule of a text such as `Read(.env), Bash(rm *)`. Any other text is one rule."""
    return re.findall(_PLAIN_RULE, text) if re.match(_SEVERAL_RULES, text) else [text]


def split_rule(rule: str) -> tuple[str, str | None] | None:
    """Return a rule's family and pattern, or None if the text is not a rule."""
    if rule.strip().lower().startswith(EXTERNAL_PREFIX):
        return EXTERNAL_PREFIX, rule.strip()
    if not (found := _RULE.fullmatch(rule)) or (family := FAMILIES.get(found[1].lower())) is None:
        return None
    return family, found[2] and found[2].strip().removeprefix("domain:" if family in _HOSTS else "")


class Rules(Struct, frozen=True):
    """A relative path is resolved from `cwd` and, in a deny or ask rule, from each of the `added` folders too."""

    allow: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    cwd: str = "/"
    home: str = "/"
    added: tuple[str, ...] = ()
    ask: tuple[str, ...] = ()

    @property
    def has_restrictions(self) -> bool:
        return bool(self.deny or self.ask)

    def denying(self, subjects: Iterable[Subject]) -> str | None:
        return self._first(self.deny, subjects)

    def asking(self, subjects: Iterable[Subject]) -> str | None:
        return self._first(self.ask, subjects)

    def _first(self, rules: tuple[str, ...], subjects: Iterable[Subject]) -> str | None:
        folders = (self.cwd, *self.added)
        return next((rule for s in subjects for rule in rules for f in folders if self._restricts(rule, s, f)), None)

    def _restricts(self, rule: str, subject: Subject, folder: str) -> bool:
        """A rule that was copied from a web page may have no-break spaces in place of plain ones."""
        if "\xa0" in rule and self._matches(rule.replace("\xa0", " "), subject, folder):
            return True
        return self._matches(rule, subject, folder)

    def allows(self, subject: Subject) -> bool:
        return any(self._matches(rule, subject, self.cwd) for rule in self.allow)

    def _matches(self, rule: str, subject: Subject, folder: str) -> bool:
        family, pattern = _compile(rule, folder, self.home)
        return family == subject.family and bool(pattern.fullmatch(subject.text))


def patterns(rules: Iterable[str], family: str) -> list[str]:
    found = filter(None, map(split_rule, rules))
    return [re.sub(r"\\(.)", r"\1", pattern or "*") for kind, pattern in found if kind == family]


@lru_cache(maxsize=4096)
def _compile(rule: str, cwd: str, home: str) -> tuple[str, re.Pattern[str]]:
    family, pattern = split_rule(rule) or ("", None)
    if pattern is None:
        expression = ".*"
    elif family in _PATHS:
        expression = _path_expression(pattern, cwd, home)
    elif family == EXTERNAL_PREFIX:  # a server's name alone stands for all of its tools
        expression = _translate(pattern) + ("" if "__" in pattern[len(EXTERNAL_PREFIX) :] else "(__.*)?")
    elif pattern.endswith((" *", ":*")):  # `git *` and `git:*` match a bare `git` too, and `host:*` any port or none
        expression = _translate(pattern[:-2]) + ("(:.*)?" if family in _HOSTS else "( .*)?")
    else:
        expression = _translate(pattern)
    return family, re.compile(expression, re.DOTALL | (re.IGNORECASE if family in (*_HOSTS, EXTERNAL_PREFIX) else 0))


def _path_expression(pattern: str, cwd: str, home: str) -> str:
    """Match a path and everything below it. As in .gitignore, a name with no slash matches at any depth."""
    first, has_slash, rest = (pattern.rstrip("/") or "/").partition("/")
    if first in ("", "~"):
        base = home if first else ""
    else:
        base, rest = cwd, pattern if has_slash or first in (".", "..") else f"**/{first}"
    parts = [part for part in rest.split("/") if part not in ("", ".")]
    ups = len(list(takewhile("..".__eq__, parts)))
    for _ in range(ups):
        base = base.rstrip("/").rpartition("/")[0]
    below = _translate_path("".join(f"/{part}" for part in parts[ups:]))
    return f"{re.escape(base.rstrip('/'))}{below}(/.*)?"


def _translate(pattern: str) -> str:
    runs = [""]
    for piece in _PIECE.findall(pattern):
        if piece == "*":
            runs.append(".*?")
        else:
            runs[-1] += re.escape(piece[-1])
    return _join_atomically(runs, is_last=True)


def _translate_path(pattern: str) -> str:
    stretches = [[""]]  # each begins with a wildcard that crosses folders, and each of its runs with a `*`
    for piece in _PATH_PIECE.findall(pattern):
        if piece in _ACROSS_FOLDERS:
            stretches.append([_ACROSS_FOLDERS[piece]])
        elif piece == "*":
            stretches[-1].append("[^/]*?")
        else:
            stretches[-1][-1] += "[^/]" if piece == "?" else re.escape(piece[-1])
    return _join_atomically([_join_atomically(runs, is_last=runs is stretches[-1]) for runs in stretches], is_last=True)


def _join_atomically(runs: list[str], *, is_last: bool) -> str:
    """Join runs of a pattern, each of which starts with a wildcard (except perhaps the first), as atomic groups.

    A run's earliest match is as good as any, since the next wildcard covers the rest. So no run needs backtracking,
    which would take exponential time. Only the run that ends the whole pattern must be free to move.
    """
    first, *rest = runs
    last = rest.pop() if rest and is_last else ""
    return first + "".join(f"(?>{run})" for run in rest) + last
