"""Finds lost turns in which only child agents changed files. Such a turn has no checkpoint in its own log."""

import contextlib
from functools import cache
from typing import Any

import apsw

from moorage.checkpoints import records
from moorage.checkpoints.database import CheckpointDatabase
from moorage.checkpoints.windows import Author
from moorage.core import events as ev
from moorage.core.agents import AgentAssigned
from moorage.store.log import all_events
from moorage.store.packing import DamagedRowError
from moorage.store.transactions import transaction


def mark_lost_turns(database: CheckpointDatabase, log: apsw.Connection) -> None:
    """Register as incomplete each unknown turn that gave work to a child whose own record is gone."""
    recorded = {session for (session,) in database.rows("SELECT DISTINCT session FROM turns")}

    @cache
    def read(session: str) -> tuple[bool, list[tuple[str, str]]]:
        """Return whether a session took a checkpoint, and each child that it gave work, with the turn that did."""
        has_checkpoint = False
        turn = ""
        assigned = []
        with contextlib.suppress(DamagedRowError):
            for event in all_events(log, session):
                has_checkpoint |= isinstance(event, ev.CheckpointTaken)
                if isinstance(event, ev.TurnStarted):
                    turn = event.turn_id
                elif isinstance(event, AgentAssigned) and turn:
                    assigned.append((event.agent_id, turn))
        return has_checkpoint, assigned

    lost = set()
    with transaction(log):
        query = "SELECT own.id, up.id, up.cwd FROM sessions AS own JOIN sessions AS up ON up.id = own.parent_id"
        rows: list[Any] = log.execute(query).fetchall()
        parents = {child: (parent, cwd) for child, parent, cwd in rows}
        pending = [child for child in parents.keys() - recorded if read(child)[0]]
        while pending:
            if (child := pending.pop()) in parents:
                parent, cwd = parents.pop(child)
                lost |= {Author(parent, turn, (cwd,)) for agent, turn in read(parent)[1] if agent == child}
                pending.append(parent)
    with database.writing() as db:
        for author in lost:
            records.add_turn(db, author)
