"""Lists skills in the prompt, expands `/name`, and restores loaded skills after a compaction.

A turn reads the inventory once. The prompt, both tools and `/name` all see that copy.
"""

import asyncio
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

import msgspec

from moorage.core import events as ev
from moorage.core.attachments import split_files
from moorage.core.history import Step
from moorage.core.state import SessionState
from moorage.core.text import mask, suggestion
from moorage.core.values import PROMPT_ORIGINS
from moorage.features.skills import api as op
from moorage.features.skills.api import SKILLS
from moorage.features.skills.inventory import Inventory, SkillLoader
from moorage.features.skills.rendering import render_list, render_skill
from moorage.features.skills.tools import LOADED, LoadSkill, SkillSearch, why_unusable
from moorage.features.skills.view import SkillView
from moorage.plugin import Feature, PromptParts, handles
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import Sessions
from moorage.runtime.settings import real_folder
from moorage.runtime.sources import Sources
from moorage.runtime.warnings import carry_over_limit, warn
from moorage.tools.base import AnyTool, CallContext

_INVOCATION = re.compile(r"\s*/([\w:.-]+)(?:\s+|$)")


class SkillFeature(Feature):
    config_tables = (SKILLS,)

    def __init__(self, services: Services, sessions: Sessions) -> None:
        super().__init__(services, sessions)
        self._loader = SkillLoader()

    def view(self) -> SkillView:
        return SkillView()

    def tools(self) -> Sequence[AnyTool]:
        return LoadSkill(self._for_call), SkillSearch(self._for_call)

    async def prompt_parts(self, session: Session) -> PromptParts:
        allowed_tools = session.state.settings.tools
        if not (await session.config(SKILLS)).enabled:
            return PromptParts(withheld=(LoadSkill.name, SkillSearch.name))
        if allowed_tools is not None and LoadSkill.name not in allowed_tools:
            return PromptParts()
        inventory = await self._inventory(session)
        section = render_list(
            inventory.for_model(), can_search=allowed_tools is None or SkillSearch.name in allowed_tools
        )
        return PromptParts(sections=[mask(section, await session.secrets())], warnings=inventory.problems)

    async def notices(self, session: Session) -> Mapping[str, str]:
        state = session.state
        notices = await self._carry_over(session) if state.open_turn.is_fresh else {}
        for message in _unanswered_prompts(state):
            if found := _INVOCATION.match(message.text):
                notices |= await self._invoke(
                    session, found[1], split_files(message.text)[0][found.end() :].strip(), message
                )
        return {topic: mask(text, await session.secrets()) for topic, text in notices.items()}

    async def _invoke(self, session: Session, name: str, arguments: str, message: ev.UserMessage) -> dict[str, str]:
        inventory = await self._inventory(session)
        if (skill := inventory.find(name)) and skill.is_usable:
            topic = f"{LOADED}{skill.name} {message.seq}"
            if topic in session.state.last_notices or (message.origin == "parent" and not skill.is_for_model):
                return {}
            body = await asyncio.to_thread(render_skill, skill, arguments)
            return {topic: f"The user invoked /{skill.name}. Follow it now, with what they wrote after it.\n{body}"}
        close = suggestion(name, (skill.name for skill in inventory.skills if skill.is_usable))
        cause = why_unusable(skill) if skill else "there is no such skill"
        hint = f"Did you mean /{close}?" if close and not skill else "See `moorage skills`."
        await warn(session, {f"/{name[:200]}": f"/{name[:200]} was sent as plain text, because {cause}. {hint}"})
        return {}

    async def _carry_over(self, session: Session) -> dict[str, str]:
        """Repeat the skills that a compaction dropped, as far as there is room."""
        if not (dropped := _dropped_skills(session.state)):
            return {}
        inventory, room, notices = await self._inventory(session), await carry_over_limit(session), {}
        for name in dropped:
            if (skill := inventory.find(name)) and skill.is_usable:
                body = await asyncio.to_thread(render_skill, skill)
                if len(body) > room:
                    body = f"It is {skill.name}, and too long to repeat. Load it again with Skill if you need it."
                room -= len(body)
                notices[LOADED + name] = f"You loaded this skill earlier. It holds as far as its job is open.\n{body}"
        return notices

    async def _inventory(self, session: Session) -> Inventory:
        async def read() -> Inventory:
            settings = await session.config(SKILLS)
            return await asyncio.to_thread(self._loader.inventory, await Sources.of(session), settings)

        return await session.once_a_turn("skills", read)

    async def _for_call(self, call: CallContext) -> tuple[Inventory, Sources]:
        session = await self.sessions.open(call.session_id)
        return await self._inventory(session), await Sources.of(session)

    @handles(op.SkillList)
    async def _list(self, request: op.SkillList) -> op.Skills:
        cwd = await asyncio.to_thread(real_folder, request.cwd)
        environment = os.environ if request.environment is None else request.environment
        config = (await self.services.connections(environment, cwd)).config
        sources = Sources(self.services.root, config, environment, cwd)
        inventory = await asyncio.to_thread(self._loader.inventory, sources, SKILLS.of(config))
        return op.Skills(
            skills=tuple(msgspec.convert(skill, op.SkillInfo, from_attributes=True) for skill in inventory.skills)
        )


def _unanswered_prompts(state: SessionState) -> Iterator[ev.UserMessage]:
    """Yield the prompts of this turn that the model has not replied to yet."""
    recent = list(takewhile(lambda entry: not isinstance(entry, Step), reversed(state.history)))
    for entry in reversed(recent):
        if isinstance(entry, ev.UserMessage) and entry.origin in PROMPT_ORIGINS and entry.turn_id == state.open_turn.id:
            yield entry


def _dropped_skills(state: SessionState) -> list[str]:
    """Return the skills that were loaded or invoked, and whose text is no longer in the history."""
    noticed = [(topic.split()[1], text) for topic, text in state.last_notices.items() if topic.startswith(LOADED)]
    loaded = sorted(key.removeprefix(LOADED) for key in state.loaded_groups if key.startswith(LOADED))
    present = {name for name, text in noticed if text}
    if wanted := set(loaded) - present:  # search the results of `Skill` only for those that are in no notice
        results = (result for entry in state.history if isinstance(entry, Step) for result in entry.results.values())
        texts = {r.loaded.removeprefix(LOADED): r.text for r in results if r.loaded and r.loaded.startswith(LOADED)}
        present |= {name for name, text in texts.items() if text.startswith("<skill ")}  # a compaction may hide it
        if not isinstance(state.history[0], ev.HistoryCompacted):  # with no compaction, a missing one was undone
            present |= wanted - texts.keys()
    return [name for name in dict.fromkeys([*(name for name, _ in reversed(noticed)), *loaded]) if name not in present]
