"""The session that the chat screen shows: its view, and the figures of the status line.

A new session is created only when something needs it, since an empty one would become its folder's latest.
"""

import asyncio
import contextlib
from collections.abc import Callable

from moorage import protocol as p
from moorage.client import MoorageError, SessionView
from moorage.client.connection import Live
from moorage.frontends.tui.blocks import Block
from moorage.frontends.tui.host import HostWatcher
from moorage.frontends.tui.spec import SessionSpec
from moorage.frontends.tui.transcript import TranscriptBlocks

RETRY_SECONDS = 2
OUTPUT_SECONDS = 0.1
METER_SECONDS = 0.5

_NOT_LOADED = p.SessionStatus(session_id="", status="idle", cwd="", settings=p.Settings(model="", mode="ask"))


class ChatSession:
    def __init__(self, host: HostWatcher, spec: SessionSpec, welcome: Block) -> None:
        self.host = host
        self.spec = spec
        self.view = SessionView()
        self.transcript = TranscriptBlocks(self.view, welcome, is_new=spec.id is None)
        self.preview: p.Preview | None = None
        self.context: p.Context | None = None
        self.usage: p.UsageRow | None = None
        self.agents: dict[str, p.Agent] = {}  # at every depth, whereas the view has only the children
        self.is_writing = False
        self.on_change: Callable[[], None] = lambda: None
        self.on_work_end: Callable[[], None] = lambda: None
        self.on_terminal_data: Callable[[p.PtyData], None] = lambda _: None
        self.is_loaded = asyncio.Event()
        self._exists = asyncio.Event()
        self._meters_are_stale = asyncio.Event()
        self._has_typed_command = asyncio.Event()
        self._creating = asyncio.Lock()
        if spec.id:
            self._exists.set()

    @property
    def status(self) -> p.SessionStatus:
        return self.view.status or _NOT_LOADED

    @property
    def panels(self) -> list[p.Panel]:
        """The plan comes last, since it can be long."""
        return sorted(self.view.panels, key=lambda panel: panel.is_plan)

    @property
    def mode(self) -> p.Mode | None:
        return self.spec.mode or (self.preview.mode if self.preview else None)

    @property
    def model(self) -> str:
        return self.spec.model or (self.preview.model if self.preview else "")

    async def id(self) -> str:
        """Creates the session if it does not exist yet."""
        async with self._creating:
            return self.spec.id or await self._create()

    async def load_preview(self) -> None:
        """Finds the model, the mode and the sandbox that the next turn would have."""
        before, self.preview = self.preview, await self._preview(self.spec.model, self.spec.mode)
        if self.preview.no_sandbox and self.preview.mode != "full" and not (before and before.no_sandbox):
            text = f"There is no sandbox, so commands ask first. {self.preview.no_sandbox}"
            self.transcript.add_notice(p.NoticeItem(text=text, tone="warning"))
        self.on_change()

    async def configure(self, *, model: str | None = None, mode: p.Mode | None = None) -> None:
        if self.spec.id:
            await self.host.client.call(
                p.SessionConfigure(session_id=self.spec.id, model=model, mode=mode, environment=self.host.environment)
            )
        await self.keep_settings(p.SettingsChange(model=model, mode=mode))

    async def keep_settings(self, change: p.SettingsChange) -> None:
        """For a session that does not exist yet, a preview checks them first."""
        spec = self.spec
        if spec.id is None:
            self.preview = await self._preview(change.model or spec.model, change.mode or spec.mode)
        spec.model = change.model or spec.model
        spec.mode = change.mode or spec.mode
        spec.effort = change.effort or spec.effort
        self.on_change()

    async def send(self, text: str, files: tuple[p.Attachment, ...], *, steer: bool) -> None:
        def start(session_id: str) -> p.TurnStart:
            return p.TurnStart(session_id=session_id, text=text, attachments=files, environment=self.host.environment)

        async with self._creating:
            if (session_id := self.spec.id) is None:
                await self._create(start)
                return
        if not self.status.turn_id:
            try:
                await self.host.client.call(start(session_id))
                return
            except MoorageError as error:
                if error.code != "session_busy":
                    raise
        await self.host.client.call(p.MessageSend(session_id=session_id, text=text, attachments=files, steer=steer))

    async def ask_for_title(self) -> None:
        with contextlib.suppress(MoorageError):  # the start of the prompt stays its title
            await self.host.client.call(p.TitleGenerate(session_id=await self.id()))

    async def follow(self) -> None:
        """Runs until the session is deleted. It reports each new error once, and tries again."""
        await self._exists.wait()
        problem = ""
        while True:
            try:
                await self._follow(await self.id())
            except MoorageError as error:
                if error.code == "not_found":
                    raise MoorageError("not_found", "This session has been deleted. /new starts another.") from None
                if error.code in ("session_set_aside", "damaged") and not self.view.seq:
                    with contextlib.suppress(MoorageError):  # a query shows as much of the log as can be read
                        self._apply(await self.host.client.call(p.ViewQuery(session_id=await self.id())))
                if error.message != problem:
                    problem = error.message
                    self.transcript.add_notice(p.NoticeItem(text=problem, tone="bad"))
                    self.on_change()
            await asyncio.sleep(RETRY_SECONDS)

    async def load_earlier(self) -> int:
        """Returns how many blocks it has put before the others."""
        page = await self.host.client.call(p.ViewQuery(session_id=await self.id(), before=self.view.before))
        return self.transcript.prepend(page)

    async def poll_meters(self) -> None:
        """Keeps the sandbox, the cost, the tree of agents and the context up to date, for ever."""
        call = self.host.passive_client.call
        while await self._meters_are_stale.wait():
            self._meters_are_stale.clear()
            with contextlib.suppress(MoorageError):  # a missing key is reported when a message is sent
                if self.preview is None or self.preview.mode != self.spec.mode:
                    await self.load_preview()
            with contextlib.suppress(MoorageError):  # the next update brings another try
                session_id = await self.id()
                self.usage = (await call(p.UsageQuery(by="model", session_id=session_id))).total
                if any(panel.id == "agents" for panel in self.view.panels):
                    graph = await call(p.AgentGraphQuery(session_id=session_id))
                    self.agents = {agent.id: agent for agent in graph.agents}
                if not self.spec.engine:  # an engine keeps a context of its own
                    self.context = await call(p.ContextQuery(session_id=session_id))
            self.on_change()
            await asyncio.sleep(METER_SECONDS)

    async def poll_typed_commands(self) -> None:
        """Fetches the output of the user's running commands, since a job with no terminal sends no frames."""
        while await self._has_typed_command.wait():
            for job_id in list(self.transcript.running_jobs):
                with contextlib.suppress(MoorageError):  # the job's end brings the output
                    output = await self.host.passive_client.call(p.JobQuery(session_id=await self.id(), job_id=job_id))
                    self.transcript.show_output(job_id, output.data.decode(errors="replace"))
                    self.on_change()
            await asyncio.sleep(OUTPUT_SECONDS)
            if not self.transcript.running_jobs:
                self._has_typed_command.clear()

    async def _create(self, first_turn: Callable[[str], p.TurnStart] | None = None) -> str:
        """If the session or its first message is refused, nothing that was made for it stays."""
        spec, call = self.spec, self.host.client.call
        async with contextlib.AsyncExitStack() as undo:
            cwd = spec.cwd
            if spec.wants_worktree:
                worktree = await call(p.WorktreeCreate(cwd=cwd))
                undo.push_async_callback(self._remove_worktree, worktree.id)
                cwd = worktree.cwd
            creation = p.SessionCreate(
                cwd=cwd,
                model=spec.model or None,
                mode=spec.mode,
                effort=spec.effort,
                engine=spec.engine,
                add_dirs=spec.add_dirs,
                environment=self.host.environment,
            )
            made = await call(creation)
            undo.push_async_callback(self._delete_if_unused, made)
            if first_turn:
                await call(first_turn(made.id))
            undo.pop_all()
        spec.id, spec.cwd = made.id, cwd
        spec.wants_worktree = False
        self._exists.set()
        return made.id

    async def _delete_if_unused(self, made: p.SessionInfo) -> None:
        """A message whose answer was lost with the connection may have arrived all the same."""
        with contextlib.suppress(MoorageError):
            if (await self.host.client.call(p.SessionFind(session_id=made.id))).last_seq == made.last_seq:
                await self.host.client.call(p.SessionDelete(session_id=made.id))

    async def _remove_worktree(self, worktree_id: str) -> None:
        with contextlib.suppress(MoorageError):  # the host keeps one that has work in it
            await self.host.client.call(p.WorktreeRemove(worktree_id=worktree_id))

    async def _follow(self, session_id: str) -> None:
        after = self.view.seq or None
        changes = self.host.client.follow_view(session_id, after=after, insist=False, on_live=self._on_live)
        async with contextlib.aclosing(changes):
            async for change in changes:
                self._apply(change)

    async def _preview(self, model: str, mode: p.Mode | None) -> p.Preview:
        spec, environment = self.spec, self.host.environment
        return await self.host.client.call(
            p.SessionPreview(cwd=spec.cwd, model=model or None, mode=mode, engine=spec.engine, environment=environment)
        )

    def _apply(self, change: p.ViewUpdate | p.ViewDelta) -> None:
        self.transcript.apply(change)
        self.is_loaded.set()
        self.is_writing = isinstance(change, p.ViewDelta) and change.field == "text"
        if isinstance(change, p.ViewUpdate):
            if change.status or change.panels:
                self._meters_are_stale.set()
            if change.status:
                self.spec.update(change.status)
            if self.transcript.running_jobs:
                self._has_typed_command.set()
            has_ended = not change.is_reset and any(isinstance(item, p.TurnEndItem) for item in change.items)
            if has_ended and not self.status.is_working:
                self.on_work_end()
        self.on_change()

    def _on_live(self, frame: Live) -> None:
        if isinstance(frame, p.PtyData):
            self.on_terminal_data(frame)
        else:
            self.agents[frame.agent.id] = frame.agent
            self.on_change()
