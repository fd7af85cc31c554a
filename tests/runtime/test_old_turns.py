"""A session in memory forgets its old turns, and the log answers for them."""

import asyncio

import msgspec
import pytest

from moorage import protocol as p
from moorage.core import fold
from moorage.core.errors import MoorageError
from moorage.core.state import SessionState
from moorage.testing import Reply
from tests.durability.hosts import host
from tests.rig import bash, gated

KEPT = 3


@pytest.fixture
def in_a_session(own, monkeypatch):
    """Runs a coroutine function in a host that keeps few turns. It gets `perform`, a session and a runner of turns."""
    monkeypatch.setattr(fold, "KEPT_ENDED_TURNS", KEPT)
    monkeypatch.setattr(fold, "UNDOABLE_TURNS", KEPT)

    async def run(test):
        async with host(own) as (engine, perform):
            session = await engine.sessions.open((await perform(p.SessionCreate(cwd=str(own.workspace)))).id)

            async def turn(*replies):
                own.model.play(list(replies))
                await perform(p.TurnStart(session_id=session.state.id, text="Go."))
                return await perform(p.TurnQuery(session_id=session.state.id, wait=True))

            try:
                await test(perform, session, turn)
            finally:
                engine.services.keeper.quit()

    return lambda test: asyncio.run(run(test))


def writing(name):
    return Reply(calls=[bash(f"echo text > {name}")]), "Done."


def test_an_old_turn_can_be_queried_stopped_and_forked(own, in_a_session):
    async def test(perform, session, turn):
        key = session.state.id
        first = asyncio.create_task(turn(Reply(calls=[bash(gated())]), "The first."))
        await asyncio.to_thread(own.started)
        steer = (await perform(p.MessageSend(session_id=key, text="And this.", steer=True))).message_id
        own.file("go", "")
        first = await first
        for _ in range(KEPT):
            await turn("A later one.")
        assert session.state.turn_info(first.id) is None

        for name in (first.id, steer):
            assert await perform(p.TurnQuery(session_id=key, turn_id=name, wait=True)) == first
        assert await perform(p.TurnStop(session_id=key, turn_id=first.id)) == p.Stopping(turn_id=None, withdrawn=())
        fork = await perform(p.SessionFork(session_id=key, turn_id=first.id))
        assert await perform(p.TurnQuery(session_id=fork.id)) == first
        for operation in (p.TurnQuery, p.TurnStop, p.SessionFork):
            with pytest.raises(MoorageError, match="turn nonesuch"):
                await perform(operation(session_id=key, turn_id="nonesuch"))

    in_a_session(test)


def test_turns_that_were_undone_push_no_other_out_of_reach(own, in_a_session):
    async def test(perform, session, turn):
        key = session.state.id
        await turn("Nothing to change.")
        await turn(*writing("kept"))
        for number in range(KEPT + 2):
            await turn(*writing(number))
            await perform(p.SessionUndo(session_id=key))
        changes = await perform(p.SessionDiff(session_id=key))
        assert [(made.number, made.files) for made in changes.turns] == [(2, ("kept",))]
        assert (await perform(p.SessionUndo(session_id=key))).restored == ("kept",)

    in_a_session(test)


def test_the_end_of_a_job_is_told_once_however_many_turns_follow(own, in_a_session):
    async def test(perform, session, turn):
        await turn(Reply(calls=[bash(gated(), run_in_background=True)]), "Started.", "I see that it ended.")
        own.file("go", "")
        while session.state.turns_ended < 2:
            await session.changed()
        for _ in range(KEPT + 1):
            await turn("A later one.")
        assert str(own.model.requests[-1].body).count("exited with status 0") == 1

    in_a_session(test)


def test_the_state_stops_growing_while_turns_go_on():
    state = SessionState.begin("s", p.SessionCreated(cwd="/", settings=p.Settings(model="a/b", mode="full")))

    def size_after(turns):
        for _ in range(turns):
            key = f"{state.seq:08}"
            call = p.ToolCall(id=key, name="Bash", arguments="{}", provider_id=key)
            for event in [
                p.TurnStarted(turn_id=key, limits=p.Limits()),
                p.HistoryCompacted(turn_id=key, method="trim", through_seq=state.seq, size_before=0),
                p.UserMessage(turn_id=key, message_id=f"steer {key}", text="Go."),
                p.AssistantMessage(turn_id=key, request_id=key, model="a/b", text="", calls=(call,)),
                p.CheckpointTaken(turn_id=key, when="before", tree="0" * 40),
                p.ToolFinished(turn_id=key, call_id=key, name="Bash", status="ok", text=""),
                p.TurnEnded(turn_id=key, outcome="completed"),
            ]:
                fold.apply(state, msgspec.structs.replace(event, seq=state.seq + 1))
        return len(msgspec.msgpack.encode(state, enc_hook=repr))  # slices are keyed by their class

    early = size_after(fold.KEPT_ENDED_TURNS)
    assert size_after(fold.KEPT_ENDED_TURNS) == early
