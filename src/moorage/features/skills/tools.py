import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Annotated

from msgspec import Meta, Struct

from moorage.core.aliases import ToolAliases
from moorage.core.text import one_line, suggestion
from moorage.features.skills.inventory import Inventory, Skill
from moorage.features.skills.rendering import matches, rendered
from moorage.runtime.sources import Sources, is_within, read_text
from moorage.tools.base import CallContext, NoIntent, Plan, Result, Tool
from moorage.view.calls import CallStyle
from moorage.workspace.errors import ToolError

LOADED = "skill "  # how a skill is named among what a session has loaded, and as a notice's topic

ThisTurn = Callable[[CallContext], Awaitable[tuple[Inventory, Sources]]]


class SkillArguments(Struct, frozen=True):
    name: str
    file: Annotated[str, Meta(description="One of its files")] = ""


class LoadSkill(Tool[SkillArguments, NoIntent]):
    name = "Skill"
    style = CallStyle(kind="read", is_quiet=True)
    description = "Load a skill's instructions."
    aliases = ToolAliases(
        names="activate_skill", arguments={"name": "skill"}, ignored="args", offered={"claude": {"name": "skill"}}
    )
    runs_in_parallel = True

    def __init__(self, this_turn: ThisTurn) -> None:
        self._this_turn = this_turn

    async def prepare(self, arguments: SkillArguments, call: CallContext) -> Plan[NoIntent]:
        return Plan(title=one_line(f"{arguments.name} {arguments.file}", 200), intent=NoIntent())

    async def run(self, arguments: SkillArguments, intent: NoIntent, call: CallContext) -> Result:
        inventory, sources = await self._this_turn(call)
        skill = _named(inventory, arguments.name)
        if written := arguments.file.strip():
            if skill.folder is None:
                raise ToolError(f"{skill.name} has no files")
            path = str(call.scope.absolute(written if written[0] == "/" else f"{skill.folder}/{written}"))
            return Result(await asyncio.to_thread(_read_file, sources, path, skill.folder, is_users=skill.is_users))
        if not skill.is_for_model and not any(topic.split()[1:2] == [skill.name] for topic in call.state.last_notices):
            raise ToolError(f"only the user may invoke {skill.name}, with /{skill.name}")
        return Result(await asyncio.to_thread(rendered, skill), loaded=LOADED + skill.name)


def _read_file(sources: Sources, path: str, folder: str, *, is_users: bool) -> str:
    real = os.path.realpath(path)
    is_installed = is_within(folder, [f"{home}/skills" for home in sources.real_folders])
    sources.check_not_secret(path, real, is_user_content=is_users and is_installed)
    if not is_within(real, [folder]):
        raise ToolError("it is not in the skill's folder. Use Read for it")
    return read_text(real)


def _named(inventory: Inventory, name: str) -> Skill:
    if (skill := inventory.find(name)) is None:
        close = suggestion(name, (skill.name for skill in inventory.for_model()))
        raise ToolError(f"there is no such skill. {f'The closest is {close}' if close else 'Try SkillSearch'}")
    if not skill.is_usable:
        raise ToolError(why_unusable(skill))
    return skill


def why_unusable(skill: Skill) -> str:
    return f"{skill.name} is switched off" if skill.status == "off" else f"{skill.name} is skipped: {skill.reason}"


class SearchArguments(Struct, frozen=True):
    query: str


class SkillSearch(Tool[SearchArguments, NoIntent]):
    name = "SkillSearch"
    style = CallStyle("Search skills", kind="search", is_quiet=True)
    description = "Find skills by keywords."
    runs_in_parallel = True

    def __init__(self, this_turn: ThisTurn) -> None:
        self._this_turn = this_turn

    async def prepare(self, arguments: SearchArguments, call: CallContext) -> Plan[NoIntent]:
        return Plan(title=one_line(arguments.query, 200), intent=NoIntent())

    async def run(self, arguments: SearchArguments, intent: NoIntent, call: CallContext) -> Result:
        inventory, _ = await self._this_turn(call)
        return Result(await asyncio.to_thread(matches, inventory.for_model(), arguments.query))
