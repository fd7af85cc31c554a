"""Hosts inside the test's own process, which cost little to start and can be cut off at an exact commit."""

import asyncio
import contextlib
import subprocess

from moorage import protocol as p
from moorage.host.core import HostCore
from moorage.host.dispatch import Dispatcher
from moorage.root import is_locked
from moorage.runtime.clock import Clock
from moorage.store.database import Database
from moorage.store.log import Log
from tests.rig import PATIENCE, until


@contextlib.contextmanager
def scratch_disk(folder, size):
    """Mounts a tmpfs on the folder, if this user may. Gives whether it did."""
    mounting = subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], capture_output=True)
    try:
        yield mounting.returncode == 0
    finally:
        if mounting.returncode == 0:
            subprocess.run(["umount", "--lazy", folder], check=True)


class SkippingClock(Clock):
    """Every wait ends at once, and the time moves on by its length."""

    def __init__(self):
        self._skipped = 0

    def now(self):
        return super().now() + self._skipped

    async def sleep_until(self, moment):
        self._skipped += max(0, moment - self.now())
        await asyncio.sleep(0)


@contextlib.asynccontextmanager
async def host(rig, log=Log, clock=None):
    """Gives the core and its `perform`. At the end it is gone as in a crash, and the keeper stays."""
    rig.root.create()
    core = HostCore(rig.root, Database(rig.root.database, rig.root.backups), None, clock, log)
    try:
        async with asyncio.timeout(PATIENCE):
            await core.start()
            yield core, Dispatcher(core).perform
    finally:
        await core.close()


async def start_turn(rig, perform, text="Go."):
    session = await perform(p.SessionCreate(cwd=str(rig.workspace)))
    await perform(p.TurnStart(session_id=session.id, text=text))
    return session.id


def finish(rig, session):
    """The last host takes the turn to its end, and ends the keeper. Returns the results of the turn's calls."""

    async def run():
        async with host(rig) as (core, perform):
            assert (await perform(p.TurnQuery(session_id=session, wait=True))).status == "completed"
            history = (await core.sessions.open(session)).state.history
            core.services.keeper.quit()
            await core.services.keeper.close()
            return [result for entry in history for result in getattr(entry, "results", {}).values()]

    results = asyncio.run(run())
    until(lambda: not is_locked(rig.root.keeper_lock), "the keeper to exit")
    return results
