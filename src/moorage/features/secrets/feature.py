"""The `secret_request` tool, and the storage of the values that the user gives.

A value is stored with the root's secrets before its interaction is closed, and never enters the log. Its session and
that session's child agents can use it, and it is deleted with the session.
"""

import asyncio
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from moorage.core import events as ev
from moorage.core.ids import new_id
from moorage.core.state import SessionState
from moorage.core.text import one_line
from moorage.core.values import Answer, InteractionKind
from moorage.features.secrets.api import MIN_SECRET_CHARACTERS, SecretProvide
from moorage.plugin import CallStyle, Feature, IdempotencyKey, MoorageError, ToolError, handles
from moorage.protocol.base import Done
from moorage.runtime.session import Session
from moorage.store.document import read_json, write_json
from moorage.tools.base import AnyTool, CallContext, NoIntent, Plan, Result, Tool

KIND: InteractionKind = "secret"
PREFIX = "MOORAGE_SECRET_"
MAX_SECRETS = 50
MAX_NAME_CHARACTERS = 40


class StoredSecret(Struct, frozen=True):
    name: str
    value: str
    interaction_id: str
    call_id: str | None


class RequestArguments(Struct, frozen=True):
    label: Annotated[str, Meta(min_length=1, max_length=200, description='What it is, such as "npm token"')]
    reason: Annotated[str, Meta(max_length=2000, description="What you will use it for")] = ""


class SecretRequest(Tool[RequestArguments, NoIntent]):
    name = "secret_request"
    for_links = False
    style = CallStyle("Secret", is_quiet=True)
    description = (
        "Ask the user for a password, token or key. You never see it: you get a variable's name for use in commands."
    )
    group = "machines"

    def __init__(self, secrets: "Secrets") -> None:
        self._secrets = secrets

    async def prepare(self, arguments: RequestArguments, call: CallContext) -> Plan[NoIntent]:
        if call.answer is None and len(call.variables) >= MAX_SECRETS:
            raise ToolError(f"this session has {MAX_SECRETS} secrets already")
        return Plan(title=one_line(arguments.label, 200), intent=NoIntent(), asks=KIND, detail=arguments.reason)

    async def run(self, arguments: RequestArguments, intent: NoIntent, call: CallContext) -> Result:
        (await self._secrets.sessions.open(call.session_id)).reread_secrets()
        for given in await self._secrets.stored_for(call.session_id):
            if given.call_id == call.id:
                return Result(
                    f"The user gave it. A Bash command that names ${given.name} gets it in its environment, as in "
                    f'`TOKEN="${given.name}" program`. It is masked in output. Do not print it or write it to a file.'
                )
        raise ToolError("the value is no longer stored. Ask for it again")


class Secrets(Feature):
    def tools(self) -> Sequence[AnyTool]:
        return [SecretRequest(self)]

    async def variables(self, session: Session) -> Mapping[str, str]:
        session_ids, parent_id = [session.state.id], session.state.parent_id
        while parent_id and await self.services.index.has(parent_id):
            session_ids.insert(0, parent_id)
            parent_id = (await self.services.index.find(parent_id)).parent_id
        return {given.name: given.value for session_id in session_ids for given in await self.stored_for(session_id)}

    async def before_commit(self, session: Session, after: SessionState, event: ev.Event) -> Sequence[ev.Event]:
        """Refuse an ordinary answer to a secret request, which would put the secret in the log."""
        if isinstance(event, ev.InteractionClosed) and event.answer:
            asked = session.state.interactions.get(event.interaction_id)
            if asked and asked.kind == KIND:
                is_given = any(given.interaction_id == asked.id for given in await self.stored_for(session.state.id))
                if event.answer.message or event.answer.answers or (event.answer.allow and not is_given):
                    how = f"Give it with `moorage answer {asked.id} -`, or decline with no message."
                    raise MoorageError("invalid_request", f"{asked.id} asks for a secret. {how}")
        return ()

    async def forget(self, session_id: str) -> None:
        await asyncio.to_thread(self._file(session_id).unlink, missing_ok=True)

    async def stored_for(self, session_id: str) -> list[StoredSecret]:
        return await asyncio.to_thread(read_json, self._file(session_id), list[StoredSecret], "Remove it.") or []

    @handles(SecretProvide)
    async def _provide(self, request: SecretProvide) -> Done:
        key, value = request.interaction_id, request.value.lstrip("\ufeff").replace("\r\n", "\n").strip()
        if len(value) < MIN_SECRET_CHARACTERS or "\0" in value:
            raise MoorageError("invalid_request", f"A secret needs {MIN_SECRET_CHARACTERS} characters, and no NUL.")
        session = await self.sessions.open(await self.services.index.session_of_interaction(key))

        async def keep(state: SessionState) -> tuple[list[ev.Event], Done]:
            kept, asked = await self.stored_for(state.id), state.interactions.get(key)
            if asked is None:
                if any((given.interaction_id, given.value) == (key, value) for given in kept):
                    return [], Done()
                raise MoorageError("already_answered", f"{key} was answered or cancelled already.")
            if asked.kind != KIND:
                raise MoorageError("invalid_request", f"{key} does not ask for a secret.")
            taken = {*await session.variables(), *(given.name for given in kept)}
            kept = [given for given in kept if given.interaction_id != key]  # left if a host died before its commit
            kept.append(StoredSecret(_variable_name(asked.title, taken), value, key, asked.call_id))
            await asyncio.to_thread(write_json, self._file(state.id), kept)
            session.reread_secrets()
            return [ev.InteractionClosed(interaction_id=key, answer=Answer(allow=True))], Done()

        return await self.services.activity.finish_anyway(session.slow_command(IdempotencyKey(new_id(), b""), keep))

    def _file(self, session_id: str) -> Path:
        return self.services.root.secrets / "given" / f"{session_id}.json"


def _variable_name(label: str, taken: set[str]) -> str:
    """Choose an unused variable name. A second value with the same label gets its own, so the first stays masked."""
    stem = PREFIX + ("_".join(re.findall(r"[A-Z0-9]+", label.upper()))[:MAX_NAME_CHARACTERS] or "VALUE")
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)
