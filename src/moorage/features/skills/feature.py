"""Lists skills in the prompt, expands `/name`, and restores loaded skills after a compaction.

A turn reads the inventory once. The prompt, both tools and `/name` all see that copy.
"""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from moorage.config.other_agents import SetupItem, not_honoured
from moorage.config.project import ProjectFile
from moorage.core import events as ev
from moorage.core.attachments import split_files
from moorage.core.history import Step
from moorage.core.permissions import Decision
from moorage.core.rules import EXTERNAL_PREFIX
from moorage.core.state import SessionState
from moorage.core.text import mask, suggestion
from moorage.features.skills import api as op
from moorage.features.skills import grants
from moorage.features.skills.api import SKILLS, SkillSettings
from moorage.features.skills.grants import LOADED
from moorage.features.skills.inventory import BUILT_IN, Inventory, Skill, SkillLoader, command_folders
from moorage.features.skills.rendering import render_list, render_skill
from moorage.features.skills.tools import LoadSkill, SkillSearch, why_unusable
from moorage.features.skills.view import SkillView
from moorage.plugin import Feature, MoorageError, Plan, PromptParts, handles
from moorage.runtime.agents.presets import Preset, presets_of
from moorage.runtime.model_names import resolve_model_name
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.session_hooks import HookProvider, HookTables
from moorage.runtime.sessions import LoadedSessions
from moorage.runtime.settings import real_folder
from moorage.runtime.sources import Sources
from moorage.runtime.warnings import carry_over_limit, warn
from moorage.tools.base import AnyTool, CallContext

_INVOCATION = re.compile(r"\s*/([\w:.-]+)(?:\s+|$)")


class SkillFeature(Feature, HookProvider):
    preset_fields = ("skills",)
    config_tables = (SKILLS,)

    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        super().__init__(services, sessions)
        self._loader = SkillLoader()

    def view(self) -> SkillView:
        return SkillView()

    def tools(self) -> Sequence[AnyTool]:
        return LoadSkill(self._for_call, self._expand_for_call), SkillSearch(self._for_call)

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
        if state.settings.preset and not (state.turns_ended or state.open_turn.steps):
            notices |= await self._preload(session)
        for message in state.unanswered_prompts:
            if invoked := _invoked(message.text):
                notices |= await self._invoke(session, *invoked, message)
        return {topic: mask(text, await session.secrets()) for topic, text in notices.items()}

    async def _invoke(self, session: Session, name: str, arguments: str, message: ev.UserMessage) -> dict[str, str]:
        inventory = await self._inventory(session)
        if (skill := inventory.find(name)) and skill.is_usable and skill.is_for_user:
            topic = f"{LOADED}{skill.name} {message.seq}"
            if topic in session.state.last_notices or (message.origin == "parent" and not skill.is_for_model):
                return {}
            body = await self._expand(session, skill, arguments, message.message_id)
            return {topic: f"The user invoked /{skill.name}. Follow it now, with what they wrote after it.\n{body}"}
        close = suggestion(name, (skill.name for skill in inventory.skills if skill.is_usable))
        cause = why_unusable(skill) if skill else "there is no such skill"
        cause = "only the model may load it" if skill and skill.is_usable else cause
        hint = f"Did you mean /{close}?" if close and not skill else "See `moorage skills`."
        await warn(session, {f"/{name[:200]}": f"/{name[:200]} was sent as plain text, because {cause}. {hint}"})
        return {}

    async def _expand(self, session: Session, skill: Skill, arguments: str | None, key: str) -> str:
        from moorage.features.skills.expansion import Expansion  # most hosts never need it

        if not await grants.is_trusted(session, skill):
            text = f"The allowed-tools and hooks of {skill.source} are not in use. Read them, and run `moorage trust`."
            await warn(session, {f"untrusted {skill.source}": text})
        text = await Expansion(session, skill, key, await grants.rules_of(session, skill)).render(arguments)
        if skill.agent is None or session.state.parent_id:
            return text
        preset = f" with the preset {skill.agent}" if skill.agent else ""
        return f"{text}\nThis is for a child agent. Give its whole text to agent_spawn{preset}, and report the result."

    async def _expand_for_call(self, call: CallContext, skill: Skill, arguments: str | None) -> str:
        return await self._expand(await self.sessions.open(call.session_id), skill, arguments, call.id)

    async def _preload(self, session: Session) -> dict[str, str]:
        """Give a child agent the skills that its preset names."""
        preset, notices = (await presets_of(session)).by_name.get(session.state.settings.preset, Preset()), {}
        for name in re.findall(r"[\w:.-]+", str(preset.fields.get("skills") or "")):
            skill = (await self._inventory(session)).find(name)
            if skill and skill.is_usable:
                body = await self._expand(session, skill, None, f"{session.state.open_turn.id} {skill.name}")
                notices[LOADED + skill.name] = f"This skill is loaded for your task.\n{body}"
            else:
                await warn(session, {f"preload {name}": f"{preset.source} names the skill {name}, which is not there."})
        return notices

    async def model_for_turn(self, session: Session) -> str | None:
        state = session.state
        first = (m for m in reversed(state.history) if isinstance(m, ev.UserMessage) and m.message_id == m.turn_id)
        message = next(first, None)
        invoked = _invoked(message.text) if message and message.turn_id == state.open_turn.id else None
        skill = (await self._inventory(session)).find(invoked[0]) if invoked else None
        if not (skill and skill.is_usable and skill.is_for_user and skill.model):
            return None
        try:
            return resolve_model_name(skill.model, state.settings.model, await session.connections())
        except MoorageError as error:
            text = f"/{skill.name} runs on the session's model, and not on {skill.model}. {error.message}"
            await warn(session, {f"model {skill.model}": text})
            return None

    async def before_approval(self, session: Session, call: CallContext, plan: Plan[Any]) -> Decision | None:
        """`allowed-tools` holds for the rest of the turn. If the model chose the skill, only within the sandbox."""
        for name, is_by_user in grants.names_in_turn(session.state).items():
            skill = (await self._inventory(session)).find(name)
            if skill and plan.access and (is_by_user or plan.access.is_confined):
                decision = grants.with_rules(call.guard, await grants.rules_of(session, skill)).judge(plan.access)
                if decision.action == "allow":
                    return decision
        return None

    async def session_hooks(self, session: Session) -> Sequence[HookTables]:
        """A skill's hooks hold from when it is loaded until the session's end."""
        tables = []
        for name in sorted(grants.names_in_session(session.state)):
            skill = (await self._inventory(session)).find(name)
            if skill and skill.is_usable and skill.hooks and await grants.is_trusted(session, skill):
                folder = dict.fromkeys(["CLAUDE_SKILL_DIR"], skill.folder) if skill.folder else {}
                tables.append(HookTables(skill.source, skill.hooks, skill.variables | folder))
        return tables

    def user_folders(self, agent: str) -> Sequence[str]:
        return ("skills", *command_folders(agent))

    def project_files(self, cwd: Path) -> Sequence[ProjectFile]:
        inventory = self._loader.inventory(Sources.of_project(self.services.root, cwd), SkillSettings())
        return list(filter(None, map(grants.file_to_trust, inventory.skills)))

    async def setup(self, session: Session) -> Sequence[SetupItem]:
        if not (await session.config(SKILLS)).enabled:
            return ()
        items = []
        for skill in (await self._inventory(session)).skills:
            if skill.status == "skipped":
                items.append(SetupItem(skill.source, problem=f"It is skipped: {skill.reason}."))
            elif skill.is_usable and skill.source != BUILT_IN:
                items.append(SetupItem(skill.source, "skill" if skill.folder else "command", skill.name))
                items += not_honoured(skill.source, list(skill.unused))
                if not await grants.is_trusted(session, skill):
                    items += [SetupItem(skill.source, "allow rule", r, needs_trust=True) for r in skill.allowed_tools]
                    items += [SetupItem(skill.source, "hook", skill.name, needs_trust=True)] if skill.hooks else []
        return items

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
        connections = await self.services.connections(environment, cwd)
        config = connections.config
        sources = Sources(self.services.root, config, environment, cwd, plugins=connections.others.plugins)
        inventory = await asyncio.to_thread(self._loader.inventory, sources, SKILLS.of(config))
        return op.Skills(
            skills=tuple(msgspec.convert(skill, op.SkillInfo, from_attributes=True) for skill in inventory.skills)
        )


def _invoked(text: str) -> tuple[str, str] | None:
    """Return the name and the arguments of a prompt such as `/name arguments`, unless it is a server's prompt."""
    found = _INVOCATION.match(text := split_files(text)[0])
    return (found[1], text[found.end() :].strip()) if found and not found[1].startswith(EXTERNAL_PREFIX) else None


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
