from moorage.core.agents import Agent
from moorage.core.goals import Goal
from moorage.core.jobs import Job
from moorage.core.tasks import Task
from moorage.core.values import Interaction, Message, SessionInfo, Settings, TurnInfo, Value


class Snapshot(Value, frozen=True, kw_only=True):
    """A session as of `session.lastSeq`. `turn` is the open turn, or else the last one."""

    session: SessionInfo
    turn: TurnInfo | None
    queue: tuple[Message, ...]
    interactions: tuple[Interaction, ...]
    settings: Settings | None = None
    goal: Goal | None = None
    tasks: tuple[Task, ...] = ()
    jobs: tuple[Job, ...] = ()
    agents: tuple[Agent, ...] = ()
