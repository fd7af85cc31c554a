"""Projects one session's events into its view.

The projector folds a state of its own, so the view depends on nothing but the events that it was given. The transcript
is built event by event. The status, panels, prompts and queue are functions of that state.
"""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.attachments import split_files
from moorage.core.fold import apply
from moorage.core.saved_state import decode_state, encode_state
from moorage.core.state import SessionState, Turn
from moorage.core.text import head_and_tail
from moorage.core.values import PROMPT_ORIGINS, Message
from moorage.protocol.items import (
    CallItem,
    MessageItem,
    PromptItem,
    ReplyItem,
    SessionStatus,
    TurnStartItem,
    ViewDelta,
    ViewUpdate,
)
from moorage.view import calls, notices
from moorage.view.calls import CallStyle
from moorage.view.feature import Activity, FeatureView
from moorage.view.prompts import prompt_for, prompt_item_id
from moorage.view.transcript import Transcript

MAX_QUEUED_CHARACTERS = 2000
MAX_QUEUED_MESSAGES = 100
MAX_PANEL_ROWS = 500

T = TypeVar("T")

_SENDERS = {"user": "", "parent": "Parent agent", "job": "Background command", "agent": "Child agent"}
_PLAIN_CALL = CallStyle()

log = logging.getLogger(__name__)


class _Shown(Struct):
    """All that a projector has gathered from the events, apart from its state."""

    sources: str  # the views and styles that it used
    transcript: Transcript = field(default_factory=Transcript)
    reply: str | None = None  # the id of the item that the next assistant message fills
    turn_started_at: float = 0.0
    context_tokens: int = 0
    undone: dict[str, None] = {}


class Projector:
    def __init__(self, session_id: str, views: Sequence[FeatureView], styles: Mapping[str, CallStyle]) -> None:
        self.seq = 0
        self._session_id = session_id
        self._views = views
        self._styles = {**calls.OUTSIDE_STYLES, **styles}
        self._minor_origins = {origin for view in views for origin in view.minor_origins}
        with_items = [view for view in views if type(view).items is not FeatureView.items]  # each sees every event
        self._projections: Sequence[Callable[[ev.Event], None]] = (
            self._project_turn,
            self._project_step,
            self._project_notice,
            *(partial(self._project_feature, view) for view in with_items),
        )
        self._state: SessionState
        self._shown = _Shown(sources=repr(([type(view) for view in views], self._styles)))
        self._summary = ViewUpdate(seq=0)

    @property
    def transcript(self) -> Transcript:
        return self._shown.transcript

    def save(self) -> tuple[bytes, bytes]:
        """Return the state and the view as JSON. It raises if `restore` would not give them back, or in a turn."""
        view = msgspec.json.encode(self._shown)
        if msgspec.json.decode(view, type=_Shown) != self._shown:
            raise ValueError("an item changes when it is stored as JSON")
        return encode_state(self._state), view

    def restore(self, state: bytes, view: bytes) -> None:
        """Go on from what `save` returned, unless other views or styles made that. If it raises, nothing changes."""
        shown = msgspec.json.decode(view, type=_Shown)
        if shown.sources == self._shown.sources:
            self._state, self._shown = decode_state(state), shown
            self.seq = self._state.seq

    def apply(self, event: ev.Event) -> None:
        if isinstance(event, ev.SessionCreated):
            self._state = SessionState.begin(self._session_id, event)
        else:
            for project in self._projections:
                try:
                    project(event)
                except Exception:  # a faulty plug-in or an odd import must not make a session unreadable
                    log.exception("event %d of session %s cannot be shown", event.seq, self._session_id)
            apply(self._state, event)
        self.seq = event.seq

    def page(self, before: int | None, limit: int) -> ViewUpdate:
        items, earlier = self.transcript.page(before, limit)
        rest = replace(self.summary(), is_reset=True) if before is None else ViewUpdate(seq=self.seq)
        return replace(rest, items=items, before=earlier)

    def changes(self, after: int, known: ViewUpdate | None = None) -> ViewUpdate:
        """What a client lacks that has the items through `after` and the summary `known`.

        If that is more than a page, the update's `seq` falls short of this projector's, and it has only items.
        """
        update = self.transcript.changes(after, self.seq)
        if update.seq < self.seq:
            return update
        now, known = self.summary(), known or ViewUpdate(seq=0)
        return replace(
            update,
            status=_if_changed(now.status, known.status),
            panels=_if_changed(now.panels, known.panels),
            prompts=_if_changed(now.prompts, known.prompts),
            queue=_if_changed(now.queue, known.queue),
            undone=_if_changed(now.undone, known.undone),
        )

    def summary(self) -> ViewUpdate:
        """All of the view but its transcript."""
        if self._summary.seq != self.seq:
            state = self._state
            panels = self._from_views(lambda view: view.panel(state))
            queued = [message for message in state.queue.values() if message.origin == "user"]
            self._summary = ViewUpdate(
                seq=self.seq,
                status=self._status(),
                panels=tuple(replace(panel, rows=panel.rows[:MAX_PANEL_ROWS]) for panel in panels),
                prompts=tuple(self._prompt(asked.id) for asked in state.open_interactions),
                queue=tuple(map(_queued, queued[-MAX_QUEUED_MESSAGES:])),
                undone=tuple(self._shown.undone),
            )
        return self._summary

    def delta(self, stream_id: str, channel: str, offset: int, text: str) -> ViewDelta | None:
        """Addresses a stream's live text to its item. None if no item shows it."""
        delta = partial(ViewDelta, field=channel, start_offset=offset, text=text)
        turn = self._state.turn
        if channel == "status":
            return delta(item_id="", field="activity", text=text.strip().rpartition("\n")[2].rstrip("."))
        if channel == "output":
            return delta(item_id=calls.call_item_id(stream_id)) if turn and stream_id in turn.calls else None
        is_reply = turn and turn.request and stream_id not in self._state.side_requests
        return delta(item_id=self._shown.reply) if self._shown.reply and is_reply else None

    def _project_turn(self, event: ev.Event) -> None:
        put = partial(self.transcript.put, event=event)
        match event:
            case ev.TurnStarted():
                self._shown.turn_started_at = event.at
                put(TurnStartItem(turn_id=event.turn_id, number=self._state.turns_ended + 1, kind=event.kind))
            case ev.UserMessage():
                put(self._message(event))
            case ev.InteractionOpened():
                put(prompt_for(event.interaction))
            case ev.InteractionClosed(answer=answer):
                status = "cancelled" if answer is None else "allowed" if answer.allow else "denied"
                put(replace(self._prompt(event.interaction_id), status=status))
            case ev.TurnUndone(is_redo=True):
                self._shown.undone.pop(event.turn_id, None)
            case ev.TurnUndone():
                self._shown.undone[event.turn_id] = None
            case ev.TurnEnded():
                self._drop_reply(event)
                put(notices.turn_end(event, round(event.at - self._shown.turn_started_at, 3)))
            case _:
                pass

    def _project_step(self, event: ev.Event) -> None:
        match event:
            case ev.ModelRequested(kind="main"):
                self._open_reply(event, event)
            case ev.ModelFinished() if event.request_id not in self._state.side_requests and self._shown.reply:
                self.transcript.remove(self._shown.reply, event)  # a message in the same commit brings it back
                if event.status == "ok" and event.usage:
                    self._shown.context_tokens = event.usage.prompt + event.usage.output
            case ev.HistoryCompacted() | ev.TurnUndone():
                self._shown.context_tokens = 0
            case ev.ModelRequested() if event.kind == "history_compact":
                self._drop_reply(event)
            case ev.AssistantMessage():
                self._replied(event)
            case ev.ToolDispatched():
                style = self._styles.get(event.name, _PLAIN_CALL)
                self.transcript.put(calls.dispatched(self._call(event.call_id), style, event.title), event)
            case ev.ToolFinished():
                self.transcript.put(calls.finished(self._call(event.call_id), event), event)
            case _:
                pass

    def _project_notice(self, event: ev.Event) -> None:
        if notice := notices.notice_for(event, self._state):
            self.transcript.put(notice, event)

    def _project_feature(self, view: FeatureView, event: ev.Event) -> None:
        for item in view.items(event, self._state):
            self.transcript.put(item, event)

    def _open_reply(self, request: ev.ModelRequested, event: ev.Event) -> None:
        self._drop_reply(event)
        self._shown.reply = self.transcript.put(
            ReplyItem(turn_id=request.turn_id, model=request.model, is_live=True), event
        )

    def _drop_reply(self, event: ev.Event) -> None:
        if self._shown.reply:
            self.transcript.remove(self._shown.reply, event)
        self._shown.reply = None

    def _replied(self, message: ev.AssistantMessage) -> None:
        if message.text.strip() or message.reasoning.strip():
            reply = ReplyItem(
                id=self._shown.reply or "",
                turn_id=message.turn_id,
                model=message.model,
                text=message.text,
                reasoning=message.reasoning,
                has_calls=bool(message.calls),
            )
            self.transcript.put(reply, message)
            self._shown.reply = None
        self._drop_reply(message)
        for call in message.calls:
            style = self._styles.get(call.name, _PLAIN_CALL)
            self.transcript.put(calls.announced(call, style, self._state.cwd, message), message)
        if request := self._state.open_turn.request:  # an outside agent sends many messages for one request
            self._open_reply(request, message)

    def _message(self, event: ev.UserMessage) -> MessageItem:
        text, files = split_files(event.text)
        return MessageItem(
            turn_id=event.turn_id,
            message_id=event.message_id,
            text=text,
            images=event.images,
            files=files,
            sender=_SENDERS.get(event.origin, event.origin.capitalize()),
            is_news=event.origin not in PROMPT_ORIGINS,
            is_steer=event.message_id != event.turn_id,
            is_minor=event.origin in self._minor_origins,
        )

    def _call(self, call_id: str) -> CallItem:
        item = self.transcript[calls.call_item_id(call_id)]
        assert isinstance(item, CallItem)
        return item

    def _prompt(self, interaction_id: str) -> PromptItem:
        item = self.transcript[prompt_item_id(interaction_id)]
        assert isinstance(item, PromptItem)
        return item

    def _status(self) -> SessionStatus:
        state, turn = self._state, self._state.turn
        between_turns = self._from_views(lambda view: view.activity(state))
        activity = self._activity(turn) if turn else next(between_turns, Activity(""))
        return SessionStatus(
            session_id=state.id,
            parent_id=state.parent_id,
            title=state.title,
            status=state.status,
            cwd=state.cwd,
            settings=replace(state.settings, prompt=""),
            is_working=state.is_busy or state.has_more_turns,
            has_more_turns=state.has_more_turns,
            activity=activity.text,
            until=activity.until,
            turn_id=turn.id if turn else None,
            turn_started_at=self._shown.turn_started_at if turn else None,
            context_tokens=self._shown.context_tokens,
            cost=state.cost,
            shortfall=state.shortfall,
            outcome=state.outcome,
            can_retry=state.can_retry and state.work_status == "idle",
        )

    def _activity(self, turn: Turn) -> Activity:
        if turn.ending:
            return Activity("Stopping")
        if running := [key for key, call in turn.calls.items() if call.dispatch]:
            call = self._call(running[-1])
            return Activity("Running a command" if call.command else f"Running {call.tool}")
        if turn.request:
            return Activity("Thinking" if turn.request.kind == "main" else "Summarising the history")
        return Activity("Waiting to try again", turn.retry_at) if turn.retry_at else Activity("Working")

    def _from_views(self, ask: Callable[[FeatureView], T | None]) -> Iterator[T]:
        for view in self._views:
            try:
                if (found := ask(view)) is not None:
                    yield found
            except Exception:
                log.exception("%s failed at event %d", type(view).__name__, self.seq)


def _queued(message: Message) -> MessageItem:
    text, files = split_files(message.text)
    return MessageItem(
        id=f"queued:{message.id}",
        message_id=message.id,
        text=head_and_tail(text, MAX_QUEUED_CHARACTERS),
        files=tuple(replace(file, text=head_and_tail(file.text, MAX_QUEUED_CHARACTERS)) for file in files),
        images=message.images,
        is_steer=message.steer,
    )


def _if_changed(now: T, known: T) -> T | None:
    return None if now == known else now
