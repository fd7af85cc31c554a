"""The one owner of a session's state.

Every change takes the same path, under one lock: decide on the current state, commit, apply, publish.
So the state never runs ahead of the disk, and what a decision checked still holds when it is committed.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from moorage.config.endpoint import Connections
from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.fold import TURN_REQUESTS, apply
from moorage.core.state import State
from moorage.core.text import mask
from moorage.core.values import Settings
from moorage.runtime.feature import Briefing
from moorage.runtime.feed import Feed
from moorage.runtime.guarding import Surroundings, guard_of, survey
from moorage.runtime.services import Services
from moorage.store.database import StoreError, Work
from moorage.store.log import Commit, Receipt
from moorage.store.packing import Damaged
from moorage.store.requests import Sent
from moorage.tools.base import AnyTool, Call, Plan, Result
from moorage.tools.guard import Guard
from moorage.tools.toolbox import Offer

WIND_DOWN_SECONDS = 10

R = TypeVar("R")
Decide = Callable[[State], list[ev.Event]]


class Ticket(Struct, frozen=True):
    """A client's command, by its id and a digest of its input."""

    command_id: str
    digest: bytes

    def receipt(self, result: object) -> Receipt:
        return Receipt(self.command_id, self.digest, msgspec.json.encode(result))


class Session:
    def __init__(self, state: State, services: Services) -> None:
        self.state = state
        self.services = services
        self.feed = Feed()
        self.lock = asyncio.Lock()
        self.after_commit: Callable[[], None] = lambda: None
        self.fault: MoorageError | None = None  # why it cannot be followed just now
        self.lost_write: StoreError | None = None  # for the loop, whose action may have been cancelled meanwhile
        self.is_closed = False
        self._changed = asyncio.Event()
        self._environment: dict[str, str] | None = None
        self._connections: Connections | None = None
        self._surveyed: tuple[Settings, Surroundings] | None = None
        self._secrets: list[str] | None = None
        self._last_sent: Sent | None = None
        self._this_turn: dict[Hashable, Any] = {}

    @classmethod
    async def create(
        cls,
        services: Services,
        session_id: str,
        event: ev.SessionCreated,
        environment: dict[str, str] | None,
        ticket: Ticket | None,
    ) -> "Session":
        event = msgspec.structs.replace(event, seq=1, at=round(services.clock.now(), 3))
        session = cls(State.begin(session_id, event), services)
        info = session.state.info()
        if environment is not None:
            await session.set_environment(environment)
        encoded, receipt = [msgspec.json.encode(event)], ticket.receipt(info) if ticket else None
        try:
            await services.log.commit(
                Commit(info=info, has_work=False, events=[event], encoded=encoded, receipt=receipt)
            )
        except MoorageError:
            await asyncio.to_thread(services.environments.delete, info.id)
            raise
        return session

    async def commit(
        self,
        decide: Decide,
        *,
        blobs: tuple[bytes, ...] = (),
        request: bytes | None = None,
        write: Work[object] | None = None,
        then: Callable[[], None] | None = None,
    ) -> bool:
        """False if `decide` had nothing to add. Cancelling the caller stops neither the commit nor `then`."""

        async def commit() -> bool:
            async with self.lock:
                if events := decide(self._open_state()):
                    try:
                        await self._append(events, blobs, request, None, write)
                    except StoreError as error:
                        self.lost_write = error
                        raise
                    if then:
                        then()
                return bool(events)

        return await asyncio.shield(commit())

    async def command(
        self,
        ticket: Ticket,
        decide: Callable[[State], tuple[list[ev.Event], R]],
        *,
        blobs: tuple[bytes, ...] = (),
        environment: dict[str, str] | None = None,
    ) -> R:
        """Commits a client's command with its receipt."""
        async with self.lock:
            events, result = decide(self._open_state())
            if environment is not None:
                await self.set_environment(environment)
            await self._append(events, blobs, None, ticket.receipt(result))
            return result

    async def slow_command(self, ticket: Ticket, act: Callable[[State], Awaitable[tuple[list[ev.Event], R]]]) -> R:
        """The same, for one that must act on the world while no turn can start."""
        async with self.lock:
            events, result = await act(self._open_state())
            await self._append(events, (), None, ticket.receipt(result))
            return result

    def tend(self, events: Sequence[ev.Event] = ()) -> None:
        for feature in self.services.features:
            feature.tend(self, events)

    async def changed(self) -> None:
        """Returns at the next commit or fault."""
        await self._changed.wait()

    async def wound_down(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0 if self.services.activity.is_draining else WIND_DOWN_SECONDS):
                while self.state.is_winding_down:
                    await self.changed()

    def report(self, fault: MoorageError, *, closing: bool = False) -> None:
        """Tells the audience what the log cannot."""
        self.fault, self.is_closed = fault, self.is_closed or closing
        self.feed.end_all(fault)
        self._signal()

    async def environment(self) -> dict[str, str]:
        if self._environment is None:
            loaded = await self.services.environments.load(self.state.id)
            self._environment = loaded if self._environment is None else self._environment
        return self._environment

    async def connections(self) -> Connections:
        """Read once a turn, so that edits apply from the next."""
        if self._connections is None or self.state.turn is None:
            connections = await self.services.connections(await self.environment(), self.state.cwd)
            if self.state.turn is None:
                return connections
            self._connections = connections
        return self._connections

    async def secrets(self) -> list[str]:
        """The keys to mask in whatever is logged or shown. Read once a turn."""
        if self._secrets is None:
            self._secrets = await self.services.secrets(await self.environment(), (await self.variables()).values())
        return self._secrets

    async def variables(self) -> Mapping[str, str]:
        async def gather() -> Mapping[str, str]:
            return {name: value for f in self.services.features for name, value in (await f.variables(self)).items()}

        return await self.once_a_turn("variables", gather)

    def reread_secrets(self) -> None:
        self._secrets = None
        self._this_turn.pop("variables", None)

    async def once_a_turn(self, key: Hashable, compute: Callable[[], Awaitable[R]]) -> R:
        """Its first result is kept until the next turn begins."""
        kept = self._this_turn
        result: R = kept[key] if key in kept else kept.setdefault(key, await compute())
        return result

    async def briefings(self) -> list[Briefing]:
        async def gather() -> list[Briefing]:
            return [await feature.brief(self) for feature in self.services.features]

        return await self.once_a_turn("briefings", gather)

    async def offer(self) -> Offer:
        async def make() -> Offer:
            briefings = await self.briefings()
            groups = [group for briefing in briefings for group in briefing.groups]
            return Offer(self.services.toolbox, groups, {name for briefing in briefings for name in briefing.withheld})

        return await self.once_a_turn("offer", make)

    async def tool(self, name: str) -> AnyTool | None:
        if own := self.services.toolbox.find(name):
            return own
        offered = await (await self.offer()).tools(self.state.settings, self.state.loaded)
        return next((tool for tool in offered if tool.name == name), None)

    async def before_call(self, call: Call, plan: Plan[Any]) -> str | None:
        for feature in self.services.features:
            if refusal := await feature.before_call(self, call, plan):
                return refusal
        return None

    async def after_call(self, call: Call, result: Result) -> str:
        return "\n".join(filter(None, [await f.after_call(self, call, result) for f in self.services.features]))

    async def set_environment(self, environment: dict[str, str]) -> None:
        if environment != self._environment:
            await self.services.environments.save(self.state.id, environment)
            self._environment = environment

    async def guard(self) -> Guard:
        connections = await self.connections()
        while self._surveyed is None or self._surveyed[0] != self.state.settings:
            self._surveyed = (self.state.settings, await survey(self.services, self.state, await self.environment()))
        return guard_of(self.state, self._surveyed[1], connections)

    async def load_blob(self, name: str) -> bytes:
        return await self.services.log.blob(name)

    def show(self, stream_id: str, channel: str, text: str) -> None:
        self.feed.show(stream_id, channel, mask(text, self._secrets or ()) if channel == "output" else text)

    def _open_state(self) -> State:
        if self.is_closed and self.fault:
            raise self.fault
        return self.state

    async def _rehearse(self, given: list[ev.Event]) -> tuple[list[ev.Event], State]:
        """Numbers the events, and adds what the features make of them. One that cannot be folded is never stored."""
        after, now = self.state.draft(), round(self.services.clock.now(), 3)
        events: list[ev.Event] = []

        def add(more: Sequence[ev.Event]) -> None:
            for event in more:
                events.append(msgspec.structs.replace(event, seq=after.seq + 1, at=now))
                apply(after, events[-1])

        add(given)
        for event in events:  # it grows, so that a reaction is reacted to in turn
            for feature in self.services.features:
                if more := await feature.react(self, after, event):
                    add(more)
        return events, after

    async def _append(
        self,
        given: list[ev.Event],
        blobs: tuple[bytes, ...],
        request: bytes | None,
        receipt: Receipt | None,
        write: Work[object] | None = None,
    ) -> None:
        state, (events, after) = self.state, await self._rehearse(given)
        # A request made between turns extends no other, and the next of the turns' does not extend it.
        asked = next((event for event in events if isinstance(event, ev.ModelRequested)), None)
        is_chained = request is not None and asked is not None and asked.kind in TURN_REQUESTS
        commit = Commit(
            info=after.info(),
            has_work=after.has_work,
            events=events,
            encoded=[msgspec.json.encode(event) for event in events],
            blobs=blobs,
            request=Sent(asked.seq, request) if asked and request is not None else None,
            previous_request=await self._previous_request() if is_chained else None,
            receipt=receipt,
            write=write,
        )
        await self.services.log.commit(commit)
        self._last_sent, self.fault = commit.request if is_chained else self._last_sent, None
        for event, encoded in zip(events, commit.encoded, strict=True):
            apply(state, event)
            self.feed.publish(event.seq, encoded)
            if isinstance(event, ev.ModelFinished | ev.ToolFinished):
                self.feed.forget(event.request_id if isinstance(event, ev.ModelFinished) else event.call_id)
            elif isinstance(event, ev.TurnStarted):
                self._connections = self._secrets = self._surveyed = None
                self._this_turn = {}
            if ev.is_progress(event):
                self.services.keeper.note_progress()
        self._signal()
        self.after_commit()
        self.tend(events)

    async def _previous_request(self) -> Sent | None:
        if self._last_sent is None and self.state.last_request_seq:
            with contextlib.suppress(Damaged):  # the next one is then stored whole
                self._last_sent = await self.services.log.request(self.state.id, self.state.last_request_seq)
        return self._last_sent

    def _signal(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
