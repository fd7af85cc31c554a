"""A session that an editor has open, which editors call a thread, and its one prompt at a time.

The view is always being read: for the open prompt, up to the stored end of its work, and otherwise for ever. So a
prompt is subscribed before its turn starts, and nothing that follows its end is sent before its response.
"""

import asyncio
import contextlib
from dataclasses import dataclass, field
from typing import Any

from moorage import protocol as p
from moorage.acp import methods as m
from moorage.client import MoorageError
from moorage.frontends.acp.editor import Editor
from moorage.frontends.acp.interactions import Interactions
from moorage.frontends.acp.stopping import stop_work
from moorage.frontends.acp.view import View

CANCEL_SECONDS = 30

Start = p.TurnStart | p.GoalSet | p.GoalResume | p.SessionCompact

# The failures that ACP has a stop reason for.
_STOP_REASONS = {"max_steps": "max_turn_requests", "output_limit": "max_tokens", "filtered": "refusal"}


@dataclass
class _Prompt:
    start: Start
    is_sent: asyncio.Event = field(default_factory=asyncio.Event)
    is_cancelled: asyncio.Event = field(default_factory=asyncio.Event)
    is_answered: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def turn_id(self) -> str | None:
        """A goal that is resumed has no turn of the prompt's, and goes on as if that had ended."""
        return None if isinstance(self.start, p.GoalResume) else self.start.command_id


class Thread:
    def __init__(self, editor: Editor, name: str, snapshot: p.Snapshot) -> None:
        self.id = snapshot.session.id
        self._editor = editor
        self._interactions = Interactions(editor, name, lambda: self._prompt is not None, self.cancel)
        self.view = View(editor, name, snapshot, self._interactions)
        self._prompt: _Prompt | None = None
        self._reader: asyncio.Task[object] | None = None
        self._is_closed = False
        self._cancels = 0  # so that a prompt that has yet to begin can be cancelled too

    async def open(self, snapshot: p.Snapshot, *, replay: bool) -> None:
        """What is live begins only after the caller has responded."""
        view = self.view
        if replay or snapshot.session.status != "idle":
            await view.recall(aloud=replay)
        view.narrator.adopt(snapshot)
        view.narrator.has_notices = self._editor.has_notices
        if replay:
            await view.show_standing()
        self._reader = self._editor.spawn(self._join(snapshot, was_replayed=replay))

    async def require_no_prompt(self) -> None:
        """One that has been cancelled is waited for, since an editor may send the next right behind the cancel."""
        if self._prompt and self._prompt.is_cancelled.is_set():
            await self._prompt.is_answered.wait()
        if self._prompt:
            raise MoorageError("session_busy", "This session is in the middle of a prompt. Wait for it, or cancel it.")

    async def prompt(self, start: Start) -> m.PromptResult:
        cancels = self._cancels
        await self.require_no_prompt()
        if self._is_closed or self._cancels != cancels:
            return m.PromptResult(stop_reason="cancelled")
        prompt = self._prompt = _Prompt(start)
        if watchdog := self._editor.watchdog:
            watchdog.hold(self.id, prompt.turn_id)
        work, patience = asyncio.create_task(self._work(prompt)), asyncio.create_task(_run_out(prompt))
        try:
            while not work.done() and not patience.done():
                try:
                    await asyncio.wait([work, patience], return_when=asyncio.FIRST_COMPLETED)
                except asyncio.CancelledError:  # by `$/cancel_request`, which is one more way to cancel
                    self.cancel()
            if not work.done():
                message = f"The host has not confirmed the cancel in {CANCEL_SECONDS} s. The turn may still be running."
                raise MoorageError("cancel_unconfirmed", message)
            if watchdog:
                watchdog.release(self.id)
            return m.PromptResult(stop_reason=work.result())
        finally:
            patience.cancel()
            prompt.is_answered.set()
            self._interactions.reopen()
            self._prompt = self.view.narrator.own_turn = None
            self._stop_reading()
            self._reader = None if self._is_closed else self._editor.spawn(self._watch())

    def cancel(self) -> None:
        self._cancels += 1
        if self._prompt:
            self._prompt.is_cancelled.set()
            self._interactions.withdraw()

    async def close(self, *, keep_running: bool = False) -> None:
        """A turn that another client began goes on."""
        self._is_closed = True
        if (prompt := self._prompt) and keep_running:
            await prompt.is_sent.wait()
        elif prompt:
            self.cancel()
            await prompt.is_answered.wait()
        self._stop_reading()
        self._interactions.close()

    def _stop_reading(self) -> None:
        if self._reader:
            self._reader.cancel()

    async def _join(self, snapshot: p.Snapshot, *, was_replayed: bool) -> None:
        self.view.send([] if was_replayed else self.view.narrator.open_work())
        for asked in snapshot.interactions:
            self.view.show_interaction(asked)
        if not was_replayed:
            await self.view.show_standing()
        await self._watch()

    async def _watch(self) -> None:
        """An editor that only watches does not start a host that was stopped on purpose."""
        try:
            async with contextlib.aclosing(self.view.follow(insist=False)) as events:
                async for _ in events:
                    pass
        except MoorageError as error:
            self.view.send(self.view.narrator.note(f"This session is no longer followed. {error}", severity="error"))

    async def _work(self, prompt: _Prompt) -> str:
        client, turn_id = self._editor.client, prompt.turn_id
        self._stop_reading()
        self.view.narrator.own_turn = turn_id
        reader = self._reader = asyncio.create_task(self._until_end(prompt))
        cancelled = asyncio.create_task(prompt.is_cancelled.wait())
        try:
            await asyncio.sleep(0)  # the reader subscribes
            start: p.Operation[Any] = prompt.start
            await client.call(start)
            prompt.is_sent.set()
            await asyncio.wait([reader, cancelled], return_when=asyncio.FIRST_COMPLETED)
            if prompt.is_cancelled.is_set():
                await stop_work(client, self.id, turn_id)
            return await reader
        finally:
            prompt.is_sent.set()
            cancelled.cancel()

    async def _until_end(self, prompt: _Prompt) -> str:
        """The stop reason. While a goal or child agents carry the turn on, the turns that they open are its own."""
        narrator, turn_id = self.view.narrator, prompt.turn_id
        has_ended = turn_id is None  # the prompt's latest turn
        was_pursuing = turn_id is None  # a goal or child agents have been at work, so more turns may follow
        was_stopped = False
        if turn_id is None:
            await prompt.is_sent.wait()
        async with contextlib.aclosing(self.view.follow(insist=True)) as events:
            async for event in events:
                was_pursuing |= narrator.is_pursuing
                match event:
                    case p.TurnStarted() if has_ended and (turn_id is None or event.kind == "continuation"):
                        turn_id, has_ended = event.turn_id, False
                        narrator.own_turn = turn_id
                    case p.TurnEnded() if event.turn_id == turn_id:
                        if event.outcome != "completed":
                            await self._interactions.settle()
                            return _stop_reason(event)
                        has_ended = True
                    case p.MessageWithdrawn() if event.message_id == turn_id:
                        return "cancelled"
                    case p.WorkStopped() if has_ended:
                        was_stopped = True
                    case _:
                        pass
                if not has_ended or narrator.is_pursuing:
                    continue
                is_anothers_turn = isinstance(event, p.TurnStarted)
                if not was_pursuing or is_anothers_turn or await self._is_at_rest():
                    break
        await self._interactions.settle()
        return "cancelled" if was_stopped else "end_turn"

    async def _is_at_rest(self) -> bool:
        """The commit that ends a child's work may also open the turn that hears of it. A link card holds up nothing."""
        now = await self._editor.client.call(p.SessionQuery(session_id=self.id))
        is_in_a_turn = now.turn and now.turn.status not in ("completed", "failed", "cancelled")
        is_held = is_in_a_turn or now.queue or any(asked.link is None for asked in now.interactions)
        return not is_held and now.session.last_seq <= self.view.cursor


async def _run_out(prompt: _Prompt) -> None:
    await prompt.is_cancelled.wait()
    await asyncio.sleep(CANCEL_SECONDS)


def _stop_reason(end: p.TurnEnded) -> str:
    if end.outcome == "cancelled":
        return "cancelled"
    error = end.error or p.Failure(code="failed", message="The turn failed.")
    if error.code not in _STOP_REASONS:
        raise MoorageError(error.code, error.message)
    return _STOP_REASONS[error.code]
