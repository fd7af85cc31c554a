"""Builds the log of an idle session from another agent's conversation."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.calls import translate
from moorage.core.fold import apply
from moorage.core.history import compact
from moorage.core.ids import new_call_id, new_id
from moorage.core.sizes import entry_tokens
from moorage.core.state import SessionState
from moorage.core.text import count, mask, one_line, parse_json
from moorage.core.values import CallStatus, Failure, Image, Limits, ToolCall, ToolSpec
from moorage.features.imports import conversation as saved
from moorage.store.packing import digest
from moorage.workspace.errors import ToolError, first_few
from moorage.workspace.images import prepare_image

TITLE_WIDTH = 200
ERROR_WIDTH = 1000

_TOPIC = "import"
_SUBJECTS = ("command", "pattern", "path", "url", "name", "prompt")
_NO_RESULT = "The outcome is unknown: no result of this call was kept."
_HANDOVER = (
    "The conversation so far took place in {}, and was imported. Use only the tools that you are offered now. "
    "Its background commands are gone, and files may have changed, so read a file again before you change it."
)


class LogBuilder:
    """`agent` is the other agent's display name."""

    state: SessionState

    def __init__(
        self, session_id: str, agent: str, specs: Mapping[str, ToolSpec], secrets: Sequence[str], now: float
    ) -> None:
        self.events: list[ev.Event] = []
        self.blobs: dict[str, bytes] = {}
        self._agent, self._specs, self._secrets, self._now = agent, specs, secrets, now
        self._session_id = session_id
        self._at = 0.0
        self._turn_id: str | None = None
        self._ending: saved.EarlyEnd | None = None
        self._has_answer = False
        self._lost_images = 0

    def record(self, created: ev.SessionCreated, conversation: saved.Conversation) -> None:
        items = conversation.items
        self._at = min(self._now, next((item.at for item in items if item.at > 0), self._now))
        self._add(replace(created, title=one_line(self._masked(conversation.title), TITLE_WIDTH)))
        ends = [0]  # `ends[N]` is the last event of the first N items
        for item in items:
            if isinstance(item, saved.UserPrompt) and (self._has_answer or self._ending):
                self._end_turn()
            self._at = min(self._now, max(self._at, item.at))
            match item:
                case saved.UserPrompt():
                    self._prompt(item)
                case saved.ModelMessage():
                    self._reply(item)
                case saved.ProgramNotice():
                    self._add(ev.HostNotice(turn_id=self._turn(), topic=_TOPIC, text=self._masked(item.text)))
                case saved.Summary():
                    self._summary(item, ends[item.covers])
                case saved.EarlyEnd():
                    self._ending = item if self._turn_id else None
            ends.append(len(self.events))
        self._add(ev.HostNotice(turn_id=self._turn(), topic=_TOPIC, text=_HANDOVER.format(self._agent)))
        self._end_turn()
        left_out = conversation.left_out + Counter({"unreadable image": self._lost_images})
        if kinds := [count(number, one_line(kind, 60)) for kind, number in left_out.items()]:
            self._add(ev.HostWarning(topic=_TOPIC, text=f"The import left out {first_few(kinds)}."))

    def _prompt(self, prompt: saved.UserPrompt) -> None:
        """Add a prompt. One that arrived while the model was working becomes a steer."""
        message_id = new_id() if self._turn_id else self._turn()
        text, images = self._stored(prompt.content)
        self._add(ev.UserMessage(turn_id=self._turn(), message_id=message_id, text=text, images=images))

    def _reply(self, reply: saved.ModelMessage) -> None:
        is_first = len(self.events) == 1
        turn_id = self._turn()
        if is_first:  # providers refuse a history that opens with a reply
            self._add(ev.HostNotice(turn_id=turn_id, topic=_TOPIC, text="The start of this conversation is missing."))
        calls = [self._call(call) for call in reply.calls]
        message = ev.AssistantMessage(
            turn_id=turn_id,
            request_id=new_id(12),
            model=f"{self._agent}/{reply.model}",
            text=self._masked(reply.text),
            reasoning=self._masked(reply.reasoning),
            calls=tuple(calls),
        )
        self._add(message)
        for ours, theirs in zip(calls, reply.calls, strict=True):
            self._add(
                ev.ToolDispatched(turn_id=turn_id, call_id=ours.id, name=ours.name, title=_title(ours), intent={})
            )
            text, images = self._stored(theirs.result or saved.Content(_NO_RESULT))
            status: CallStatus = "unknown" if theirs.result is None else "error" if theirs.is_error else "ok"
            self._add(
                ev.ToolFinished(
                    turn_id=turn_id, call_id=ours.id, name=ours.name, status=status, text=text, images=images
                )
            )
        self._has_answer, self._ending = not calls, None

    def _call(self, call: saved.ModelCall) -> ToolCall:
        name, arguments = translate(call.name, self._masked(call.arguments), self._specs)
        return ToolCall(id=new_call_id(), name=name, arguments=arguments)

    def _summary(self, summary: saved.Summary, through_seq: int) -> None:
        text = self._masked(summary.text)
        event = ev.HistoryCompacted(
            turn_id=self._turn(), method="summary", through_seq=through_seq, text=text, notes=text
        )
        before = self.state.history
        after = compact(before, event)
        self._add(replace(event, size_before=sum(map(entry_tokens, before)), size_after=sum(map(entry_tokens, after))))

    def _turn(self) -> str:
        if self._turn_id is None:
            self._turn_id = new_id()
            self._add(ev.TurnStarted(turn_id=self._turn_id, limits=Limits()))
        return self._turn_id

    def _end_turn(self) -> None:
        ended = ev.TurnEnded(turn_id=self._turn(), outcome="completed")
        if self._ending and self._ending.error:
            error = Failure(code="imported", message=one_line(self._masked(self._ending.error), ERROR_WIDTH))
            ended = replace(ended, outcome="failed", error=error)
        elif not self._has_answer:
            ended = replace(ended, outcome="cancelled")
        self._add(ended)
        self._turn_id, self._ending, self._has_answer = None, None, False

    def _stored(self, content: saved.Content) -> tuple[str, tuple[Image, ...]]:
        text, images = self._masked(content.text), []
        for data in content.images:
            try:
                picture = prepare_image(data)
            except ToolError:
                self._lost_images += 1
                text += "\n[An image could not be imported.]"
            else:
                images.append(Image(media_type=picture.media_type, blob=digest(picture.data)))
                self.blobs[images[-1].blob] = picture.data
        return text, tuple(images)

    def _masked(self, text: str) -> str:
        return mask(text, self._secrets)

    def _add(self, event: ev.Event) -> None:
        event = replace(event, seq=len(self.events) + 1, at=round(self._at, 3))
        self.events.append(event)
        if isinstance(event, ev.SessionCreated):
            self.state = SessionState.begin(self._session_id, event)
        else:
            apply(self.state, event)


def _title(call: ToolCall) -> str:
    try:
        arguments = parse_json(call.arguments)
    except ValueError:
        arguments = None
    subjects = [arguments.get(key) for key in _SUBJECTS] if isinstance(arguments, dict) else []
    return one_line(next((text for text in subjects if isinstance(text, str)), call.arguments), TITLE_WIDTH)
