"""Runs the hooks, and acts on their responses.

Each run is a host command whose id follows from the hook and what triggered it. So asking again, after an approval or
a crash, returns the first run's outcome, and nothing runs twice.
"""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from moorage.config.project import ProjectFile, project_folder
from moorage.core import events as ev
from moorage.core.host_commands import ErrandFinished, ErrandStarted
from moorage.core.rules import Subject
from moorage.core.state import SessionState
from moorage.core.text import clean_json, mask, one_line
from moorage.core.values import Interaction
from moorage.features.hooks import messages, sandboxing
from moorage.features.hooks.api import HOOKS
from moorage.features.hooks.definitions import AFTER, BEFORE, NOTIFICATION, STOP, Hook, HookSet, short_hash
from moorage.features.hooks.files import hook_files, hooks_by_file
from moorage.features.hooks.messages import HookResponse, Json, ToolUse
from moorage.plugin import CallContext, Feature, MoorageError, Plan, PromptParts, Result
from moorage.runtime.host_commands import HostCommands, has_started
from moorage.runtime.session import Session
from moorage.runtime.warnings import new_warnings
from moorage.store.projects import ProjectRecord
from moorage.tools.file_changes import follow_up_prefix
from moorage.tools.launcher import folders_of

MAX_STOP_ROUNDS = 8  # how often Stop hooks may send the agent back to work in one turn
MAX_READ_SECONDS = 10  # for the configuration, while the session is locked
KIND = "hook"

_TRIGGERS = (ev.AssistantMessage, ev.TurnEnded, ev.InteractionOpened)


class Hooks(Feature):
    config_tables = (HOOKS,)

    def project_files(self, cwd: Path) -> Sequence[ProjectFile]:
        return hook_files(cwd)

    def on_trust(self, project: ProjectRecord, top: Path, files: Sequence[ProjectFile]) -> ProjectRecord:
        hooks = hooks_by_file(top, files)
        return replace(project, hooks=hooks, scripts=sandboxing.script_pins(hooks, top))

    async def prompt_parts(self, session: Session) -> PromptParts:
        hooks = await self._hooks(session)
        warnings = dict(hooks.problems)
        for hook in hooks.hooks:
            place, named = await self._placement(session, hook), f"The hook {_quote(hook.command)}"
            if place.has_untrusted_script:
                warnings[f"placed {hook.key}"] = (
                    f"{named} runs in the sandbox, since its script is in the workspace and is not as you trusted it. "
                    "To let it notify you, run `moorage trust`, or keep the script elsewhere."
                )
            elif place.needs_approval and hook.event in (STOP, NOTIFICATION):
                rule = Subject("Unsandboxed", hook.command).as_rule()
                warnings[f"placed {hook.key}"] = (
                    f"{named} is skipped, because there is no sandbox. To run it, allow {rule}."
                )
        return PromptParts(warnings=warnings)

    async def guarded_paths(self, session: Session) -> Sequence[Path]:
        if not (hooks := (await self._hooks(session)).hooks):
            return ()
        top, environment, folders = await _project(session), await session.environment(), folders_of(session.state)

        def find() -> list[Path]:
            read = ((hook, sandboxing.scripts_of(hook, folders[0], top, environment)) for hook in hooks)
            return [path for hook, scripts in read for path in sandboxing.guarded_scripts(hook, scripts, folders)]

        return await asyncio.to_thread(find)

    async def before_call(self, session: Session, call: CallContext, plan: Plan[Any]) -> str | None:
        if not (await self._hooks(session)).of(BEFORE):
            return None
        for number, use in enumerate(messages.uses_of(call)):
            for hook in await self._matching(session, BEFORE, use, call):
                key = _run_id(hook, f"{call.id} {use.tool}{_suffix(use, number)}")
                if not await self._may_run(session, hook, call):
                    return f"The hook {_quote(hook.command)} must see this call first, and was not allowed to run."
                response = await self._run(session, hook, key, messages.call_input(hook, use, call, None))
                if response and (refusal := await _refusal(hook, response, use, call, plan)):
                    return refusal
        return None

    async def after_call(self, session: Session, call: CallContext, result: Result) -> str:
        if not (await self._hooks(session)).of(AFTER):
            return ""
        notes, state = [], session.state
        uses = [(number, use) for number, use in enumerate(messages.uses_of(call)) if use.is_patch or not number]
        due = [(n, use, hook) for n, use in uses for hook in await self._matching(session, AFTER, use, call)]
        for number, use, hook in due:
            key = follow_up_prefix(call.id) + hook.key + _suffix(use, number)
            if not await self._may_run(session, hook, call):
                continue
            if result.status != "ok" and use.tool != "Bash":  # a command that failed has still run
                if not has_started(state, key):
                    continue
                notes.append(f"[The call had succeeded before a crash, and the hook {_quote(hook.command)} then ran.]")
            response = await self._run(session, hook, key, messages.call_input(hook, use, call, result))
            if response and (response.text or response.failure):
                notes.append(
                    f"[The hook {_quote(hook.command)} {response.failure or 'says'}:]\n{response.text}".rstrip()
                )
        return "\n".join(notes)

    async def before_commit(self, session: Session, after: SessionState, event: ev.Event) -> Sequence[ev.Event]:
        if isinstance(event, ErrandFinished):
            command = session.state.host_commands.get(event.errand_id)
            return _events_after(session.state, after, command, event) if command and command.kind == KIND else ()
        # A child agent triggers no Stop or Notification hook: its turn is not the user's, and its parent asks for it.
        if not isinstance(event, _TRIGGERS) or after.parent_id:
            return ()
        try:
            match event:
                case ev.AssistantMessage(calls=(_, *_)) | ev.TurnEnded(outcome="cancelled"):
                    return ()
                case ev.InteractionOpened():
                    return await self._plan_notifications(session, after, event.interaction)
                case _:
                    return await self._plan_stop_hooks(session, after, event)
        except (MoorageError, TimeoutError):  # a broken or stalled configuration must not keep a turn from ending
            return ()

    def after_commit(self, session: Session, events: Sequence[ev.Event]) -> None:
        state = session.state
        if state.host_commands and (state.turn is None or state.turn.ending):
            for command in state.host_commands.values():
                if command.kind == KIND and command.holds_turn:
                    self.services.feature(HostCommands).stop(session, command.errand_id)

    async def _plan_stop_hooks(
        self, session: Session, after: SessionState, event: ev.AssistantMessage | ev.TurnEnded
    ) -> list[ErrandStarted]:
        """Stop hooks start with the model's last reply and the turn waits for them, or else when the turn ends."""
        state = session.state
        if state.turn is None or state.turn.kind == "compact":
            return []
        if not (hooks := (await self._hooks_while_locked(session)).of(STOP)):
            return []
        rounds = _stop_rounds(state, event.turn_id)
        if holds := isinstance(event, ev.AssistantMessage):
            is_steered = any(message.steer for message in after.queue.values())
            if after.settings.engine or event.finish != "stop" or after.open_turn.ending or is_steered:
                return []
            steps, answer, outcome = after.open_turn.steps, event.text, "completed"
        else:
            steps, answer, outcome = state.turn.steps, state.turn.answer, event.outcome
            if steps in rounds:
                return []
        fields = {"outcome": outcome, "stop_hook_active": bool(rounds)}
        planned = []
        for hook in {hook.key: hook for hook in hooks}.values():
            if (await self._placement(session, hook)).needs_approval:
                continue
            said = {"prompt_response" if hook.is_gemini else "last_assistant_message": answer}
            command = await self._plan(session, hook, f"{_stop_prefix(event.turn_id)}{steps}-{hook.key}", fields | said)
            planned.append(replace(command, holds_turn=holds and not hook.table.background))
        return planned

    async def _plan_notifications(
        self, session: Session, after: SessionState, asked: Interaction
    ) -> list[ErrandStarted]:
        is_approval = asked.kind == "approval"
        kinds = ("permission_prompt", "ToolPermission") if is_approval else ("elicitation_dialog", "idle_prompt")
        what = f"approval for {asked.tool}" if is_approval else "an answer"
        planned = {}
        for hook in (await self._hooks_while_locked(session)).of(NOTIFICATION, (*kinds, asked.kind)):
            if (await self._placement(session, hook)).needs_approval:
                continue
            fields = {
                "notification_type": "ToolPermission" if hook.is_gemini and is_approval else kinds[0],
                "title": "Moorage",
                "message": f"Moorage needs {what}: {one_line(asked.title, 200)}",
                "interaction_id": asked.id,
            }
            key = _run_id(hook, asked.id)
            if key not in after.host_commands and key not in session.state.command_results:
                planned[key] = await self._plan(session, hook, key, fields)
        return list(planned.values())

    async def _matching(self, session: Session, event: str, use: ToolUse, call: CallContext) -> list[Hook]:
        chosen: dict[str, Hook] = {}
        for hook in (await self._hooks(session)).of(event, messages.names_of(use)):
            if not hook.table.only_if or await asyncio.to_thread(messages.matches_rule, hook.table.only_if, use, call):
                chosen.setdefault(hook.key, hook)
        return list(chosen.values())

    async def _run(self, session: Session, hook: Hook, key: str, fields: Json) -> HookResponse | None:
        """Return the hook's response, or None if it runs in the background."""
        command = await self._plan(session, hook, key, fields)
        if hook.table.background:
            await session.commit(lambda state: [] if has_started(state, key) else [command])
            return None
        return messages.parse_response(await self.services.feature(HostCommands).run(session, command))

    async def _plan(self, session: Session, hook: Hook, key: str, fields: Json) -> ErrandStarted:
        state = session.state
        project, place = await _project(session), await self._placement(session, hook)
        given = msgspec.json.encode(messages.session_input(hook, state) | clean_json(fields)).decode()
        return ErrandStarted(
            errand_id=key,
            kind=KIND,
            command=hook.command,
            keeper_epoch=await self.services.keeper.epoch(),
            timeout_seconds=hook.table.timeout_seconds,
            is_sandboxed=place.is_sandboxed,
            input=mask(given, await session.secrets()) + "\n",
            variables=dict.fromkeys(sandboxing.PROJECT_VARIABLES, str(project)) | place.variables,
            shown=place.shown,
        )

    async def _placement(self, session: Session, hook: Hook) -> sandboxing.HookPlacement:
        if (mode := session.state.settings.mode) == "full" or hook.table.sandbox is False:
            return sandboxing.HookPlacement()

        async def find() -> sandboxing.HookPlacement:
            guard, top, environment = await session.guard(), await _project(session), await session.environment()
            pins = (await asyncio.to_thread(self.services.projects.get, str(top))).scripts
            return await asyncio.to_thread(sandboxing.choose_placement, hook, guard, top, environment, pins)

        return await session.once_a_turn(("place", hook.key, hook.table.sandbox, mode), find)

    async def _may_run(self, session: Session, hook: Hook, call: CallContext) -> bool:
        subject = Subject("Unsandboxed", hook.command)
        if not (await self._placement(session, hook)).needs_approval or subject.as_rule() in session.state.allowed:
            return True
        return await call.ask_midway(
            subject, "This hook may run code that the agent can change, and there is no sandbox."
        )

    async def _hooks_while_locked(self, session: Session) -> HookSet:
        async with asyncio.timeout(MAX_READ_SECONDS):
            return await self._hooks(session)

    async def _hooks(self, session: Session) -> HookSet:
        async def read() -> HookSet:
            connections, cwd = await session.connections(), Path(session.state.cwd)
            return await asyncio.to_thread(HookSet.read, connections, cwd, self.services.projects)

        return await session.once_a_turn("hooks", read)


async def _project(session: Session) -> Path:
    return await session.once_a_turn("project", lambda: asyncio.to_thread(project_folder, Path(session.state.cwd)))


def _run_id(hook: Hook, trigger: str) -> str:
    return f"{KIND}-{short_hash(f'{trigger} {hook.key}', 20)}"


def _stop_prefix(turn_id: str) -> str:
    """The id of a Stop hook's run is this prefix, the turn's number of steps, and the hook's key."""
    return f"{KIND}-{short_hash(turn_id, 10)}-"


def _stop_rounds(state: SessionState, turn_id: str) -> set[int]:
    """Return the steps after which this turn's Stop hooks were started."""
    prefix, keys = _stop_prefix(turn_id), [*state.host_commands, *state.command_results]
    return {int(key.removeprefix(prefix).partition("-")[0]) for key in keys if key.startswith(prefix)}


def _quote(command: str) -> str:
    return f"`{one_line(command, 80)}`"


def _suffix(use: ToolUse, number: int) -> str:
    """A hook runs once for each file of a patch."""
    return f"-{number}" if use.is_patch else ""


async def _refusal(hook: Hook, response: HookResponse, use: ToolUse, call: CallContext, plan: Plan[Any]) -> str | None:
    """Return why the hook stops the call, if it does. A hook can only restrict: its "allow" grants nothing."""
    named = f"The hook {_quote(hook.command)}"
    if response.decision not in ("pass", "ask"):
        return f"{named} {response.failure or 'refused it'}. {response.text}".rstrip()
    if isinstance(wanted := response.new_input, dict) and any(use.input.get(key) != wanted[key] for key in wanted):
        return f"{named} wants the call made again with these arguments: {msgspec.json.encode(wanted).decode()}"
    if response.decision == "ask":
        subject = Subject(use.tool, f"{plan.title} (call {call.id})")  # so that the answer is for this call alone
        reason = f"{named} asks for your approval. {response.text}".rstrip()
        if subject.as_rule() not in call.state.allowed and not await call.ask_midway(subject, reason):
            return f"{named} wanted the user's approval, which was not given. {response.text}".rstrip()
    return None


def _events_after(
    before: SessionState, after: SessionState, started: ErrandStarted, ended: ErrandFinished
) -> list[ev.Event]:
    response, named = messages.parse_response(ended), f"The hook {_quote(started.command)}"
    warnings = {started.errand_id: response.message} if response.message else {}
    is_for_a_call = '"tool_use_id"' in started.input  # then the model is told of its failure
    if response.failure and ended.status != "stopped" and (messages.is_broken(ended) or not is_for_a_call):
        topic = f"hook {short_hash(started.command, 12)}"
        warnings[topic] = f"{named} {response.failure}. {one_line(response.text, 300)}".rstrip()
    notices: list[ev.Event] = []
    if started.holds_turn and response.decision == "block" and after.turn and not after.turn.ending:
        if len(_stop_rounds(before, after.turn.id)) > MAX_STOP_ROUNDS:
            text = f"{named} sent the agent back {MAX_STOP_ROUNDS} times, which is the limit, so the turn ends."
            warnings[_stop_prefix(after.turn.id)] = text
        else:
            text = f"{named} says that the work is not finished:\n{response.text}"
            notices.append(ev.HostNotice(turn_id=after.turn.id, topic=KIND, text=text))
    return [*new_warnings(before, warnings), *notices]
