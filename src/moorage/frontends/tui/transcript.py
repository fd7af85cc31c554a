"""A session's events and live text, folded into blocks.

Blocks are hidden and never removed, so that a place in the list stays valid. A fold may begin at any event for which
`is_boundary` holds, which lets a long session be loaded from its end backwards.
"""

import time
from collections.abc import Iterable

from moorage import protocol as p
from moorage.client.connection import Item, Logged
from moorage.core.text import duration, one_line
from moorage.frontends.tui.blocks import Block, News, Note, Reasoning, Reply, Said, Streamed
from moorage.frontends.tui.calls import Call, TypedCommand

LONG_TURN_SECONDS = 30
CLOCK_FROM_SECONDS = 120

_COMPACTIONS = {"hide": "Hid old tool output", "summary": "Summarised the history"}


def is_boundary(event: Logged) -> bool:
    """No call is open at such an event."""
    return isinstance(event, p.SessionCreated | p.TurnStarted) or (
        isinstance(event, p.ModelRequested) and event.kind == "main"
    )


class Transcript:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._live: dict[tuple[str, str], Streamed] = {}  # by stream and channel
        self._typed: dict[str, TypedCommand] = {}  # by job
        self._is_undone: dict[str, bool] = {}
        self._turn_id = ""
        self._turn_began: float | None = None
        self._goal: p.Goal | None = None

    @property
    def last_reply(self) -> str:
        replies = (b.text for b in reversed(self.blocks) if isinstance(b, Reply) and not b.is_hidden)
        return next(filter(str.strip, replies), "")

    def note(self, text: str, role: str = "muted", turn_id: str = "") -> None:
        self.blocks.append(Note(text, role, turn_id))

    def show_output(self, job_id: str, text: str) -> None:
        if (block := self._typed.get(job_id)) and block.is_growing:
            block.extend(0, text)

    def prepend(self, events: Iterable[Logged], opening: Iterable[Block] = ()) -> int:
        earlier = Transcript()
        earlier.blocks += opening
        for event in events:
            earlier.apply(event)
        self._is_undone = earlier._is_undone | self._is_undone
        for job_id in earlier._typed.keys() & self._typed.keys():  # its end was loaded before its start
            earlier.blocks.remove(earlier._typed[job_id])
        self._typed = earlier._typed | self._typed
        self.blocks[:0] = earlier.blocks
        self._hide_undone()
        return len(earlier.blocks)

    def apply(self, item: Item) -> None:
        match item:
            case p.Delta():
                self._stream(item)
            case p.TurnStarted():
                self._turn_id, self._turn_began = item.turn_id, item.at
            case p.UserMessage(origin="user" | "automation" | "parent"):
                self.blocks.append(Said(item.turn_id, item.text, len(item.images)))
            case p.UserMessage():
                self.blocks.append(News(item.turn_id, item.text))
            case p.ModelRequested(kind="main"):
                self._turn_id = item.turn_id
            case p.ModelFinished() if item.status != "ok":
                self._request_failed(item)
            case p.AssistantMessage():
                self._replied(item)
            case p.ToolDispatched() if isinstance(call := self._live.get((item.call_id, "output")), Call):
                call.title, call.status = item.title, "running"
                call.changed()
            case p.ToolFinished() if isinstance(call := self._live.pop((item.call_id, "output"), None), Call):
                call.status, call.diff = item.status, item.diff
                call.settle("" if call.name == "ProposePlan" else item.text)
                if call.name == "ProposePlan":  # the answer belongs below the plan
                    self.note(item.text, turn_id=item.turn_id)
            case p.InteractionOpened(interaction=asked) if asked.kind == "plan" and asked.agent is None:
                self.blocks.append(plan := Reply(asked.turn_id or ""))
                plan.settle(asked.detail)
            case p.JobChanged(job=job) if job.origin == "user" and not job.is_seen:
                self._typed_command(job)
            case p.GoalChanged():
                self._goal_changed(item.goal)
            case p.TurnUndone():
                self._is_undone[item.turn_id] = not item.is_redo
                self._hide_undone()
            case p.HostNotice(topic="repetition"):
                self.note("The model is repeating itself, and has been warned.", "warning", item.turn_id)
            case p.HostWarning():
                self.note(item.text, "warning")
            case p.HistoryCompacted() if item.size_before == item.size_after:
                self.note("The history is too short to shrink.", turn_id=item.turn_id)
            case p.HistoryCompacted():
                sizes = f"about {item.size_before:,} tokens to {item.size_after:,}"
                self.note(f"{_COMPACTIONS.get(item.method, 'Trimmed the history')}: {sizes}.", turn_id=item.turn_id)
            case p.TurnEnded():
                self._turn_ended(item)
            case _:
                pass

    def _stream(self, delta: p.Delta) -> None:
        if delta.channel in ("text", "reasoning"):
            self._streamed(delta.stream_id, delta.channel).extend(delta.start_offset, delta.text)
        elif block := self._live.get((delta.stream_id, delta.channel)):
            block.extend(delta.start_offset, delta.text)
        if (thought := self._live.get((delta.stream_id, "reasoning"))) and delta.channel == "text":
            thought.settle(thought.text)

    def _streamed(self, request_id: str, channel: str) -> Streamed:
        if (block := self._live.get((request_id, channel))) is None:
            block = self._live[request_id, channel] = (Reply if channel == "text" else Reasoning)(self._turn_id)
            self.blocks.append(block)
        return block

    def _replied(self, message: p.AssistantMessage) -> None:
        for channel, text in (("reasoning", message.reasoning), ("text", message.text)):
            if text.strip() or (message.request_id, channel) in self._live:
                self._streamed(message.request_id, channel).settle(text)
                del self._live[message.request_id, channel]
        for call in message.calls:
            previous = self.blocks[-1] if self.blocks else None
            block = self._live[call.id, "output"] = Call(message.turn_id, call.name, call.arguments, previous)
            self.blocks.append(block)

    def _typed_command(self, job: p.Job) -> None:
        if (block := self._typed.get(job.id)) is None:
            block = self._typed[job.id] = TypedCommand(job.command, job.is_pty)
            self.blocks.append(block)
        if not job.is_running:
            is_ok = job.status == "exited" and not job.exit_status
            block.status = "ok" if is_ok else "cancelled" if job.status == "stopped" else "error"
            block.settle(job.output if is_ok else f"{job.output.rstrip()}\n[It {job.status_text}.]")

    def _goal_changed(self, goal: p.Goal | None) -> None:
        before, self._goal = self._goal, goal
        if goal is None:
            self.note("The goal was cleared.")
        elif not goal.is_active and (before is None or before.status != goal.status):
            role = {"achieved": "good", "paused": "muted"}.get(goal.status, "warning")
            self.note(f"Goal {goal.status.replace('_', ' ')}. {one_line(goal.reason, 400)}".strip(), role)
        elif goal.is_active and not goal.iterations and (before is None or before.id != goal.id):
            self.note(f"Goal: {one_line(goal.condition, 400)}")

    def _request_failed(self, event: p.ModelFinished) -> None:
        for channel in ("text", "reasoning"):
            if block := self._live.pop((event.request_id, channel), None):
                block.settle(block.text if event.status == "aborted" else "")  # people stop a reply to read it
        if event.status == "interrupted":
            self.note("The host restarted during the model's reply. Asking again.", turn_id=event.turn_id)
        elif event.error and event.fallback:
            self.note(f"{event.error.message} This turn goes on with {event.fallback}.", "warning", event.turn_id)
        elif event.error and event.retry_at is not None:
            wait = max(0, event.retry_at - event.at)
            moment = time.strftime("on %a at %H:%M", time.localtime(event.retry_at))
            when = moment if wait > CLOCK_FROM_SECONDS else f"in {duration(wait)}"
            self.note(f"{event.error.message} Trying again {when}.", "warning", event.turn_id)

    def _turn_ended(self, event: p.TurnEnded) -> None:
        if event.error:
            self.note(event.error.message, "bad", event.turn_id)
        elif event.outcome == "cancelled":
            self.note("Stopped.", turn_id=event.turn_id)
        elif self._turn_began and event.at - self._turn_began >= LONG_TURN_SECONDS:
            self.note(f"Worked for {duration(round(event.at - self._turn_began))}.", turn_id=event.turn_id)

    def _hide_undone(self) -> None:
        for block in self.blocks:
            block.is_hidden = self._is_undone.get(block.turn_id, False)
