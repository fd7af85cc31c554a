"""The tools with which the model loads and searches skills."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Annotated

from msgspec import Meta, Struct

from moorage.core.aliases import ToolAliases
from moorage.core.text import one_line, suggestion
from moorage.features.skills.grants import LOADED
from moorage.features.skills.inventory import Inventory, Skill
from moorage.features.skills.rendering import render_matches
from moorage.plugin import CallStyle, ToolError
from moorage.runtime.sources import Sources, is_within, read_text
from moorage.tools.base import A, CallContext, I, NoIntent, Plan, Result, Tool

InventoryLookup = Callable[[CallContext], Awaitable[tuple[Inventory, Sources]]]
Expand = Callable[[CallContext, Skill, str | None], Awaitable[str]]


class _SkillTool(Tool[A, I]):
    runs_in_parallel = True

    def __init__(self, lookup: InventoryLookup) -> None:
        self._lookup = lookup


class SkillArguments(Struct, frozen=True):
    name: str
    file: Annotated[str, Meta(description="One of its files")] = ""
    args: str = ""


class LoadSkill(_SkillTool[SkillArguments, NoIntent]):
    name = "Skill"
    style = CallStyle(kind="read", is_quiet=True)
    description = "Load a skill's instructions."
    aliases = ToolAliases(names="activate_skill", arguments={"name": "skill"}, offered={"claude": {"name": "skill"}})

    def __init__(self, lookup: InventoryLookup, expand: Expand) -> None:
        super().__init__(lookup)
        self._expand = expand

    async def prepare(self, arguments: SkillArguments, call: CallContext) -> Plan[NoIntent]:
        return Plan(title=one_line(f"{arguments.name} {arguments.file}", 200), intent=NoIntent())

    async def run(self, arguments: SkillArguments, intent: NoIntent, call: CallContext) -> Result:
        inventory, sources = await self._lookup(call)
        skill = _usable_skill(inventory, arguments.name)
        if written := arguments.file.strip():
            if skill.folder is None:
                raise ToolError(f"{skill.name} has no files")
            path = str(call.scope.absolute(written if written[0] == "/" else f"{skill.folder}/{written}"))
            return Result(await asyncio.to_thread(_read_file, sources, path, skill.folder, is_users=skill.is_users))
        if not skill.is_for_model and not any(topic.split()[1:2] == [skill.name] for topic in call.state.last_notices):
            raise ToolError(f"only the user may invoke {skill.name}, with /{skill.name}")
        return Result(await self._expand(call, skill, arguments.args or None), loaded=LOADED + skill.name)


def _read_file(sources: Sources, path: str, folder: str, *, is_users: bool) -> str:
    real = os.path.realpath(path)
    homes = [*(f"{home}/skills" for home in sources.real_folders), *(plugin.root for plugin in sources.plugins)]
    is_installed = is_within(folder, homes)
    sources.check_not_secret(path, real, is_user_content=is_users and is_installed)
    if not is_within(real, [folder]):
        raise ToolError("it is not in the skill's folder. Use Read for it")
    return read_text(real)


def _usable_skill(inventory: Inventory, name: str) -> Skill:
    if (skill := inventory.find(name)) is None:
        close = suggestion(name, (skill.name for skill in inventory.for_model()))
        raise ToolError(f"there is no such skill. {f'The closest is {close}' if close else 'Try SkillSearch'}")
    if not skill.is_usable:
        raise ToolError(why_unusable(skill))
    return skill


def why_unusable(skill: Skill) -> str:
    return f"{skill.name} is switched off" if skill.status == "off" else f"{skill.name} is skipped: {skill.reason}"


class SkillSearchArguments(Struct, frozen=True):
    query: str


class SkillSearch(_SkillTool[SkillSearchArguments, NoIntent]):
    name = "SkillSearch"
    style = CallStyle("Search skills", kind="search", is_quiet=True)
    description = "Find skills by keywords."

    async def prepare(self, arguments: SkillSearchArguments, call: CallContext) -> Plan[NoIntent]:
        return Plan(title=one_line(arguments.query, 200), intent=NoIntent())

    async def run(self, arguments: SkillSearchArguments, intent: NoIntent, call: CallContext) -> Result:
        inventory, _ = await self._lookup(call)
        return Result(await asyncio.to_thread(render_matches, inventory.for_model(), arguments.query))
