"""The operations on memory: short notes that outlast a session."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage.config.kinds import Switch
from moorage.config.table import ConfigTable
from moorage.core.values import Open, Value
from moorage.protocol.base import Command, Id, Operation

NoteScope = Open[Literal["user", "workspace"]]


class MemoryNote(Value, frozen=True, kw_only=True):
    """`scope` is user or workspace. `revision` counts from 1, and grows with each change of the note."""

    id: str
    scope: NoteScope
    text: str
    revision: int
    updated_at: float


class MemoryNotes(Value, frozen=True, kw_only=True):
    """The notes, the latest first. `keep` and `read` are the two settings under [memory]."""

    notes: tuple[MemoryNote, ...]
    keep: bool = True
    read: bool = True


class MemoryQuery(Operation[MemoryNotes], frozen=True, kw_only=True):
    """Lists the user's notes and, with `cwd`, those of that folder's project. A note must contain all of `words`."""

    operation = "memory.query"
    access = "owner"
    cwd: str | None = None
    scope: Literal["user", "workspace"] | None = None
    words: Annotated[str, Meta(max_length=1000)] = ""


class MemoryMutate(Command[MemoryNote], frozen=True, kw_only=True):
    """Adds, updates or deletes a note. A new note belongs to the project of `cwd`, or without one to the user.

    An update or a deletion needs the note's `id` and `revision`, and fails with `stale_revision` if it has changed.
    """

    operation = "memory.mutate"
    access = "owner"
    action: Literal["add", "update", "delete"]
    text: str = ""
    cwd: str | None = None
    id: Id | None = None
    revision: Annotated[int, Meta(ge=1, le=2**53)] | None = None


class MemorySettings(Struct, frozen=True):
    """`keep` allows new notes to be saved, and `read` lets the agent see the saved ones."""

    keep: Switch = True
    read: Switch = True


MEMORY = ConfigTable("memory", MemorySettings, MemorySettings())
