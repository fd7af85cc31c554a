import asyncio

from moorage import protocol as p


def test_the_loop_decides_nothing_before_a_cancelled_action_s_commit_is_applied(in_an_engine):
    """Or a stop would finish a call a second time."""

    async def test(engine, create):
        session = await create()
        loop = await engine.sessions.loop(session.state.id)
        async with session.lock:
            action = asyncio.create_task(session.commit(lambda _: [p.HostWarning(topic="result", text="Done.")]))
            for _ in range(3):
                await asyncio.sleep(0)
            action.cancel()
            loop.wake()  # it runs as the lock passes to that commit
        await loop.task
        assert session.state.warned == {"result"}

    in_an_engine(test)
