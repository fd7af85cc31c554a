"""Builds what a parent and its child exchange: the child's limits and task, and its result."""

import shlex
from collections.abc import Iterable

from moorage.core.agents import Agent, AgentStatus
from moorage.core.state import SessionState
from moorage.core.text import head_and_tail
from moorage.core.values import Limits

MAX_RESULT_CHARACTERS = 20_000
MIN_LIMIT = 1e-6  # stands for a spent budget, since a limit must be above 0


def within(parent: SessionState, asked: Limits, now: float) -> Limits:
    """Returns the lower of each limit that was asked for and what the parent has left."""
    given, deadline = parent.allowance.limits, parent.allowance.deadline
    steps = [limit for limit in (asked.max_steps, given.max_steps) if limit]
    return Limits(
        max_steps=min(steps, default=None),
        max_cost=_lowest(asked.max_cost, given.max_cost and given.max_cost - parent.allowance.cost),
        timeout_seconds=_lowest(asked.timeout_seconds, deadline and deadline - now),
        max_wait_seconds=given.max_wait_seconds,
        unattended=asked.unattended or given.unattended,
        sender=given.sender,
    )


def _lowest(*limits: float | None) -> float | None:
    return min((max(limit, MIN_LIMIT) for limit in limits if limit is not None), default=None)


def result_of(child: SessionState, patch_problem: str) -> tuple[AgentStatus, str]:
    """Returns the status and result of an idle child."""
    if (turn := child.turn_info()) is None:
        return "cancelled", ""
    status: AgentStatus = turn.status if turn.status in ("completed", "cancelled") else "failed"
    why = turn.error.message if turn.error else ""
    if status == "completed" and (shortfall := child.shortfall):
        status, why = "failed", shortfall.message
    text = "\n\n".join(filter(None, [turn.answer, why, patch_problem]))
    return status, head_and_tail(text, MAX_RESULT_CHARACTERS)


def report(agent: Agent) -> str:
    where = ""
    if agent.branch:
        where = f" What it committed is on the branch {agent.branch}. Commit your own changes before you merge it."
    elif agent.patches:
        where = f" To get its changes, run at the repository's top: git apply {shlex.join(agent.patches)}"
    how = "was cancelled" if agent.status == "cancelled" else agent.status
    return f"Agent {agent.name} {how}.{where}\n{agent.result}".rstrip()


def report_id(agent: Agent) -> str:
    """Returns the prefix of the ids of the messages that carry its results."""
    return f"agent-{agent.id}-"


def with_results(task: str, earlier: Iterable[Agent]) -> str:
    return "\n\n".join([task, *(f"<earlier-agent>\n{report(agent)}\n</earlier-agent>" for agent in earlier)])
