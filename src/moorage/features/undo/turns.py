"""Works out the file changes of an undo or a redo, and describes the result for clients."""

import shlex
from collections.abc import Sequence

from msgspec import Struct

from moorage.checkpoints import records
from moorage.checkpoints.history import MovedHead
from moorage.checkpoints.patches import shown_path
from moorage.checkpoints.planner import MovePlan, Planner, inverse_changes
from moorage.checkpoints.tracker import Tracker
from moorage.checkpoints.versions import FileChange, parent_and_name
from moorage.core.state import SessionState, UndoPoint
from moorage.core.text import clean
from moorage.features.undo import api as op
from moorage.runtime.session_changes import are_recorded
from moorage.workspace.git import git_program


class Reversal(Struct, frozen=True):
    """`changes` revert the turns or, for a redo, repeat them. `is_complete` is false if some were not recorded."""

    changes: list[FileChange]
    notes: list[str]
    is_complete: bool
    moved_heads: Sequence[MovedHead] = ()

    def plan(self, tracker: Tracker, cwd: str) -> MovePlan:
        return Planner(tracker.contents, git_program(cwd)).plan(self.changes) if self.changes else MovePlan()


def reversal_of(tracker: Tracker, state: SessionState, points: Sequence[UndoPoint], *, is_redo: bool) -> Reversal:
    turns = [turn_id for point in points for turn_id in point.file_turns]
    record = records.read_turns(tracker.database, state.id, turns)
    is_complete = record.is_whole and are_recorded(tracker, state, turns)
    if is_redo:
        return Reversal(record.changes, [], is_complete)
    return Reversal(inverse_changes(record.changes), record.notes, is_complete, record.moved_heads)


def describe(state: SessionState, points: Sequence[UndoPoint], reversal: Reversal, plan: MovePlan) -> op.Reverted:
    """Describe the result. `points` are in the order in which the turns are undone or redone."""

    def shown(path: str) -> str:
        return clean(shown_path(path, state.cwd)) + "/" * (path in folders)

    sides = [(change.path, change.before or change.after) for change in reversal.changes]
    sides += [(step.path, step.new or step.old) for step in plan.steps]
    folders = {path for path, version in dict(sides).items() if version and version.is_folder}
    parents = {parent_and_name(step.path)[0] for step in plan.steps}
    implied = folders & parents
    steps = [step for step in plan.steps if step.path not in implied or step.is_chmod]
    return op.Reverted(
        turn_id=points[-1].turn_id,
        turns=tuple(op.RevertedTurn(id=m.turn_id, number=m.number, prompt=state.prompt_of(m)) for m in points),
        restored=tuple(shown(step.path) for step in steps),
        deleted=tuple(shown(step.path) for step in steps if step.new is None),
        merged=tuple(map(shown, sorted(plan.merged))),
        kept=tuple(shown(path) for path, reason in sorted(plan.left.items()) if reason != "unsaved"),
        unsaved=tuple(shown(path) for path, reason in sorted(plan.left.items()) if reason == "unsaved"),
        reasons={shown(path): reason for path, reason in plan.left.items()},
        notes=(*reversal.notes, *_moved_folder_notes(reversal.changes, plan)),
        moved_heads=tuple(move.describe() for move in reversal.moved_heads),
        trashed=sum(not each.is_intermediate for each in plan.discarded),
        has_checkpoint=reversal.is_complete,
    )


def _moved_folder_notes(changes: Sequence[FileChange], plan: MovePlan) -> list[str]:
    """Tell the user about an unsaved folder, such as `.git`, that stays behind when the files around it move back."""
    left = [change for change in changes if plan.left.get(change.path) == "unsaved"]
    present = [change for change in left if change.before and change.before.is_folder and not change.after]
    missing = [change for change in left if change.after and change.after.is_folder and not change.before]
    notes = []
    for target in missing:
        name = parent_and_name(target.path)[1]
        sources = [each.path for each in present if each.batch == target.batch and each.path.endswith(f"/{name}")]
        if len(sources) == 1:
            command = shlex.join(["mv", sources[0], target.path])
            notes.append(clean(f"{name}/ seems to have moved with its folder. To bring it along, run: {command}"))
    return notes
