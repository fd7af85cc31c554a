"""Builds the events that a fork or an import appends to the log that it copied."""

from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.agents import AgentChanged
from moorage.core.commands import cancel_interactions, cancel_side_interactions, close_side_requests
from moorage.core.host_commands import ErrandFinished
from moorage.core.jobs import JobChanged
from moorage.core.state import SessionState


def close_copy(state: SessionState) -> list[ev.Event]:
    """End the work that was open when the copy was made. The original continues it, so the copy must not."""
    events: list[ev.Event] = [ev.MessageWithdrawn(message_id=key) for key in state.queue]
    events += [*cancel_interactions(state), *cancel_side_interactions(state), *_close_background_work(state)]
    if turn := state.turn:
        if turn.request:
            events.append(ev.ModelFinished(turn_id=turn.id, request_id=turn.request.request_id, status="interrupted"))
        text = "The outcome is unknown: this session was copied before the call had finished."
        events += [
            ev.ToolFinished(turn_id=turn.id, call_id=key, name=open_call.call.name, status="unknown", text=text)
            for key, open_call in turn.calls.items()
        ]
        events.append(ev.TurnEnded(turn_id=turn.id, outcome="cancelled"))
    return events


def _close_background_work(state: SessionState) -> list[ev.Event]:
    events: list[ev.Event] = [ev.InteractionClosed(interaction_id=key, answer=None) for key in state.relayed]
    events += [ErrandFinished(errand_id=key, status="unknown") for key in state.host_commands]
    events += close_side_requests(state.side_requests.values(), "interrupted")
    events += [ev.SessionConfigured(settings=replace(state.settings, origin=None))] if state.settings.origin else []
    events += [JobChanged(job=replace(job, status="unknown")) for job in state.jobs.values() if job.is_running]
    events += [AgentChanged(agent=replace(a, status="cancelled")) for a in state.agents.values() if a.is_active]
    events += [event for part in state.slices.values() for event in part.on_copy()]
    return events
