"""The result of one prompt: the last answer that followed from it, and what that work cost."""

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec

from moorage import protocol as p
from moorage.client.blocking import BlockingClient
from moorage.core.errors import MoorageError
from moorage.core.values import TurnStatus, Value

T = TypeVar("T")


class RunResult(Value, Generic[T], frozen=True, kw_only=True):
    """`outcome` is completed, failed, cancelled or waiting. `output` is the answer as a value, if it had a schema.

    `usage` and `cost` cover this prompt alone, with its child agents. `cost` is in US dollars, or None if unknown.
    """

    session_id: str
    outcome: TurnStatus
    answer: str
    output: T
    usage: p.Usage
    cost: float | None
    error: p.Failure | None = None


def result_of(
    client: BlockingClient, accepted: p.TurnAccepted, snapshot: p.Snapshot
) -> tuple[RunResult[Any], p.TurnInfo]:
    """Returns the result as of this snapshot, and the turn that it comes from."""
    started = _turns(client, accepted)
    turn_id = started[-1].turn_id if started else accepted.turn_id
    turn = client.call(p.TurnQuery(session_id=accepted.session_id, turn_id=turn_id))
    outcome, error = turn.status, turn.error
    if snapshot.session.status == "waiting":
        outcome = "waiting"
    elif outcome == "completed" and (shortfall := shortfall_of(snapshot, turn)):
        outcome, error = "failed", p.Failure(code=shortfall.code, message=shortfall.message)
    has_output = outcome == "completed" and started and started[-1].limits.output_schema is not None
    rows = list(_spending(client, snapshot, started[0].at)) if started else []
    known = [row for row in rows if row]
    is_priced = len(known) == len(rows) and not any(row.unpriced for row in known)
    result = RunResult(
        session_id=accepted.session_id,
        outcome=outcome,
        answer=turn.answer,
        output=msgspec.json.decode(turn.answer) if has_output else None,
        usage=p.Usage(**{kind: sum(getattr(row, kind) for row in known) for kind in p.Usage.__struct_fields__}),
        cost=sum(row.cost or 0.0 for row in known) if is_priced else None,
        error=error,
    )
    return result, turn


def shortfall_of(snapshot: p.Snapshot, turn: p.TurnInfo) -> p.Shortfall | None:
    """A snapshot's shortfall belongs to its latest turn."""
    return snapshot.shortfall if snapshot.turn and snapshot.turn.id == turn.id else None


def _turns(client: BlockingClient, accepted: p.TurnAccepted) -> list[p.TurnStarted]:
    """Returns the prompt's turn and those that continue it. Another message may have had a turn since."""
    found: list[p.TurnStarted] = []
    for event in client.transcript(accepted.session_id, after=accepted.after):
        if isinstance(event, p.TurnStarted) and (found or event.turn_id == accepted.turn_id):
            if found and event.kind != "continuation":
                break
            found.append(event)
    return found


def _spending(client: BlockingClient, snapshot: p.Snapshot, since: float) -> Iterator[p.UsageRow | None]:
    """Yields a total for the session and each agent below it, or None for work that another machine pays for."""
    if snapshot.settings and snapshot.settings.placement:
        yield None
        return
    yield client.call(p.UsageQuery(by="session", session_id=snapshot.session.id, since=since)).total
    for agent in snapshot.agents:
        try:
            child = client.call(p.SessionQuery(session_id=agent.id))
        except MoorageError as error:
            if error.code == "session_set_aside":
                yield None
            elif error.code != "not_found":  # an agent has no session until it starts
                raise
        else:
            if child.session.updated_at >= since:
                yield from _spending(client, child, since)
