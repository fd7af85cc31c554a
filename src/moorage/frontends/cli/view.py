"""A session's events as lines of plain text. `terminal.py` adds colour and live text."""

import os
import sys
import time
from collections.abc import Callable

from moorage import protocol as p
from moorage.core.text import count, duration, head_and_tail, one_line
from moorage.frontends.common.output import note, printable, say

MAX_SHOWN_CHARACTERS = 4000
RESULT_WIDTH = 200
CLOCK_FROM_SECONDS = 120

Item = p.Event | p.UnknownEvent | p.Delta


class View:
    """With `whole`, the conversation itself is shown too, on stdout. Otherwise only progress is, on stderr."""

    def __init__(self, *, whole: bool) -> None:
        self._whole = whole
        self._write: Callable[[str], None] = say if whole else note
        self._queued: dict[str, str] = {}
        self._dispatched: set[str] = set()
        self._goal: tuple[int, str] | None = None
        self._agents: dict[str, str] = {}

    def has_shown(self, goal: p.Goal) -> bool:
        return (goal.iterations, goal.status) == self._goal

    def show(self, item: Item) -> None:
        match item:
            case p.Delta(channel="status"):
                self.line(item.text.strip(), "dim")
            case p.UserMessage(origin="goal") | p.MessageQueued(message=p.Message(origin="agent" | "job" | "link")):
                pass
            case p.UserMessage(origin="agent" | "job" | "link"):
                self.line(one_line(item.text, RESULT_WIDTH), "dim")
            case p.GoalChanged(goal=goal) if goal and not self.has_shown(goal):
                self._goal = (goal.iterations, goal.status)
                self.line(goal_line(goal), "dim" if goal.status in ("active", "achieved") else "warning")
            case p.AgentChanged(agent=agent) if agent.status != self._agents.get(agent.id):
                self._agents[agent.id] = agent.status
                if agent.status not in ("pending", "stopping"):
                    self.line(f"Agent {agent.name} ({agent.id}): {agent.status}", "dim")
            case p.MessageWithdrawn() if item.message_id.startswith("agent-"):
                pass
            case p.UserMessage() if self._whole or item.message_id != item.turn_id:
                text = head_and_tail(item.text.strip(), MAX_SHOWN_CHARACTERS) + " [image]" * len(item.images)
                self.line("\n".join(f"> {line}" for line in text.split("\n")), "bold")
            case p.MessageQueued(message=message):
                self._queued[message.id] = one_line(message.text, RESULT_WIDTH)
                self.line(f"{'Steer' if message.steer else 'Queued'}: {self._queued[message.id]}", "dim")
            case p.MessageWithdrawn():
                self.line(f"Withdrawn: {self._queued.pop(item.message_id, item.message_id)}", "dim")
            case p.AssistantMessage() if item.text.strip() and (item.calls or self._whole):
                self.words(item.text.strip())
            case p.ModelFinished():
                self._request_ended(item)
            case p.ToolDispatched():
                self._dispatched.add(item.call_id)
                self.line(f"• {item.name} {item.title}".rstrip(), "call")
            case p.ToolFinished():
                self._call_ended(item)
            case p.HostNotice(topic="repetition"):
                self.line("The model is repeating itself, and has been warned.", "warning")
            case p.AnswerChecked(faults=(fault, *_)):
                self.line(f"The answer does not fit the schema: {fault}", "warning")
            case p.TurnUndone():
                self.line("The turn was put back." if item.is_redo else "The last turn was undone.", "warning")
            case p.HostWarning():
                self.line(item.text, "warning")
            case p.HistoryCompacted():
                self.line(_compaction_line(item), "dim")
            case p.InteractionOpened(interaction=asked) if self._whole:
                self.line(f"? {asked.kind} {asked.id}: {asked.tool or ''} {asked.title}", "warning")
            case p.TurnEnded() if self._whole and item.outcome != "completed":
                self.line(f"The turn {item.outcome}: {item.error.message}" if item.error else "Stopped.", "error")
            case _:
                pass

    def line(self, text: str, style: str = "") -> None:
        self._write(text)

    def words(self, text: str) -> None:
        self._write(text)

    def diff(self, text: str) -> None:
        self._write(text.rstrip("\n"))

    def result(self, event: p.ToolFinished) -> None:
        """A successful call's result. Plain progress leaves it out."""

    def answer(self, text: str) -> None:
        if text:
            print(printable(text) if sys.stdout.isatty() else text, end="" if text.endswith("\n") else "\n", flush=True)

    def rest(self) -> None:
        """Nothing live may be on the screen after this."""

    def _request_ended(self, event: p.ModelFinished) -> None:
        if event.status == "interrupted":
            self.line("The host restarted during the model's reply. Asking again.", "warning")
        elif event.error and event.fallback:
            self.line(f"{event.error.message} This turn goes on with {event.fallback}.", "warning")
        elif event.error and event.retry_at is not None:
            self.line(_retry_line(event.error.message, event.retry_at - event.at, event.retry_at), "warning")

    def _call_ended(self, event: p.ToolFinished) -> None:
        if event.call_id not in self._dispatched:
            self.line(f"• {event.name}", "call")
        self._dispatched.discard(event.call_id)
        self.result(event)
        if event.status != "ok":
            last = event.text.strip().rpartition("\n")[2].strip("[]")
            self.line(f"  {one_line(last, RESULT_WIDTH)}", "error")


def _compaction_line(event: p.HistoryCompacted) -> str:
    if event.size_before == event.size_after:
        return "The history is too short to shrink."
    how = {"hide": "hid old tool output", "summary": "summarised it"}.get(event.method, "trimmed it")
    return f"Compacted the history, about {event.size_before:,} tokens to {event.size_after:,}: {how}."


def _retry_line(message: str, wait: float, at: float) -> str:
    """A failure reads "what (detail): advice". During a short wait the advice would come too early."""
    if wait > CLOCK_FROM_SECONDS:
        return f"{message} Trying again in {duration(wait)}, at {time.strftime('%a %H:%M', time.localtime(at))}."
    cause, has_advice, _ = message.rpartition("): ")
    message = f"{cause})." if has_advice else message
    return f"{message} Trying again in {duration(wait)}." if wait >= 0.1 else message


def goal_line(goal: p.Goal) -> str:
    reason = one_line(goal.reason, RESULT_WIDTH)
    if not goal.is_active:
        return f"Goal {goal.status.replace('_', ' ')} after {count(goal.iterations, 'turn')}. {reason}".rstrip()
    if not goal.iterations:
        return f"Goal: {one_line(goal.condition, RESULT_WIDTH)}"
    wait = time.strftime(" Waiting until %H:%M:%S.", time.localtime(goal.wake_at)) if goal.wake_at else ""
    return f"Goal not met after turn {goal.iterations} of {goal.max_iterations}.{wait} {reason}".rstrip()


def open_view(*, whole: bool) -> View:
    stream = sys.stdout if whole else sys.stderr
    if not stream.isatty() or os.environ.get("TERM") == "dumb":
        return View(whole=whole)
    from moorage.frontends.cli.terminal import TerminalView

    return TerminalView(whole=whole)
