"""The local session that represents one on a linked machine. It runs nothing, and its log copies the remote one's.

One local turn covers all the remote work that follows from its messages. What the other machine reports is only
displayed: it gets this session's own ids, and grants no permission here.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from moorage.core import commands
from moorage.core import events as ev
from moorage.core.actions import Action, RecordEvents, next_action, timeout_events
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.state import SessionState
from moorage.core.values import CallStatus, Interaction, Placement
from moorage.features.links import confinement, wire
from moorage.features.links.api import DelegationChanged
from moorage.features.links.state import delegation_of
from moorage.runtime.session import Session

REMOTE_PREFIX = "link "  # begins a copied interaction's fingerprint. Its remote id follows

_KINDS = ("approval", "question", "plan", "resume")


class RemoteTurnDriver:
    """Opens and closes turns, and leaves everything in between to `RemoteTurnRunner`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def next_action(self) -> Action | None:
        state, now = self._session.state, self._session.services.clock.now()
        if (turn := state.turn) is None or turn.ending:
            return (
                RecordEvents(left) if turn and (left := list(close_open_work(state))) else next_action(state, now, ())
            )
        steers: list[ev.Event] = [
            ev.UserMessage(
                turn_id=turn.id, message_id=key, text=message.text, images=message.images, origin=message.origin
            )
            for key, message in state.queue.items()
            if message.steer
        ]
        return RecordEvents(events) if (events := timeout_events(state, now) or steers) else None

    async def ask(self) -> None:
        raise AssertionError("no model is asked here")


def close_open_work(state: SessionState) -> Iterator[ev.Event]:
    yield from commands.cancel_interactions(state)
    text = "The turn ended before the other machine reported this call's result."
    for key, held in state.open_turn.calls.items():
        status: CallStatus = "unknown" if held.dispatch else "cancelled"
        yield ev.ToolFinished(turn_id=state.open_turn.id, call_id=key, name=held.call.name, status=status, text=text)


def unsent_messages(state: SessionState) -> list[ev.UserMessage]:
    """Return the open turn's messages that the other machine may lack, oldest first."""
    delegation = delegation_of(state)
    sent = delegation.sent_seq if delegation else 0
    found = []
    for entry in reversed(state.history):
        if isinstance(entry, ev.UserMessage):
            if entry.seq <= sent or entry.turn_id != state.open_turn.id:
                break
            found.append(entry)
    return found[::-1]


def events_from_report(report: wire.ProgressReport, state: SessionState, placement: Placement) -> list[ev.Event]:
    turn, old = state.open_turn, delegation_of(state)
    assert old is not None
    calls = set(turn.calls)
    events: list[ev.Event] = []
    for event in report.events:
        match event:
            case ev.AssistantMessage():
                calls |= {call.id for call in event.calls}
                events.append(replace(event, turn_id=turn.id, replay=None))
            case ev.ToolDispatched() if event.call_id in calls:
                events.append(replace(event, turn_id=turn.id, intent={}))
            case ev.ToolFinished() if event.call_id in calls:
                calls.remove(event.call_id)
                events.append(replace(event, turn_id=turn.id, images=(), loaded=None, seen=None))
            case ev.HostWarning():
                events.append(
                    ev.HostWarning(topic=REMOTE_PREFIX + event.topic, text=f"On {placement.label}: {event.text}")
                )
            case _:  # the event is about a call whose turn was stopped here
                pass
    wanted = {
        REMOTE_PREFIX + asked.id: asked
        for asked in report.asked
        if asked.kind in _KINDS and asked.id not in old.answers
    }
    for key, shown in state.interactions.items():
        if shown.fingerprint in wanted and (shown.call_id is None or shown.call_id in calls):
            del wanted[shown.fingerprint]
        else:
            events.insert(0, ev.InteractionClosed(interaction_id=key, answer=None))
    events += [
        ev.InteractionOpened(interaction=_local_copy(asked, state, placement, calls)) for asked in wanted.values()
    ]
    new = replace(old, cost=max(old.cost, report.cost), tokens=max(old.tokens, report.tokens))
    if not events and new == old:
        return []
    return [*events, DelegationChanged(delegation=replace(new, seen_seq=report.through))]


def _local_copy(asked: Interaction, state: SessionState, placement: Placement, calls: set[str]) -> Interaction:
    """Make the local copy. It has no rules, so that another machine can never gain a lasting approval here."""
    where = f"On {placement.label}, for its agent {asked.agent}." if asked.agent else f"On {placement.label}."
    is_beyond = confinement.exceeds_access(asked, placement.access)
    beyond = f"The link has {placement.access} access, so it can be allowed only there." if is_beyond else ""
    return replace(
        asked,
        id=new_id(12),
        session_id=state.id,
        turn_id=state.open_turn.id,
        call_id=asked.call_id if asked.call_id in calls else None,
        reason=" ".join(filter(None, [where, asked.reason, beyond])),
        fingerprint=REMOTE_PREFIX + asked.id,
        rules=(),
        agent=None,
        link=None,
    )


def before_commit(
    before: SessionState, after: SessionState, event: ev.Event, placement: Placement
) -> Sequence[ev.Event]:
    """Record an answer for delivery, and refuse what only a session that runs on this machine can do."""
    is_compaction = isinstance(event, ev.TurnStarted) and event.kind == "compact"
    if is_compaction or after.running_slices or isinstance(event, ev.TurnUndone | ev.FilesRewound):
        raise MoorageError(
            "invalid_request", f"This session runs on {placement.label}, so that can be done only there."
        )
    if isinstance(event, ev.InteractionClosed) and event.answer and (delegation := delegation_of(after)):
        asked = before.interactions[event.interaction_id]
        if event.answer.allow and confinement.exceeds_access(asked, placement.access):
            how = f"Deny it, or allow it with `moorage answer` on {placement.label}."
            raise MoorageError(
                "forbidden", f"That goes beyond the sandbox, and the link has {placement.access} access. {how}"
            )
        if asked.fingerprint.startswith(REMOTE_PREFIX):
            answers = delegation.answers | {asked.fingerprint.removeprefix(REMOTE_PREFIX): event.answer}
            return [DelegationChanged(delegation=replace(delegation, answers=answers))]
    return ()
