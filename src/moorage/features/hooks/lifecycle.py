"""The hooks of a session's start and end, of a prompt, and of a compaction. Those of one event run together."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from moorage.core import events as ev
from moorage.core.actions import fail_turn
from moorage.core.state import SessionState
from moorage.core.values import Failure
from moorage.features.hooks.api import HookSessionEnded, HookSessionStarted
from moorage.features.hooks.definitions import COMPACT, END, PROMPT, START, Hook
from moorage.features.hooks.inputs import Json
from moorage.features.hooks.responses import HookResponse
from moorage.features.hooks.runner import BLOCKED, KIND, HookRunner, named, run_id
from moorage.features.hooks.state import HookSession
from moorage.plugin import MoorageError, ToolError
from moorage.runtime.warnings import new_warnings, warn
from moorage.tools.launcher import STARTUP_SCRIPT
from moorage.tools.sandbox_setup import write_if_changed
from moorage.workspace.files import open_regular, read_start
from moorage.workspace.scope import TMP

MAX_STARTUP_BYTES = 256 << 10
LOOK_SECONDS = 1.0  # a session ends at the second look that finds no client, so that one can reconnect

_Answers = list[tuple[Hook, HookResponse]]


@dataclass(frozen=True)
class LifecycleHooks:
    runner: HookRunner

    async def before_request(self) -> None:
        state, hooks = self.runner.session.state, await self.runner.hooks()
        if state.parent_id:
            if hooks.of(START) and not state.open_turn.steps:
                await asyncio.to_thread(self._inherit_startup_script, state.parent_id)
            return
        if hooks.of(START) or hooks.of(END):
            await self._start()
        for message in state.unanswered_prompts if hooks.of(PROMPT) else ():
            await self._check_prompt(message)

    async def side_prompt_refusal(self, key: str, text: str) -> str | None:
        return _refusal(await self._run_all(PROMPT, key, {"prompt": text}), "the prompt")

    async def before_compaction(self) -> None:
        session, turn = self.runner.session, self.runner.session.state.open_turn
        trigger = "manual" if turn.kind == "compact" else "auto"
        fields = {"trigger": trigger, "custom_instructions": None}
        answers = await self._run_all(COMPACT, f"{turn.id} {turn.steps}", fields, [trigger])
        if (refusal := _refusal(answers, "the compaction")) and trigger == "manual":
            await session.commit(lambda state: fail_turn(state, Failure(code=BLOCKED, message=refusal)))
        elif refusal:
            await warn(session, {"hook compaction": f"{refusal} The history no longer fits, so it goes ahead."})

    async def end_once_left(self) -> None:
        """End the session once it is idle and archived, or idle with no client that follows it."""
        session, looks = self.runner.session, 0
        while _awaits_end(session.state) and not session.is_closed and looks < 2 and not session.state.archived:
            await asyncio.sleep(LOOK_SECONDS)
            looks = 0 if session.feed.is_followed else looks + 1
        await self.end()

    async def end(self) -> None:
        """Start the `SessionEnd` hooks, if they are due."""
        session = self.runner.session
        if not _awaits_end(session.state) or session.is_closed:
            return
        ending: list[ev.Event] = [HookSessionEnded()]
        with contextlib.suppress(MoorageError):  # a broken configuration must not leave it open for ever
            for hook in await self.runner.runnable(END, ["other", "exit"]):
                fields = {"reason": "exit" if hook.agent == ".gemini" else "other"}
                ending.append(await self.runner.plan(hook, run_id(hook, str(session.state.seq)), fields))
        await session.commit(lambda state: ending if _awaits_end(state) else [])

    async def _start(self) -> None:
        session = self.runner.session
        turn, known = session.state.open_turn, session.state.slice(HookSession)
        sources = [] if known.is_open else ["resume" if session.state.turns_ended else "startup"]
        sources += ["compact"] if known.was_summarised and turn.kind != "compact" else []
        if not sources:
            return
        answers: _Answers = []
        for source in sources:
            answers += await self._run_all(START, f"{turn.id} {turn.steps} {source}", {"source": source}, [source])
        await self._keep_startup_script()
        events = [HookSessionStarted(), *_context(turn.id, f"{KIND} start", answers)]
        await session.commit(lambda _: events)

    async def _check_prompt(self, message: ev.UserMessage) -> None:
        session, topic = self.runner.session, f"{KIND} {message.message_id}"
        if session.state.turn is None or session.state.turn.ending or topic in session.state.last_notices:
            return
        answers = await self._run_all(PROMPT, message.message_id, {"prompt": message.text})
        refusal = _refusal(answers, "the prompt")

        def decide(state: SessionState) -> list[ev.Event]:
            if refusal is None:
                return _context(message.turn_id, topic, answers)
            blocked = ev.PromptBlocked(turn_id=message.turn_id, message_id=message.message_id)
            if message.message_id == message.turn_id:
                return [blocked, *fail_turn(state, Failure(code=BLOCKED, message=refusal))]
            return [blocked, *new_warnings(state, {topic: refusal})]  # the turn goes on without this steer

        await session.commit(decide)

    async def _run_all(self, event: str, trigger: str, fields: Json, names: Sequence[str] | None = None) -> _Answers:
        async def run(hook: Hook) -> HookResponse | None:
            variables = {"CLAUDE_ENV_FILE": (await self._env_file(hook))[1]} if event == START else {}
            return await self.runner.run(hook, run_id(hook, trigger), fields, **variables)

        hooks = await self.runner.runnable(event, names)
        responses = await asyncio.gather(*map(run, hooks))
        return [(hook, response) for hook, response in zip(hooks, responses, strict=True) if response]

    async def _env_file(self, hook: Hook) -> tuple[Path, str]:
        """Return the file to which the hook may write shell commands, and its path as the hook sees it."""
        scope, name = (await self.runner.session.guard()).scope, f"hook-{hook.key}.env"
        if not (await self.runner.placement(hook)).is_sandboxed or scope.temp is None:
            await asyncio.to_thread(scope.outputs.mkdir, mode=0o700, parents=True, exist_ok=True)
            return scope.outputs / name, str(scope.outputs / name)
        return scope.temp / name, str((TMP if scope.has_own_tmp else scope.temp) / name)

    async def _keep_startup_script(self) -> None:
        """Copy what the hooks wrote to where commands can read it, but not change it."""
        files = [(await self._env_file(hook))[0] for hook in await self.runner.runnable(START)]

        def keep() -> None:
            if text := "\n".join(filter(None, map(_read_env_file, files))):
                write_if_changed(self._startup_script(self.runner.session.state.id), text)

        await asyncio.to_thread(keep)

    def _inherit_startup_script(self, parent_id: str) -> None:
        if script := read_start(self._startup_script(parent_id), MAX_STARTUP_BYTES):
            write_if_changed(self._startup_script(self.runner.session.state.id), script.decode(errors="replace"))

    def _startup_script(self, session_id: str) -> Path:
        return self.runner.session.services.root.outputs / session_id / STARTUP_SCRIPT


def _read_env_file(path: Path) -> str:
    """No link is followed, since a sandboxed command may have made one."""
    with contextlib.suppress(OSError, ToolError), open_regular(path.parent.resolve() / path.name) as file:
        return file.read(MAX_STARTUP_BYTES).decode(errors="replace")
    return ""


def _awaits_end(state: SessionState) -> bool:
    return state.slice(HookSession).is_open and state.status == "idle"


def _context(turn_id: str, topic: str, answers: _Answers) -> list[ev.Event]:
    """For these events, what a hook prints is meant for the model."""
    said = ((hook, response.context or response.plain) for hook, response in answers)
    text = "\n\n".join(f"{named(hook.command)} says:\n{context}" for hook, context in said if context)
    return [ev.HostNotice(turn_id=turn_id, topic=topic, text=text)] if text else []


def _refusal(answers: _Answers, what: str) -> str | None:
    for hook, response in answers:
        if response.decision in ("block", "halt"):
            return f"{named(hook.command)} refused {what}. {response.reason}".rstrip()
    return None
