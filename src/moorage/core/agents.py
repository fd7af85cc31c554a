"""Child agents, as their parent's log knows them."""

from moorage.core.values import BaseEvent, Limits, Settings, Value


class Agent(Value, frozen=True, kw_only=True):
    """A child, by its session's id. `status` is pending (on those that it comes `after`), running or stopping,
    and then completed, failed or cancelled.

    `callId` is the call that spawned it. `cost` and `tokens` include its own children's. One that works on a linked
    `machine` leaves its changes in the files `patches`, which follow the `earlierPatches` of its earlier results.
    """

    id: str
    parent_id: str
    name: str
    call_id: str
    status: str = "pending"
    after: tuple[str, ...] = ()
    worktree: str | None = None
    branch: str | None = None
    machine: str | None = None
    patches: tuple[str, ...] = ()
    earlier_patches: int = 0
    result: str = ""
    cost: float = 0.0
    tokens: int = 0

    @property
    def is_active(self) -> bool:
        return self.status in ("pending", "running", "stopping")


class AgentChanged(BaseEvent, frozen=True, kw_only=True, tag="agent.changed"):
    """A child agent was spawned, or began or ended its work."""

    agent: Agent


class AgentAssigned(BaseEvent, frozen=True, kw_only=True, tag="agent.assigned"):
    """Work for a child agent, which the host now owes to its inbox. The first has the child's `settings`."""

    agent_id: str
    message_id: str
    text: str
    limits: Limits
    settings: Settings | None = None
    in_worktree: bool = False
