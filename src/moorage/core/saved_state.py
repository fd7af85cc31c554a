"""A session's state as JSON, for the cache of a long log. Only the build that wrote it may read it.

The history and the undo points share their entries and contexts, so each of those is written once, and named by its
index elsewhere.
"""

from typing import TypeVar

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from moorage.core.events import ContextSet
from moorage.core.fold import slice_kinds
from moorage.core.history import HistoryEntry
from moorage.core.state import SessionState, Slice, UndoPoint

T = TypeVar("T")


class _SavedPoint(Struct):
    rest: UndoPoint
    history: int
    context: int
    prefix_context: int


class _SavedState(Struct):
    rest: SessionState
    entries: list[HistoryEntry]
    histories: list[list[int]]  # the first is the current one
    contexts: list[ContextSet | None]
    undoable: list[_SavedPoint]
    redoable: list[_SavedPoint]
    slices: dict[str, Raw]


def encode_state(state: SessionState) -> bytes:
    """Raises if `decode_state` would not give this state back, as with a slice that JSON cannot hold."""
    if state.turn:
        raise ValueError("a turn is open")  # its calls share their results with the history
    points = [*state.undoable, *state.redoable]
    histories, history_at = _distinct([state.history, *(point.entries for point in points)])
    entries, entry_at = _distinct([entry for history in histories for entry in history])
    contexts, context_at = _distinct([each for p in points for each in (p.base.context, p.base.prefix_context)])

    def save(point: UndoPoint) -> _SavedPoint:
        base = point.base
        rest = replace(point, entries=[], base=replace(base, context=None, prefix_context=None))
        return _SavedPoint(
            rest, history_at[id(point.entries)], context_at[id(base.context)], context_at[id(base.prefix_context)]
        )

    saved = _SavedState(
        rest=replace(state, history=[], undoable=[], redoable=[], slices={}),
        entries=entries,
        histories=[[entry_at[id(entry)] for entry in history] for history in histories],
        contexts=contexts,
        undoable=list(map(save, state.undoable)),
        redoable=list(map(save, state.redoable)),
        slices={_name(kind): Raw(msgspec.json.encode(part)) for kind, part in state.slices.items()},
    )
    encoded = msgspec.json.encode(saved)
    decoded = decode_state(encoded)
    if decoded != state or repr(decoded.slices) != repr(state.slices):  # a `Counter` equals a `dict`, but is not one
        raise ValueError("the state changes when it is stored as JSON")
    return encoded


def decode_state(encoded: bytes) -> SessionState:
    saved = msgspec.json.decode(encoded, type=_SavedState)
    histories = [[saved.entries[index] for index in history] for history in saved.histories]
    kinds = {_name(kind): kind for kind in slice_kinds()}

    def restore(point: _SavedPoint) -> UndoPoint:
        context, prefix_context = saved.contexts[point.context], saved.contexts[point.prefix_context]
        base = replace(point.rest.base, context=context, prefix_context=prefix_context)
        return replace(point.rest, entries=histories[point.history], base=base)

    return replace(
        saved.rest,
        history=histories[0],
        undoable=list(map(restore, saved.undoable)),
        redoable=list(map(restore, saved.redoable)),
        slices={kinds[name]: msgspec.json.decode(part, type=kinds[name]) for name, part in saved.slices.items()},
    )


def _distinct(values: list[T]) -> tuple[list[T], dict[int, int]]:
    """Return each object once, and the index of each by its `id`."""
    by_id = {id(value): value for value in values}
    return list(by_id.values()), {key: index for index, key in enumerate(by_id)}


def _name(kind: type[Slice]) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"
