"""Words what the files set up: as one line for the first run, and as findings for `moorage doctor`."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from moorage.config.other_agents import SetupItem, agent_folder
from moorage.core.text import count, joined_with_and, one_line
from moorage.protocol.host import Finding

NAMES_WIDTH = 200

_AGENTS = {
    "Claude Code": r"/\.claude(/|\.json$)|/claude(\.local)?\.md$|/\.mcp\.json$|/managed-settings",
    "Codex": r"/\.codex/",
    "Gemini CLI": r"/\.gemini/|/gemini\.md$",
    "Cursor": r"/\.cursor(/|rules$)",
    "Copilot": r"/\.github/",
    "opencode": r"/\.?opencode(/|\.jsonc?$)",
    "pi": r"/\.pi(/|$)",
}
_FOLDER_OF_MANY = re.compile(r"(.*/(?:\.pi/agent|\.\w+|opencode|plugins/.+?)/[a-z]+)/.+\.(?:mdc?|toml)", re.IGNORECASE)


def summary(items: Iterable[SetupItem], environment: Mapping[str, str]) -> str | None:
    """Return None if nothing came from another agent's files."""
    found = [(agent, item) for item in items if (agent := _agent_of(item.source, environment))]
    if not found:
        return None
    agents = joined_with_and([agent for agent in _AGENTS if any(agent == other for other, _ in found)])
    in_use = _counts(item for _, item in found if not (item.problem or item.needs_trust))
    waiting = _counts(item for _, item in found if item.needs_trust)
    parts = [f"Picked up from {agents}: {in_use}." if in_use else f"Found files of {agents}."]
    parts += [f"After `moorage trust`: {waiting}."] if waiting else []
    has_problems = any(item.problem for _, item in found)
    return " ".join([*parts, "`moorage doctor` names what is not honoured." if has_problems else ""]).rstrip()


def findings(items: Iterable[SetupItem], show: Callable[[str], str]) -> Iterator[Finding]:
    """The files of one folder, such as its commands, share a line."""
    by_source: dict[str, list[SetupItem]] = defaultdict(list)
    for item in dict.fromkeys(items):
        folder = _FOLDER_OF_MANY.fullmatch(item.source)
        by_source[folder[1] if folder and not item.problem else item.source].append(item)
    for source, found in sorted(by_source.items()):
        if in_use := [item for item in found if not (item.problem or item.needs_trust)]:
            yield Finding(subject="set-up", ok=True, detail=f"{show(source)}: {_named(in_use)}.")
        if waiting := [item for item in found if item.needs_trust]:
            detail = f"{show(source)}: not trusted yet: {_named(waiting)}."
            yield Finding(subject="set-up", ok=True, is_note=True, detail=detail, fix="Run `moorage trust`.")
        for item in found:
            if item.problem:
                yield Finding(subject="set-up", ok=True, is_note=True, detail=f"{show(source)}: {item.problem}")


def _agent_of(source: str, environment: Mapping[str, str]) -> str | None:
    for folder in (".claude", ".codex", ".pi"):  # a variable may have moved them
        source = source.replace(f"{agent_folder(folder, environment)}/", f"/{folder}/")
    end = "/".join(source.split("/")[-9:])
    last_matches = ((found.start(), name) for name, mark in _AGENTS.items() for found in re.finditer(mark, end, re.I))
    return max(last_matches, default=(0, None))[1]


def _counts(items: Iterable[SetupItem]) -> str:
    return joined_with_and([count(number, kind) for kind, number in Counter(item.kind for item in items).items()])


def _named(items: Sequence[SetupItem]) -> str:
    names: dict[str, list[str]] = defaultdict(list)
    for item in items:
        names[item.kind].append(item.name)
    listed = {kind: one_line(", ".join(filter(None, each)), NAMES_WIDTH) for kind, each in names.items()}
    return "; ".join(f"{count(len(names[kind]), kind)} ({text})".removesuffix(" ()") for kind, text in listed.items())
