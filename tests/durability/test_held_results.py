"""A reply or a command's result is in the state a moment before it is on disk, and nothing may rest on it yet."""

import asyncio

from moorage import protocol as p
from moorage.store.log import Log
from tests.durability.hosts import finish, host, start_turn
from tests.rig import bash, gated, steps, until


def test_a_host_that_dies_as_it_collects_a_finished_command_does_not_make_it_run_again(own):
    own.model.play(lambda request: steps(bash(request.prompts[0]), "Done.")(request))

    def running():
        return len(list(own.root.commands.iterdir()))

    async def first_host():
        async with host(own) as (_, perform):
            sessions = [await start_turn(own, perform, text) for text in (f"{gated()}; echo real", "sleep 600")]
            await asyncio.to_thread(until, lambda: running() == 2)
            return sessions

    async def second_host():
        collected = asyncio.Event()

        class DyingLog(Log):
            async def load(self, session_id):
                if session_id == other:  # so that recovery ends just as the result is on its way to the disk
                    await collected.wait()
                return await super().load(session_id)

            async def commit(self, commit):
                if any(isinstance(event, p.ToolFinished) for event in commit.events):
                    collected.set()
                    await asyncio.Future()
                await super().commit(commit)

        async with host(own, DyingLog) as (_, perform):
            await perform(p.SessionList())  # recovery's last step runs meanwhile

    session, other = asyncio.run(first_host())
    own.file("go", "")
    until(lambda: running() == 1, "the command to end")
    asyncio.run(second_host())
    [result] = finish(own, session)
    assert (result.text, len(own.file("started").read_text().split())) == ("real\n", 1)


def test_no_query_tells_of_a_reply_that_is_still_on_its_way_to_the_disk(own):
    own.model.play(["Held."])

    async def run():
        replied, may_write = asyncio.Event(), asyncio.Event()

        class SlowLog(Log):
            async def commit(self, commit):
                if any(isinstance(event, p.AssistantMessage) for event in commit.events):
                    replied.set()
                    await may_write.wait()
                await super().commit(commit)

        async with host(own, SlowLog) as (_, perform):
            session = await start_turn(own, perform)
            await replied.wait()
            queries = [asyncio.create_task(perform(kind(session_id=session))) for kind in (p.TurnQuery, p.SessionQuery)]
            await perform(p.SessionList())  # they have had their chance by then
            assert not any(query.done() for query in queries)
            may_write.set()
            turn, snapshot = await asyncio.gather(*queries)
            assert turn.steps == snapshot.turn.steps == 1
            return session

    finish(own, asyncio.run(run()))
