"""How sessions, jobs and child agents are marked in a list. An interface uses these for what the view does not hold."""

from moorage.core.agents import Agent
from moorage.core.jobs import Job
from moorage.core.state import attention_of
from moorage.core.text import dollars
from moorage.core.values import SessionInfo
from moorage.protocol.items import PanelRow, RowState

_AGENT_STATES: dict[str, RowState] = {
    "pending": "pending",
    "completed": "done",
    "failed": "failed",
    "cancelled": "cancelled",
}


def agent_row(agent: Agent, depth: int = 0) -> PanelRow:
    return PanelRow(
        id=agent.id,
        text=agent.name,
        state=_AGENT_STATES.get(agent.status, "active"),
        status=agent.status,
        badge=dollars(agent.cost) if agent.cost else "",
        depth=depth,
        opens=f"/agents {agent.id}",
    )


def job_state(job: Job) -> RowState:
    if job.status == "exited":
        return "failed" if job.exit_status else "done"
    return "active" if job.is_running else "cancelled" if job.status == "stopped" else "failed"


def session_state(session: SessionInfo) -> str:
    """A word or two. A failure or a stop is still named once the session has settled."""
    if session.archived or session.status in ("set_aside", "paused"):
        return "archived" if session.archived else session.status.replace("_", " ")
    is_unfinished = session.attention == "settled" and session.outcome in ("failed", "cancelled")
    attention = attention_of(session.status, session.outcome) if is_unfinished else session.attention
    return "running" if attention == "working" else attention.replace("_", " ")
