"""Keeping an editor's picture of one session up to date.

`cursor` is the last event that the editor has been told of. Only one reader moves it, so each event is told once and
in order, whoever began the turn.
"""

import base64
import contextlib
from collections.abc import AsyncGenerator

from moorage import protocol as p
from moorage.acp import updates as u
from moorage.client import MoorageError
from moorage.core.text import title_of
from moorage.frontends.acp.editor import Editor
from moorage.frontends.acp.interactions import KINDS, Interactions
from moorage.frontends.acp.narrator import Item, Narrator
from moorage.frontends.acp.options import settings_of


class View:
    """`name` is what the editor calls the session."""

    def __init__(self, editor: Editor, name: str, snapshot: p.Snapshot, interactions: Interactions) -> None:
        self.narrator = Narrator(snapshot.session.cwd)
        self.settings = settings_of(snapshot)
        self.cursor = snapshot.session.last_seq
        self._editor, self._name, self._id, self._interactions = editor, name, snapshot.session.id, interactions
        self._title = snapshot.session.title
        self._options = editor.choices.options(self.settings)
        self._windows: dict[str, int | None] = {}  # in tokens, by model
        self._cost: float | None = None
        self._last_request = ""

    def send(self, updates: list[u.Update]) -> None:
        self._editor.send(self._name, updates)

    async def recall(self, *, aloud: bool) -> None:
        """Reads the log up to the cursor."""
        async for event in self._editor.client.transcript(self._id):
            if event.seq > self.cursor:
                break
            updates = self.narrator.tell(event, await self._images(event) if aloud else ())
            if aloud:
                self.send(updates)
                await self._editor.peer.drain()

    async def show_standing(self) -> None:
        """The title and the usage of a session with a past."""
        if self._title:
            self.send([u.InfoChanged(title=self._title)])
            self._cost = (await self._editor.client.call(p.UsageQuery(by="session", session_id=self._id))).total.cost
            context = await self._editor.client.call(p.ContextQuery(session_id=self._id))
            self._windows[self.settings.model] = context.window
            await self._show_usage(context.last_counted or sum(part.tokens for part in context.parts))

    def show_interaction(self, asked: p.Interaction) -> None:
        if asked.kind in KINDS:
            self._interactions.opened(asked)
        else:  # such as a secret, which must not pass through an editor's form
            text = f"Moorage needs you for “{asked.title}”. In a terminal, `moorage pending` says how to answer."
            self.send(self.narrator.note(text, severity="warning"))

    def show_settings(self, settings: p.Settings) -> None:
        old, self.settings = self.settings, settings
        if settings.mode != old.mode:
            self.send([u.ModeChanged(settings.mode)])
        if (options := self._editor.choices.options(settings)) != self._options:
            self._options = options
            self.send([u.OptionsChanged(options)])

    async def follow(self, *, insist: bool) -> AsyncGenerator[Item]:
        """Yields each event once the editor has been told of it."""
        async with contextlib.aclosing(self._editor.client.follow(self._id, after=self.cursor, insist=insist)) as items:
            async for item in items:
                images = await self._images(item)
                if not isinstance(item, p.Delta):
                    self.cursor = item.seq
                self.send(self.narrator.tell(item, images))
                await self._react(item)
                if not isinstance(item, p.Delta):
                    yield item
                await self._editor.peer.drain()

    async def _react(self, item: Item) -> None:
        match item:
            case p.InteractionOpened():
                self.show_interaction(item.interaction)
            case p.InteractionClosed():
                self._interactions.closed(item)
            case p.SessionConfigured():
                self.show_settings(item.settings)
            case p.UserMessage() if not self._title:
                self._title = title_of(item.text)
                self.send([u.InfoChanged(title=self._title)] if self._title else [])
            case p.ModelRequested(kind="main"):
                self._last_request = item.request_id
            case p.ModelFinished():
                self._cost = self._cost if item.cost is None else (self._cost or 0) + item.cost
                if item.usage and item.request_id == self._last_request and item.status == "ok":
                    await self._show_usage(item.usage.prompt + item.usage.output)
            case _:
                pass

    async def _show_usage(self, used: int) -> None:
        if self.settings.engine:  # its tokens are summed over its steps
            return
        if (model := self.settings.model) not in self._windows:
            with contextlib.suppress(MoorageError):  # the question may be another session's, which has been deleted
                context = await self._editor.lookups.ask(p.ContextQuery(session_id=self._id), model, self.narrator.cwd)
                self._windows[model] = context.window
        if size := self._windows.get(model):
            cost = None if self._cost is None else u.Cost(amount=self._cost, currency="USD")
            self.send([u.UsageChanged(used=used, size=size, cost=cost)])

    async def _images(self, item: Item) -> tuple[u.Image, ...]:
        if not isinstance(item, p.UserMessage | p.ToolFinished):
            return ()
        if isinstance(item, p.UserMessage) and item.message_id == self.narrator.own_turn:
            return ()  # the editor sent them
        found = []
        for image in item.images:
            with contextlib.suppress(MoorageError):
                blob = await self._editor.client.call(p.BlobQuery(session_id=self._id, blob=image.blob))
                found.append(u.Image(data=base64.b64encode(blob.data).decode(), mime_type=image.media_type))
        return tuple(found)
