"""A subscription to a query. The query runs again after each write to the database, and a changed result is sent."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

import msgspec

from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.host.subscription import Outbox
from moorage.protocol.frames import ClosedFrame, ResultFrame
from moorage.store.database import Database

PAUSE_SECONDS = 0.25
REFRESH_SECONDS = 10  # a result may also depend on the time, or on a file such as git's HEAD

log = logging.getLogger(__name__)


class QuerySubscription:
    def __init__(self, outbox: Outbox, database: Database, query: Callable[[], Awaitable[object]]) -> None:
        self.id = new_id(12)
        self._outbox, self._database, self._query = outbox, database, query
        self._sequence = 0
        self._is_open = True
        self._is_stale = asyncio.Event()

    async def serve(self) -> None:
        self._database.write_listeners.add(self._is_stale.set)
        try:
            await self._send_results()
        except MoorageError as error:
            self._send(ClosedFrame, reason=error.code, message=error.message)
        except Exception:
            log.exception("a subscribed query failed")
            self._send(ClosedFrame, reason="internal", message="This query failed. See the host's log.")
        finally:
            self._database.write_listeners.discard(self._is_stale.set)
            self.close()

    def close(self) -> None:
        self._is_open = False
        self._is_stale.set()
        self._outbox.subscriptions.pop(self.id, None)

    async def _send_results(self) -> None:
        sent = b""
        while self._is_open:
            self._is_stale.clear()
            async with self._outbox.backpressure():
                if (result := msgspec.json.encode(await self._query())) != sent:
                    self._send(ResultFrame, result=msgspec.Raw(result))
                    sent = result
            await asyncio.sleep(PAUSE_SECONDS)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._is_stale.wait(), REFRESH_SECONDS)

    def _send(self, kind: Callable[..., object], **fields: object) -> None:
        if self._is_open:
            self._sequence += 1
            epoch = self._outbox.host_epoch
            frame = kind(host_epoch=epoch, subscription_id=self.id, sequence=self._sequence, session_id="", **fields)
            self._outbox.send(frame)
