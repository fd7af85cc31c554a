"""Answers each side question with one request of its own.

That request starts with the turn's own prompt, tools and history, so the provider's cache serves it.
"""

from collections.abc import Sequence
from functools import partial

from msgspec.structs import replace

from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.history import Step
from moorage.core.state import SessionState
from moorage.core.text import mask
from moorage.features.side_questions import api as op
from moorage.features.side_questions.state import OpenQuestions
from moorage.features.side_questions.view import SideQuestionView
from moorage.runtime.attempt import ModelAttempt, SideRequest, resolve_model
from moorage.runtime.feature import Feature
from moorage.runtime.handlers import IdempotencyKey, handles
from moorage.runtime.requests import RequestBuilder
from moorage.runtime.session import Session

REQUEST_KIND = "side_question"
MAX_OPEN_QUESTIONS = 5

_PREFACE = (
    "The user has a question on the side. Answer it briefly from what you know already. No tool will run for this "
    "answer, and your work goes on without it."
)


class SideQuestions(Feature):
    events = (op.SideQuestionAsked, op.SideQuestionAnswered)
    slice = OpenQuestions

    def view(self) -> SideQuestionView:
        return SideQuestionView()

    def after_commit(self, session: Session, events: Sequence[ev.Event]) -> None:
        if session.state.slice(OpenQuestions).has_work:
            self.run_in_background(session, partial(_answer_next, session))

    @handles(op.SideQuestionAsk)
    async def _ask(self, request: op.SideQuestionAsk, idempotency: IdempotencyKey) -> op.SideQuestionAccepted:
        session = await self.sessions.open(request.session_id)
        key, question = request.command_id, mask(request.question.strip(), await session.secrets())

        def decide(state: SessionState) -> tuple[list[ev.Event], op.SideQuestionAccepted]:
            if state.settings.engine or state.settings.placement:
                message = "An outside agent or another machine has this conversation, so it takes no side question."
                raise MoorageError("unsupported", message)
            if state.prefix_context is None:
                raise MoorageError("invalid_request", "There is no conversation to ask about yet. Send a message.")
            if len(state.slice(OpenQuestions).by_id) >= MAX_OPEN_QUESTIONS:
                raise MoorageError("queue_full", f"{MAX_OPEN_QUESTIONS} side questions are waiting already.")
            asked = op.SideQuestionAsked(question_id=key, question=question)
            return [asked], op.SideQuestionAccepted(question_id=key, after=state.seq)

        accepted = await session.command(idempotency, decide)
        await session.wait_while(lambda: request.wait and key in session.state.slice(OpenQuestions).by_id)
        return accepted


async def _answer_next(session: Session) -> None:
    if not (waiting := session.state.slice(OpenQuestions).by_id):
        return
    key = next(iter(waiting))
    try:
        events = await _answer(session, key, waiting[key])
    except MoorageError as error:
        events = [op.SideQuestionAnswered(question_id=key, problem=error.message)]
    await session.commit(lambda _: events)


async def _answer(session: Session, key: str, question: str) -> list[ev.Event]:
    for feature in session.services.features:
        if refusal := await feature.before_side_prompt(session, key, question):
            return [op.SideQuestionAnswered(question_id=key, problem=refusal)]
    state = session.state
    target = await resolve_model(session, state.model_in_use)
    if state.prefix_context is None:
        raise MoorageError("invalid_request", "The conversation was undone meanwhile.")
    attempt = ModelAttempt(session, target, REQUEST_KIND, SideRequest("", is_streamed=True))
    await attempt.send(*await RequestBuilder(session.load_blob).build(_with_question(state, question), target.endpoint))
    if (ended := attempt.ended()).error:
        return [ended, op.SideQuestionAnswered(question_id=key, problem=ended.error.message)]
    answer = attempt.text.strip()
    problem = "" if answer else "The model could not answer without a tool. Ask it in a message."
    return [ended, op.SideQuestionAnswered(question_id=key, answer=answer, problem=problem)]


def _with_question(state: SessionState, question: str) -> SessionState:
    """A step whose calls are still running is left out, since a request must have the result of every call."""
    done = [
        entry
        for entry in state.history
        if not isinstance(entry, Step) or len(entry.results) >= len(entry.message.calls)
    ]
    asked = ev.UserMessage(seq=state.seq + 1, turn_id="", message_id="", text=f"{_PREFACE}\n\n{question}")
    return replace(state, history=[*done, asked], turn=None)
