"""The operations on child agents. Each child is a session, so `turn.stop` and the rest work on it too."""

from moorage.core.agents import Agent
from moorage.core.values import Value
from moorage.protocol.base import Id, Operation


class AgentGraph(Value, frozen=True, kw_only=True):
    agents: tuple[Agent, ...]


class AgentGraphQuery(Operation[AgentGraph], frozen=True, kw_only=True):
    """Every agent below a session, each after its parent. `subscription.graph` frames carry the changes."""

    operation = "agent.graph.query"
    access = "read"
    session_id: Id
