"""Runs the host's own commands for a session: hooks, checks and set-up. The log calls each an "errand".

A command runs because its `errand.started` event is in the log, and the keeper starts each id only once. So after a
crash its result is collected, and it never runs twice.
"""

import asyncio
import contextlib
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from moorage.core.errors import MoorageError
from moorage.core.events import Event
from moorage.core.host_commands import STDERR_MARK, ErrandFinished, ErrandStarted
from moorage.core.state import SessionState
from moorage.core.text import clean, head_and_tail, mask
from moorage.keeper.link import KeeperLostError
from moorage.keeper.messages import CommandExit
from moorage.runtime.checkpointing import Checkpointing
from moorage.runtime.feature import Feature
from moorage.runtime.session import Session
from moorage.tools import blocked
from moorage.tools.launcher import CommandIntent, CommandSpec, Launcher, command_key, folders_of
from moorage.workspace.effects import Effects
from moorage.workspace.errors import ToolError

MAX_OUTPUT_CHARACTERS = 20_000


def has_started(state: SessionState, errand_id: str) -> bool:
    """Whether the command is running, or has ended since the latest turn began. Older results are forgotten."""
    return errand_id in state.host_commands or errand_id in state.command_results


class HostCommands(Feature):
    async def run(self, session: Session, started: ErrandStarted) -> ErrandFinished:
        """Start the command, unless it `has_started`, and wait for its end. Cancelling the wait stops it."""
        key, state = started.errand_id, session.state
        try:
            await session.commit(lambda state: [] if has_started(state, key) else [started])
            await session.wait_while(lambda: key in state.host_commands)
        except asyncio.CancelledError:
            if not self.services.activity.is_draining:
                self.stop(session, key)
            raise
        return state.command_results.get(key) or ErrandFinished(errand_id=key, status="unknown")

    def stop(self, session: Session, errand_id: str) -> None:
        async def stop() -> None:
            async with session.lock:  # its start may be on the way to the disk
                started = session.state.host_commands.get(errand_id)
            if started:
                self.services.keeper.interrupt(command_key(session.state.id, errand_id))

        self.run_in_background((session, errand_id, "stop"), stop)

    def after_commit(self, session: Session, events: Sequence[Event]) -> None:
        for key in session.state.host_commands:
            self.run_in_background((session, key), partial(self._collect, session, key))

    async def _collect(self, session: Session, errand_id: str) -> None:
        if (started := session.state.host_commands.get(errand_id)) is None:
            return
        key = command_key(session.state.id, errand_id)
        output = self.services.root.outputs / session.state.id / f"{errand_id}.log"
        try:
            ended = await self._exit_of(session, started, output)
            gap = f"\n[… {ended.omitted:,} bytes left out …]\n"
            text = ended.head + gap + ended.tail if ended.omitted else ended.head
            status, code = ended.outcome, ended.status
        except KeeperLostError:
            text, status, code = "", "unknown", None
        except (ToolError, OSError, MoorageError) as problem:
            text, status, code = str(problem), "error", None
        text = clean(head_and_tail(mask(text, await session.secrets()), MAX_OUTPUT_CHARACTERS))
        finished = ErrandFinished(errand_id=errand_id, status=status, exit_status=code, output=text)
        await session.commit(lambda _: [finished], then=partial(self.services.keeper.release, key))
        with contextlib.suppress(OSError):
            await asyncio.to_thread(output.with_suffix(".in").unlink)

    async def _exit_of(self, session: Session, started: ErrandStarted, output: Path) -> CommandExit:
        is_bounded = started.is_sandboxed or started.kind in ("check", "prompt") or started.shown is not None
        spec = CommandSpec(
            session_id=session.state.id,
            name=started.errand_id,
            command=_script(started),
            shown_as=started.command,
            intent=CommandIntent(started.keeper_epoch, started.is_sandboxed),
            cwd=session.state.cwd,
            output=output,
            environment=await session.environment(),
            guard=await session.guard() if is_bounded else None,
            secrets=await session.secrets(),
            timeout_seconds=started.timeout_seconds,
            variables=started.variables,
            input=started.input,
            shown=started.shown,
        )
        checkpointing = self.services.feature(Checkpointing)
        if started.holds_turn:
            await checkpointing.begin_turn_for(session, started)
        await checkpointing.open_window(session, started.errand_id, Effects())
        ended = await Launcher(self.services.keeper, self.services.sandboxes).run(spec)
        await checkpointing.close_window(session, started.errand_id, [(0, ended.ended_at or 0)])
        if not started.is_sandboxed:
            return ended
        texts = await self.services.sandboxes.finish(session.state.id, spec.key, folders_of(session.state))
        texts += blocked.blocked_in(started.command, ended.head + ended.tail, None, has_failed=bool(ended.status))
        if not (texts := [mask(text, spec.secrets) for text in texts]):
            return ended
        await session.commit(lambda state: list(blocked.warnings(state, texts)))
        notes = "".join(f"\nThe sandbox {text}." for text in texts) if ended.status else ""
        return replace(ended, tail=ended.tail + notes) if ended.omitted else replace(ended, head=ended.head + notes)


def _script(started: ErrandStarted) -> str:
    """The keeper reads both streams together, so stderr waits in a file. A pipe would wait for background programs."""
    script = started.command
    if started.marks_stderr:
        script = (
            f"_errors=$(command -p mktemp 2>/dev/null) || _errors=/dev/stderr\n"
            f'(eval {shlex.quote(script)}) 2>>"$_errors"; _status=$?\n'
            f'[ -s "$_errors" ] && printf %s {shlex.quote(STDERR_MARK)} && command -p cat "$_errors"\n'
            '[ "$_errors" = /dev/stderr ] || command -p rm -f "$_errors"; exit $_status'
        )
    return f"cd {shlex.quote(started.folder)} || exit 1\n{script}" if started.folder else script
