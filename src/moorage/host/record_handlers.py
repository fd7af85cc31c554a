"""The operations on what has been recorded: usage, requests, search, and copies of sessions."""

import asyncio
import contextlib
import os
import re
from pathlib import Path

import msgspec

from moorage.config.project import project_of
from moorage.core import events as ev
from moorage.core.codec import decode_event
from moorage.core.commands import close_copy
from moorage.core.errors import MoorageError
from moorage.core.fold import apply
from moorage.core.ids import new_id
from moorage.core.sizes import breakdown
from moorage.core.state import SessionState
from moorage.core.values import MODES, SessionInfo
from moorage.host.core import HostCore
from moorage.host.listing import listed, project_named
from moorage.keeper.masker import Masker
from moorage.protocol import records as op
from moorage.runtime.handlers import IdempotencyKey, handles
from moorage.runtime.protocols import WorktreeProvider
from moorage.runtime.secrets import stored_masks
from moorage.runtime.settings import real_folder
from moorage.store import copies
from moorage.store.disk import replace_file
from moorage.store.log import fold_events, session_key
from moorage.store.packing import digest, is_private
from moorage.store.search import search, terms_of
from moorage.store.usage import sum_usage
from moorage.workspace.dotenv_files import DotenvFiles


@handles(op.UsageQuery)
async def query_usage(core: HostCore, request: op.UsageQuery) -> op.UsageReport:
    session = request.session_id and (await core.services.index.find(request.session_id)).id
    filters = {
        "session": session,
        "since": request.since,
        "offset": request.utc_offset,
        "children": request.include_children,
    }
    rows = await core.database.read(
        lambda db: [*sum_usage(db, request.by, request.limit, **filters), *sum_usage(db, None, 1, **filters)]
    )
    for row in rows:
        prompt = row["input"] + row["cacheRead"] + row["cacheWrite"]
        row["cacheHitRate"] = row["cacheRead"] / prompt if prompt else None
    *groups, total = msgspec.convert(rows, list[op.UsageRow], strict=False)
    return op.UsageReport(rows=tuple(groups), total=total)


@handles(op.RequestQuery)
async def query_request(core: HostCore, request: op.RequestQuery) -> op.RequestBody:
    info, log = await core.services.index.find(request.session_id), core.services.log
    found = await log.read(info.id, request.seq - 1, request.seq, 0) if 0 < request.seq <= info.last_seq else []
    if not found or not isinstance(event := decode_event(found[0]), ev.ModelRequested):
        raise MoorageError("not_found", f"Event {request.seq} of session {info.id} is not a request.")
    body = (await log.request(info.id, request.seq)).body
    if await asyncio.to_thread(digest, body) != event.sha256:
        raise MoorageError("damaged", f"The stored bytes of request {event.request_id} do not match its hash.")
    return op.RequestBody(body=body.decode(), sha256=event.sha256)


@handles(op.BlobQuery)
async def query_blob(core: HostCore, request: op.BlobQuery) -> op.Blob:
    info = await core.services.index.find(request.session_id)
    query = "SELECT 1 FROM blob_uses WHERE session = ? AND hash = ?"
    if not await core.database.read(lambda db: db.execute(query, (session_key(db, info.id), request.blob)).get):
        raise MoorageError("not_found", f"Session {info.id} has no blob {request.blob}.")
    data = await core.services.log.blob(request.blob)
    if is_private(data):
        raise MoorageError("not_found", f"Blob {request.blob} is a file that git ignores, so it is not served.")
    masker = Masker(await (await core.sessions.open(info.id)).secrets())
    return op.Blob(data=masker.feed(data) + masker.finish())


@handles(op.ContextQuery)
async def query_context(core: HostCore, request: op.ContextQuery) -> op.Context:
    session = await core.sessions.open(request.session_id)
    try:
        endpoint = (await session.connections()).connection(*session.state.settings.model.split("/", 1))
        window = (await core.services.catalog.facts_for([endpoint]))[0].window
    except MoorageError:
        window = None
    state = await session.stored_state()
    parts = tuple(op.ContextPart(name=name, tokens=size) for name, size in breakdown(state).most_common())
    return op.Context(window=window, parts=parts, last_counted=state.reported_tokens[0] or None)


@handles(op.SessionSearch)
async def search_sessions(core: HostCore, request: op.SessionSearch) -> op.SearchHits:
    if not re.fullmatch(r"[0-9]{1,9}", request.cursor or "0"):
        raise MoorageError("invalid_request", "The cursor is not one that a search returned.")
    terms, skip = terms_of(request.query), int(request.cursor or 0)
    found = await search(core.database, terms, await project_named(request.project), skip, request.limit)
    rows = await listed(core.services, [await core.services.index.find(match.session_id) for match in found])
    hits = (
        op.SearchHit(session=row, seq=match.seq, snippet=match.snippet) for row, match in zip(rows, found, strict=True)
    )
    total, end = found[0].total if found else 0, skip + len(found)
    return op.SearchHits(hits=tuple(hits), terms=tuple(terms), total=total, cursor=str(end) if end < total else None)


@handles(op.SessionFork)
async def fork_session(core: HostCore, request: op.SessionFork, idempotency: IdempotencyKey) -> SessionInfo:
    source = await core.sessions.open(request.session_id)
    state = source.state
    turn_id = request.turn_id or next(reversed(state.ended), None)
    then = await core.services.log.load_through(state.id, turn_id) if turn_id else None
    if then is None:
        raise MoorageError("not_found", f"Session {state.id} has no finished turn {request.turn_id or 'yet'}.")
    copy = await core.database.read(lambda db: copies.read_copy(db, state.id, then.seq))
    copy.id = then.id = new_id()
    mode = min(then.settings.mode, state.settings.mode, key=MODES.index)  # a fork regains no lost rights
    folders = tuple(folder for folder in then.settings.add_dirs if folder in state.settings.add_dirs)
    settings = msgspec.structs.replace(then.settings, mode=mode, add_dirs=folders, deny=state.settings.deny)
    lowered = ev.SessionConfigured(settings=settings)
    changes: list[ev.Event] = [] if lowered.settings == then.settings else [lowered]
    if request.worktree:
        worktrees = core.services.provider(WorktreeProvider)
        cwd, warnings = await worktrees.worktree_for_fork(state, turn_id or "", request.command_id)
        changes = [msgspec.structs.replace(lowered, cwd=cwd), *warnings]
    else:
        for feature in core.services.features:
            await feature.before_fork(state, then)
    return await _store_copy(core, copy, then, changes, await source.own_environment(), idempotency)


@handles(op.SessionExport)
async def export_session(core: HostCore, request: op.SessionExport) -> op.Exported:
    info, path = await core.services.index.find(request.session_id), _absolute(request.path)
    secrets = await secrets_for_export(core, info.id, info.cwd)
    copy = await core.database.read(lambda db: copies.read_copy(db, info.id, None))
    try:
        await asyncio.to_thread(lambda: replace_file(path, b"".join(copies.export_lines(copy, secrets))))
    except OSError as error:
        raise MoorageError("invalid_request", f"{path} cannot be written: {error.strerror}.") from None
    return op.Exported(path=str(path), events=len(copy.events))


async def secrets_for_export(core: HostCore, session_id: str, cwd: str) -> list[str]:
    """Return every secret that is known now, since the log may hold one from before it was known."""
    known = await asyncio.to_thread(stored_masks, core.services.root, session_id)
    folders = [cwd]
    with contextlib.suppress(MoorageError):  # a session that is set aside can be exported too
        session = await core.sessions.open(session_id)
        folders += session.state.settings.add_dirs
        known += (await session.variables()).values()
    known += await asyncio.to_thread(lambda: DotenvFiles().masks(folders, (), search=True))
    return await core.services.secrets(await core.services.environments.load(session_id), known)


@handles(op.SessionImport)
async def import_session(core: HostCore, request: op.SessionImport, idempotency: IdempotencyKey) -> SessionInfo:
    """Anyone may have written the file, so the session gets no more rights than a new one would."""
    copy = await asyncio.to_thread(copies.read_export, _absolute(request.path))
    if not re.fullmatch(r"[0-9a-f]{16}", copy.id) or await core.services.index.has(copy.id):
        copy.id = new_id()
    state = await asyncio.to_thread(fold_events, copy.id, iter(copy.events))
    cwd = await asyncio.to_thread(real_folder, request.cwd)
    connections = await core.services.connections(request.environment, cwd)
    mode = min(state.settings.mode, connections.mode, key=MODES.index)
    settings = msgspec.structs.replace(state.settings, mode=mode, add_dirs=(), allow=(), placement=None, origin=None)
    changes: list[ev.Event] = [ev.SessionConfigured(settings=settings, cwd=cwd)]
    is_same = (settings, cwd) == (state.settings, state.cwd) and not state.allowed
    return await _store_copy(core, copy, state, [] if is_same else changes, request.environment, idempotency)


async def _store_copy(
    core: HostCore,
    copy: copies.SessionCopy,
    state: SessionState,
    changes: list[ev.Event],
    environment: dict[str, str] | None,
    idempotency: IdempotencyKey,
) -> SessionInfo:
    now, first = round(core.services.clock.now(), 3), copy.events[0]
    assert isinstance(first, ev.SessionCreated)
    copy.events[0], state.parent_id = msgspec.structs.replace(first, parent_id=None), None  # it is nobody's child
    if absent := {event.type for event in copy.events if isinstance(event, ev.UnknownEvent)}:
        changes = [*changes, ev.FeaturesAbsent(types=tuple(sorted(absent)))]
    for event in [*close_copy(state), *changes]:
        copy.events.append(msgspec.structs.replace(event, seq=state.seq + 1, at=now))
        apply(state, copy.events[-1])
    state.updated_at = now  # it is now this folder's latest
    await core.services.environments.save(copy.id, dict(os.environ) if environment is None else environment)
    project, receipt = await asyncio.to_thread(project_of, state.cwd), idempotency.receipt(state.info())
    await core.database.write(lambda db: copies.write_copy(db, copy, state, project, receipt))
    return state.info()


def _absolute(written: str) -> Path:
    if not written.startswith("/") or "\0" in written or written.endswith("/"):
        raise MoorageError("invalid_request", f"{written[:200]!r} is not the absolute path of a file.")
    return Path(written)
