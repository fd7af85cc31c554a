"""The UI's clients of the host, and a poll of the host's health and of the sessions that wait."""

import asyncio
from collections.abc import Callable, Mapping

from moorage import protocol as p
from moorage.client import Client, MoorageError, local_environment
from moorage.root import Root

WATCH_SECONDS = 1.0
SILENT_SECONDS = 5


class HostWatcher:
    """`client` starts a host if it needs one. `passive_client` never does, so `moorage host stop` holds."""

    def __init__(self, environment: Mapping[str, str], url: str | None = None) -> None:
        """With a gateway's `url`, `root` holds only what the user types."""
        self.root, self.url = Root.from_environment(environment), url
        self.client = Client(url or self.root, surface="tui")
        self.passive_client = self.client if url else Client(self.root, start=False, surface="tui")
        self.environment = None if url else local_environment(environment)
        self.waiting: tuple[p.Interaction, ...] = ()
        self.problem = ""

    async def close(self) -> None:
        await asyncio.gather(self.client.close(), self.passive_client.close())

    async def watch(
        self, on_change: Callable[[], None], on_restart: Callable[[], None], on_waiting: Callable[[], None]
    ) -> None:
        """Keeps `waiting` and `problem` up to date, for ever."""
        epoch: str | None = None
        client = self.client
        while True:
            known = {asked.id for asked in self.waiting}
            try:
                status = await self._status(client, on_change)
                self.waiting = (await client.call(p.InteractionList())).interactions
                self.problem = (status.reason or "") if status.state != "ready" and not status.is_stopping else ""
                if epoch not in (None, status.host_epoch):
                    on_restart()
                if epoch and {asked.id for asked in self.waiting} - known:
                    on_waiting()
                epoch = status.host_epoch
            except MoorageError as error:
                is_stopped = error.code == "host_not_running"
                self.problem = "The host is not running. Your next message starts it." if is_stopped else error.message
            on_change()
            client = self.passive_client
            await asyncio.sleep(WATCH_SECONDS)

    async def _status(self, client: Client, on_change: Callable[[], None]) -> p.HostInfo:
        def report_silence() -> None:
            self.problem = f"{self.url or 'The host'} does not answer. Still trying."
            on_change()

        timer = asyncio.get_running_loop().call_later(SILENT_SECONDS, report_silence)
        try:
            return await client.call(p.HostStatus())
        finally:
            timer.cancel()
