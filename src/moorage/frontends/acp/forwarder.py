"""Forwards one session's view to an editor.

`seq` is the last update that has been read, and `_unsent` holds those of its parts that the editor has yet to get.
Only one reader runs at a time, so each item is sent once and in order, even if a reader stops within an update.
"""

import base64
import contextlib
from collections import deque
from collections.abc import AsyncGenerator

from moorage import protocol as p
from moorage.acp import updates as u
from moorage.client import MoorageError
from moorage.frontends.acp.editor import Editor
from moorage.frontends.acp.interactions import InteractionRelay
from moorage.frontends.acp.translator import UpdateTranslator, plan
from moorage.protocol.items import Item
from moorage.view.transcript import MAX_TEXT_CHARACTERS


class ViewForwarder:
    """`name` is the id by which the editor knows the session. `latest` is the latest page of the session's view."""

    def __init__(self, editor: Editor, name: str, latest: p.ViewUpdate, interactions: InteractionRelay) -> None:
        assert latest.status is not None
        self.status = latest.status
        self.seq = latest.seq
        self.translator = UpdateTranslator(self.status.cwd)
        self._editor = editor
        self._name = name
        self._id = self.status.session_id
        self._interactions = interactions
        self._unsent: deque[Item | p.ViewUpdate] = deque()
        self._options = editor.choices.options(self.status.settings)
        self._plan = u.PlanChanged(())
        self._windows: dict[str, int | None] = {}  # in tokens, by model

    def send(self, updates: list[u.Update]) -> None:
        self._editor.send(self._name, updates)

    async def replay(self) -> p.ViewUpdate:
        """Sends the whole transcript, but asks nothing. Returns the last page, which has the open prompts."""
        page = p.ViewUpdate(seq=0)
        while page.status is None:
            page = await self._editor.client.call(p.ViewQuery(session_id=self._id, after=page.seq))
            for item in page.items:
                self.send(await self._translate(item))
                await self._editor.peer.drain()
        self.seq = page.seq
        self.status = page.status
        return page

    async def show_summary(self, latest: p.ViewUpdate) -> None:
        """Sends the plan, the title and the usage of a session that has a past."""
        self._show_plan(latest.panels or ())
        if self.status.title:
            self.send([u.InfoChanged(title=self.status.title)])
            context = await self._editor.client.call(p.ContextQuery(session_id=self._id))
            self._windows[self.status.settings.model] = context.window
            await self._show_usage(context.last_counted or sum(part.tokens for part in context.parts))

    def show_prompt(self, prompt: p.PromptItem) -> None:
        if prompt.status != "open":
            self._interactions.closed(prompt)
        elif prompt.input in ("denial", "answers"):
            self._interactions.opened(prompt)
        else:  # such as a secret, which must not pass through an editor's form
            how = "In a terminal, `moorage pending` says how to answer."
            text = f"Moorage needs you for “{prompt.interaction.title}”. {how}"
            self.send(self.translator.notice(p.NoticeItem(text=text, tone="warning")))

    def show_options(self) -> None:
        if (options := self._editor.choices.options(self.status.settings)) != self._options:
            self._options = options
            self.send([u.OptionsChanged(options)])

    async def catch_up(self) -> None:
        """Sends all that is stored so far."""
        is_current = False
        while not is_current:
            page = await self._editor.client.call(p.ViewQuery(session_id=self._id, after=self.seq))
            is_current = page.status is not None
            self._queue(page)
            while self._unsent:
                await self._send_next()

    async def follow(self, *, insist: bool) -> AsyncGenerator[Item | p.ViewUpdate]:
        """Yields each item once the editor has it, and each update after its items."""
        while self._unsent:
            await self._send_next()
        changes = self._editor.client.follow_view(self._id, after=self.seq, insist=insist)
        async with contextlib.aclosing(changes):
            async for change in changes:
                if isinstance(change, p.ViewDelta):
                    self.send(self.translator.delta(change))
                else:
                    self._queue(change)
                while self._unsent:
                    yield await self._send_next()
                await self._editor.peer.drain()

    def _queue(self, update: p.ViewUpdate) -> None:
        """A reset follows the restore of a backup. It repeats items, which an editor could not replace."""
        self.seq = update.seq
        self._unsent += (*(() if update.is_reset else update.items), update)

    async def _send_next(self) -> Item | p.ViewUpdate:
        if isinstance(part := self._unsent[0], p.ViewUpdate):
            self._unsent.popleft()
            if part.panels is not None:
                self._show_plan(part.panels)
            await self._show_status(part.status or self.status)
        else:
            self.send(await self._translate(part))
            self._unsent.popleft()
            if isinstance(part, p.PromptItem):
                self.show_prompt(part)
        return part

    async def _translate(self, item: Item) -> list[u.Update]:
        """Fetches what the item leaves out: its images, and the middle of a very long text."""
        if isinstance(item, p.MessageItem) and (item.is_news or item.message_id == self.translator.own_turn):
            return []
        if _is_shortened(item):
            (item,) = (await self._editor.client.call(p.ViewQuery(session_id=self._id, item_id=item.id))).items
        images = []
        for image in item.images if isinstance(item, p.MessageItem | p.CallItem) else ():
            with contextlib.suppress(MoorageError):
                blob = await self._editor.client.call(p.BlobQuery(session_id=self._id, blob=image.blob))
                images.append(u.ImageContent(data=base64.b64encode(blob.data).decode(), mime_type=image.media_type))
        return self.translator.item(item, tuple(images))

    def _show_plan(self, panels: tuple[p.Panel, ...]) -> None:
        if (now := plan(panels)) != self._plan:
            self._plan = now
            self.send([now])

    async def _show_status(self, status: p.SessionStatus) -> None:
        old, self.status = self.status, status
        self.translator.cwd = status.cwd
        if status.settings.mode != old.settings.mode:
            self.send([u.ModeChanged(status.settings.mode)])
        if status.settings != old.settings:
            self.show_options()
        if status.title != old.title:
            self.send([u.InfoChanged(title=status.title)])
        if status.context_tokens and (status.context_tokens, status.cost) != (old.context_tokens, old.cost):
            await self._show_usage(status.context_tokens)

    async def _show_usage(self, used: int) -> None:
        status = self.status
        if status.settings.engine:  # an engine's tokens are summed over its steps
            return
        if (model := status.settings.model) not in self._windows:
            with contextlib.suppress(MoorageError):  # the query may be another session's, which has been deleted
                context = await self._editor.queries.ask(p.ContextQuery(session_id=self._id), model, status.cwd)
                self._windows[model] = context.window
        if size := self._windows.get(model):
            cost = u.Cost(amount=status.cost, currency="USD") if status.cost else None
            self.send([u.UsageChanged(used=used, size=size, cost=cost)])


def _is_shortened(item: Item) -> bool:
    if isinstance(item, p.ReplyItem):
        return max(len(item.text), len(item.reasoning)) > MAX_TEXT_CHARACTERS
    return isinstance(item, p.MessageItem) and len(item.text) > MAX_TEXT_CHARACTERS
