"""Translates Claude Code's permission rules into ours."""

from collections.abc import Iterable

from moorage.core.rules import EXTERNAL_PREFIX, split_rule

NO_SUCH_TOOL = ("powershell",)  # Moorage lacks it anyway

_TOOLS = {"multiedit": "Edit", "notebookedit": "Edit", "notebookread": "Read", "ls": "Read"}
_SEARCHES = ("grep", "glob", "ls")  # a bare rule is about that tool alone, while ours would be about all reading
_FAMILIES = ("Bash", "Read", "Edit", "WebFetch", EXTERNAL_PREFIX)
_NEVER_ASK = ("read", "agent", "task", "todowrite", "askuserquestion", *_SEARCHES)


def tool_of(rule: str) -> str:
    return rule.partition("(")[0].strip().lower()


def translate_rule(rule: str, anchor: str) -> list[str]:
    """Return our rules for it, or none if we have none. `anchor` is the folder from which `/path` starts."""
    tool, has_pattern, rest = rule.partition("(")
    name, pattern = tool_of(rule), rest.removesuffix(")").strip()
    if not has_pattern and name.startswith("notebook"):
        pattern = "*.ipynb"
    family, _ = split_rule(_TOOLS.get(name, tool)) or (None, None)
    if family is None or (name in _SEARCHES and not pattern) or (has_pattern and not rest.endswith(")")):
        return []
    if family in ("Read", "Edit") and pattern:
        return [f"{family}({_path(pattern, anchor)})"]
    if family == "WebFetch" and pattern:  # in Claude Code, this rule is about commands too
        return [rule, f"Network({pattern})"]
    return [rule if family == EXTERNAL_PREFIX or pattern else family]


def allow_rules(written: Iterable[str], anchor: str) -> tuple[list[str], list[str]]:
    """Return our rules for these allow rules, and those that have none. A bare `Edit` stays within the workspace."""
    rules: list[str] = []
    untranslated = []
    for rule in written:
        if rule.lower() in _NEVER_ASK:
            continue
        ours = translate_rule(rule, anchor)
        if ours and (found := split_rule(ours[0])) and found[0] in _FAMILIES:
            rules += ["Edit(./**)"] if ours == ["Edit"] else ours
        else:
            untranslated.append(rule)
    return rules, untranslated


def _path(pattern: str, anchor: str) -> str:
    """In Claude Code, `//` starts an absolute path, and `/` starts one relative to the settings' folder."""
    if pattern.startswith("//"):
        return pattern[1:]
    if pattern.startswith("/"):
        return anchor + pattern
    return anchor + pattern[1:] if pattern.startswith("./") and anchor.startswith("./") else pattern
