import asyncio

from moorage import plugin
from moorage import protocol as p
from tests.durability.hosts import host, start_turn


class Faulty(plugin.Feature):
    def after_commit(self, session, events):
        raise KeyError("a mistake")


def test_a_feature_that_raises_after_a_commit_fails_neither_the_command_nor_the_turn(own, caplog):
    async def main():
        async with host(own) as (core, perform):
            core.services.features.insert(0, Faulty(core.services, core.sessions))
            return await perform(p.TurnQuery(session_id=await start_turn(own, perform), wait=True))

    own.model.play(["Done."])
    assert asyncio.run(main()).answer == "Done."
    assert "Faulty failed after a commit" in caplog.text
