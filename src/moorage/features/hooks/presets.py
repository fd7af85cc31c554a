"""The hooks in a named agent's front matter. They hold for the children that are started as that agent."""

import asyncio
from pathlib import Path

import msgspec

from moorage.config.other_agents import SetupItem
from moorage.config.project import ProjectFile
from moorage.runtime.agents.presets import Preset, load_presets, presets_of
from moorage.runtime.session import Session
from moorage.runtime.session_hooks import HookTables
from moorage.runtime.sources import Sources


def preset_files(sources: Sources) -> list[ProjectFile]:
    """Return the hooks that need trust. It blocks."""
    return list(filter(None, map(_file_to_trust, load_presets(sources).by_name.values())))


async def preset_hooks(session: Session) -> tuple[list[HookTables], list[SetupItem]]:
    """Return the hooks that hold in this session, and those of every named agent as items."""

    async def find() -> tuple[list[HookTables], list[SetupItem]]:
        tables, items, cwd = [], [], Path(session.state.cwd)
        for name, preset in (await presets_of(session)).by_name.items():
            if not (events := preset.fields.get("hooks")):
                continue
            file = _file_to_trust(preset)
            is_trusted = file is None or await asyncio.to_thread(session.services.projects.trusts, cwd, file)
            items.append(SetupItem(preset.source, "hook", name, needs_trust=not is_trusted))
            if is_trusted and name == session.state.settings.preset:
                tables.append(HookTables(preset.source, events, preset.variables))
        return tables, items

    return await session.once_a_turn("preset hooks", find)


def _file_to_trust(preset: Preset) -> ProjectFile | None:
    if preset.is_users or not (events := preset.fields.get("hooks")):
        return None
    return ProjectFile(Path(preset.source), msgspec.json.format(msgspec.json.encode({"hooks": events})))
