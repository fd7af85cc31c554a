"""A session's events, as the updates that tell an editor of them. It does no I/O.

The same rules serve a replay and a live turn. A call is announced before anything else is said of it, and text that
was streamed is not sent again when its message is stored.
"""

from collections import defaultdict

from moorage import protocol as p
from moorage.acp import updates as u
from moorage.client import MoorageError
from moorage.core.text import duration, one_line
from moorage.core.values import PROMPT_ORIGINS
from moorage.frontends.acp import calls
from moorage.frontends.acp.speech import Speech

MAX_LIVE_OUTPUT_CHARACTERS = 8000  # each update repeats all that is shown
LONG_WAIT_SECONDS = 20
REASON_WIDTH = 400

Item = p.Event | p.UnknownEvent | p.Delta

_CHUNKS: dict[str, type[u.ThoughtChunk | u.MessageChunk]] = {"reasoning": u.ThoughtChunk, "text": u.MessageChunk}


class Narrator:
    """`own_turn` is the turn that the editor is waiting for. It has that prompt, and is told that turn's end."""

    def __init__(self, cwd: str) -> None:
        self.cwd = cwd
        self.has_notices = False
        self.own_turn: str | None = None
        self._goal: p.Goal | None = None
        self._working: set[str] = set()
        self._tasks: dict[str, p.Task] = {}
        self._calls: dict[str, u.CallBegun] = {}
        self._running: dict[str, tuple[int, str]] = {}  # how much each has printed, and the end of it
        self._speech: defaultdict[str, Speech] = defaultdict(Speech)
        self._message_id: str | None = None
        self._is_mid_paragraph = False

    @property
    def is_pursuing(self) -> bool:
        """Whether more turns will follow by themselves."""
        return bool(self._working or (self._goal and self._goal.is_active))

    def adopt(self, snapshot: p.Snapshot) -> None:
        self.cwd, self._goal = snapshot.session.cwd, snapshot.goal
        self._working = {agent.id for agent in snapshot.agents if agent.is_active}
        self._tasks = {task.id: task for task in snapshot.tasks}

    def open_work(self) -> list[u.Update]:
        """For an editor that joins with no replay."""
        running = [u.CallChanged(tool_call_id=key, status="in_progress") for key in self._running]
        return [*self._calls.values(), *running, *([self._plan()] if self._tasks else [])]

    def tell(self, item: Item, images: tuple[u.Image, ...] = ()) -> list[u.Update]:
        match item:
            case p.Delta(channel="output") if item.stream_id in self._running:
                return self._output(item)
            case p.Delta(channel="status"):
                return self.note(item.text.strip(), is_minor=True)
            case p.Delta() if item.channel in _CHUNKS:
                return self._say(item.channel, item.stream_id, item.start_offset, item.text)
            case p.UserMessage() if item.origin in PROMPT_ORIGINS and item.message_id != self.own_turn:
                self._is_mid_paragraph = False
                blocks: list[u.Block] = [*([u.Text(item.text)] if item.text else []), *images]
                return [u.UserChunk(content=block, message_id=item.message_id) for block in blocks]
            case p.TurnStarted() if item.turn_id == self.own_turn and item.kind != "continuation":
                self._is_mid_paragraph = False
            case p.AssistantMessage():
                return self._message(item)
            case p.ToolDispatched():
                return self._dispatched(item)
            case p.ToolFinished() if self._calls.pop(item.call_id, None):
                self._running.pop(item.call_id, None)
                return [calls.result(item, self.cwd, images)]
            case p.TaskChanged():
                self._tasks[item.task.id] = item.task
                return [self._plan()]
            case p.AgentChanged(agent=agent):
                self._working = self._working | {agent.id} if agent.is_active else self._working - {agent.id}
            case p.GoalChanged():
                return self._goal_changed(item.goal)
            case p.TurnEnded():
                return self._ended(item)
            case _:
                return self._news(item)
        return []

    def note(self, text: str, *, severity: str = "info", is_minor: bool = False) -> list[u.Update]:
        """Word from Moorage itself. With no notices it goes in the conversation, if it is worth that."""
        if self.has_notices:
            return [u.Notice(severity=severity, title=text)] if text else []
        if is_minor:
            return []
        lead = "\n\n" if self._is_mid_paragraph else ""
        self._is_mid_paragraph = False
        return [u.MessageChunk(content=u.Text(f"{lead}{text}\n\n"))]

    def _news(self, item: Item) -> list[u.Update]:
        match item:
            case p.HostWarning():
                return self.note(item.text, severity="warning")
            case p.ModelFinished(error=p.Failure(message=cause)) if item.fallback:
                return self.note(f"{cause} This turn goes on with {item.fallback}.", severity="warning")
            case p.ModelFinished(error=p.Failure(message=cause)) if item.retry_at is not None:
                wait = max(0, item.retry_at - item.at)
                text = f"{cause} Trying again in {duration(wait)}."
                return self.note(text, severity="warning", is_minor=wait < LONG_WAIT_SECONDS)
            case p.HistoryCompacted():
                sizes = f"about {item.size_before:,} tokens to {item.size_after:,}"
                return self.note(f"The history was compacted from {sizes}.", is_minor=item.method == "hide")
            case p.TurnUndone():
                return self.note("The turn was put back." if item.is_redo else "The last turn was undone.")
            case p.SessionConfigured() if item.cwd:
                self.cwd = item.cwd
            case _:
                pass
        return []

    def _say(self, channel: str, request_id: str, offset: int, text: str) -> list[u.Update]:
        if not (news := self._speech[channel].news(request_id, offset, text)):
            return []
        if self._message_id is None:
            self._message_id = request_id
            if self._is_mid_paragraph and channel == "text":
                news = f"\n\n{news}"
        self._is_mid_paragraph = channel == "text"
        return [_CHUNKS[channel](content=u.Text(news), message_id=self._message_id)]

    def _message(self, message: p.AssistantMessage) -> list[u.Update]:
        thought = self._say("reasoning", message.request_id, 0, message.reasoning)
        said = self._say("text", message.request_id, 0, message.text)
        announced = [calls.announce(call, self.cwd) for call in message.calls]
        self._calls |= {call.tool_call_id: call for call in announced}
        self._is_mid_paragraph &= not announced
        self._end_message()
        return [*thought, *said, *announced]

    def _end_message(self) -> None:
        self._speech.clear()
        self._message_id = None

    def _dispatched(self, event: p.ToolDispatched) -> list[u.Update]:
        if event.call_id not in self._calls:
            raise MoorageError("damaged", f"The call {event.call_id} was dispatched, but the log never announced it.")
        self._running[event.call_id] = (0, "")
        title = calls.title(event.name, event.title)
        return [u.CallChanged(tool_call_id=event.call_id, status="in_progress", title=title)]

    def _output(self, delta: p.Delta) -> list[u.Update]:
        length, tail = self._running[delta.stream_id]
        if not (news := delta.text[max(0, length - delta.start_offset) :]):
            return []
        tail = (tail + news)[-MAX_LIVE_OUTPUT_CHARACTERS:]
        self._running[delta.stream_id] = (delta.start_offset + len(delta.text), tail)
        return [u.CallChanged(tool_call_id=delta.stream_id, content=(calls.verbatim(tail),))]

    def _plan(self) -> u.PlanChanged:
        """A plan knows three statuses, so any other is spelled out."""
        entries = []
        for task in self._tasks.values():
            content, status = task.subject, task.status
            if status not in ("pending", "in_progress", "completed"):
                content += f" ({status}: {task.reason})" if task.reason else f" ({status})"
                status = "pending" if task.is_open else "completed"
            entries.append(u.PlanEntry(content=content, priority="medium", status=status))
        return u.PlanChanged(tuple(entries))

    def _goal_changed(self, goal: p.Goal | None) -> list[u.Update]:
        old, self._goal = self._goal, goal
        if goal is None or (old and (old.id, old.status) == (goal.id, goal.status)):
            return []
        return self.note(describe_goal(goal), is_minor=goal.is_active)

    def _ended(self, event: p.TurnEnded) -> list[u.Update]:
        self._end_message()
        if event.turn_id == self.own_turn or event.outcome == "completed":
            return []
        if event.error:
            return self.note(f"The turn failed. {event.error.message}", severity="error")
        return self.note("The turn was stopped.", is_minor=True)


def describe_goal(goal: p.Goal) -> str:
    state = f"The goal “{one_line(goal.condition, REASON_WIDTH)}” is {goal.status.replace('_', ' ')}."
    return f"{state} {one_line(goal.reason, REASON_WIDTH)}".strip()
