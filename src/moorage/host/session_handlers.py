"""The operations on sessions, turns, messages and interactions."""

import asyncio
import os
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from moorage import protocol as op
from moorage.config.project import project_folder
from moorage.core import commands
from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.state import State
from moorage.core.text import clean, mask
from moorage.core.values import Image, Message, SessionInfo, Settings, Snapshot, TurnInfo
from moorage.host.engine import Engine
from moorage.runtime.session import Ticket
from moorage.store.packing import digest
from moorage.workspace.errors import Problem
from moorage.workspace.images import prepare_image


async def create_session(engine: Engine, request: op.SessionCreate, ticket: Ticket) -> SessionInfo:
    cwd = await asyncio.to_thread(real_folder, request.cwd)
    settings = await _settings(engine, request, cwd, None, os.environ)
    session = await engine.sessions.create(cwd, settings, request.environment, ticket)
    info = session.state.info()
    await session.secrets()  # so that sending it a message need not wait for the configuration
    return info


async def list_sessions(engine: Engine, request: op.SessionList) -> op.Sessions:
    moment, _, last_id = (request.cursor or "inf").partition("/")
    try:
        before = (float(moment), last_id)
        cwd = request.cwd and clean(await asyncio.to_thread(os.path.realpath, request.cwd))
    except ValueError:
        raise MoorageError("invalid_request", "The cursor or the folder is not valid.") from None
    rows = await engine.services.index.page(cwd, request.include_archived, before, request.limit + 1)
    page = tuple(rows[: request.limit])
    return op.Sessions(sessions=page, cursor=f"{page[-1].updated_at!r}/{page[-1].id}" if rows[len(page) :] else None)


async def find_session(engine: Engine, request: op.SessionFind) -> SessionInfo:
    return await engine.services.index.find(request.session_id)


async def query_session(engine: Engine, request: op.SessionQuery) -> Snapshot:
    return (await engine.sessions.open(request.session_id)).state.snapshot()


async def archive_session(engine: Engine, request: op.SessionArchive, ticket: Ticket) -> op.Done:
    session = await engine.sessions.open(request.session_id)
    return await session.command(ticket, lambda state: (commands.archive(state, request.archived), op.Done()))


async def delete_session(engine: Engine, request: op.SessionDelete, ticket: Ticket) -> op.Done:
    info = await engine.services.index.find(request.session_id)
    await engine.sessions.delete(info.id, ticket.receipt(op.Done()))
    return op.Done()


async def retry_session(engine: Engine, request: op.SessionRetry, ticket: Ticket) -> op.Done:
    info = await engine.services.index.find(request.session_id)
    await engine.services.index.take_back(info.id)
    session = await engine.sessions.open(info.id)
    return await session.command(ticket, lambda _: ([], op.Done()))  # the commit wakes it


async def start_turn(engine: Engine, request: op.TurnStart, ticket: Ticket) -> op.TurnAccepted:
    session = await engine.sessions.open(request.session_id)
    environment = await session.environment() if request.environment is None else request.environment
    settings = await _settings(engine, request, session.state.cwd, session.state.settings, environment)
    secrets = await engine.services.secrets(environment)
    message, blobs = await _message(request, secrets, steer=False)

    def decide(state: State) -> tuple[list[ev.Event], op.TurnAccepted]:
        accepted = op.TurnAccepted(session_id=state.id, turn_id=message.id, after=state.seq)
        return commands.start_turn(state, message, request.limits, settings), accepted

    return await session.command(ticket, decide, blobs=blobs, environment=request.environment)


async def compact_session(engine: Engine, request: op.SessionCompact, ticket: Ticket) -> op.TurnAccepted:
    def decide(state: State) -> tuple[list[ev.Event], op.TurnAccepted]:
        accepted = op.TurnAccepted(session_id=state.id, turn_id=request.command_id, after=state.seq)
        return commands.compact(state, request.command_id), accepted

    return await (await engine.sessions.open(request.session_id)).command(ticket, decide)


async def query_turn(engine: Engine, request: op.TurnQuery) -> TurnInfo:
    session = await engine.sessions.open(request.session_id)
    turn = session.state.turn_info(request.turn_id)
    while True:
        if session.fault:
            raise session.fault
        if turn is None:
            raise MoorageError("not_found", f"Session {session.state.id} has no turn {request.turn_id or 'yet'}.")
        if not request.wait or turn.id in session.state.ended or session.state.interactions:
            return turn
        await session.changed()
        turn = session.state.turn_info(turn.id)


async def stop_turn(engine: Engine, request: op.TurnStop, ticket: Ticket) -> op.Stopping:
    info = await engine.services.index.find(request.session_id)
    if info.reason:
        await engine.services.index.take_back(info.id)
    session = await engine.sessions.open(info.id)

    def decide(state: State) -> tuple[list[ev.Event], op.Stopping]:
        events = commands.stop(state, request.turn_id, request.withdraw_queued)
        withdrawn = tuple(state.queue[e.message_id] for e in events if isinstance(e, ev.MessageWithdrawn))
        ending = state.turn.id if state.turn and request.turn_id in (None, state.turn.id) else None
        return events, op.Stopping(turn_id=ending, withdrawn=withdrawn)

    return await session.command(ticket, decide)


async def send_message(engine: Engine, request: op.MessageSend, ticket: Ticket) -> op.MessageAccepted:
    session = await engine.sessions.open(request.session_id)
    message, blobs = await _message(request, await session.secrets(), steer=request.steer)
    accepted = op.MessageAccepted(session_id=session.state.id, message_id=message.id)
    return await session.command(ticket, lambda state: (commands.send(state, message), accepted), blobs=blobs)


async def withdraw_message(engine: Engine, request: op.MessageWithdraw, ticket: Ticket) -> op.Done:
    session = await engine.sessions.open(request.session_id)
    return await session.command(ticket, lambda state: (commands.withdraw(state, request.message_id), op.Done()))


async def list_interactions(engine: Engine, request: op.InteractionList) -> op.Interactions:
    index = engine.services.index
    session_id = request.session_id and (await index.find(request.session_id)).id
    return op.Interactions(interactions=tuple(await index.open_interactions(session_id)))


async def answer_interaction(engine: Engine, request: op.InteractionAnswer, ticket: Ticket) -> op.Done:
    key = request.interaction_id
    session = await engine.sessions.open(await engine.services.index.session_of_interaction(key))
    secrets, given = await session.secrets(), request.answer
    given = replace(given, message=mask(given.message, secrets), answers=tuple(mask(a, secrets) for a in given.answers))

    async def answer(state: State) -> tuple[list[ev.Event], op.Done]:
        events, rules = commands.answer(state, key, given), state.interactions[key].rules
        if request.answer.allow and request.answer.scope == "project":
            folder = str(await asyncio.to_thread(project_folder, Path(state.cwd)))
            await asyncio.to_thread(engine.services.projects.allow, folder, rules)
        return events, op.Done()

    return await session.slow_command(ticket, answer)


async def _settings(
    engine: Engine, request: op.SessionCreate | op.TurnStart, cwd: str, old: Settings | None, kept: Mapping[str, str]
) -> Settings:
    """The session's settings from now on. A wrong configuration is refused here, before any work is accepted."""
    services = engine.services
    for name, value in (request.environment or {}).items():
        if not name or "=" in name or "\0" in name + value:
            raise MoorageError("invalid_request", f"{name[:100]!r} cannot be set as an environment variable.")
    connections = await services.connections(kept if request.environment is None else request.environment, cwd)
    endpoint = connections.endpoint(request.model or (old.model if old else None))
    folders = [await asyncio.to_thread(real_folder, folder) for folder in request.add_dirs]
    old = old or Settings(model=endpoint.name, mode=connections.config.mode)
    return Settings(
        model=endpoint.name,
        mode=request.mode or old.mode,
        tools=old.tools if request.tools is None else services.toolbox.exact_list(request.tools),
        add_dirs=tuple(dict.fromkeys([*old.add_dirs, *folders])),
    )


def real_folder(written: str) -> str:
    if not written.startswith("/") or "\0" in written:
        raise MoorageError("invalid_request", f"{written[:200]!r} is not an absolute path.")
    real = os.path.realpath(written)
    if clean(real) != real or not os.path.isdir(real):  # noqa: PTH112 (Path.is_dir raises on a name too long)
        raise MoorageError("invalid_request", f"There is no folder {written[:200]}, or its path is not UTF-8.")
    return real


async def _message(
    request: op.TurnStart | op.MessageSend, secrets: list[str], *, steer: bool
) -> tuple[Message, tuple[bytes, ...]]:
    if not request.text.strip() and not request.images:
        raise MoorageError("invalid_request", "The message is empty.")
    pictures = []
    for number, data in enumerate(request.images, 1):
        try:
            pictures.append(await asyncio.to_thread(prepare_image, data))
        except Problem as problem:
            raise MoorageError("invalid_request", f"Image {number} cannot be used: {problem}.") from None
    images = tuple(Image(media_type=picture.media_type, blob=digest(picture.data)) for picture in pictures)
    message = Message(id=request.command_id, text=mask(request.text, secrets), images=images, steer=steer)
    return message, tuple(picture.data for picture in pictures)
