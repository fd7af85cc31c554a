"""The operations on memory: short notes that outlast a session."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from moorage.config.kinds import Switch
from moorage.config.table import ConfigTable
from moorage.core.values import Value
from moorage.protocol.base import Command, Id, Operation


class MemoryNote(Value, frozen=True, kw_only=True):
    """`scope` is user or workspace. `revision` counts from 1, and grows with each change of the note."""

    id: str
    scope: str
    text: str
    revision: int
    updated_at: float


class MemoryNotes(Value, frozen=True, kw_only=True):
    """The latest first. `keep` and `read` are the two switches under [memory]."""

    notes: tuple[MemoryNote, ...]
    keep: bool = True
    read: bool = True


class MemoryQuery(Operation[MemoryNotes], frozen=True, kw_only=True):
    """The user's notes and, with `cwd`, those of that folder's project. Each of `words` must be in a note."""

    operation = "memory.query"
    access = "owner"
    cwd: str | None = None
    scope: Literal["user", "workspace"] | None = None
    words: Annotated[str, Meta(max_length=1000)] = ""


class MemoryMutate(Command[MemoryNote], frozen=True, kw_only=True):
    """Adds a note with `text`, to the project of `cwd` or else for the user. Or updates or deletes the note `id`.

    Those two take the note's `revision`, and against an old one fail with `stale_revision`.
    """

    operation = "memory.mutate"
    access = "owner"
    action: Literal["add", "update", "delete"]
    text: str = ""
    cwd: str | None = None
    id: Id | None = None
    revision: Annotated[int, Meta(ge=1, le=2**53)] | None = None


class MemorySettings(Struct, frozen=True):
    """`keep` is whether anything new is stored, and `read` whether the agent sees what is."""

    keep: Switch = True
    read: Switch = True


MEMORY = ConfigTable("memory", MemorySettings, MemorySettings())
