import asyncio
import threading

from moorage import protocol as p
from moorage.store.log import Log
from moorage.testing import Call, Reply
from tests.durability.hosts import host, start_turn
from tests.rig import steps


def test_a_child_that_is_set_aside_while_it_is_being_stopped_ends_as_cancelled(own):
    is_stopping, release = asyncio.Event(), threading.Event()
    parent = steps(Call("load_tools", {"group": "agents"}), Call("agent_spawn", {"prompt": "Child."}), "Spawned.")
    own.model.play(lambda request: Reply("Done.", stall=release) if request.prompts[0] == "Child." else parent(request))

    class DyingLog(Log):
        async def commit(self, commit):
            await super().commit(commit)
            if any(isinstance(event, p.WorkStopped) for event in commit.events):
                is_stopping.set()
                await asyncio.Future()

    async def agent_once(session, statuses):
        while not (found := [agent for agent in session.state.agents.values() if agent.status in statuses]):
            await session.changed()
        return found[0]

    async def run():
        async with host(own, DyingLog) as (core, perform):
            session_id = await start_turn(own, perform)
            child = await agent_once(await core.sessions.open(session_id), ["running"])
            stopping = asyncio.create_task(perform(p.TurnStop(session_id=session_id)))
            await is_stopping.wait()
            stopping.cancel()
            await core.services.index.set_aside(child.id, "It kept crashing the host.")
        async with host(own) as (core, _):
            return await agent_once(await core.sessions.open(session_id), ["failed", "cancelled"])

    ended = asyncio.run(run())
    release.set()
    assert (ended.status, "set aside" in ended.result) == ("cancelled", True)


def test_undo_covers_what_a_child_changed_while_its_parent_was_set_aside(own):
    release, made = threading.Event(), own.workspace / "made.txt"
    parent = steps(
        Call("load_tools", {"group": "agents"}), Call("agent_spawn", {"prompt": "Child."}), "Spawned.", "Ok."
    )
    child = steps(Reply("Writing.", [Call("Bash", {"command": "echo 1 > made.txt"})], stall=release), "Done.")
    own.model.play(lambda request: (child if request.prompts[0] == "Child." else parent)(request))

    async def once(session, holds):
        while not holds(session.state):
            await session.changed()
        return session.state

    async def run():
        async with host(own) as (core, perform):
            session = await core.sessions.open(await start_turn(own, perform))
            state = await once(
                session, lambda s: s.turns_ended and any(a.status == "running" for a in s.agents.values())
            )
            working = await core.sessions.open(next(iter(state.agents)))
            await once(working, lambda s: s.turn)
            await core.sessions.set_aside(state.id, "It kept crashing the host.")
            release.set()
            await once(working, lambda s: s.turns_ended or s.interactions)
            assert made.exists()
            await perform(p.SessionRetry(session_id=state.id))
            state = await once(await core.sessions.open(state.id), lambda s: s.status == "idle")
            return await perform(p.SessionUndo(session_id=state.id, turns=state.turns_ended))

    assert asyncio.run(run()).deleted == ("made.txt",) and not made.exists()
