"""How a session stands now: a snapshot, and then every later event."""

import time
from dataclasses import dataclass, field
from typing import Self

from moorage import protocol as p
from moorage.client.connection import Item
from moorage.core.text import title_of

_REQUESTS = {"history_compact": "Summarising the history", "goal_evaluation": "Judging the goal"}


@dataclass(kw_only=True)
class Standing:
    """With no `id`, it is a session that will be made when it is first needed."""

    cwd: str
    id: str | None = None
    parent_id: str | None = None
    title: str = ""
    model: str = ""
    mode: p.Mode | None = None
    effort: p.Effort | None = None
    engine: str | None = None
    add_dirs: tuple[str, ...] = ()
    wants_worktree: bool = False
    turn_id: str | None = None
    began: float = field(default_factory=time.time)
    doing: str = "Working"
    queue: dict[str, p.Message] = field(default_factory=dict)
    interactions: dict[str, p.Interaction] = field(default_factory=dict)
    goal: p.Goal | None = None
    tasks: dict[str, p.Task] = field(default_factory=dict)
    jobs: dict[str, p.Job] = field(default_factory=dict)
    agents: dict[str, p.Agent] = field(default_factory=dict)

    @classmethod
    def of_row(cls, session: p.SessionInfo) -> Self:
        return cls(
            id=session.id,
            parent_id=session.parent_id,
            cwd=session.cwd,
            title=session.title,
            model=session.model,
            mode=session.mode,
        )

    def afresh(self) -> "Standing":
        """A new session in the same place, with the same settings."""
        return Standing(
            cwd=self.cwd,
            model=self.model,
            mode=self.mode,
            effort=self.effort,
            engine=self.engine,
            add_dirs=self.add_dirs,
            wants_worktree=self.wants_worktree,
        )

    def adopt(self, snapshot: p.Snapshot) -> None:
        turn = snapshot.turn
        self.turn_id = turn.id if turn and turn.status in ("running", "waiting", "paused") else None
        self.queue = {message.id: message for message in snapshot.queue}
        self.interactions = {interaction.id: interaction for interaction in snapshot.interactions}
        self.goal = snapshot.goal
        self.tasks = {task.id: task for task in snapshot.tasks}
        self.jobs = {job.id: job for job in snapshot.jobs}
        self.agents = {agent.id: agent for agent in snapshot.agents}
        if snapshot.settings:
            self._configure(snapshot.settings)

    @property
    def is_working(self) -> bool:
        has_children = any(agent.is_active for agent in self.agents.values())
        return bool(self.turn_id or self.queue or has_children or (self.goal and self.goal.is_active))

    @property
    def typed_jobs(self) -> list[p.Job]:
        """The running commands that the user typed, and whose output belongs in the transcript."""
        return [job for job in self.jobs.values() if job.is_running and job.origin == "user" and not job.is_pty]

    @property
    def own_queue(self) -> list[p.Message]:
        return [message for message in self.queue.values() if message.origin == "user"]

    def apply(self, item: Item) -> None:
        """Each case sets a value outright, so that an event which the snapshot holds already does no harm."""
        match item:
            case p.SessionCreated() | p.SessionConfigured():
                self.cwd = item.cwd or self.cwd
                self._configure(item.settings)
            case p.MessageQueued():
                self.queue[item.message.id] = item.message
            case p.MessageWithdrawn():
                self.queue.pop(item.message_id, None)
            case p.UserMessage():
                self.queue.pop(item.message_id, None)
                self.title = self.title or title_of(item.text)
            case p.InteractionOpened():
                self.interactions[item.interaction.id] = item.interaction
            case p.InteractionClosed():
                self.interactions.pop(item.interaction_id, None)
            case p.TurnStarted():
                self.turn_id, self.began, self.doing = item.turn_id, item.at, "Working"
            case p.TurnEnded():
                self.turn_id, self.doing = None, "Working"
            case p.TurnStopping():
                self.doing = "Stopping"
            case p.ModelRequested():
                self.doing = _REQUESTS.get(item.kind, "Thinking")
            case p.ModelFinished():
                self.doing = "Waiting to try again" if item.retry_at else "Working"
            case p.ToolDispatched():
                self.doing = "Running a command" if item.name == "Bash" else f"Running {item.name}"
            case p.Delta(channel="text"):
                self.doing = "Writing"
            case p.Delta(channel="status"):
                self.doing = item.text.strip().rpartition("\n")[2].rstrip(".")
            case p.GoalChanged():
                self.goal = item.goal
            case p.TaskChanged():
                self.tasks[item.task.id] = item.task
            case p.JobChanged():
                self.jobs[item.job.id] = item.job
            case p.AgentChanged():
                self.agents[item.agent.id] = item.agent
            case _:
                pass

    def _configure(self, settings: p.Settings) -> None:
        self.model, self.mode, self.effort = settings.model, settings.mode, settings.effort
        self.engine, self.add_dirs = settings.engine, settings.add_dirs
