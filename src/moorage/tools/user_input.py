"""The tools that wait for the user: one asks questions, and the other asks to leave read-only mode."""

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


class PlanArguments(Struct, frozen=True):
    plan: Annotated[str, Meta(min_length=1, description="The steps, in Markdown")]


class ProposePlan(Tool[PlanArguments, NoIntent]):
    """Accepting the plan raises the session's mode in the same commit as the answer."""

    name = "ProposePlan"
    style = CallStyle("Plan", kind="switch_mode", has_title=False)
    for_children = "never"
    description = (
        "You are in read-only mode. If the job needs changes, study the code and then propose a plan. "
        "If the user accepts it, you can make them."
    )
    only_in_mode = "read-only"

    async def prepare(self, arguments: PlanArguments, call: CallContext) -> Plan[NoIntent]:
        return Plan(title=one_line(arguments.plan, 100), intent=NoIntent(), asks="plan", detail=arguments.plan)

    async def run(self, arguments: PlanArguments, intent: NoIntent, call: CallContext) -> Result:
        return Result(f"The user accepted the plan, and the session is now in {call.guard.mode} mode. Carry it out.")
