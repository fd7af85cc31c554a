import asyncio

from moorage import protocol as p
from moorage.features.engines.feature import Engines
from moorage.store.log import Log
from tests.durability.hosts import host
from tests.durability.jobs import Job, configuration, reply_for


def test_an_engine_that_was_not_yet_sent_its_prompt_is_kept_while_the_session_is_set_aside(own):
    job, is_requested = Job("job0", ["answer"], is_engine=True), asyncio.Event()
    own.model.play(lambda request: reply_for({job.name: job}, request))
    own.root.config.write_text(configuration(own.model))

    class DyingLog(Log):
        async def commit(self, commit):
            await super().commit(commit)
            if any(isinstance(event, p.ModelRequested) for event in commit.events):
                is_requested.set()
                await asyncio.Future()

    async def run():
        async with host(own, DyingLog) as (core, perform):
            session = await perform(p.SessionCreate(cwd=str(own.workspace), engine="outsider"))
            await perform(p.TurnStart(session_id=session.id, text=job.name))
            await is_requested.wait()
            await core.services.index.set_aside(session.id, "It kept crashing the host.")
            core.services.feature(Engines)._pool.working[session.id].process.relay.detach()  # as a crash would
        async with host(own) as (core, perform):
            await perform(p.SessionRetry(session_id=session.id))
            return await perform(p.TurnQuery(session_id=session.id, wait=True))

    turn = asyncio.run(run())
    assert (turn.status, turn.error) == ("waiting", None)  # the engine got the prompt, and asks to run its tool
