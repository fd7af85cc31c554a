"""Serves a session's diff by file, reverts parts of it, keeps comments on it, and starts a reviewer.

A revert is added to the record of the turn that it corrects, so the diff, a commit and undo all agree with the files.
"""

import contextlib
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from moorage.checkpoints import trash
from moorage.checkpoints.contents import ContentWriter
from moorage.checkpoints.net_changes import FileHistory, NetChanges
from moorage.checkpoints.planner import MovePlan, Planner
from moorage.checkpoints.tracker import Tracker
from moorage.checkpoints.versions import FileChange, Version
from moorage.core import commands
from moorage.core import events as ev
from moorage.core.agents import Agent, AgentAssigned, AgentChanged
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.state import SessionState
from moorage.core.text import mask
from moorage.core.values import Message, Settings
from moorage.features.review import api as op
from moorage.features.review import comparison, wording
from moorage.features.review.comparison import ComparedFile
from moorage.features.review.state import REVIEWER_CALL, TOPIC, ReviewSlice, comments_of, is_reviewer
from moorage.features.review.view import ReviewView
from moorage.protocol.base import Done
from moorage.protocol.sessions import SessionCreate
from moorage.protocol.turns import TurnAccepted
from moorage.runtime.agents.presets import Preset
from moorage.runtime.agents.tool_selection import tools_for_child
from moorage.runtime.checkpointing import folders_of
from moorage.runtime.feature import Feature
from moorage.runtime.file_moves import AcceptedCommand, MovePurpose, moved_files
from moorage.runtime.folder_locks import run_uncancellable
from moorage.runtime.handlers import IdempotencyKey, handles
from moorage.runtime.senders import with_sender
from moorage.runtime.session import Session
from moorage.runtime.session_changes import ChangeRecord, read_changes, reporting_failure
from moorage.runtime.settings import choose_settings
from moorage.workspace.git import git_program

REVIEWER_TOOLS = ("Read", "Grep", "Glob", "Bash")

_OBSTACLES = {
    "changed": "it has been edited since, in the same place",
    "read_only": "its folder cannot be written to",
}


class Review(Feature):
    events = (op.CommentsChanged, op.ChangeReverted)
    slice = ReviewSlice

    # The last list that was made, since each of its files is then asked for by itself.
    _latest: tuple[tuple[str, tuple[FileHistory, ...]], dict[str, ComparedFile]] | None = None

    def view(self) -> ReviewView:
        return ReviewView()

    async def notices(self, session: Session) -> Mapping[str, str]:
        untold = session.state.slice(ReviewSlice).untold
        return {TOPIC: "\n".join([f"Before turn {session.state.turns_ended + 1}:", *untold])} if untold else {}

    def _compared(self, net: NetChanges, cwd: str) -> dict[str, ComparedFile]:
        key, latest = (cwd, comparison.changed_histories(net)), self._latest
        if latest is None or latest[0] != key:
            latest = self._latest = (key, comparison.compare_files(net, cwd) if key[1] else {})
        return latest[1]

    def _find(self, net: NetChanges, cwd: str, path: str) -> ComparedFile:
        files = self._compared(net, cwd)
        name = path.removeprefix(f"{cwd}/").removeprefix("./")
        renamed = (file for file in files.values() if file.shown.old_path == name)
        if file := files.get(path) or files.get(name) or next(renamed, None):
            return file
        raise MoorageError("not_found", f"{name[:300]} is not among the changed files.")

    @handles(op.ReviewFiles)
    async def _files(self, request: op.ReviewFiles) -> op.ChangedFiles:
        def read(record: ChangeRecord) -> op.ChangedFiles:
            net = record.net(request.turn_id)
            files = [file.shown for file in self._compared(net, record.state.cwd).values()]
            return op.ChangedFiles(
                files=tuple(files[: comparison.MAX_FILES]),
                total=len(files),
                turns=_turns(record.state, record.turns_with_changes()),
                is_complete=net.is_whole,
            )

        return await read_changes(await self.sessions.open(request.session_id), read)

    @handles(op.ReviewFile)
    async def _file(self, request: op.ReviewFile) -> op.FileDiff:
        session = await self.sessions.open(request.session_id)
        cwd, secrets = session.state.cwd, await session.secrets()

        def read(record: ChangeRecord) -> op.FileDiff:
            net = record.net(request.turn_id)
            return comparison.file_diff(net, self._find(net, cwd, request.path), cwd, secrets)

        return await read_changes(session, read)

    @handles(op.ReviewRevert)
    async def _revert(self, request: op.ReviewRevert, idempotency: IdempotencyKey) -> op.RevertedChange:
        session = await self.sessions.open(request.session_id)
        guard, source = await session.guard(), f"revert-{request.command_id}"
        purpose = MovePurpose("revert", session.state.id, AcceptedCommand.of(request, idempotency))
        planned: list[tuple[ChangeRecord, ComparedFile, str]] = []

        def make_plan(tracker: Tracker) -> MovePlan:
            record = ChangeRecord(tracker, session.state, guard)
            record.retract(source)  # a host may have died after it recorded this revert, and before its receipt
            net = record.net(request.turn_id)
            file = self._find(net, session.state.cwd, request.path)
            changes, header = _reversal(request, net, file, session.state.cwd)
            planned.append((record, file, header))
            plan = Planner(tracker.contents, git_program(session.state.cwd)).plan(changes)
            for reason in plan.left.values():
                why = _OBSTACLES.get(reason, "its earlier version was not saved")
                raise MoorageError("conflict", f"{file.shown.path} was not reverted: {why}.")
            if not plan.steps:
                raise MoorageError("conflict", f"{file.shown.path} no longer has that change.")
            return plan

        async def move(state: SessionState) -> tuple[list[ev.Event], op.RevertedChange]:
            commands.require_idle(state.id, state.work_status)
            moving = moved_files(self.services, folders_of(state), make_plan, purpose)
            plan = await until_committed.enter_async_context(moving)
            record, file, header = planned[0]
            changes = [FileChange(step.path, step.old, step.new, file.target.is_private) for step in plan.steps]
            amend = partial(record.amend, source, changes, request.turn_id)
            await record.keep_until_failure(until_committed, source, amend)
            trashed = await run_uncancellable(partial(_trash_ids, record, plan))
            event = op.ChangeReverted(path=file.shown.path, header=header, trash_ids=trashed)
            return [event], op.RevertedChange(path=file.shown.path, trash_ids=trashed)

        with reporting_failure("Nothing was reverted"):
            async with contextlib.AsyncExitStack() as until_committed:
                return await session.slow_command(idempotency, move)

    @handles(op.CommentList)
    async def _comments(self, request: op.CommentList) -> op.ReviewComments:
        return op.ReviewComments(comments=comments_of((await self.sessions.open(request.session_id)).state))

    @handles(op.CommentAdd)
    async def _comment(self, request: op.CommentAdd, idempotency: IdempotencyKey) -> op.ReviewComment:
        if not request.text.strip():
            raise MoorageError("invalid_request", "The comment is empty.")
        session = await self.sessions.open(request.session_id)
        diff = await self._file(op.ReviewFile(session_id=session.state.id, path=request.path, turn_id=request.turn_id))
        comment = op.ReviewComment(
            id=request.comment_id or new_id(8),
            path=diff.file.path,
            text=mask(request.text.strip(), await session.secrets()),
            line=request.line,
            end_line=request.line and request.end_line,
            side=request.side,
            turn_id=request.turn_id,
            quote=wording.quote_for(request, diff),
        )

        def decide(state: SessionState) -> tuple[list[ev.Event], op.ReviewComment]:
            if request.comment_id:
                _require_comment(state, request.comment_id)
            elif len(comments_of(state)) >= op.MAX_COMMENTS:
                raise MoorageError("queue_full", f"There are {op.MAX_COMMENTS} comments already. Send those first.")
            return [op.CommentsChanged(added=comment)], comment

        return await session.command(idempotency, decide)

    @handles(op.CommentRemove)
    async def _remove_comment(self, request: op.CommentRemove, idempotency: IdempotencyKey) -> Done:
        def decide(state: SessionState) -> tuple[list[ev.Event], Done]:
            _require_comment(state, request.comment_id)
            return [op.CommentsChanged(removed=(request.comment_id,))], Done()

        return await (await self.sessions.open(request.session_id)).command(idempotency, decide)

    @handles(op.CommentsSend)
    async def _send(self, request: op.CommentsSend, idempotency: IdempotencyKey) -> TurnAccepted:
        session = await self.sessions.open_with(request.session_id, request.environment)
        text, limits = mask(request.text, await session.secrets()), with_sender()

        def decide(state: SessionState) -> tuple[list[ev.Event], TurnAccepted]:
            if not (comments := comments_of(state)):
                raise MoorageError("invalid_request", "There are no comments to send.")
            message = Message(id=request.command_id, text=wording.comments_message(text, comments), limits=limits)
            sent = op.CommentsChanged(removed=tuple(comment.id for comment in comments))
            accepted = TurnAccepted(session_id=state.id, turn_id=message.id, after=state.seq)
            return [sent, *commands.send(state, message)], accepted

        return await session.command(idempotency, decide)

    @handles(op.ReviewStart)
    async def _start(self, request: op.ReviewStart, idempotency: IdempotencyKey) -> op.ReviewStarted:
        session = await self.sessions.open_with(request.session_id, request.environment)
        cwd, secrets = session.state.cwd, await session.secrets()

        def write_task(record: ChangeRecord) -> str:
            net = record.net(request.turn_id)
            if not (files := self._compared(net, cwd)):
                raise MoorageError("not_found", "There is no change to review.")
            turns = _turns(record.state, [request.turn_id] if request.turn_id else record.turns_with_changes())
            diffs = (comparison.file_diff(net, file, cwd, secrets) for file in files.values())
            asked = " Then: ".join(turn.prompt for turn in turns)
            return wording.reviewer_task(asked, mask(request.focus, secrets), list(files), diffs)

        assigned = AgentAssigned(
            agent_id=new_id(),
            message_id=new_id(),
            text=await read_changes(session, write_task),
            limits=with_sender(),
            settings=await _reviewer_settings(session),
        )

        def decide(state: SessionState) -> tuple[list[ev.Event], op.ReviewStarted]:
            earlier = list(filter(is_reviewer, state.agents.values()))
            if any(agent.is_active for agent in earlier):
                raise MoorageError("session_busy", "A review is under way already.")
            name = f"review-{len(earlier) + 1}"
            agent = Agent(id=assigned.agent_id, parent_id=state.id, name=name, call_id=REVIEWER_CALL, is_for_user=True)
            return [AgentChanged(agent=agent), assigned], op.ReviewStarted(session_id=agent.id)

        return await session.command(idempotency, decide)


def _turns(state: SessionState, turn_ids: list[str]) -> tuple[op.ReviewTurn, ...]:
    running = state.turn and state.turn.id
    return tuple(
        op.ReviewTurn(id=at.turn_id, number=at.number, prompt=state.prompt_of(at), is_running=at.turn_id == running)
        for at in state.undoable
        if at.turn_id in turn_ids
    )


def _reversal(request: op.ReviewRevert, net: NetChanges, file: ComparedFile, cwd: str) -> tuple[list[FileChange], str]:
    """Return the changes that make the revert, with their contents saved, and the lines of its hunk if it has one."""
    hunks = comparison.raw_hunks(net, file, cwd) if request.hunk_id else []
    hunk = next((hunk for hunk in hunks if hunk.id == request.hunk_id), None)
    if request.version not in (None, file.shown.version) or (request.hunk_id and not hunk):
        raise MoorageError("stale_revision", f"The diff of {file.shown.path} has changed. Look at it again.")
    writer, before, after = ContentWriter(net.contents), file.source.before, file.target.after
    if hunk and before and after and before.is_file and after.is_file:
        content = writer.add(comparison.without_hunk(net, file, hunk))
        writer.flush()
        header = hunk.header[: hunk.header.index(b"@@", 2) + 2].decode()
        return [FileChange(file.target.path, after, Version(after.mode, content))], header
    if any(each.versions[each.clean_from] != each.before for each in (file.source, file.target)):
        why = "someone else edited it between the session's changes. Revert a hunk, or one turn's change"
        raise MoorageError("conflict", f"{file.shown.path} was not reverted: {why}.")
    if before and net.size(before) is not None:
        writer.add(net.read(before.content))  # it may have been merged, and so not be saved yet
        writer.flush()
    return [FileChange(each.path, each.after, each.before) for each in dict.fromkeys([file.source, file.target])], ""


def _trash_ids(record: ChangeRecord, plan: MovePlan) -> tuple[str, ...]:
    replaced = {(record.state.id, step.path, step.old.content) for step in plan.steps if step.old}
    items = trash.items(record.tracker.database)
    return tuple(item.id for item in items if (item.session, item.path, item.version.content) in replaced)


def _require_comment(state: SessionState, comment_id: str) -> None:
    if all(comment.id != comment_id for comment in comments_of(state)):
        raise MoorageError("not_found", f"There is no comment {comment_id}. It may have been sent already.")


async def _reviewer_settings(session: Session) -> Settings:
    """An outside agent cannot be held to reading, so its changes are reviewed by the configured model."""
    own, environment = session.state.settings, await session.environment()
    base = None if own.engine else own
    choice = SessionCreate(cwd=session.state.cwd, mode="read-only")
    chosen = await choose_settings(session.services, session.state.cwd, environment, base, choice)
    return replace(
        chosen,
        tools=await tools_for_child(session, None, Preset(tools=REVIEWER_TOOLS)),
        prompt=wording.REVIEWER_ROLE,
        add_dirs=own.add_dirs,
        allow=(),
        deny=own.deny,
        origin=own.origin,
    )
