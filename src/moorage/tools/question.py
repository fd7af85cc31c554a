"""The AskUserQuestion tool."""

from typing import Annotated

from msgspec import Meta, Struct

from moorage.core.text import one_line
from moorage.core.values import Question
from moorage.tools.base import TITLE_WIDTH, CallContext, NoIntent, Plan, Result, Tool
from moorage.view.calls import CallStyle

MAX_QUESTIONS = 10
MAX_OPTIONS = 20


class Option(Struct, frozen=True):
    """Models that were trained on another agent's tool send options as objects instead of strings."""

    label: str


class QuestionArgument(Struct, frozen=True):
    question: Annotated[str, Meta(min_length=1)]
    options: Annotated[tuple[str | Option, ...], Meta(max_length=MAX_OPTIONS)] = ()

    def as_question(self) -> Question:
        labels = tuple(option if isinstance(option, str) else option.label for option in self.options)
        return Question(question=self.question, options=labels)


class QuestionArguments(Struct, frozen=True):
    questions: Annotated[tuple[QuestionArgument, ...], Meta(min_length=1, max_length=MAX_QUESTIONS)]


class AskUserQuestion(Tool[QuestionArguments, NoIntent]):
    name = "AskUserQuestion"
    style = CallStyle("Question", has_title=False)
    for_children = "on_request"
    description = "Ask the user, and wait for the answers."

    async def prepare(self, arguments: QuestionArguments, call: CallContext) -> Plan[NoIntent]:
        questions = tuple(asked.as_question() for asked in arguments.questions)
        title = one_line(questions[0].question, TITLE_WIDTH)
        return Plan(title=title, intent=NoIntent(), asks="question", questions=questions)

    async def run(self, arguments: QuestionArguments, intent: NoIntent, call: CallContext) -> Result:
        assert call.answer is not None, "a call with questions is dispatched only once they are answered"
        pairs = zip(arguments.questions, call.answer.answers, strict=True)
        return Result("\n\n".join(f"{asked.question}\nThe user answered: {answer}" for asked, answer in pairs))
