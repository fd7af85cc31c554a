"""Puts a server's request for input to the user, as a question, and turns the answers into the server's form."""

import contextlib
import math
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct

from moorage.core import events as ev
from moorage.core.state import SessionState
from moorage.core.text import clean, one_line
from moorage.core.values import Answer, Interaction, Question
from moorage.features.mcp.state import ServerQuestions
from moorage.runtime.session import Session
from moorage.runtime.warnings import warn
from moorage.store.packing import digest

MAX_FIELDS = 30
MAX_TRIES = 3
MAX_MESSAGE_CHARACTERS = 2000

_SWITCHES = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_SKIP = "(skip)"

Json = dict[str, Any]


class Elicited(Struct, frozen=True):
    action: Literal["accept", "decline", "cancel"]
    content: Json | None = None


@dataclass
class Elicitor:
    """Asks for one call. A question's id follows from the call and its text, so it is asked once across crashes."""

    session: Session
    server: str
    tool: str
    call_id: str
    _used: set[str] = field(default_factory=set)

    async def form(self, message: str, schema: Json) -> Elicited:
        listed, required = schema.get("properties"), schema.get("required")
        fields = (
            {name: spec for name, spec in listed.items() if isinstance(spec, dict)} if isinstance(listed, dict) else {}
        )
        if len(fields) > MAX_FIELDS:
            return await self._cancel(f"its form has more than {MAX_FIELDS} fields")
        if not fields:
            return await self.confirm(message, content={})
        needed = set(map(str, required)) if isinstance(required, list) else set()
        questions = tuple(_question(name, spec, is_required=name in needed) for name, spec in fields.items())
        mistake = ""
        for _ in range(MAX_TRIES):
            answer = await self._ask(f"{message} {mistake}".strip(), questions)
            if answer is None or not answer.allow:
                return Elicited("cancel" if answer is None else "decline")
            try:
                return Elicited("accept", _content(fields, needed, answer.answers))
            except ValueError as error:
                mistake = f"({error})"
        return await self._cancel(f"the answers did not fit its form {mistake}")

    async def confirm(self, message: str, content: Json | None = None) -> Elicited:
        answer = await self._ask(message, (Question(question="Go on?", options=("Yes", "No")),))
        if answer is None:
            return Elicited("cancel")
        is_yes = answer.allow and _SWITCHES.get(answer.answers[0].strip().lower())
        return Elicited("accept", content) if is_yes else Elicited("decline")

    async def _cancel(self, why: str) -> Elicited:
        text = f"A question of the MCP server {self.server} was cancelled, because {why}."
        await warn(self.session, {f"mcp question {self.call_id}": text})
        return Elicited("cancel")

    async def _ask(self, message: str, questions: tuple[Question, ...]) -> Answer | None:
        session, turn = self.session, self.session.state.turn
        if turn is None or turn.limits.unattended:
            await self._cancel("nobody is there to answer")
            return None
        lead = clean(f"The MCP server {self.server} asks: {message[:MAX_MESSAGE_CHARACTERS]}")
        first = Question(question=f"{lead}\n{questions[0].question}", options=questions[0].options)
        asked = Interaction(
            id=self._next_id(lead),
            session_id=session.state.id,
            kind="question",
            title=one_line(lead, 160),
            turn_id=turn.id,
            tool=self.tool,
            questions=(first, *questions[1:]),
        )

        def open_once(state: SessionState) -> list[ev.Event]:
            is_known = asked.id in state.slice(ServerQuestions).answers
            return [] if is_known or turn.ending else [ev.InteractionOpened(interaction=asked)]

        try:
            await session.commit(open_once)
            await session.wait_while(lambda: asked.id in session.state.interactions)
        finally:
            if not session.services.activity.is_draining:  # otherwise it stays open for the next host
                closed = ev.InteractionClosed(interaction_id=asked.id, answer=None)
                await session.commit(lambda state: [closed] if asked.id in state.interactions else [])
        return session.state.slice(ServerQuestions).answers.get(asked.id)

    def _next_id(self, text: str) -> str:
        key = digest(f"{self.session.state.id} {self.call_id} {text}".encode())[:12]
        while key in self._used:  # the server asks the same again
            key = digest(key.encode())[:12]
        self._used.add(key)
        return key


def _choices(spec: Json) -> dict[str, object]:
    """Return the values of a choice by their labels."""
    spec = spec["items"] if isinstance(spec.get("items"), dict) else spec
    titled = spec.get("oneOf") or spec.get("anyOf")
    if isinstance(titled, list):
        return {str(o.get("title", o.get("const"))): o.get("const") for o in titled if isinstance(o, dict)}
    values = spec["enum"] if isinstance(spec.get("enum"), list) else []
    labels = names if isinstance(names := spec.get("enumNames"), list) and len(names) == len(values) else values
    return dict(zip(map(str, labels), values, strict=True))


def _question(name: str, spec: Json, *, is_required: bool) -> Question:
    label = ": ".join(str(part) for part in (spec.get("title") or name, spec.get("description")) if part)
    hints = ["several, with commas between them"] if spec.get("type") == "array" else []
    hints += [f"by default {spec['default']}"] if "default" in spec else []
    options = ["Yes", "No"] if spec.get("type") == "boolean" else list(_choices(spec))
    options += [_SKIP] if "default" in spec or not is_required else []
    text = one_line(f"{label} ({'; '.join(hints)})" if hints else label, MAX_MESSAGE_CHARACTERS)
    return Question(question=clean(text), options=tuple(map(clean, options)))


def _content(fields: dict[str, Json], required: set[str], answers: tuple[str, ...]) -> Json:
    """Raises `ValueError` with what is wrong with an answer."""
    content = {}
    for (name, spec), text in zip(fields.items(), map(str.strip, answers), strict=True):
        if text not in ("", _SKIP):
            content[name] = _value(name, spec, text)
        elif spec.get("default") is not None:
            content[name] = spec["default"]
        elif name in required:
            raise ValueError(f"{name} needs an answer")
    return content


def _value(name: str, spec: Json, text: str) -> object:
    kind, by_label = spec.get("type"), {label.lower(): value for label, value in _choices(spec).items()}
    by_value = {str(value).lower(): value for value in by_label.values()}
    if choices := _SWITCHES if kind == "boolean" else by_value | by_label:
        words = [word.strip().lower() for word in text.split(",")] if kind == "array" else [text.lower()]
        if any(word not in choices for word in words):
            raise ValueError(f"{name} must be one of its options")
        return [choices[word] for word in words] if kind == "array" else choices[words[0]]
    if kind not in ("integer", "number"):
        return text
    with contextlib.suppress(ValueError, TypeError):
        number = int(text) if kind == "integer" else float(text)
        if math.isfinite(number) and spec.get("minimum", number) <= number <= spec.get("maximum", number):
            return number
    bounds = "".join(f", {word} {spec[key]}" for key, word in (("minimum", "from"), ("maximum", "to")) if key in spec)
    raise ValueError(f"{name} must be a {'whole ' if kind == 'integer' else ''}number{bounds}")
