"""The state can be a moment ahead of the disk, or behind it. Nobody outside may be able to tell."""

import asyncio
from functools import partial

import pytest

from moorage import protocol as p
from moorage.host.dispatch import Dispatcher
from moorage.runtime.handlers import IdempotencyKey
from moorage.runtime.journal import MAX_HELD_BYTES


class Listener:
    def __init__(self):
        self.heard = []

    def send_event(self, seq, encoded):
        self.heard.append(seq)


def warning(text="Mind."):
    return lambda _: [p.HostWarning(topic="test", text=text)]


@pytest.fixture
def with_a_session(in_an_engine):
    async def run(test, engine, create):
        session, listener = await create(), Listener()
        session.feed.join(listener)

        async def stored():
            return (await engine.services.index.find(session.state.id)).last_seq

        await test(session, listener.heard, stored)

    return lambda test: in_an_engine(partial(run, test))


def test_what_is_held_is_told_and_released_only_once_it_is_written(with_a_session):
    async def test(session, heard, stored):
        released = []
        await session.commit(warning(), may_hold=True, then=lambda: released.append(session.stored_seq))
        assert (session.state.seq, session.stored_seq, heard, released) == (2, 1, [], [])
        await session.commit(warning())
        assert (await stored(), heard, len(released)) == (3, [2, 3], 1) and released[0] >= 2

    with_a_session(test)


def test_what_is_held_is_written_alone_if_nothing_follows(with_a_session):
    async def test(session, heard, stored):
        await session.commit(warning(), may_hold=True)
        await session.changed()
        assert (heard, await stored()) == ([2], 2)

    with_a_session(test)


def test_a_snapshot_shows_only_what_is_written(with_a_session):
    async def test(session, heard, stored):
        await session.commit(warning(), may_hold=True)
        assert (await session.snapshot()).session.last_seq == session.stored_seq == await stored() == 2

    with_a_session(test)


def test_a_large_event_is_not_held(with_a_session):
    async def test(session, heard, stored):
        await session.commit(warning("x" * MAX_HELD_BYTES), may_hold=True)
        assert (heard, await stored()) == ([2], 2)

    with_a_session(test)


def test_a_command_whose_caller_leaves_in_mid_write_is_applied_and_nothing_is_written_twice(with_a_session):
    async def test(session, heard, stored):
        def decide(state):
            asyncio.get_running_loop().call_soon(caller.cancel)
            return warning()(state), p.Done()

        await session.commit(warning(), may_hold=True)
        caller = asyncio.create_task(session.command(IdempotencyKey("id", b""), decide))
        await asyncio.wait([caller])
        await session.commit(warning())
        assert (caller.cancelled(), heard, await stored()) == (True, [2, 3, 4], 4)

    with_a_session(test)


def test_a_query_shows_a_commit_that_a_listing_has_already_shown(in_an_engine, monkeypatch):
    async def test(engine, create):
        session, perform, commit = await create(), Dispatcher(engine).perform, engine.services.log.commit
        written, reported = asyncio.Event(), asyncio.Event()

        async def commit_and_report_late(batch):
            await commit(batch)
            written.set()
            await reported.wait()

        monkeypatch.setattr(engine.services.log, "commit", commit_and_report_late)
        committing = asyncio.create_task(session.commit(warning()))
        await written.wait()
        (listed,) = (await perform(p.SessionList())).sessions
        asyncio.get_running_loop().call_soon(reported.set)
        queried = await perform(p.SessionQuery(session_id=listed.id))
        await committing
        assert (listed.last_seq, queried.session.last_seq) == (2, 2)

    in_an_engine(test)
