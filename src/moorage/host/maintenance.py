"""The operations on the root as a whole: its health check and its backup."""

import asyncio
import contextlib
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import apsw

from moorage import protocol as op
from moorage.checkpoints import backup, cleanup
from moorage.checkpoints.damage import damaged_copies
from moorage.checkpoints.database import DamagedError
from moorage.core.errors import MoorageError
from moorage.core.ids import new_id
from moorage.core.text import count, did_you_mean
from moorage.host.account_handlers import list_models
from moorage.host.core import HostCore
from moorage.host.features import FAILURES
from moorage.protocol.host import Finding
from moorage.root import Root
from moorage.runtime.checkpointing import Checkpointing
from moorage.runtime.handlers import handles
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.settings import real_folder
from moorage.store.backup import require_new, write_backup
from moorage.store.index import read_interaction
from moorage.store.log import fold, session_key
from moorage.store.packing import DamagedRowError, get_blob
from moorage.store.transactions import transaction
from moorage.workspace.errors import ToolError

LOW_DISK_BYTES = 100 << 20


@handles(op.HostBackup)
async def back_up(core: HostCore, request: op.HostBackup) -> op.Backup:
    default = core.services.root.backups / f"log-{time.strftime('%Y%m%d-%H%M%S')}-{new_id(4)}.db"
    target = Path(request.path) if request.path else default
    if not target.is_absolute() or "\0" in str(target):
        raise MoorageError("invalid_request", f"{request.path!r} is not an absolute path.")

    def write_log() -> tuple[Path, int]:
        is_folder = os.path.isdir(target)  # noqa: PTH112 (it never raises)
        file = target / default.name if is_folder else target
        require_new(file)
        require_new(backup.beside(file))
        with contextlib.closing(core.database.open_reader()) as db:
            write_backup(db, file)
        return file, file.stat().st_size

    file, size = await asyncio.to_thread(write_log)
    checkpointing = core.services.feature(Checkpointing)
    if not await checkpointing.is_used():
        return op.Backup(path=str(file), size=size)
    try:
        await checkpointing.back_up(backup.beside(file))
    except (ToolError, OSError, MoorageError) as error:
        raise MoorageError(
            "backup_failed", f"{file} has the sessions, but not their undo or the trash. {error}"
        ) from None
    return op.Backup(path=str(file), size=size, checkpoints=str(backup.beside(file)))


async def check(core: HostCore, request: op.HostCheck, refusal: MoorageError | None) -> op.Findings:
    findings = await asyncio.to_thread(lambda: [*_check_root(core.services.root), *_check_database(core)])
    findings += await _check_checkpoints(core.services)
    for name, problems in FAILURES.items():
        fix = "Mend or uninstall it, and run `moorage host restart`."
        findings += [Finding(subject=f"plug-in {name}", ok=False, detail=problem, fix=fix) for problem in problems]
    if refusal:
        findings.append(Finding(subject="host", ok=False, detail=refusal.message))
    backend, why = await core.services.sandboxes.find(request.environment or os.environ, ())
    detail = f"Commands run in {backend.name}." if backend else "There is none, so commands that may change things ask."
    findings.append(Finding(subject="sandbox", ok=backend is not None, detail=detail, fix=why))
    findings.append(await _check_model(core, request))
    if request.cwd and not refusal:
        findings += await _check_setup(core.services, request.cwd, request.environment or os.environ)
    return op.Findings(findings=tuple(findings))


async def _check_setup(services: Services, cwd: str, environment: Mapping[str, str]) -> list[Finding]:
    try:
        await services.config()
    except MoorageError:
        return []  # the check of the model names the mistake
    try:
        session = Session.unstored(await asyncio.to_thread(real_folder, cwd), environment, services)
        return [finding for feature in services.features for finding in await feature.findings(session)]
    except MoorageError as error:
        return [Finding(subject="set-up", ok=False, detail=error.message)]


def _check_root(root: Root) -> Iterator[Finding]:
    free = shutil.disk_usage(root.path).free
    fix = "Free some space. `moorage sessions delete` gives a session's space back." if free < LOW_DISK_BYTES else ""
    yield Finding(subject="root", ok=not fix, detail=f"{root.path} has {free / 1e9:.2f} GB free.", fix=fix)
    for folder in root.private_folders:
        if folder.stat().st_mode & 0o077:
            yield Finding(subject="root", ok=False, detail=f"Others can open {folder}.", fix=f"Run: chmod 700 {folder}")


def _check_database(core: HostCore) -> Iterator[Finding]:
    root = core.services.root
    restore = f"Run `moorage host stop`, move {root.database}* away, and copy a backup to {root.database}."
    try:
        with contextlib.closing(core.database.open_reader()) as db, transaction(db):
            verdict = db.execute("PRAGMA integrity_check(3)").fetchall()
            if verdict != [("ok",)]:
                raise apsw.CorruptError("; ".join(str(line) for (line,) in verdict))
            sessions = db.execute("SELECT id, set_aside FROM sessions").fetchall()
            size = db.pragma("page_count") * db.pragma("page_size") / 1e6
            detail = f"Format {db.pragma('user_version')}, {count(len(sessions), 'session')}, {size:.1f} MB, sound."
            yield Finding(subject="database", ok=True, detail=detail)
            for session_id, reason in sessions:
                yield from _check_session(db, str(session_id), reason)
    except apsw.Error as error:
        yield Finding(subject="database", ok=False, detail=f"{root.database} is damaged: {error}", fix=restore)


def _check_session(db: apsw.Connection, session_id: str, set_aside: object) -> Iterator[Finding]:
    try:
        fold(db, session_id)
        key = session_key(db, session_id)
        for (name,) in db.execute("SELECT hash FROM blob_uses WHERE session = ?", (key,)).fetchall():
            get_blob(db, str(name))
        bodies = db.execute("SELECT body FROM interactions WHERE session = ? AND body IS NOT NULL", (key,))
        if not all(read_interaction(body) for (body,) in bodies.fetchall()):
            raise DamagedRowError("an open interaction cannot be read")
    except DamagedRowError as damage:
        fix = f"Restore a backup, or run `moorage sessions delete {session_id}`."
        yield Finding(subject="session", ok=False, detail=f"The log of {session_id} is damaged: {damage}.", fix=fix)
    else:
        if set_aside:
            fix = f"Run `moorage sessions retry {session_id}`, or `moorage stop {session_id}`."
            yield Finding(subject="session", ok=False, detail=f"{session_id} is set aside. {set_aside}", fix=fix)


async def _check_model(core: HostCore, request: op.HostCheck) -> Finding:
    """Lists the server's models, which proves the address and the key and costs nothing."""
    try:
        endpoint = (await core.services.connections(request.environment)).endpoint(None)
    except MoorageError as error:
        return Finding(subject="config", ok=False, detail=error.message)
    listed = await list_models(core, op.ModelList(connection=endpoint.connection_name, environment=request.environment))
    for problem in listed.problems:
        return Finding(subject="model", ok=False, detail=problem.message)
    served = [model.id.partition("/")[2] for model in listed.models if model.is_served]
    # A server with one model answers to any name, and an alias is listed with its date or tag.
    if len(served) <= 1 or any(name.startswith(endpoint.model_name) for name in served):
        return Finding(subject="model", ok=True, detail=f"{endpoint.name}: the server answers.")
    fix = did_you_mean(endpoint.model_name, served, f"It lists {', '.join(served[:10])}.")
    return Finding(subject="model", ok=False, detail=f"The server does not list {endpoint.model_name}.", fix=fix)


async def _check_checkpoints(services: Services) -> list[Finding]:
    """A database that proves damaged is replaced."""
    checkpointing = services.feature(Checkpointing)
    if not await checkpointing.is_used():
        return []
    try:
        with contextlib.suppress(DamagedError):
            await checkpointing.run([], lambda tracker: tracker.database.check())
        used = await checkpointing.run([], cleanup.used_bytes)
    except (ToolError, OSError, MoorageError) as error:
        fix = "Run `moorage host stop`, and move data/checkpoints.db* out of the root. Earlier turns lose their undo."
        return [Finding(subject="undo", ok=False, detail=f"Undo does not work: {str(error).rstrip('.')}.", fix=fix)]
    findings = [Finding(subject="undo", ok=True, detail=f"Saved files and the trash take {used / 1e6:,.1f} MB.")]
    if checkpointing.restore_failure:
        fix = "Copy it from the backup again, or delete it. Then run `moorage host restart`."
        findings.append(Finding(subject="undo", ok=False, detail=checkpointing.restore_failure, fix=fix))
    for folder in await asyncio.to_thread(damaged_copies, services.root.checkpoints):
        detail = "The checkpoints were damaged and have been set aside, with the trash. Later turns can be undone."
        fix = f"Delete {folder} once you need no file in it. It may hold files of deleted sessions, for up to 30 days."
        findings.append(Finding(subject="undo", ok=False, detail=detail, fix=fix))
    return findings
