"""Work that a remote caller started keeps to that caller's access, and stops when its pairing is revoked."""

import contextlib
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from moorage.core import commands
from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.state import SessionState
from moorage.core.values import MODES, Sender
from moorage.runtime.feature import Feature
from moorage.runtime.jobs.tools import stopping
from moorage.runtime.session import Session

REVOKED = "The device that started it was revoked."


class RemoteWork(Feature):
    async def before_commit(self, session: Session, after: SessionState, event: ev.Event) -> Sequence[ev.Event]:
        if isinstance(event, ev.UserMessage) and after.turn:  # an ending turn takes only the host's own messages
            return _lower_mode(session.state, after, event)
        for part in after.running_slices:
            if part.sender and _is_above(after, part.sender):
                why = f"It was set with {part.sender.access} access, and the session is in {after.settings.mode} mode."
                return part.on_stop(after, f"{why} Resume it to let it run so.")
        return ()

    async def stop_work_of(self, pairing_ids: Collection[str]) -> None:
        for feature in self.services.features:
            await feature.pairings_revoked(pairing_ids, REVOKED)
        index = self.services.index
        waiting = {asked.session_id for asked in await index.open_interactions(None)}
        for session_id in waiting | {info.id for info in await index.with_open_work()}:
            with contextlib.suppress(MoorageError):  # it is set aside, or has just been deleted
                session = await self.sessions.open(session_id)
                await session.commit(lambda state: _stop_events(state, pairing_ids))


def _is_above(state: SessionState, sender: Sender) -> bool:
    return MODES.index(state.settings.mode) > MODES.index(sender.access)


def _lower_mode(before: SessionState, after: SessionState, taken: ev.UserMessage) -> list[ev.Event]:
    """Lowers the session to the sender's access, since it may have been raised while the message waited."""
    turn, queued = after.open_turn, before.queue.get(taken.message_id)
    is_opening = taken.message_id == turn.id and turn.kind == "message"
    limits = turn.limits if is_opening else queued and queued.limits
    if not (limits and limits.sender and _is_above(after, limits.sender)):
        return []
    access = limits.sender.access
    text = f"The session is back in {access} mode, because this message came from a device with {access} access."
    lowered = commands.configure(after, replace(after.settings, mode=access))
    return [*lowered, ev.HostWarning(topic=f"lowered {taken.message_id}", text=text)]


def _stop_events(state: SessionState, pairing_ids: Collection[str]) -> list[ev.Event]:
    def is_theirs(sender: Sender | None) -> bool:
        return sender is not None and sender.pairing_id in pairing_ids

    events: list[ev.Event] = []
    if is_theirs(state.allowance.limits.sender):
        events += commands.stop(state, None, withdraw_queued=False)
    else:
        theirs = (part for part in state.running_slices if is_theirs(part.sender))
        events += [event for part in theirs for event in part.on_stop(state, REVOKED)]
    gone = {event.message_id for event in events if isinstance(event, ev.MessageWithdrawn)}
    queued = (key for key, message in state.queue.items() if message.limits and is_theirs(message.limits.sender))
    events += [ev.MessageWithdrawn(message_id=key) for key in queued if key not in gone]
    events += stopping(*(job for job in state.jobs.values() if is_theirs(job.sender)))
    told = ev.HostWarning(topic=f"revoked {state.seq}", text=f"Work was stopped. {REVOKED}")
    return [*events, told] if events else []
