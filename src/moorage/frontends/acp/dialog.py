"""Puts a prompt to the editor's user, in the best form that the editor has."""

from moorage import protocol as p
from moorage.acp import methods as m
from moorage.acp import updates as u
from moorage.acp.rpc import RpcConnection
from moorage.core.text import one_line
from moorage.frontends.acp.calls import prose

LABEL_WIDTH = 80

_REFUSED = p.Answer(allow=False)
_LATER = "(They will type this answer in their next message. End your turn with the question.)"

_Options = dict[m.PermissionOption, p.Answer]


class DismissedError(Exception):
    """The editor closed the request, as it does when its user stops the turn."""


class EditorDialog:
    """`call` is the tool call that the editor shows the request beside."""

    def __init__(self, peer: RpcConnection, session_id: str, call: u.CallFields, *, has_forms: bool) -> None:
        self._peer = peer
        self._session_id = session_id
        self._call = call
        self._has_forms = has_forms

    async def ask(self, prompt: p.PromptItem) -> p.Answer:
        asked = prompt.interaction
        if not asked.questions:
            return await self._choose(self._call, _choice_options(prompt))
        if self._has_forms:
            return await self._fill_in(asked.questions)
        answers: list[str] = []
        for question in asked.questions:
            call = u.CallFields(
                tool_call_id=self._call.tool_call_id,
                title=one_line(question.question, 2 * LABEL_WIDTH),
                content=(prose(question.question),),
            )
            if not (chosen := await self._choose(call, _question_options(question))).allow:
                return chosen
            answers += chosen.answers
        return p.Answer(allow=True, answers=tuple(answers))

    async def _choose(self, call: u.CallFields, options: _Options) -> p.Answer:
        request = m.RequestPermission(session_id=self._session_id, tool_call=call, options=tuple(options))
        outcome = (await self._peer.request("session/request_permission", request, m.PermissionResult)).outcome
        if outcome.outcome == "cancelled":
            raise DismissedError
        chosen = outcome.option_id if outcome.outcome == "selected" else None
        return next((answer for option, answer in options.items() if option.option_id == chosen), _REFUSED)

    async def _fill_in(self, questions: tuple[p.Question, ...]) -> p.Answer:
        """A question with options has two fields, since the user may write an answer of their own."""
        fields = {}
        required = []
        for number, question in enumerate(questions, 1):
            options = tuple(dict.fromkeys(question.options)) or None
            fields[f"answer{number}"] = m.FormField(type="string", title=question.question, enum=options)
            if options:
                fields[f"other{number}"] = m.FormField(type="string", title="Or your own answer")
            else:
                required.append(f"answer{number}")
        request = m.CreateElicitation(
            session_id=self._session_id,
            tool_call_id=self._call.tool_call_id,
            mode="form",
            message=questions[0].question if len(questions) == 1 else f"Moorage has {len(questions)} questions.",
            requested_schema=m.Form(type="object", properties=fields, required=tuple(required)),
        )
        reply = await self._peer.request("elicitation/create", request, m.ElicitationResult)
        given = {key: text for key, value in (reply.content or {}).items() if (text := str(value or "").strip())}
        answers = [given.get(f"other{n}") or given.get(f"answer{n}") for n in range(1, len(questions) + 1)]
        if reply.action != "accept" or not any(answers):
            return _REFUSED
        return p.Answer(allow=True, answers=tuple(answer or "(nothing)" for answer in answers))


def _option(key: str, name: str, kind: str | None = None) -> m.PermissionOption:
    return m.PermissionOption(option_id=key, name=name, kind=kind or key)


def _choice_options(prompt: p.PromptItem) -> _Options:
    """ACP has no kind of option for an answer that lasts one session, so that choice is left out."""
    options = {}
    for choice in prompt.choices:
        answer = choice.answer
        kind = "reject_once" if not answer.allow else "allow_always" if answer.scope == "project" else "allow_once"
        if answer.scope != "session":
            key = answer.mode if prompt.interaction.kind == "plan" and answer.allow else kind
            options[_option(key, choice.label, kind)] = answer
    return options


def _question_options(question: p.Question) -> _Options:
    """A permission request has only buttons, so an answer in the user's own words is left to their next message."""
    options = {
        _option(f"option{number}", text, "allow_once"): p.Answer(allow=True, answers=(text,))
        for number, text in enumerate(question.options, 1)
    }
    later = _option("later", "Answer in my next message", "allow_once")
    return {**options, later: p.Answer(allow=True, answers=(_LATER,)), _option("reject_once", "Skip"): _REFUSED}
