"""The operations on sessions, turns, messages and interactions."""

import asyncio
import os
from pathlib import Path

from msgspec.structs import replace

from moorage import protocol as op
from moorage.config.project import project_folder
from moorage.core import commands
from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.state import SessionState
from moorage.core.text import clean, mask
from moorage.core.values import Limits, SessionInfo, TurnInfo
from moorage.host.core import HostCore
from moorage.host.listing import listed, project_named
from moorage.protocol.snapshot import Snapshot
from moorage.runtime.guards import find_sandbox_context
from moorage.runtime.handlers import IdempotencyKey, handles
from moorage.runtime.messages import compose_message
from moorage.runtime.senders import SENDER, with_sender
from moorage.runtime.settings import choose_settings, real_folder, with_folders
from moorage.store.log import Receipt
from moorage.tools.launcher import command_key


@handles(op.SessionCreate)
async def create_session(core: HostCore, request: op.SessionCreate, idempotency: IdempotencyKey) -> SessionInfo:
    cwd = await asyncio.to_thread(real_folder, request.cwd)
    created = ev.SessionCreated(cwd=cwd, settings=await choose_settings(core.services, cwd, os.environ, None, request))
    session = await core.sessions.create(new_id(), created, request.environment, idempotency)
    info = session.state.info()
    await session.secrets()  # so that sending it a message need not wait for the configuration
    return info


@handles(op.SessionPreview)
async def preview_session(core: HostCore, request: op.SessionPreview) -> op.Preview:
    cwd = await asyncio.to_thread(real_folder, request.cwd)
    create = op.SessionCreate(cwd=cwd, model=request.model, mode=request.mode, engine=request.engine)
    environment = os.environ if request.environment is None else request.environment
    settings = await choose_settings(core.services, cwd, environment, None, create)
    state = SessionState.begin("preview", ev.SessionCreated(cwd=cwd, settings=settings))
    found = await find_sandbox_context(core.services, state, request.environment or os.environ)
    sandbox = found.backend.name if found.backend else None
    return op.Preview(model=settings.model, mode=settings.mode, sandbox=sandbox, no_sandbox=found.no_sandbox)


@handles(op.SessionConfigure)
async def configure_session(core: HostCore, request: op.SessionConfigure, idempotency: IdempotencyKey) -> SessionInfo:
    session = await core.sessions.open(request.session_id)

    async def configure(state: SessionState) -> tuple[list[ev.Event], SessionInfo]:
        settings = replace(state.settings, mode=request.mode or state.settings.mode)
        if request.changes_more_than_mode or request.environment is not None:
            kept = await session.own_environment()
            settings = await choose_settings(core.services, state.cwd, kept, state.settings, request)
        elif request.editor_dirs is not None:
            settings = await with_folders(settings, request)
        if request.environment is not None:
            await session.set_environment(request.environment)
        return commands.configure(state, settings), replace(state.info(), mode=settings.mode, model=settings.model)

    return await session.slow_command(idempotency, configure)


@handles(op.SessionList)
async def list_sessions(core: HostCore, request: op.SessionList) -> op.Sessions:
    moment, _, last_id = (request.cursor or "inf").partition("/")
    try:
        before = (float(moment), last_id)
        cwd = request.cwd and clean(await asyncio.to_thread(os.path.realpath, request.cwd))
    except ValueError:
        raise MoorageError("invalid_request", "The cursor or the folder is not valid.") from None
    wanted = replace(request, cwd=cwd, project=await project_named(request.project))
    rows = await core.services.index.page(wanted, core.services.clock.now(), before)
    page = await listed(core.services, rows[: request.limit])
    return op.Sessions(sessions=page, cursor=f"{page[-1].updated_at!r}/{page[-1].id}" if rows[len(page) :] else None)


@handles(op.SessionFind)
async def find_session(core: HostCore, request: op.SessionFind) -> SessionInfo:
    return (await listed(core.services, [await core.services.index.find(request.session_id)]))[0]


@handles(op.SessionRename)
async def rename_session(core: HostCore, request: op.SessionRename, idempotency: IdempotencyKey) -> SessionInfo:
    session = await core.sessions.open(request.session_id)
    if not (title := " ".join(mask(request.title, await session.secrets()).split())):
        raise MoorageError("invalid_request", "The title is empty.")
    (row,) = await listed(core.services, [await core.services.index.find(session.state.id)])
    return await session.command(idempotency, lambda _: ([ev.SessionRenamed(title=title)], replace(row, title=title)))


@handles(op.SessionMarkRead)
async def mark_read(core: HostCore, request: op.SessionMarkRead, idempotency: IdempotencyKey) -> op.Done:
    index = core.services.index
    info = await index.find(request.session_id)
    await (index.mark_read(info.id, info.last_seq) if request.is_read else index.mark_unread(info.id))
    return await core.services.acknowledge(idempotency, op.Done())


@handles(op.SessionSnooze)
async def snooze_session(core: HostCore, request: op.SessionSnooze, idempotency: IdempotencyKey) -> op.Done:
    session = await core.sessions.open(request.session_id)
    return await session.command(idempotency, lambda _: ([ev.SessionSnoozed(until=request.until)], op.Done()))


@handles(op.SessionQuery)
async def query_session(core: HostCore, request: op.SessionQuery) -> Snapshot:
    return await (await core.sessions.open(request.session_id)).snapshot()


@handles(op.SessionArchive)
async def archive_session(core: HostCore, request: op.SessionArchive, idempotency: IdempotencyKey) -> op.Done:
    session = await core.sessions.open(request.session_id)
    return await session.command(
        idempotency, lambda state: (commands.archive(state, archived=request.archived), op.Done())
    )


@handles(op.SessionDelete)
async def delete_session(core: HostCore, request: op.SessionDelete, idempotency: IdempotencyKey) -> op.Done:
    info = await core.services.index.find(request.session_id)
    await _delete_tree(core, info, idempotency.receipt(op.Done()))
    return op.Done()


async def _delete_tree(core: HostCore, info: SessionInfo, receipt: Receipt | None) -> None:
    commands.require_idle(info.id, info.status)
    for child in await core.services.index.children(info.id):
        await _delete_tree(core, child, None)
    await core.sessions.delete(info.id, receipt)


@handles(op.SessionRetry)
async def retry_session(core: HostCore, request: op.SessionRetry, idempotency: IdempotencyKey) -> op.Done:
    info = await core.services.index.find(request.session_id)
    await core.services.index.clear_set_aside(info.id)
    session = await core.sessions.open(info.id)
    return await session.command(idempotency, lambda _: ([], op.Done()))  # the commit wakes it


@handles(op.TurnStart)
async def start_turn(core: HostCore, request: op.TurnStart, idempotency: IdempotencyKey) -> op.TurnAccepted:
    session = await core.sessions.open(request.session_id)
    environment = await session.own_environment() if request.environment is None else request.environment
    settings = await choose_settings(core.services, session.state.cwd, environment, session.state.settings, request)
    secrets = await core.services.secrets(environment, await session.secrets())
    message, blobs = await compose_message(
        session, request.command_id, request.text, request.images, request.attachments, secrets
    )

    async def start(state: SessionState) -> tuple[list[ev.Event], op.TurnAccepted]:
        events = commands.start_turn(state, replace(message, limits=with_sender(request.limits)), settings)
        if request.environment is not None:
            await session.set_environment(request.environment)
        return events, op.TurnAccepted(session_id=state.id, turn_id=message.id, after=state.seq)

    return await session.slow_command(idempotency, start, blobs=blobs)


@handles(op.TurnRetry)
async def retry_turn(core: HostCore, request: op.TurnRetry, idempotency: IdempotencyKey) -> op.TurnAccepted:
    session = await core.sessions.open(request.session_id)

    async def retry(state: SessionState) -> tuple[list[ev.Event], op.TurnAccepted]:
        limits = with_sender(Limits(output_schema=state.allowance.limits.output_schema))
        events = commands.retry(state, request.command_id, limits)
        if request.environment is not None:
            await session.set_environment(request.environment)
        return events, op.TurnAccepted(session_id=state.id, turn_id=request.command_id, after=state.seq)

    return await session.slow_command(idempotency, retry)


@handles(op.SessionCompact)
async def compact_session(core: HostCore, request: op.SessionCompact, idempotency: IdempotencyKey) -> op.TurnAccepted:
    def decide(state: SessionState) -> tuple[list[ev.Event], op.TurnAccepted]:
        accepted = op.TurnAccepted(session_id=state.id, turn_id=request.command_id, after=state.seq)
        return commands.compact(state, request.command_id), accepted

    return await (await core.sessions.open(request.session_id)).command(idempotency, decide)


@handles(op.TurnQuery)
async def query_turn(core: HostCore, request: op.TurnQuery) -> TurnInfo:
    session = await core.sessions.open(request.session_id)
    if old := await session.old_turn(request.turn_id):
        return old
    state = session.state if request.wait else await session.stored_state()  # a wait ends only with a write
    turn = state.turn_info(request.turn_id)
    while True:
        if session.fault:
            raise session.fault
        if turn is None:
            raise MoorageError("not_found", f"Session {state.id} has no turn {request.turn_id or 'yet'}.")
        if not request.wait or turn.id in state.ended or state.work_status == "waiting":
            return turn
        await session.changed()
        turn = state.turn_info(turn.id)


@handles(op.TurnStop)
async def stop_turn(core: HostCore, request: op.TurnStop, idempotency: IdempotencyKey) -> op.Stopping:
    info = await core.services.index.find(request.session_id)
    if info.reason:
        await core.services.index.clear_set_aside(info.id)
    session = await core.sessions.open(info.id)
    is_old = await session.old_turn(request.turn_id) is not None

    def decide(state: SessionState) -> tuple[list[ev.Event], op.Stopping]:
        if not (request.turn_id is None or is_old or state.turn_info(request.turn_id)):
            raise MoorageError("not_found", f"Session {state.id} has no turn {request.turn_id}.")
        events = commands.stop(state, request.turn_id, withdraw_queued=request.withdraw_queued)
        withdrawn = tuple(state.queue[e.message_id] for e in events if isinstance(e, ev.MessageWithdrawn))
        ending = state.turn.id if state.turn and request.turn_id in (None, state.turn.id) else None
        closed = {event.interaction_id for event in events if isinstance(event, ev.InteractionClosed)}
        other = any(isinstance(e, ev.WorkStopped) for e in events) or not closed.isdisjoint(state.side_interactions)
        return events, op.Stopping(turn_id=ending, withdrawn=withdrawn, had_other_work=other)

    stopping = await session.command(idempotency, decide)
    if request.withdraw_queued:
        core.services.keeper.sweep(command_key(info.id, ""))
    await session.wound_down()
    return stopping


@handles(op.MessageSend)
async def send_message(core: HostCore, request: op.MessageSend, idempotency: IdempotencyKey) -> op.MessageAccepted:
    session = await core.sessions.open(request.session_id)
    message, blobs = await compose_message(
        session, request.command_id, request.text, request.images, request.attachments
    )
    message = replace(message, steer=request.steer, limits=with_sender() if SENDER.get() else None)
    accepted = op.MessageAccepted(session_id=session.state.id, message_id=message.id)
    return await session.command(idempotency, lambda state: (commands.send(state, message), accepted), blobs=blobs)


@handles(op.MessageWithdraw)
async def withdraw_message(core: HostCore, request: op.MessageWithdraw, idempotency: IdempotencyKey) -> op.Done:
    session = await core.sessions.open(request.session_id)
    return await session.command(idempotency, lambda state: (commands.withdraw(state, request.message_id), op.Done()))


@handles(op.InteractionList)
async def list_interactions(core: HostCore, request: op.InteractionList) -> op.Interactions:
    index = core.services.index
    session_id = request.session_id and (await index.find(request.session_id)).id
    return op.Interactions(interactions=tuple(await index.open_interactions(session_id)))


@handles(op.InteractionAnswer)
async def answer_interaction(core: HostCore, request: op.InteractionAnswer, idempotency: IdempotencyKey) -> op.Done:
    key = request.interaction_id
    session = await core.sessions.open(await core.services.index.session_of_interaction(key))
    secrets, given = await session.secrets(), request.answer
    given = replace(given, message=mask(given.message, secrets), answers=tuple(mask(a, secrets) for a in given.answers))

    async def answer(state: SessionState) -> tuple[list[ev.Event], op.Done]:
        events = commands.answer(state, key, given)
        if request.answer.allow and request.answer.scope == "project":
            folder = str(await asyncio.to_thread(project_folder, Path(state.cwd)))
            await asyncio.to_thread(core.services.projects.allow, folder, state.interactions[key].rules)
        return events, op.Done()

    done = await session.slow_command(idempotency, answer)
    closed = ev.InteractionClosed(interaction_id=key, answer=given)
    while session.state.parent_id:  # so that whoever answered no longer sees it in the ancestors
        session = await core.sessions.open(session.state.parent_id)
        await session.commit(lambda state: [closed] if key in state.relayed else [])
    return done
