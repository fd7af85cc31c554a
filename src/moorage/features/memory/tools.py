"""The tools of the `memory` group. Each change is committed together with the call's result."""

import asyncio
import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage.core.ids import new_id
from moorage.core.text import count, mask, one_line
from moorage.features.memory import store
from moorage.features.memory.store import Note
from moorage.plugin import Access, CallStyle, ToolError, Value
from moorage.runtime.services import Services
from moorage.tools.base import A, CallContext, I, NoIntent, Plan, Result, Tool

MAX_MATCHES = 20


class NoteChange(Value, frozen=True):
    """A new note's `revision` is 0."""

    id: str
    revision: int
    workspace: str


class MemoryTool(Tool[A, I]):
    group = "memory"
    for_links = False

    def __init__(self, services: Services) -> None:
        self._services = services

    async def notes(self, call: CallContext) -> list[Note]:
        return await self._services.database.read(lambda db: store.notes_of(db, store.workspace_of(call.state.cwd)))

    async def find(self, name: str, call: CallContext) -> Note:
        """Return a note that this session can see, unless it has changed since the model saw it."""
        key, _, revision = name.strip("[] ").partition(".")
        if (note := next((note for note in await self.notes(call) if note.id == key), None)) is None:
            raise ToolError("there is no such note")
        if (revision or "1") != str(note.revision):
            raise ToolError(f"the note has changed since you saw it. It is now:\n{note.line}")
        return note

    def plan(self, change: NoteChange, text: str, call: CallContext) -> Plan[NoteChange]:
        if call.guard.mode == "read-only":
            raise ToolError("the session is in read-only mode, so memory cannot be changed")
        # A user note needs approval, or one repository's prompt injection could reach every project.
        beyond = "It changes what the agent is told in every project." if change.workspace == store.USER else None
        return Plan(title=one_line(text, 100), intent=change, access=Access("read", beyond=beyond), detail=text)


class SaveArguments(Struct, frozen=True):
    text: str
    scope: Literal["workspace", "user"] = "workspace"
    id: Annotated[str, Meta(description="A note to replace")] = ""


class MemorySave(MemoryTool[SaveArguments, NoteChange]):
    name = "memory_save"
    style = CallStyle("Remember", is_quiet=True)
    description = (
        "Keep a short note for later sessions: a lasting fact or preference that the repository does not show. "
        "The user scope is for what holds in every project."
    )

    async def prepare(self, arguments: SaveArguments, call: CallContext) -> Plan[NoteChange]:
        if arguments.id:
            note = await self.find(arguments.id, call)
            return self.plan(NoteChange(note.id, note.revision, note.workspace), arguments.text, call)
        workspace = (
            store.USER if arguments.scope == "user" else await asyncio.to_thread(store.workspace_of, call.state.cwd)
        )
        return self.plan(NoteChange(new_id(store.ID_DIGITS), 0, workspace), arguments.text, call)

    async def run(self, arguments: SaveArguments, intent: NoteChange, call: CallContext) -> Result:
        text, now = mask(arguments.text, call.secrets), self._services.clock.now()
        done = f"Kept as {intent.id}.{intent.revision + 1}."
        if intent.revision:
            return Result(done, write=lambda db: store.update_note(db, intent.id, intent.revision, text, now))
        return Result(done, write=lambda db: store.add_note(db, intent.id, intent.workspace, text, now))


class MemorySearchArguments(Struct, frozen=True):
    query: str = ""


class MemorySearch(MemoryTool[MemorySearchArguments, NoIntent]):
    name = "memory_search"
    style = CallStyle("Search memory", is_quiet=True)
    description = "Find kept notes by keywords."
    runs_in_parallel = True

    async def prepare(self, arguments: MemorySearchArguments, call: CallContext) -> Plan[NoIntent]:
        return Plan(title=one_line(arguments.query, 100), intent=NoIntent())

    async def run(self, arguments: MemorySearchArguments, intent: NoIntent, call: CallContext) -> Result:
        notes, words = await self.notes(call), set(re.findall(r"\w+", arguments.query[:200].lower()))

        def rank() -> list[Note]:
            scored = [(sum(word in note.text.lower() for word in words), note) for note in notes]
            return [note for score, note in sorted(scored, key=lambda pair: -pair[0]) if score or not words]

        found = await asyncio.to_thread(rank)
        more = [f"[{len(found) - MAX_MATCHES:,} more match less well.]"] if len(found) > MAX_MATCHES else []
        nothing = f"None of the {count(len(notes), 'note')} matches."
        return Result("\n".join([*(note.line for note in found[:MAX_MATCHES]), *more]) or nothing)


class ForgetArguments(Struct, frozen=True):
    id: str


class MemoryForget(MemoryTool[ForgetArguments, NoteChange]):
    name = "memory_forget"
    style = CallStyle("Forget", is_quiet=True)
    description = "Remove a note that is wrong or out of date."

    async def prepare(self, arguments: ForgetArguments, call: CallContext) -> Plan[NoteChange]:
        note = await self.find(arguments.id, call)
        return self.plan(NoteChange(note.id, note.revision, note.workspace), note.text, call)

    async def run(self, arguments: ForgetArguments, intent: NoteChange, call: CallContext) -> Result:
        return Result("Removed.", write=lambda db: store.delete_note(db, intent.id, intent.revision))
