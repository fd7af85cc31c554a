"""A child agent as its parent's log records it."""

from typing import Literal

from moorage.core.values import BaseEvent, Limits, Open, Outcome, Settings, Value

AgentStatus = Open[Literal["pending", "running", "stopping", Outcome]]


class Agent(Value, frozen=True, kw_only=True):
    """A child agent. `id` is its session's id, and `callId` is the call that spawned it.

    `status` is pending (while it waits for the agents in `after`), running, stopping, completed, failed or cancelled.
    `cost` and `tokens` include its own children. A child on a linked `machine` returns its changes in the files
    `patches`, which come after the `earlierPatches` of its earlier results. One that `isForUser` was started by a
    person: it keeps to no prompt's limits, and its result does not wake its parent.
    """

    id: str
    parent_id: str
    name: str
    call_id: str
    status: AgentStatus = "pending"
    after: tuple[str, ...] = ()
    worktree: str | None = None
    branch: str | None = None
    machine: str | None = None
    patches: tuple[str, ...] = ()
    earlier_patches: int = 0
    result: str = ""
    cost: float = 0.0
    tokens: int = 0
    is_for_user: bool = False

    @property
    def is_active(self) -> bool:
        return self.status in ("pending", "running", "stopping")


class AgentChanged(BaseEvent, frozen=True, kw_only=True, tag="agent.changed"):
    """A child agent was spawned, or began or ended its work."""

    agent: Agent


class AgentAssigned(BaseEvent, frozen=True, kw_only=True, tag="agent.assigned"):
    """A child agent was given work, which the host must deliver to its inbox. The first also has its `settings`."""

    agent_id: str
    message_id: str
    text: str
    limits: Limits
    settings: Settings | None = None
    in_worktree: bool = False
