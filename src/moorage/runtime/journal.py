"""The one owner of a session's state.

Every change takes the same path, under one lock: decide on the current state, commit, apply, publish. So what a
decision checked still holds when it is committed, and nothing is done or told that a crash could take back.

A reply is followed at once by its call's dispatch, and a result by the next request. To save a sync, the first of such
a pair may be *held*: it is applied, so that the loop can decide on the second, and both are written and published
together. Only then is `state` ahead of the disk, in its history, open calls, steps and cost. A commit to this session
writes what is held first. Whatever else acts on those, or tells of them, must read `stored_state` or `stored_seq`.

The state is behind the disk from the moment the writing thread commits until the event loop hears of it. A reader of
the database can see that commit meanwhile, and so must await `caught_up` before it reads the state.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.fold import TURN_REQUESTS, apply
from moorage.core.state import SessionState
from moorage.core.values import TurnInfo
from moorage.protocol.snapshot import Snapshot
from moorage.runtime.feed import Feed
from moorage.runtime.handlers import IdempotencyKey
from moorage.runtime.services import Services
from moorage.store.database import StoreError, Work
from moorage.store.log import Commit, Receipt
from moorage.store.packing import DamagedRowError
from moorage.store.requests import StoredRequest

HOLD_SECONDS = 0.005  # then what is held is written alone
MAX_HELD_BYTES = 128 << 10  # on a full disk, it must fit the reserve

R = TypeVar("R")
Decide = Callable[[SessionState], list[ev.Event]]


class _Batch(Struct):
    """Numbered events with their JSON, and what is to be called once they are on disk."""

    events: list[ev.Event] = []
    encoded: list[bytes] = []
    then: list[Callable[[], None]] = []

    def __add__(self, later: "_Batch") -> "_Batch":
        return _Batch(self.events + later.events, self.encoded + later.encoded, self.then + later.then)


def snapshot_of(state: SessionState) -> Snapshot:
    feature_fields = {name: value for part in state.slices.values() for name, value in part.snapshot_fields().items()}
    return Snapshot(
        session=state.info(),
        turn=state.turn_info(),
        queue=tuple(state.queue.values()),
        interactions=state.open_interactions,
        settings=state.settings,
        jobs=tuple(state.jobs.values()),
        agents=tuple(state.agents.values()),
        shortfall=state.shortfall,
        **feature_fields,
    )


class Journal:
    def __init__(self, state: SessionState, services: Services) -> None:
        self.state = state
        self.services = services
        self.feed = Feed()
        self.lock = asyncio.Lock()
        self.wake_loop: Callable[[], None] = lambda: None
        self.fault: MoorageError | None = None  # why it cannot be followed just now
        self.lost_write: StoreError | None = None  # for the loop, whose action may have been cancelled meanwhile
        self.is_closed = False
        self._changed = asyncio.Event()
        self._not_writing = asyncio.Event()
        self._not_writing.set()
        self._last_sent: StoredRequest | None = None
        self._commits = 0  # begun, and not yet applied
        self._held = _Batch()
        self._hold_ends: asyncio.TimerHandle | None = None

    @property
    def is_changing(self) -> bool:
        """The lock alone would not tell, since it is free for a moment as it passes from one commit to the next."""
        return self._commits > 0 or self.lock.locked()

    @property
    def stored_seq(self) -> int:
        return self.state.seq - len(self._held.events)

    async def caught_up(self) -> None:
        """Returns once the state has all that was on disk at the call."""
        await self._not_writing.wait()

    async def stored_state(self) -> SessionState:
        """The state, once all of it is on disk. That lasts until the caller next waits."""
        while self._held.events:
            await self.write_held()
        return self.state

    async def snapshot(self) -> Snapshot:
        return snapshot_of(await self.stored_state())

    async def old_turn(self, turn_id: str | None) -> TurnInfo | None:
        """A turn that ended too long ago for the state to have it. Finding it takes reading the log."""
        state = self.state
        if turn_id is None or state.turns_ended == len(state.ended) or state.turn_info(turn_id):
            return None
        then = await self.services.log.load_through(state.id, turn_id)
        return then.turn_info(turn_id) if then else None

    async def commit(
        self,
        decide: Decide,
        *,
        blobs: tuple[bytes, ...] = (),
        request: bytes | None = None,
        write: Work[object] | None = None,
        then: Callable[[], None] | None = None,
        may_hold: bool = False,
    ) -> bool:
        """False if `decide` had nothing to add. Cancelling the caller stops neither the commit nor `then`.

        With `may_hold` it may return before the write. That is for the loop's own replies and results, which
        recovery can get again. `then` still waits for the disk.
        """

        async def commit() -> bool:
            async with self.lock:
                if not (given := decide(self._open_state())):
                    return False
                batch, after = await self._rehearse(given)
                batch.then += [then] if then else []
                is_plain = len(batch.events) == len(given) and not (blobs or request or write)
                is_plain = is_plain and after.slices == self.state.slices  # a slice is never ahead of the disk
                if may_hold and is_plain and sum(map(len, self._held.encoded + batch.encoded)) <= MAX_HELD_BYTES:
                    self._hold(batch)
                    return True
                with self._noting_loss():
                    await self._write(batch, after, blobs=blobs, request=request, write=write)
                return True

        async def counted() -> bool:
            try:
                return await commit()
            finally:
                self._commits -= 1

        self._commits += 1
        return await asyncio.shield(counted())

    async def command(
        self,
        idempotency: IdempotencyKey,
        decide: Callable[[SessionState], tuple[list[ev.Event], R]],
        *,
        blobs: tuple[bytes, ...] = (),
    ) -> R:
        """Commits a client's command with its receipt, even if the caller is cancelled."""

        async def act(state: SessionState) -> tuple[list[ev.Event], R]:
            return decide(state)

        return await self.slow_command(idempotency, act, blobs=blobs)

    async def slow_command(
        self,
        idempotency: IdempotencyKey,
        act: Callable[[SessionState], Awaitable[tuple[list[ev.Event], R]]],
        *,
        blobs: tuple[bytes, ...] = (),
    ) -> R:
        """The same, for one that must act on the world while no turn can start."""

        async def commit() -> R:
            async with self.lock:
                events, result = await act(self._open_state())
                await self._write(*await self._rehearse(events), blobs=blobs, receipt=idempotency.receipt(result))
                return result

        return await asyncio.shield(commit())

    async def write_held(self) -> None:
        async def write() -> None:
            async with self.lock:
                if self._held.events:
                    with self._noting_loss():
                        await self._write(_Batch(), self._open_state())

        if self._held.events:
            await asyncio.shield(write())

    async def changed(self) -> None:
        """Returns at the next write or fault."""
        await self._changed.wait()

    async def wait_while(self, is_pending: Callable[[], bool]) -> None:
        """Raises the session's fault if it is closed meanwhile."""
        while is_pending():
            self._open_state()
            await self.changed()

    def report(self, fault: MoorageError, *, closing: bool = False) -> None:
        """Tells the audience what the log cannot."""
        self.fault, self.is_closed = fault, self.is_closed or closing
        self.feed.end_all(fault)
        self._signal()

    async def reactions(self, after: SessionState, event: ev.Event, add: Callable[[Sequence[ev.Event]], None]) -> None:
        """Gives `add` what is to be committed together with this event."""
        raise NotImplementedError

    def after_commit(self, events: Sequence[ev.Event] = ()) -> None:
        """These events are on disk now."""
        raise NotImplementedError

    def _open_state(self) -> SessionState:
        if self.is_closed and self.fault:
            raise self.fault
        return self.state

    async def _rehearse(self, given: list[ev.Event]) -> tuple[_Batch, SessionState]:
        """Numbers the events, and adds the reactions to them. One that cannot be folded is never stored."""
        after, now = self.state.draft(), round(self.services.clock.now(), 3)
        events: list[ev.Event] = []

        def add(more: Sequence[ev.Event]) -> None:
            for event in more:
                events.append(msgspec.structs.replace(event, seq=after.seq + 1, at=now))
                apply(after, events[-1])

        add(given)
        for event in events:  # it grows, so that a reaction is reacted to in turn
            await self.reactions(after, event, add)
        return _Batch(events, [msgspec.json.encode(event) for event in events]), after

    def _hold(self, batch: _Batch) -> None:
        for event in batch.events:
            apply(self.state, event)
        self._held += batch
        if self._hold_ends is None:
            self._hold_ends = asyncio.get_running_loop().call_later(HOLD_SECONDS, self._end_hold)

    def _end_hold(self) -> None:
        async def write_alone() -> None:
            with contextlib.suppress(MoorageError):  # it stays held, and goes with the turn's failure
                await self.write_held()

        if not self.services.activity.is_draining:  # then the loop is ending, and writes it
            self.services.activity.spawn(write_alone())

    async def _write(
        self,
        fresh: _Batch,
        after: SessionState,
        *,
        blobs: tuple[bytes, ...] = (),
        request: bytes | None = None,
        receipt: Receipt | None = None,
        write: Work[object] | None = None,
    ) -> None:
        """Writes what is held, and then `fresh`, in one transaction."""
        batch = self._held + fresh
        # A request made between turns extends no other, and the next of the turns' does not extend it.
        asked = next((event for event in fresh.events if isinstance(event, ev.ModelRequested)), None)
        is_chained = request is not None and asked is not None and asked.kind in TURN_REQUESTS
        commit = Commit(
            info=after.info(),
            has_work=after.has_work,
            events=batch.events,
            encoded=batch.encoded,
            blobs=blobs,
            request=StoredRequest(asked.seq, request) if asked and request is not None else None,
            previous_request=await self._previous_request() if is_chained else None,
            receipt=receipt,
            write=write,
        )
        self._not_writing.clear()
        try:
            await self.services.log.commit(commit)
        finally:
            self._not_writing.set()  # those who wait go on only after the rest of this
        if self._hold_ends:
            self._hold_ends.cancel()
        self._held, self._hold_ends, self.fault = _Batch(), None, None
        self._last_sent = commit.request if is_chained else self._last_sent
        for event in fresh.events:
            apply(self.state, event)
        self._announce(batch)

    def _announce(self, batch: _Batch) -> None:
        for event, encoded in zip(batch.events, batch.encoded, strict=True):
            self.feed.publish(event, encoded)
        if any(map(ev.is_progress, batch.events)):
            self.services.keeper.note_progress()
        self._signal()
        self.wake_loop()
        self.after_commit(batch.events)
        for call in batch.then:
            call()

    @contextlib.contextmanager
    def _noting_loss(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self.lost_write = error
            raise

    async def _previous_request(self) -> StoredRequest | None:
        if self._last_sent is None and self.state.last_request_seq:
            with contextlib.suppress(DamagedRowError):  # the next one is then stored whole
                self._last_sent = await self.services.log.request(self.state.id, self.state.last_request_seq)
        return self._last_sent

    def _signal(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
