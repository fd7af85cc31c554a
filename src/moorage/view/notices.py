"""The wording of what happens to a turn: retries, compaction, undo, warnings and its end."""

from moorage.core import events as ev
from moorage.core.attachments import summary_of
from moorage.core.state import SessionState
from moorage.core.text import duration
from moorage.core.values import Message
from moorage.protocol.items import NoticeItem, Tone, TurnEndItem

LONG_TURN_SECONDS = 30
LONG_WAIT_SECONDS = 20  # a shorter retry is minor
CLOCK_FROM_SECONDS = 120  # a longer one is also shown as a time of day
QUOTE_WIDTH = 200

_COMPACTIONS = {"hide": "hid old tool output", "summary": "summarised it"}


def notice_for(event: ev.Event, before: SessionState) -> NoticeItem | None:
    match event:
        case ev.ModelFinished() if event.turn_id:
            return _request_failed(event)
        case ev.HostWarning():
            return NoticeItem(text=event.text, tone="warning", topic="warning")
        case ev.HostNotice(topic="repetition"):
            return _warning("The model is repeating itself, and has been warned.", "repetition", event.turn_id)
        case ev.AnswerChecked(faults=(fault, *_)):
            return _warning(f"The answer does not fit the schema: {fault}", "schema", event.turn_id)
        case ev.HistoryCompacted():
            return _compacted(event)
        case ev.TurnUndone():
            number = (before.redoable if event.is_redo else before.undoable)[-1].number
            text = f"Turn {number} was {'put back' if event.is_redo else 'undone'}."
            return NoticeItem(text=text, topic="redo" if event.is_redo else "undo")
        case ev.FilesRewound():
            return NoticeItem(text=f"The files were put back to before turn {event.number}.", topic="undo")
        case ev.MessageQueued(message=message):
            return _inbox("Steer" if message.steer else "Queued", message)
        case ev.MessageWithdrawn():
            return _inbox("Withdrawn", before.queue[event.message_id], withdrawal_item_id(event.message_id))
        case ev.WorkStopped() if before.turn is None:
            return NoticeItem(text="Stopped.", topic="stop", is_minor=True)
        case _:
            return None


def withdrawal_item_id(message_id: str) -> str:
    return f"withdrawn:{message_id}"


def turn_end(event: ev.TurnEnded, seconds: float) -> TurnEndItem:
    tone: Tone = "info"
    if event.error:
        text, tone = f"The turn failed: {event.error.message}", "bad"
    elif event.outcome == "cancelled":
        text = "Stopped."
    else:
        text = f"Worked for {duration(round(seconds))}." if seconds >= LONG_TURN_SECONDS else ""
    return TurnEndItem(
        turn_id=event.turn_id, outcome=event.outcome, error=event.error, seconds=seconds, text=text, tone=tone
    )


def _warning(text: str, topic: str, turn_id: str) -> NoticeItem:
    return NoticeItem(text=text, tone="warning", topic=topic, turn_id=turn_id)


def _inbox(verb: str, message: Message, item_id: str = "") -> NoticeItem | None:
    if message.origin in ("job", "agent", "link"):  # news is shown when the model gets it
        return None
    return NoticeItem(id=item_id, text=f"{verb}: {summary_of(message.text, QUOTE_WIDTH)}", topic="inbox", is_minor=True)


def _compacted(event: ev.HistoryCompacted) -> NoticeItem:
    text = "The history is too short to shrink."
    if event.size_before != event.size_after:
        how = _COMPACTIONS.get(event.method, "trimmed it")
        text = f"Compacted the history, about {event.size_before:,} tokens to {event.size_after:,}: {how}."
    return NoticeItem(text=text, topic="compaction", turn_id=event.turn_id, is_minor=event.method == "hide")


def _request_failed(event: ev.ModelFinished) -> NoticeItem | None:
    if event.status == "interrupted":
        text = "The host restarted during the model's reply. Asking again."
        return NoticeItem(text=text, topic="retry", turn_id=event.turn_id, is_minor=True)
    if event.error and event.fallback:
        return _warning(f"{event.error.message} This turn goes on with {event.fallback}.", "retry", event.turn_id)
    if event.error is None or event.retry_at is None:
        return None
    text, wait = event.error.message, event.retry_at - event.at
    is_long = wait > CLOCK_FROM_SECONDS
    # A failure reads "what (detail): advice". During a short wait the advice would come too early.
    cause, has_advice, _ = text.rpartition("): ")
    if has_advice and not is_long:
        text = f"{cause})."
    return NoticeItem(
        text=f"{text} Trying again in {duration(wait)}." if wait >= 0.1 else text,
        tone="warning",
        topic="retry",
        turn_id=event.turn_id,
        until=event.retry_at if is_long else None,
        is_minor=wait < LONG_WAIT_SECONDS,
    )
