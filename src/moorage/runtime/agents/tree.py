"""Walks the tree of agents, and finds an agent by name."""

import contextlib

from moorage.core.agents import Agent
from moorage.core.errors import MoorageError
from moorage.core.state import SessionState
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.workspace.errors import ToolError

MAX_ACTIVE_IN_TREE = 64


async def ancestors(sessions: LoadedSessions, session: Session) -> list[Session]:
    """Returns the parent first."""
    found = [session]
    while parent_id := found[-1].state.parent_id:
        found.append(await sessions.open(parent_id))
    return found[1:]


async def descendants(sessions: LoadedSessions, session: Session, *, only_active: bool = False) -> list[Agent]:
    found = []
    for agent in list(session.state.agents.values()):
        if agent.is_active or not only_active:
            found.append(agent)
            if agent.status != "pending" and agent.parent_id == session.state.id:  # a fork does not own copied agents
                with contextlib.suppress(MoorageError):  # it never began, or has been deleted
                    found += await descendants(sessions, await sessions.open(agent.id), only_active=only_active)
    return found


async def require_room(sessions: LoadedSessions, session: Session) -> None:
    """Raises unless this session's tree has room for one more active agent."""
    top = [session, *await ancestors(sessions, session)][-1]
    if len(await descendants(sessions, top, only_active=True)) >= MAX_ACTIVE_IN_TREE:
        raise ToolError(f"{MAX_ACTIVE_IN_TREE} agents are at work already. Wait for some to end")


def named(state: SessionState, name: str) -> Agent:
    for agent in state.agents.values():
        if name.strip().lower() in (agent.name.lower(), agent.id):
            return agent
    known = ", ".join(agent.name for agent in state.agents.values()) or "none"
    raise ToolError(f"you have no agent {name[:100]!r}. Yours are: {known}")
