"""Finds a session's hooks, and runs them.

Each run is a host command whose id follows from the hook and what triggered it. So asking again, after an approval or
a crash, returns the first run's outcome, and nothing runs twice.
"""

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from moorage.config.project import project_folder
from moorage.core.history import HistoryEntry
from moorage.core.host_commands import ErrandStarted
from moorage.core.text import clean_json, mask, one_line
from moorage.features.hooks import inputs, sandboxing
from moorage.features.hooks.definitions import START, SUBAGENT_STOP, Hook, HookSet, short_hash
from moorage.features.hooks.inputs import Json
from moorage.features.hooks.responses import HookResponse, parse_response
from moorage.runtime.checkpointing import Checkpointing
from moorage.runtime.host_commands import HostCommands, has_started
from moorage.runtime.session import Session
from moorage.runtime.session_hooks import HookProvider
from moorage.tools.sandbox_setup import write_if_changed

KIND = "hook"
BLOCKED = "blocked_by_hook"  # the code of a turn that a hook ended


def run_id(hook: Hook, trigger: str) -> str:
    return f"{KIND}-{short_hash(f'{trigger} {hook.key}', 20)}"


def named(command: str) -> str:
    return f"The hook `{one_line(command, 80)}`"


@dataclass(frozen=True)
class HookRunner:
    session: Session

    async def in_files(self) -> HookSet:
        """The hooks of the settings files, which are read once a turn."""

        async def read() -> HookSet:
            connections, cwd = await self.session.connections(), Path(self.session.state.cwd)
            found = await asyncio.to_thread(HookSet.read, connections, cwd, self.session.services.projects)
            if engine := self.session.state.settings.engine:
                found.drop_those_of(engine)
            return found

        return await self.session.once_a_turn("hooks", read)

    async def hooks(self) -> HookSet:
        found, providers = await self.in_files(), self.session.services.providers(HookProvider)
        added = [tables for provider in providers for tables in await provider.session_hooks(self.session)]
        is_child = self.session.state.parent_id is not None
        return found.with_tables(added, is_child=is_child) if added and found.uses_claude else found

    async def project(self) -> Path:
        cwd = Path(self.session.state.cwd)
        return await self.session.once_a_turn("project", lambda: asyncio.to_thread(project_folder, cwd))

    async def placement(self, hook: Hook) -> sandboxing.HookPlacement:
        session = self.session
        if (mode := session.state.settings.mode) == "full" or hook.table.sandbox is False:
            return sandboxing.HookPlacement()

        async def find() -> sandboxing.HookPlacement:
            guard, top, environment = await session.guard(), await self.project(), await session.environment()
            pins = (await asyncio.to_thread(session.services.projects.get, str(top))).scripts
            return await asyncio.to_thread(sandboxing.choose_placement, hook, guard, top, environment, pins)

        return await session.once_a_turn(("place", hook.key, hook.table.sandbox, mode), find)

    async def runnable(self, event: str, names: Iterable[str] | None = None) -> list[Hook]:
        """The hooks of an event at which nobody can be asked to let one run with no sandbox."""
        hooks = (await self.hooks()).of(event, names)
        return [hook for hook in hooks if not (await self.placement(hook)).needs_approval]

    async def run(self, hook: Hook, key: str, fields: Json, **variables: str) -> HookResponse | None:
        """Return the hook's response, or None if it runs in the background."""
        session = self.session
        if ended := session.state.command_results.get(key):
            return None if hook.table.background else parse_response(ended, is_foreign=bool(hook.agent))
        command = await self.plan(hook, key, fields, **variables)
        # A session's start is not repeated after an undo, so what its hooks set up must stay.
        if hook.event != START:
            await session.services.feature(Checkpointing).begin_turn_for(session, command)
        if hook.table.background:
            await session.commit(lambda state: [] if has_started(state, key) else [command])
            return None
        ended = await session.services.feature(HostCommands).run(session, command)
        return parse_response(ended, is_foreign=bool(hook.agent))

    async def plan(
        self, hook: Hook, key: str, fields: Json, unsaved: Sequence[HistoryEntry] = (), /, **variables: str
    ) -> ErrandStarted:
        """`unsaved` are the entries of the history that are being committed together with this run."""
        session = self.session
        project, place, secrets = await self.project(), await self.placement(hook), await session.secrets()
        given = inputs.session_input(hook, session.state) | clean_json(fields)
        if hook.agent:
            from moorage.features.hooks.transcripts import timestamp

            history = [*session.state.history, *unsaved]
            given["transcript_path"] = await asyncio.to_thread(self._write_transcript, hook.agent, history, secrets)
            given |= {"agent_transcript_path": given["transcript_path"]} if hook.event == SUBAGENT_STOP else {}
            given |= {"timestamp": timestamp(session.services.clock.now())} if hook.agent == ".gemini" else {}
        variables |= dict.fromkeys(sandboxing.PROJECT_VARIABLES, str(project))
        return ErrandStarted(
            errand_id=key,
            kind=KIND,
            command=hook.command,
            keeper_epoch=await session.services.keeper.epoch(),
            timeout_seconds=hook.table.timeout_seconds,
            is_sandboxed=place.is_sandboxed,
            input=mask(msgspec.json.encode(given).decode(), secrets) + "\n",
            variables={**variables, **hook.variables, **place.variables},
            shown=place.shown,
            folder=None if hook.folder == session.state.cwd else hook.folder,
            marks_stderr=bool(hook.agent),
        )

    def _write_transcript(self, agent: str, history: Sequence[HistoryEntry], secrets: Sequence[str]) -> str:
        from moorage.features.hooks.transcripts import transcript

        state = self.session.state
        name = f"transcript{agent}.{'json' if agent == '.gemini' else 'jsonl'}"
        text = mask(transcript(agent, state.id, state.cwd, history), secrets)
        return str(write_if_changed(self.session.services.root.outputs / state.id / name, text))
