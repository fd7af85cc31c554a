"""One session as the UI holds it.

`transcript` has the events after `_loaded_after` up to `_seen`, each once. A session is made only
when something needs it, since an empty one would become its folder's latest.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Sequence

from moorage import protocol as p
from moorage.client import MoorageError
from moorage.client.connection import Item, Live, Logged
from moorage.frontends.tui.blocks import Block
from moorage.frontends.tui.host import Host
from moorage.frontends.tui.standing import Standing
from moorage.frontends.tui.transcript import Transcript, is_boundary

PAGE_EVENTS = 200
RETRY_SECONDS = 2
OUTPUT_SECONDS = 0.1
METER_SECONDS = 0.5

_METERED = (p.ModelFinished, p.TurnUndone, p.TurnEnded, p.SessionConfigured, p.AgentChanged)


class Attached:
    def __init__(self, host: Host, standing: Standing, opening: Sequence[Block] = ()) -> None:
        self.host, self.standing, self.transcript = host, standing, Transcript()
        self.preview: p.Preview | None = None
        self.context: p.Context | None = None
        self.usage: p.UsageRow | None = None
        self.graph: dict[str, p.Agent] = {}
        self.on_change: Callable[[], None] = lambda: None
        self.on_turn_end: Callable[[], None] = lambda: None
        self.on_terminal_data: Callable[[p.PtyData], None] = lambda _: None
        self._opening = opening
        self._loaded_after = self._seen = 0
        self._is_new = standing.id is None
        self._exists, self._is_stale, self._has_output = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._creating = asyncio.Lock()
        if self._is_new:
            self.transcript.blocks += opening
        else:
            self._exists.set()

    @property
    def has_earlier(self) -> bool:
        return self._loaded_after > 0

    @property
    def mode(self) -> p.Mode | None:
        return self.standing.mode or (self.preview.mode if self.preview else None)

    @property
    def model(self) -> str:
        return self.standing.model or (self.preview.model if self.preview else "")

    def agent_tree(self) -> list[tuple[int, p.Agent]]:
        """Each agent below this session with its depth, a parent before its children."""
        agents = (self.graph | self.standing.agents).values()

        def below(parent: str | None, depth: int) -> Iterator[tuple[int, p.Agent]]:
            for agent in agents:
                if agent.parent_id == parent:
                    yield depth, agent
                    yield from below(agent.id, depth + 1)

        return list(below(self.standing.id, 0))

    async def id(self) -> str:
        async with self._creating:
            if (standing := self.standing).id is None:
                call = self.host.client.call
                if standing.wants_worktree:
                    standing.cwd, standing.wants_worktree = (await call(p.WorktreeCreate(cwd=standing.cwd))).cwd, False
                creation = p.SessionCreate(
                    cwd=standing.cwd,
                    model=standing.model or None,
                    mode=standing.mode,
                    effort=standing.effort,
                    engine=standing.engine,
                    add_dirs=standing.add_dirs,
                    environment=self.host.environment,
                )
                standing.id = (await call(creation)).id
                self._exists.set()
            return standing.id

    async def id_to_drive(self) -> str:
        """Its id, once it has this terminal's environment, which merely looking at a session does not give it."""
        session_id = await self.id()
        if not self._is_new and self.host.environment is not None:
            await self.host.client.call(p.SessionConfigure(session_id=session_id, environment=self.host.environment))
        return session_id

    async def look_ahead(self) -> None:
        """Finds the model, the mode and the sandbox that the next turn would have."""
        before, self.preview = self.preview, await self._preview(self.standing.model, self.standing.mode)
        if self.preview.no_sandbox and self.preview.mode != "full" and not (before and before.no_sandbox):
            self.transcript.note(f"There is no sandbox, so commands ask first. {self.preview.no_sandbox}", "warning")
        self.on_change()

    async def configure(
        self, *, model: str | None = None, mode: p.Mode | None = None, effort: p.Effort | None = None
    ) -> None:
        now, environment = self.standing, self.host.environment
        if now.id:
            await self.host.client.call(
                p.SessionConfigure(session_id=now.id, model=model, mode=mode, effort=effort, environment=environment)
            )
        else:
            self.preview = await self._preview(model or now.model, mode or now.mode)
        now.model, now.mode, now.effort = model or now.model, mode or now.mode, effort or now.effort
        self.on_change()

    async def send(self, text: str, images: tuple[bytes, ...], *, steer: bool) -> None:
        session_id, call = await self.id(), self.host.client.call
        if not self.standing.turn_id:
            try:
                await call(
                    p.TurnStart(session_id=session_id, text=text, images=images, environment=self.host.environment)
                )
                return
            except MoorageError as error:
                if error.code != "session_busy":
                    raise
        await call(p.MessageSend(session_id=session_id, text=text, images=images, steer=steer))

    async def follow(self) -> None:
        """Until it is deleted. A session that cannot be read says why, once, and is tried again."""
        await self._exists.wait()
        problem = ""
        while True:
            try:
                await self._follow(await self.id())
            except MoorageError as error:
                if error.code == "not_found":
                    raise MoorageError("not_found", "This session has been deleted. /new starts another.") from None
                if error.message != problem:
                    problem = error.message
                    self.transcript.note(problem, "bad")
                    self.on_change()
            await asyncio.sleep(RETRY_SECONDS)

    async def load_earlier(self) -> int:
        """How many blocks it has put before the others."""
        events = await self._events_through(self._loaded_after)
        return self.transcript.prepend(events, () if self.has_earlier else self._opening)

    async def keep_meters(self) -> None:
        """Keeps the sandbox, the cost, the tree of agents and the context up to date, for ever."""
        call = self.host.onlooker.call
        while await self._is_stale.wait():
            self._is_stale.clear()
            with contextlib.suppress(MoorageError):  # a missing key is reported when a message is sent
                if self.preview is None or self.preview.mode != self.standing.mode:
                    await self.look_ahead()
            with contextlib.suppress(MoorageError):  # the next event brings another try
                session_id = await self.id()
                self.usage = (await call(p.UsageQuery(by="model", session_id=session_id))).total
                if self.standing.agents:
                    self.graph = {a.id: a for a in (await call(p.AgentGraphQuery(session_id=session_id))).agents}
                if not self.standing.engine:  # which keeps a context of its own
                    self.context = await call(p.ContextQuery(session_id=session_id))
            self.on_change()
            await asyncio.sleep(METER_SECONDS)

    async def keep_typed_output(self) -> None:
        """Asks for as long as a typed command runs, since one with no terminal sends no frames."""
        while await self._has_output.wait():
            self._has_output.clear()
            for job in self.standing.typed_jobs:
                with contextlib.suppress(MoorageError):  # its end brings the output
                    output = await self.host.onlooker.call(p.JobQuery(session_id=await self.id(), job_id=job.id))
                    self.transcript.show_output(job.id, output.data.decode(errors="replace"))
                    self.on_change()
            await asyncio.sleep(OUTPUT_SECONDS)
            if self.standing.typed_jobs:
                self._has_output.set()

    async def _follow(self, session_id: str) -> None:
        """Shows the end of the transcript first, since the host may need a while to load a long session."""
        client = self.host.client
        if not self._is_new and not self._seen:
            events = await self._events_through((await client.call(p.SessionFind(session_id=session_id))).last_seq)
            if not self.has_earlier:
                self.transcript.blocks += self._opening
            for event in events:
                self._apply(event)
        if not self._is_new:
            self.standing.adopt(await client.call(p.SessionQuery(session_id=session_id)))
            self._is_stale.set()
            self._has_output.set()
            self.on_change()
        items = client.follow(session_id, after=self._seen, insist=False, on_live=self._live)
        async with contextlib.aclosing(items):
            async for item in items:
                self._apply(item)
                if isinstance(item, _METERED):
                    self._is_stale.set()
                if isinstance(item, p.JobChanged):
                    self._has_output.set()
                if isinstance(item, p.TurnEnded) and not self.standing.is_working:
                    self.on_turn_end()

    async def _preview(self, model: str, mode: p.Mode | None) -> p.Preview:
        now, environment = self.standing, self.host.environment
        return await self.host.client.call(
            p.SessionPreview(cwd=now.cwd, model=model or None, mode=mode, engine=now.engine, environment=environment)
        )

    async def _events_through(self, through: int) -> list[Logged]:
        """About a page of events, from a boundary up to that one."""
        session_id, size = await self.id(), PAGE_EVENTS
        while True:  # it ends, since a session's first event is a boundary
            events: list[Logged] = []
            async for event in self.host.client.transcript(session_id, after=max(0, through - size)):
                if events or is_boundary(event):
                    events.append(event)
                if event.seq >= through:
                    break
            if events:
                self._loaded_after = events[0].seq - 1
                return events
            size *= 4

    def _apply(self, item: Item) -> None:
        self.transcript.apply(item)
        self.standing.apply(item)
        if not isinstance(item, p.Delta):
            self._seen = item.seq
        self.on_change()

    def _live(self, frame: Live) -> None:
        if isinstance(frame, p.PtyData):
            self.on_terminal_data(frame)
        else:
            self.graph[frame.agent.id] = frame.agent
            self.on_change()
