import asyncio

import pytest

from moorage import protocol as p
from moorage.store.log import Log
from tests.durability.hosts import host


class DiedError(Exception):
    pass


class DyingLog(Log):
    async def delete(self, *arguments):
        await super().delete(*arguments)
        raise DiedError


def test_the_next_host_removes_the_files_of_a_session_whose_deletion_was_cut_off(own):
    async def run():
        async with host(own, DyingLog) as (_, perform):
            session = await perform(p.SessionCreate(cwd=str(own.workspace), environment={"KEY": "private"}))
            with pytest.raises(DiedError):
                await perform(p.SessionDelete(session_id=session.id))
        assert list(own.root.path.rglob(f"{session.id}*"))
        async with host(own) as (core, _):
            assert not list(own.root.path.rglob(f"{session.id}*"))
            assert await core.services.index.half_deleted() == []

    asyncio.run(run())
