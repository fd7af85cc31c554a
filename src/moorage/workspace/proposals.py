"""Proposes the rule for a lasting approval of a command: a prefix where that is safe, or else its exact text."""

import shlex

from moorage.core.patterns import lazy_pattern
from moorage.core.rules import Subject, escape_pattern

# These programs' arguments decide what is run, deleted or sent, so only the exact command is approved.
_EXACT_ONLY = lazy_pattern(
    r"(ba|da|z|k|c|tc|fi)?sh|eval|exec|source|\.|command|builtin|env|sudo|doas|su|nice|nohup|setsid|stdbuf|time|timeout"
    r"|watch|xargs|find|busybox|(python|pypy|ruby|perl|php|lua|node)[\d.]*|deno|java|Rscript|osascript|pwsh|[gm]?awk|sed"
    r"|npx|bunx|pnpx|uvx|rm|rmdir|dd|shred|truncate|mv|chmod|chown|kill|pkill|killall|curl|wget|ssh|scp|rsync|nc"
)
_WITH_SUBCOMMANDS = frozenset(
    """
    apt apt-get aws az brew bun bundle cargo composer conda docker docker-compose dotnet gcloud gem gh git glab go
    gradle gradlew helm just kubectl make mix mvn mvnw npm pdm pip pip3 pipenv pipx pnpm podman poetry pre-commit rake
    rustup swift systemctl task terraform uv yarn
    """.split()  # noqa: SIM905
)
_RUNS_NEXT_WORD = ("run", "exec", "x", "dlx", "tool", "run-script")
_IN_GROUPS = {"aws", "az", "gcloud", "gh", "glab"}  # as in `gh pr view`
_GROUPS = ("compose", "pip", "stash", "remote", "worktree", "submodule", "lfs")
_DESTRUCTIVE = ("clean", "reset", "restore", "checkout", "config", "rm", "delete", "destroy", "prune", "drop", "clear")
_NAME = lazy_pattern(r"[A-Za-z][\w:.@/-]*")


def propose_rule(command: str) -> str:
    """Return the rule for one simple command with literal words."""
    try:
        lead = _safe_prefix(shlex.split(command))
    except ValueError:
        lead = []
    prefix = " ".join(lead)
    if not lead or not f"{command} ".startswith(f"{prefix} "):  # it was written with quotes
        return Subject("Bash", command).as_rule()
    return f"Bash({escape_pattern(prefix)} *)"


def _safe_prefix(words: list[str]) -> list[str]:
    """Return the leading words that identify the kind of command, or nothing if no prefix is safe."""
    if not words:
        return []
    program = words[0].rpartition("/")[2]
    if (program.startswith("python") and words[1:2] == ["-m"]) or program in ("npx", "bunx", "uvx"):
        start = 2 if program.startswith("python") else 1
        return _runner_prefix(words, start)
    if _EXACT_ONLY.fullmatch(program):
        return []
    if program not in _WITH_SUBCOMMANDS:
        return words[:1]
    if len(words) < 2 or not _NAME.fullmatch(words[1]):
        return []
    if words[1] in _RUNS_NEXT_WORD:
        return [] if program in ("docker", "podman", "kubectl") else _runner_prefix(words, 2)
    length = 3 if program in _IN_GROUPS or words[1] in _GROUPS else 2
    lead = words[:length]
    is_named = len(lead) == length and all(map(_NAME.fullmatch, lead[1:]))
    return lead if is_named and lead[-1] not in (*_DESTRUCTIVE, *_RUNS_NEXT_WORD) else []


def _runner_prefix(words: list[str], start: int) -> list[str]:
    """Return the prefix for a runner such as `npx`, whose inner command begins at the word `start`."""
    inner = _safe_prefix(words[start:]) if words[start:] and _NAME.fullmatch(words[start]) else []
    return [*words[:start], *inner] if inner else []
