"""The operations on trust, and on the file changes of turns."""

import asyncio
from pathlib import Path

from msgspec.structs import replace

from moorage import protocol as op
from moorage.config.loader import decode_text, parse_config
from moorage.config.project import ProjectFile, hook_files, hooks_by_file, project_file, project_folder, servers_file
from moorage.core import commands
from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.state import Change, State
from moorage.core.text import clean, head_and_tail, mask
from moorage.host.engine import Engine
from moorage.runtime.checkpointing import checkpoints_of
from moorage.runtime.journal import Ticket
from moorage.runtime.settings import real_folder
from moorage.store.packing import digest
from moorage.store.projects import Project
from moorage.workspace.errors import Problem
from moorage.workspace.restoring import restore

MAX_PATCH_CHARACTERS = 4_000_000
MAX_DIFFED_TURNS = 100
MAX_NAMED_UNSAVED = 100


async def query_project(engine: Engine, request: op.ProjectQuery) -> op.ProjectInfo:
    return (await asyncio.to_thread(_look_at_project, engine, request.cwd))[0]


def _look_at_project(engine: Engine, given: str) -> tuple[op.ProjectInfo, ProjectFile | None, list[ProjectFile]]:
    """With its `.moorage/config.toml`, and its other files. All are shown as one text, under their paths."""
    cwd = Path(real_folder(given))
    project = engine.services.projects.get(folder := str(project_folder(cwd)))
    info = op.ProjectInfo(folder=folder, allow=project.allow)
    own = project_file(cwd, engine.services.root.config)
    others = [file for file in (servers_file(cwd), *hook_files(cwd)) if file]
    if files := [own, *others] if own else others:
        texts = [decode_text(file.content).strip() for file in files]
        rest = (f"{file.path}:\n\n{text}" for file, text in zip(files[1:], texts[1:], strict=True))
        info = replace(
            info,
            path=str(files[0].path),
            content="\n\n".join([texts[0], *rest]),
            digest=digest(" ".join(file.digest for file in files).encode()),
            is_trusted=(not own or own.digest == project.trusted) and all(f.digest in project.others for f in others),
        )
    return info, own, others


async def trust_project(engine: Engine, request: op.ProjectTrust, ticket: Ticket) -> op.Done:
    info, own, others = await asyncio.to_thread(_look_at_project, engine, request.cwd)
    if request.digest not in (None, info.digest):
        raise MoorageError("stale_revision", f"The settings of {info.folder} have changed. Read them again.")

    def change(project: Project) -> Project:
        if request.digest is None:
            return Project()
        return Project(
            allow=project.allow,
            trusted=own.digest if own else None,
            others=tuple(file.digest for file in others),
            deny=parse_config(own.content, own.path).permissions.deny if own else (),
            hooks=hooks_by_file(Path(info.folder), [own, *others] if own else others),
        )

    await asyncio.to_thread(engine.services.projects.change, info.folder, change)
    await engine.services.log.keep_receipt(ticket.receipt(op.Done()))
    return op.Done()


async def diff_session(engine: Engine, request: op.SessionDiff) -> op.Changes:
    session = await engine.sessions.open(request.session_id)
    state, secrets = session.state, await session.secrets()
    undone = {mark.turn_id for mark in state.redoable}
    wanted = [
        (key, made) for key, made in state.changes.items() if made.number <= state.turns_ended and key not in undone
    ]

    def describe(turn_id: str, made: Change) -> op.TurnChanges:
        absent = op.TurnChanges(turn_id=turn_id, number=made.number)
        if not (made.before and made.after):
            return absent
        try:
            checkpoints = checkpoints_of(engine.services, state.cwd)
            files = tuple(clean(change.path) for change in checkpoints.differences(made.before, made.after))
            patch = head_and_tail(mask(checkpoints.patch(made.before, made.after), secrets), MAX_PATCH_CHARACTERS)
        except (Problem, OSError):
            return absent
        return replace(absent, files=files, patch=patch)

    turns = await asyncio.to_thread(lambda: [describe(key, made) for key, made in wanted[-MAX_DIFFED_TURNS:]])
    return op.Changes(turns=tuple(turn for turn in turns if turn.patch != ""))


async def undo_turn(engine: Engine, request: op.SessionUndo | op.SessionRedo, ticket: Ticket) -> op.Reverted:
    """The files move first. After a crash the command is sent again, and finds them moved."""
    session, is_redo = await engine.sessions.open(request.session_id), isinstance(request, op.SessionRedo)

    async def move(state: State) -> tuple[list[ev.Event], op.Reverted]:
        event = commands.undo(state, is_redo=is_redo)
        return [event], await asyncio.to_thread(_move_files, engine, state, event.turn_id, is_redo)

    return await session.slow_command(ticket, move)


def _move_files(engine: Engine, state: State, turn_id: str, is_redo: bool) -> op.Reverted:
    if (made := state.changes.get(turn_id)) is None:
        return op.Reverted(turn_id=turn_id)
    try:
        if not (made.before and made.after):
            raise Problem("a checkpoint is absent")
        trees = (made.before, made.after) if is_redo else (made.after, made.before)
        done = restore(checkpoints_of(engine.services, state.cwd), *trees)
    except (Problem, OSError):
        return op.Reverted(turn_id=turn_id, has_checkpoint=False)
    restored, kept, unsaved = (tuple(map(clean, paths)) for paths in (done.restored, done.kept, done.unsaved))
    return op.Reverted(turn_id=turn_id, restored=restored, kept=kept, unsaved=unsaved[:MAX_NAMED_UNSAVED])
