"""The commands `/diff`, `/undo`, `/redo` and `/rewind`."""

import re
from functools import partial
from typing import Literal

from msgspec.structs import replace

from moorage import protocol as p
from moorage.core.errors import MoorageError
from moorage.core.text import count, head_and_tail
from moorage.features.undo import api, wording
from moorage.view.feature import FeatureView
from moorage.view.slash import SlashCommand, SlashContext, say

MAX_PATCH_CHARACTERS = 200_000

_ARGUMENTS = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?(?:\s+(both|conversation|files))?")
_CHOICES: dict[Literal["both", "conversation", "files"], tuple[str, str]] = {
    "both": ("Files and conversation", "The prompt comes back for editing"),
    "conversation": ("Conversation only", "The same, but the files stay as they are"),
    "files": ("Files only", "The agent remembers what it did"),
}


async def _revert(context: SlashContext, *, is_redo: bool) -> p.SlashResult:
    """If files would change, a picker names them first. Its line names the turn, so it can revert no other."""
    verb, past = ("Redo", "Redid") if is_redo else ("Undo", "Undid")
    if context.text and not context.text.startswith("--turn "):
        raise MoorageError("invalid_request", f"/{verb.lower()} takes nothing after it but --turn ID.")
    turn_id = context.text.removeprefix("--turn ").strip() or None
    if turn_id is None and context.can_open("picker"):
        preview = await context.call(api.UndoPreview(session_id=context.session_id, is_redo=is_redo))
        if preview.restored:
            confirm = p.SlashAction(label=verb, line=f"/{verb.lower()} --turn {preview.turn_id}")
            title = f"{verb} {wording.turns_of(preview)}?"
            options = (confirm, p.SlashAction(label="Cancel", line=""))
            return context.pick(p.Picker(title=title, about=wording.planned_files(preview), options=options))
    command = api.SessionRedo if is_redo else api.SessionUndo
    result = await context.call(command(session_id=context.session_id, turn_id=turn_id))
    return p.SlashResult(notices=wording.report(past, result))


async def _diff(context: SlashContext) -> p.SlashResult:
    session_id = context.session_id
    if context.can_open("diff"):
        return p.SlashResult(screen="diff")
    if not (turns := (await context.call(api.SessionDiff(session_id=session_id))).turns):
        return say("This session has changed no file.")
    return p.SlashResult(notices=tuple(map(_turn_changes, turns)))


def _turn_changes(turn: api.TurnChanges) -> p.NoticeItem:
    if turn.patch is None:
        return p.NoticeItem(text=f"Turn {turn.number} has no checkpoint.")
    patch = head_and_tail(turn.patch, MAX_PATCH_CHARACTERS)
    return p.NoticeItem(text=f"Turn {turn.number}:", detail=patch, format="diff")


async def _rewind(context: SlashContext) -> p.SlashResult:
    """A picker's line names the last turn too, so it takes back no turn that came after the preview."""
    session_id = context.request.session_id
    points = (await context.call(api.RewindList(session_id=session_id))).points if session_id else ()
    if not context.text:
        return _pick_turn(context, points) if points else say("There is no turn to rewind to.")
    typed = _ARGUMENTS.fullmatch(context.text.lower())
    point = next((point for point in points if typed and point.number == int(typed[1])), None)
    if typed is None or point is None:
        raise MoorageError("invalid_request", "Give a turn that /rewind lists, and then both, conversation or files.")
    preview = await context.call(api.RewindPreview(session_id=context.session_id, turn_id=point.turn_id))
    restore = next((choice for choice in _CHOICES if choice == typed[3]), None)
    if restore is None or int(typed[2] or 0) not in (0, preview.turns[0].number):
        return _pick_what(context, point, preview)
    rewound = await context.call(
        api.SessionRewind(
            session_id=context.session_id, turn_id=point.turn_id, restore=restore, last_turn_id=preview.turns[0].id
        )
    )
    result = p.SlashResult(notices=wording.report("Undid", rewound.reverted))
    if restore == "files":
        return result
    return replace(result, draft=rewound.prompt, draft_images=rewound.images, draft_files=rewound.files)


def _pick_turn(context: SlashContext, points: tuple[api.RewindPoint, ...]) -> p.SlashResult:
    options = tuple(
        p.SlashAction(
            label=f"{point.number}. {point.prompt or '(an image)'}",
            line=f"/rewind {point.number}",
            detail=f"changed {count(point.files, 'file')}" if point.files else "no file changes",
        )
        for point in reversed(points)
    )
    return context.pick(p.Picker(title="Rewind to before which prompt?", options=options))


def _pick_what(context: SlashContext, point: api.RewindPoint, preview: api.Reverted) -> p.SlashResult:
    line = f"/rewind {point.number}-{preview.turns[0].number}"
    options = [
        p.SlashAction(label=label, line=f"{line} {key}", detail=about) for key, (label, about) in _CHOICES.items()
    ]
    if not preview.restored:
        options = [replace(options[0], label="Conversation")]
    about = wording.planned_files(preview) or "No file would change."
    title = f"Rewind {wording.turns_of(preview)}?"
    return context.pick(p.Picker(title=title, about=about, options=(*options, p.SlashAction(label="Cancel", line=""))))


class UndoView(FeatureView):
    commands = (
        SlashCommand("diff", "", "Show the file changes, turn by turn", _diff),
        SlashCommand("undo", "[--turn ID]", "Take back the last turn and its changes", partial(_revert, is_redo=False)),
        SlashCommand("redo", "[--turn ID]", "Put an undone turn back", partial(_revert, is_redo=True)),
        SlashCommand("rewind", "[TURN]", "Go back: files, conversation or both", _rewind),
    )
