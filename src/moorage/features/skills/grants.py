"""What a skill may do beyond giving instructions: spare approvals and add hooks. In a project, that needs trust."""

import asyncio
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from moorage.config.claude_rules import allow_rules
from moorage.config.project import ProjectFile
from moorage.core import events as ev
from moorage.core.history import HistoryEntry, Step
from moorage.core.state import SessionState
from moorage.features.skills.inventory import Skill
from moorage.runtime.session import Session
from moorage.tools.guard import Guard

LOADED = "skill "  # the prefix of a skill's name in a session's loaded groups, and in a notice's topic


def file_to_trust(skill: Skill) -> ProjectFile | None:
    """Return the part of a project's skill that acts only once it is trusted. Its text may change freely."""
    if not (skill.needs_trust and skill.is_usable and (skill.allowed_tools or skill.hooks)):
        return None
    granted = {"allowed-tools": ", ".join(skill.allowed_tools), "hooks": skill.hooks}
    content = msgspec.json.encode({"name": skill.name} | {key: value for key, value in granted.items() if value})
    return ProjectFile(Path(skill.source), msgspec.json.format(content))


async def is_trusted(session: Session, skill: Skill) -> bool:
    if (file := file_to_trust(skill)) is None:
        return True
    trusts, cwd = session.services.projects.trusts, Path(session.state.cwd)
    return await session.once_a_turn(("trusted", file.digest), lambda: asyncio.to_thread(trusts, cwd, file))


async def rules_of(session: Session, skill: Skill) -> list[str]:
    return allow_rules(skill.allowed_tools, ".")[0] if await is_trusted(session, skill) else []


def names_in_session(state: SessionState) -> set[str]:
    """Return the skills that have been invoked or loaded."""
    return {key.split()[1] for key in (*state.loaded_groups, *state.last_notices) if key.startswith(LOADED)}


def names_in_turn(state: SessionState) -> dict[str, bool]:
    """Return the skills that the open turn has invoked or loaded, each with whether the user did that."""

    def is_in_turn(entry: HistoryEntry) -> bool:
        return (entry.message if isinstance(entry, Step) else entry).turn_id == state.open_turn.id

    names: dict[str, bool] = {}
    for entry in takewhile(is_in_turn, reversed(state.history)):
        if (
            isinstance(entry, ev.HostNotice)
            and entry.topic.startswith(LOADED)
            and len(words := entry.topic.split()) > 2
        ):
            names[words[1]] = state.parent_id is None
        for result in entry.results.values() if isinstance(entry, Step) else ():
            if result.loaded and result.loaded.startswith(LOADED):
                names.setdefault(result.loaded.removeprefix(LOADED), False)
    return names


def with_rules(guard: Guard, rules: Sequence[str]) -> Guard:
    return replace(guard, rules=replace(guard.rules, allow=(*guard.rules.allow, *rules)))
