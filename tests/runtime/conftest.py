import asyncio

import pytest

from moorage import protocol as p
from moorage.core.ids import new_id
from moorage.host.core import HostCore
from moorage.root import Root
from moorage.store.database import Database


@pytest.fixture
def in_an_engine(tmp_path):
    """Runs a coroutine function in a host with no socket. It is given the engine, and a maker of sessions."""

    async def run(test):
        (root := Root(tmp_path)).create()
        engine = HostCore(root, Database(root.database, root.backups), None)
        created = p.SessionCreated(cwd=str(tmp_path), settings=p.Settings(model="a/b", mode="full"))
        try:
            await test(engine, lambda: engine.sessions.create(new_id(), created, None))
        finally:
            await engine.close()

    return lambda test: asyncio.run(run(test))
