"""What a job has used and how it stands, folded from its session's events. It is the same on any machine."""

from msgspec.structs import replace

from moorage import protocol as p
from moorage.features.leases.api import EXPIRY
from moorage.frontends.fleet.records import JobUsage

BROKEN = ("stopped", "unknown")  # the ends of a check that say nothing of the job


class Tally:
    def __init__(self) -> None:
        self.seq = 0
        self.usage = JobUsage()
        self.steps = 0
        self.seconds = 0.0
        self.answer = ""
        self.model: str | None = None
        self.has_begun = False
        self.end: p.TurnEnded | None = None  # of the latest turn
        self.is_cut_short = False  # by a stop, a lapsed lease or a move, and so with work left to do
        self.has_lapsed = False
        self.commands: set[str] = set()  # jobs and host commands that are running
        self.broken_checks = 0
        self._turn_began = 0.0
        self._last_heard = 0.0
        self._lease: float | None = None
        self._agent_costs: dict[str, float] = {}

    def add(self, event: p.Event | p.UnknownEvent) -> None:
        if event.seq <= self.seq:
            return
        self.seq = event.seq
        match event:
            case p.SessionCreated() | p.SessionConfigured():
                self.model = event.settings.model
            case p.LeaseChanged():
                self._lease = event.until
            case p.TurnStarted():
                self.has_begun, self.end, self.is_cut_short, self.has_lapsed = True, None, False, False
                self._turn_began = self._last_heard = event.at
            case p.ModelRequested() | p.ToolDispatched():
                self._last_heard = event.at
            case p.ModelFinished():
                self._count(event)
            case p.AssistantMessage():
                self.steps, self.answer, self._last_heard = self.steps + 1, event.text, event.at
            case p.TurnEnded():
                self.end, self.has_lapsed = event, bool(event.error and event.error.code == EXPIRY.code)
                self.is_cut_short = event.outcome == "cancelled" or self.has_lapsed
                # A copy's turn ends when it is imported, which may be days after its last work.
                self.seconds += (self._last_heard if self.is_cut_short else event.at) - self._turn_began
            case p.AgentChanged(agent=agent):
                more, self._agent_costs[agent.id] = agent.cost - self._agent_costs.get(agent.id, 0), agent.cost
                self.usage = replace(self.usage, cost=self.usage.cost + more)
                self._between_turns(event, is_cut=agent.status == "cancelled")
            case p.FeatureEvent(suspends_work=True):
                self._between_turns(event, is_cut=True)
            case p.JobChanged(job=job):
                (self.commands.add if job.is_running else self.commands.discard)(job.id)
            case p.ErrandStarted():
                self.commands.add(event.errand_id)
            case p.ErrandFinished():
                self.commands.discard(event.errand_id)
                self.broken_checks += event.status in BROKEN
            case _:
                pass

    def _between_turns(self, event: p.Event, *, is_cut: bool) -> None:
        if is_cut and self.end and self.end.outcome == "completed":
            self.is_cut_short, self.has_lapsed = True, self._lease is not None and self._lease <= event.at

    def _count(self, event: p.ModelFinished) -> None:
        old, used = self.usage, event.usage or p.Usage()
        self.usage = JobUsage(
            requests=old.requests + 1,
            input=old.input + used.input,
            cache_read=old.cache_read + used.cache_read,
            cache_write=old.cache_write + used.cache_write,
            output=old.output + used.output,
            cost=old.cost + (event.cost or 0),
            unpriced=old.unpriced + (event.status == "ok" and event.cost is None),
        )
