import asyncio

import pytest
from msgspec.structs import replace

from moorage import protocol as p
from tests.durability.hosts import host

ABSENT = ("Engines", "Links")
PLACEMENT = p.Placement(machine="other", label="Other", access="auto")


@pytest.mark.parametrize("elsewhere", [{"engine": "codex"}, {"placement": PLACEMENT}])
def test_a_session_that_runs_elsewhere_does_not_fall_back_to_the_model(own, elsewhere):
    async def main():
        async with host(own) as (core, perform):
            created = await perform(p.SessionCreate(cwd=str(own.workspace)))
            core.services.features[:] = [f for f in core.services.features if type(f).__name__ not in ABSENT]
            session = await core.sessions.open(created.id)
            await session.commit(lambda state: [p.SessionConfigured(settings=replace(state.settings, **elsewhere))])
            sent = await perform(p.MessageSend(session_id=created.id, text="Go."))
            return await perform(p.TurnQuery(session_id=created.id, turn_id=sent.message_id, wait=True))

    own.model.play(["Done."])
    turn = asyncio.run(main())
    assert (turn.status, turn.error.code, own.model.requests) == ("failed", "unsupported", [])
