"""How a side question is shown, and the command `/btw`."""

from collections.abc import Iterable

from moorage import protocol as p
from moorage.core.errors import MoorageError
from moorage.core.events import Event
from moorage.core.state import SessionState
from moorage.core.text import one_line
from moorage.features.side_questions.api import SideQuestionAnswered, SideQuestionAsk, SideQuestionAsked
from moorage.features.side_questions.state import OpenQuestions
from moorage.protocol.items import Item
from moorage.view.feature import FeatureView
from moorage.view.slash import SlashCommand, SlashContext

QUESTION_WIDTH = 300
TOPIC = "side_questions"


async def _command(context: SlashContext) -> p.SlashResult:
    """An interface with no screens of its own shows a command's output only until the command returns."""
    if not context.text:
        raise MoorageError("usage", "Put a question after /btw, as in /btw why did you pick that library?")
    wait = not context.request.screens
    await context.call(SideQuestionAsk(session_id=context.session_id, question=context.text, wait=wait))
    return p.SlashResult()


class SideQuestionView(FeatureView):
    commands = (SlashCommand("btw", "QUESTION", "Ask on the side, and leave the turn alone", _command),)

    def items(self, event: Event, before: SessionState) -> Iterable[Item]:
        if isinstance(event, SideQuestionAsked):
            text = f"{_heading(event.question)} …"
            yield p.NoticeItem(id=f"aside:{event.question_id}", text=text, topic=TOPIC, tone="active", is_minor=True)
        elif isinstance(event, SideQuestionAnswered):
            yield p.NoticeItem(
                id=f"aside:{event.question_id}",
                text=_heading(before.slice(OpenQuestions).by_id[event.question_id]),
                topic=TOPIC,
                tone="warning" if event.problem else "info",
                detail=event.problem or event.answer,
                format="text" if event.problem else "markdown",
            )


def _heading(question: str) -> str:
    return f"On the side: {one_line(question, QUESTION_WIDTH)}"
