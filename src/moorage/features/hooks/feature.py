"""Connects the hooks to a session. It also starts those that are committed together with what triggers them."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from moorage.config.other_agents import SetupItem
from moorage.config.project import ProjectFile
from moorage.core import events as ev
from moorage.core.actions import fail_turn
from moorage.core.history import Step
from moorage.core.host_commands import ErrandFinished, ErrandStarted
from moorage.core.permissions import Decision
from moorage.core.rules import Subject
from moorage.core.state import SessionState
from moorage.core.text import one_line
from moorage.core.values import Failure, Interaction, ToolCall
from moorage.features.hooks import sandboxing
from moorage.features.hooks.api import HOOKS, HookSessionEnded, HookSessionStarted, HooksFinish
from moorage.features.hooks.definitions import (
    AFTER,
    BEFORE,
    COMPACT,
    FAILURE,
    NOTIFICATION,
    PERMISSION,
    PROMPT,
    STOP,
    SUBAGENT_STOP,
    short_hash,
)
from moorage.features.hooks.files import hook_files, hooks_by_file
from moorage.features.hooks.inputs import agent_type
from moorage.features.hooks.presets import preset_files, preset_hooks
from moorage.features.hooks.responses import is_broken, parse_response
from moorage.features.hooks.runner import BLOCKED, KIND, HookRunner, named, run_id
from moorage.features.hooks.state import HookSession
from moorage.plugin import CallContext, Feature, IdempotencyKey, MoorageError, Plan, PromptParts, Result, handles
from moorage.protocol.base import Done
from moorage.runtime.host_commands import HostCommands
from moorage.runtime.session import Session
from moorage.runtime.session_hooks import HookProvider, HookTables
from moorage.runtime.sources import Sources
from moorage.runtime.warnings import new_warnings, warn
from moorage.store.projects import ProjectRecord
from moorage.tools.file_changes import follow_up_prefix
from moorage.tools.launcher import folders_of

if TYPE_CHECKING:
    from moorage.features.hooks.calls import CallHooks
    from moorage.features.hooks.lifecycle import LifecycleHooks

MAX_STOP_ROUNDS = 8  # how often Stop hooks may send the agent back to work in one turn
MAX_READ_SECONDS = 10  # for the configuration, while the session is locked

_TRIGGERS = (ev.AssistantMessage, ev.TurnEnded, ev.InteractionOpened)


class Hooks(Feature, HookProvider):
    config_tables = (HOOKS,)
    events = (HookSessionStarted, HookSessionEnded)
    slice = HookSession
    preset_fields = ("hooks",)

    def project_files(self, cwd: Path) -> Sequence[ProjectFile]:
        return [*hook_files(cwd), *preset_files(Sources.of_project(self.services.root, cwd))]

    def on_trust(self, project: ProjectRecord, top: Path, files: Sequence[ProjectFile]) -> ProjectRecord:
        hooks = hooks_by_file(top, files)
        return replace(project, hooks=hooks, scripts=sandboxing.script_pins(hooks, top))

    async def session_hooks(self, session: Session) -> Sequence[HookTables]:
        return (await preset_hooks(session))[0] if session.state.settings.preset else ()

    async def setup(self, session: Session) -> Sequence[SetupItem]:
        return [*(await HookRunner(session).in_files()).items, *(await preset_hooks(session))[1]]

    async def prompt_parts(self, session: Session) -> PromptParts:
        runner = HookRunner(session)
        hooks = await runner.hooks()
        warnings = dict(hooks.problems)
        for item in (await preset_hooks(session))[1]:
            if item.needs_trust:
                text = f"The hooks in {item.source} are not in use. Read them, and run `moorage trust` to use them."
                warnings[f"hooks {item.source}"] = text
        for hook in hooks.hooks:
            place = await runner.placement(hook)
            if place.has_untrusted_script:
                warnings[f"placed {hook.key}"] = (
                    f"{named(hook.command)} runs in the sandbox, since its script is in the workspace and is not as "
                    "you trusted it. To let it notify you, run `moorage trust`, or keep the script elsewhere."
                )
            elif place.needs_approval and hook.event not in (BEFORE, AFTER, FAILURE):
                rule = Subject("Unsandboxed", hook.command).as_rule()
                text = f"{named(hook.command)} is skipped, because there is no sandbox. To run it, allow {rule}."
                warnings[f"placed {hook.key}"] = text
        return PromptParts(warnings=warnings)

    async def guarded_paths(self, session: Session) -> Sequence[Path]:
        runner = HookRunner(session)
        if not (hooks := (await runner.hooks()).hooks):
            return ()
        top, environment, folders = await runner.project(), await session.environment(), folders_of(session.state)

        def find() -> list[Path]:
            read = ((hook, sandboxing.scripts_of(hook, folders[0], top, environment)) for hook in hooks)
            return [path for hook, scripts in read for path in sandboxing.guarded_scripts(hook, scripts, folders)]

        return await asyncio.to_thread(find)

    async def before_request(self, session: Session) -> None:
        if session.state.settings.engine:
            await self._warn_for_engine(session)
        if (await HookRunner(session).hooks()).hooks:
            await _lifecycle(session).before_request()

    async def _warn_for_engine(self, session: Session) -> None:
        """An engine gets no prompt of ours, so nothing else shows the warnings that come with that."""
        warnings = dict((await self.prompt_parts(session)).warnings)
        hooks, engine = await HookRunner(session).hooks(), session.state.settings.engine
        if hooks.of(BEFORE):
            text = f"Your {BEFORE} hooks see only the calls that the engine {engine} asks permission for."
            warnings["engine guards"] = text
        if unused := [event for event in (PERMISSION, AFTER, FAILURE, COMPACT) if hooks.of(event)]:
            warnings["engine hooks"] = f"Your hooks for {', '.join(unused)} do not run with the engine {engine}."
        await warn(session, warnings)

    async def before_side_prompt(self, session: Session, key: str, text: str) -> str | None:
        has_guard = (await HookRunner(session).hooks()).of(PROMPT)
        return await _lifecycle(session).side_prompt_refusal(key, text) if has_guard else None

    async def before_engine_call(self, session: Session, call: ToolCall) -> Decision | None:
        from moorage.features.hooks.calls import engine_call_decision

        return await engine_call_decision(HookRunner(session), call)

    @handles(HooksFinish)
    async def _finish(self, request: HooksFinish, idempotency: IdempotencyKey) -> Done:
        session = await self.sessions.open(request.session_id)
        if session.state.slice(HookSession).is_open:
            await _lifecycle(session).end()
        await session.wait_while(lambda: any(each.kind == KIND for each in session.state.host_commands.values()))
        return Done()

    async def before_compaction(self, session: Session) -> None:
        await _lifecycle(session).before_compaction()

    async def before_call(self, session: Session, call: CallContext, plan: Plan[Any]) -> str | None:
        runner = HookRunner(session)
        return await _calls(runner, call).before(plan) if (await runner.hooks()).of(BEFORE) else None

    async def before_approval(self, session: Session, call: CallContext, plan: Plan[Any]) -> Decision | None:
        runner = HookRunner(session)
        return await _calls(runner, call).approval(plan) if (await runner.hooks()).hooks else None

    async def before_command(self, session: Session, key: str, command: str) -> str | None:
        from moorage.features.hooks.calls import command_refusal

        return await command_refusal(HookRunner(session), key, command)

    async def after_call(self, session: Session, call: CallContext, result: Result) -> str:
        runner = HookRunner(session)
        return await _calls(runner, call).after(result) if (await runner.hooks()).hooks else ""

    async def before_commit(self, session: Session, after: SessionState, event: ev.Event) -> Sequence[ev.Event]:
        if isinstance(event, ErrandFinished):
            command = session.state.host_commands.get(event.errand_id)
            return _events_after(session.state, after, command, event) if command and command.kind == KIND else ()
        if isinstance(event, ev.ToolFinished):
            return _halt_after_call(session.state, after, event.call_id)
        if not isinstance(event, _TRIGGERS):
            return ()
        try:
            match event:
                case ev.AssistantMessage(calls=(_, *_)) | ev.TurnEnded(outcome="cancelled"):
                    return ()
                case ev.TurnEnded(error=Failure(code=code)) if code == BLOCKED:
                    return ()
                case ev.InteractionOpened():  # a child's interaction is notified by its topmost ancestor
                    return () if after.parent_id else await _plan_notifications(session, after, event.interaction)
                case _:
                    return await _plan_stop_hooks(session, after, event)
        except (MoorageError, TimeoutError):  # a broken or stalled configuration must not keep a turn from ending
            return ()

    def after_commit(self, session: Session, events: Sequence[ev.Event]) -> None:
        state = session.state
        if state.host_commands and (state.turn is None or state.turn.ending):
            for command in state.host_commands.values():
                if command.kind == KIND and command.holds_turn:
                    self.services.feature(HostCommands).stop(session, command.errand_id)
        if state.turn is None and state.slice(HookSession).is_open:
            self.run_in_background(session, _lifecycle(session).end_once_left, busy=False)


def _lifecycle(session: Session) -> "LifecycleHooks":
    """This and the hooks of calls are imported on first use, so that a host with no hooks starts without them."""
    from moorage.features.hooks.lifecycle import LifecycleHooks

    return LifecycleHooks(HookRunner(session))


def _calls(runner: HookRunner, call: CallContext) -> "CallHooks":
    from moorage.features.hooks.calls import CallHooks

    return CallHooks(runner, call)


async def _read_while_locked(runner: HookRunner) -> bool:
    """Return whether the session has any hooks."""
    async with asyncio.timeout(MAX_READ_SECONDS):
        return bool((await runner.hooks()).hooks)


async def _plan_stop_hooks(
    session: Session, after: SessionState, event: ev.AssistantMessage | ev.TurnEnded
) -> list[ErrandStarted]:
    """Stop hooks start with the model's last reply and the turn waits for them, or else when the turn ends."""
    state, runner = session.state, HookRunner(session)
    if state.turn is None or state.turn.kind == "compact" or not await _read_while_locked(runner):
        return []
    rounds = _stop_rounds(state, event.turn_id)
    if isinstance(event, ev.AssistantMessage):
        is_steered = any(message.steer for message in after.queue.values())
        if after.settings.engine or event.finish != "stop" or after.open_turn.ending or is_steered:
            return []
        steps, answer, outcome, unsaved = after.open_turn.steps, event.text, "completed", [Step(event, {})]
    else:
        steps, answer, outcome, unsaved = state.turn.steps, state.turn.answer, event.outcome, []
        if steps in rounds:
            return []
    fields = {"outcome": outcome, "stop_hook_active": bool(rounds)}
    planned = []
    for hook in await (
        runner.runnable(SUBAGENT_STOP, [agent_type(state)]) if state.parent_id else runner.runnable(STOP)
    ):
        said = {"prompt_response" if hook.agent == ".gemini" else "last_assistant_message": answer}
        command = await runner.plan(hook, f"{_stop_prefix(event.turn_id)}{steps}-{hook.key}", fields | said, unsaved)
        planned.append(replace(command, holds_turn=bool(unsaved) and not hook.table.background))
    return planned


async def _plan_notifications(session: Session, after: SessionState, asked: Interaction) -> list[ErrandStarted]:
    runner, is_approval = HookRunner(session), asked.kind == "approval"
    kinds = ("permission_prompt", "ToolPermission") if is_approval else ("elicitation_dialog", "idle_prompt")
    what = f"approval for {asked.tool}" if is_approval else "an answer"
    planned = []
    for hook in await runner.runnable(NOTIFICATION, (*kinds, asked.kind)) if await _read_while_locked(runner) else ():
        fields = {
            "notification_type": "ToolPermission" if hook.agent == ".gemini" and is_approval else kinds[0],
            "title": "Moorage",
            "message": f"Moorage needs {what}: {one_line(asked.title, 200)}",
            "interaction_id": asked.id,
        }
        key = run_id(hook, asked.id)
        if key not in after.host_commands and key not in session.state.command_results:
            planned.append(await runner.plan(hook, key, fields))
    return planned


def _stop_prefix(turn_id: str) -> str:
    """The id of a Stop hook's run is this prefix, the turn's number of steps, and the hook's key."""
    return f"{KIND}-{short_hash(turn_id, 10)}-"


def _stop_rounds(state: SessionState, turn_id: str) -> set[int]:
    """Return the steps after which this turn's Stop hooks were started."""
    prefix, keys = _stop_prefix(turn_id), [*state.host_commands, *state.command_results]
    return {int(key.removeprefix(prefix).partition("-")[0]) for key in keys if key.startswith(prefix)}


def _halt_after_call(before: SessionState, after: SessionState, call_id: str) -> list[ev.Event]:
    """A hook after a call ends the turn only once the call's result is stored."""
    for key, ended in before.command_results.items():
        if key.startswith(follow_up_prefix(call_id)):
            response = parse_response(ended, is_foreign=True)
            if response.decision == "halt":
                return fail_turn(after, Failure(code=BLOCKED, message=f"A hook ended it. {response.reason}".rstrip()))
    return []


def _events_after(
    before: SessionState, after: SessionState, started: ErrandStarted, ended: ErrandFinished
) -> list[ev.Event]:
    is_foreign, name = started.marks_stderr, named(started.command)
    response = parse_response(ended, is_foreign=is_foreign)
    warnings = {started.errand_id: response.message} if response.message else {}
    is_for_a_call = '"tool_use_id"' in started.input
    is_model_told = is_for_a_call and not is_foreign and '"permission_suggestions"' not in started.input
    is_unheeded = response.decision == "block" and not is_for_a_call and '"hook_event_name":"Session' in started.input
    if (response.failure or is_unheeded) and ended.status != "stopped" and (is_broken(ended) or not is_model_told):
        text = f"{name} {response.failure or 'failed'}. {one_line(response.text, 300)}"
        warnings[f"hook {short_hash(started.command, 12)}"] = text.rstrip()
    events: list[ev.Event] = []
    if response.decision == "halt" and is_foreign and is_for_a_call and started.errand_id.startswith(KIND):
        events = fail_turn(after, Failure(code=BLOCKED, message=f"{name} ended it. {response.reason}".rstrip()))
    if started.holds_turn and response.decision == "block" and after.turn and not after.turn.ending:
        if len(_stop_rounds(before, after.turn.id)) > MAX_STOP_ROUNDS:
            text = f"{name} sent the agent back {MAX_STOP_ROUNDS} times, which is the limit, so the turn ends."
            warnings[_stop_prefix(after.turn.id)] = text
        else:
            text = f"{name} says that the work is not finished:\n{response.text}"
            events = [ev.HostNotice(turn_id=after.turn.id, topic=KIND, text=text)]
    return [*new_warnings(before, warnings), *events]
