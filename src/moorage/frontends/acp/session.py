"""A session that an editor has open, and its one prompt at a time.

The view is always being read: by the open prompt up to the stored end of its work, and otherwise by a watcher. So
nothing that follows a prompt's end is sent before its response.
"""

import asyncio
import contextlib
from dataclasses import dataclass, field

from moorage import protocol as p
from moorage.acp import methods as m
from moorage.client import MoorageError
from moorage.frontends.acp.editor import Editor
from moorage.frontends.acp.forwarder import ViewForwarder
from moorage.frontends.acp.interactions import InteractionRelay
from moorage.frontends.acp.prompts import PromptContent
from moorage.frontends.acp.watchdog import stop_work
from moorage.view.notices import withdrawal_item_id
from moorage.view.slash import split_line

CANCEL_SECONDS = 30

# The failures that ACP has a stop reason for.
_STOP_REASONS = {"max_steps": "max_turn_requests", "output_limit": "max_tokens", "filtered": "refusal"}


@dataclass
class _Prompt:
    text: str
    images: tuple[bytes, ...]
    attachments: tuple[p.Attachment, ...]
    limits: p.Limits
    is_sent: asyncio.Event = field(default_factory=asyncio.Event)
    is_cancelled: asyncio.Event = field(default_factory=asyncio.Event)
    is_answered: asyncio.Event = field(default_factory=asyncio.Event)


class EditorSession:
    def __init__(self, editor: Editor, name: str, latest: p.ViewUpdate) -> None:
        self._editor = editor
        self._interactions = InteractionRelay(editor, name, lambda: self._prompt is not None, self.cancel)
        self.view = ViewForwarder(editor, name, latest, self._interactions)
        self.id = self.view.status.session_id
        self._prompt: _Prompt | None = None
        self._reader: asyncio.Task[object] | None = None
        self._is_closed = False
        self._cancels = 0  # so that a prompt that has yet to begin can be cancelled too

    async def open(self, latest: p.ViewUpdate, *, replay: bool) -> None:
        """Live updates begin only after the caller has responded."""
        if replay:
            latest = await self.view.replay()
            await self.view.show_summary(latest)
        self.view.translator.has_notices = self._editor.has_notices
        self._reader = self._editor.spawn(self._join(latest, was_replayed=replay))

    async def require_no_prompt(self) -> None:
        """Waits for a cancelled prompt to end, since an editor may send the next right behind the cancel."""
        if self._prompt and self._prompt.is_cancelled.is_set():
            await self._prompt.is_answered.wait()
        if self._prompt:
            raise MoorageError("session_busy", "This session is in the middle of a prompt. Wait for it, or cancel it.")

    async def prompt(self, content: PromptContent, limits: p.Limits) -> m.PromptResult:
        cancels = self._cancels
        await self.require_no_prompt()
        if self._is_closed or self._cancels != cancels:
            return m.PromptResult(stop_reason="cancelled")
        prompt = self._prompt = _Prompt(*content, limits)
        work = asyncio.create_task(self._work(prompt))
        timeout = asyncio.create_task(_time_out_cancel(prompt))
        try:
            while not work.done() and not timeout.done():
                try:
                    await asyncio.wait([work, timeout], return_when=asyncio.FIRST_COMPLETED)
                except asyncio.CancelledError:  # by `$/cancel_request`, which is one more way to cancel
                    self.cancel()
            if not work.done():
                message = f"The host has not confirmed the cancel in {CANCEL_SECONDS} s. The turn may still be running."
                raise MoorageError("cancel_unconfirmed", message)
            if self._editor.watchdog:
                self._editor.watchdog.release(self.id)
            return m.PromptResult(stop_reason=work.result())
        finally:
            timeout.cancel()
            prompt.is_answered.set()
            self._interactions.reopen()
            self._prompt = self.view.translator.own_turn = None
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

    async def _join(self, latest: p.ViewUpdate, *, was_replayed: bool) -> None:
        for item in () if was_replayed else latest.items:
            if isinstance(item, p.CallItem) and item.is_live:
                self.view.send(self.view.translator.item(item))
        for prompt in latest.prompts or ():
            self.view.show_prompt(prompt)
        if not was_replayed:
            await self.view.show_summary(latest)
        await self._watch()

    async def _watch(self) -> None:
        """An editor that only watches does not start a host that was stopped on purpose."""
        try:
            async with contextlib.aclosing(self.view.follow(insist=False)) as parts:
                async for _ in parts:
                    pass
        except MoorageError as error:
            notice = p.NoticeItem(text=f"This session is no longer followed. {error}", tone="bad")
            self.view.send(self.view.translator.notice(notice))

    async def _work(self, prompt: _Prompt) -> str:
        """Runs the prompt as a slash command, a message or both, and returns the stop reason."""
        self._stop_reading()
        try:
            result = await self._run_command(prompt) if split_line(prompt.text)[0] else p.SlashResult(send=prompt.text)
            if result.send is not None:
                start = p.TurnStart(
                    session_id=self.id,
                    text=result.send,
                    images=prompt.images,
                    attachments=prompt.attachments,
                    limits=prompt.limits,
                )
                return await self._follow_work(prompt, start.command_id, start)
            if result.turn or result.resumes_work:
                return await self._follow_work(prompt, result.turn.turn_id if result.turn else None)
            self._reader = asyncio.create_task(self.view.catch_up())
            await self._reader
            self.view.send([self.view.translator.paragraph(notice) for notice in result.notices])
            return "end_turn"
        finally:
            prompt.is_sent.set()

    async def _run_command(self, prompt: _Prompt) -> p.SlashResult:
        run = p.SlashRun(
            session_id=self.id,
            line=prompt.text,
            images=prompt.images,
            attachments=prompt.attachments,
            limits=prompt.limits,
        )
        self._arm_watchdog(run.command_id)  # a turn that the command starts has this id
        return await self._editor.client.call(run)

    def _arm_watchdog(self, turn_id: str | None) -> None:
        if self._editor.watchdog:
            self._editor.watchdog.hold(self.id, turn_id)

    async def _follow_work(self, prompt: _Prompt, turn_id: str | None, start: p.TurnStart | None = None) -> str:
        self._arm_watchdog(turn_id)
        self.view.translator.own_turn = turn_id
        reader = self._reader = asyncio.create_task(self._until_end(turn_id))
        cancelled = asyncio.create_task(prompt.is_cancelled.wait())
        try:
            if start:
                await asyncio.sleep(0)  # the reader subscribes first, so that it misses no live text
                await self._editor.client.call(start)
            prompt.is_sent.set()
            await asyncio.wait([reader, cancelled], return_when=asyncio.FIRST_COMPLETED)
            if prompt.is_cancelled.is_set():
                await stop_work(self._editor.client, self.id, turn_id)
            return await reader
        finally:
            cancelled.cancel()

    async def _until_end(self, turn_id: str | None) -> str:
        """Returns the stop reason. The turns that continue the prompt's turn count as its own.

        Work that was resumed has no `turn_id`, and goes on as if the prompt's turn had just ended.
        """
        has_ended = turn_id is None  # the prompt's latest turn has ended
        has_continued = turn_id is None  # work has gone on between turns
        reason = "end_turn"
        async with contextlib.aclosing(self.view.follow(insist=True)) as parts:
            async for part in parts:
                status = self.view.status
                has_continued |= status.has_more_turns
                match part:
                    case p.TurnStartItem() if has_ended and (turn_id is None or part.kind == "continuation"):
                        turn_id = self.view.translator.own_turn = part.turn_id
                        has_ended = False
                    case p.TurnEndItem(outcome="completed") if part.turn_id == turn_id:
                        has_ended = True
                    case p.TurnEndItem() if part.turn_id == turn_id:
                        await self._interactions.settle()
                        return _stop_reason(part)
                    case p.NoticeItem() if turn_id and part.id == withdrawal_item_id(turn_id):
                        return "cancelled"
                    case p.NoticeItem(topic="stop") if has_ended:
                        reason = "cancelled"
                    case p.TurnStartItem() if has_ended and not status.has_more_turns:
                        break  # it is another client's turn
                    case p.ViewUpdate() if has_ended and not (status.is_working and has_continued):
                        break
                    case _:
                        pass
        await self._interactions.settle()
        return reason


async def _time_out_cancel(prompt: _Prompt) -> None:
    await prompt.is_cancelled.wait()
    await asyncio.sleep(CANCEL_SECONDS)


def _stop_reason(end: p.TurnEndItem) -> str:
    if end.outcome == "cancelled":
        return "cancelled"
    error = end.error or p.Failure(code="failed", message="The turn failed.")
    if error.code not in _STOP_REASONS:
        raise MoorageError(error.code, error.message)
    return _STOP_REASONS[error.code]
