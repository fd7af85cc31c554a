"""What a remote caller may do. Every operation passes through `admit`, which refuses whatever is not declared.

An operation declares its `access` and what it `needs`. Whatever was checked is written into the operation that goes
on to its handler (a session's whole id, a real folder, a mode), so the handler cannot act on something else.
"""

import asyncio
from pathlib import Path
from typing import Any, NoReturn

from msgspec.structs import replace

from moorage import protocol as op
from moorage.core.errors import MoorageError
from moorage.core.values import MODES, Mode, Sender
from moorage.host.core import HostCore
from moorage.protocol.base import Needs
from moorage.protocol.frames import Caller, Hello
from moorage.protocol.pairing import UNPAIRED
from moorage.runtime.pairing import Pairing
from moorage.runtime.remote_folders import folder_check
from moorage.runtime.senders import SENDER
from moorage.runtime.session import Session
from moorage.runtime.settings import CHECKED_FOLDER, real_folder

Operation = op.Operation[Any]


async def admit(core: HostCore, hello: Hello, operation: Operation) -> Operation:
    """Returns the operation to perform for this connection. It must be performed by the task that calls this."""
    caller = hello.caller
    SENDER.set(Sender(pairing_id=caller.id, access=caller.access) if caller else None)
    if caller is None:
        return operation
    if not caller.id.startswith(UNPAIRED):
        await core.services.feature(Pairing).find(caller.id)
    # A session keeps its own environment, and new work gets the gateway's.
    operation = operation.with_environment(None if operation.needs().session_id else hello.environment)
    match operation.access:
        case "read":
            return operation
        case "owner":
            _AccessCheck(core, caller, hello.environment).require("full", operation.operation)
            return operation
        case "drive":
            check = _AccessCheck(core, caller, hello.environment)
            return operation if caller.access == "full" else await check.admit(operation)
        case "local" | None:
            raise MoorageError("forbidden", f"{operation.operation} works only on the host's own machine.")


async def until_revoked(core: HostCore, caller: Caller) -> None:
    """Returns once the caller's pairing has expired or been revoked."""
    if caller.id.startswith(UNPAIRED):
        await asyncio.Event().wait()
    await core.services.feature(Pairing).until_ended(caller.id)


class _AccessCheck:
    def __init__(self, core: HostCore, caller: Caller, environment: dict[str, str] | None) -> None:
        self.access = caller.access
        self._core = core
        self._services = core.services
        self._served_folder = caller.folder
        self._environment = environment

    def require(self, mode: Mode, what: str) -> None:
        if mode not in MODES or MODES.index(mode) > MODES.index(self.access):
            self._refuse(f"{what} needs {mode} access", mode)

    def _refuse(self, why: str, enough: Mode) -> NoReturn:
        how = f"Do it on the host's machine, or pair with `moorage pair --access {enough}`."
        raise MoorageError("forbidden", f"{why}, and this caller has {self.access}. {how}")

    async def admit(self, operation: Operation) -> Operation:
        """Checks a "drive" operation for a caller that has less than full access."""
        needs = operation.needs()
        if self.access == "read-only":
            self._refuse(f"{operation.operation} needs access that does more than read", "auto")
        if (needs.session_id, needs.interaction_id, needs.cwd) == (None, None, None) and not needs.checked_by_feature:
            self.require("full", operation.operation)
        if needs.mode:
            self.require(needs.mode, f"Work in {needs.mode} mode")
        for what in needs.full_access_for:
            self.require("full", what)
        try:
            return await self._check_targets(operation, needs)
        except MoorageError as error:
            is_gone = error.code in ("not_found", "already_answered")
            if is_gone and isinstance(operation, op.Command) and await self._services.log.receipt(operation.command_id):
                return operation  # it has run already, so it can only be given its first result
            raise

    async def _check_targets(self, operation: Operation, needs: Needs) -> Operation:
        if needs.session_id is not None:
            session_id = await self.check_session(needs.session_id, gives_work=needs.gives_work)
            await self._check_commands(session_id, needs)
            await self._check_raise(session_id, needs.mode)
            operation = replace(operation, session_id=session_id)
        elif needs.runs_command or needs.job_id is not None:
            self.require("full", "A command outside any session")
        if needs.interaction_id is not None:
            await self._check_answer(needs.interaction_id, needs)
        if needs.cwd is not None:
            cwd = await asyncio.to_thread(real_folder, needs.cwd)
            await self._check_folders(cwd)
            CHECKED_FOLDER.set(cwd)
            operation = replace(operation, cwd=cwd)
            if needs.creates_sessions and needs.session_id is None and needs.mode is None:
                usual = (await self._services.connections(self._environment, cwd)).mode
                operation = replace(operation, mode=min(usual, self.access, key=MODES.index))
        if needs.checked_by_feature:
            kind = type(operation)
            owner = next(f for f in self._services.features if any(h.operation is kind for h in f.handlers()))
            operation = await owner.check_access(operation, self)
        return operation

    async def check_session(self, name: str, *, gives_work: bool) -> str:
        """What a child agent says goes to its parent, so the caller must be allowed to drive every ancestor too."""
        found = info = await self._services.index.find(name)
        while True:
            self.require(info.mode, f"Session {info.id} is in {info.mode} mode, so it")
            settings = None if info.reason else (await self._open(info.id)).state.settings
            if settings and settings.engine:
                self.require("full", f"Session {info.id} has an outside agent with no sandbox, so it")
            if gives_work and info.mode != "read-only":
                await self._check_folders(info.cwd, *(settings.add_dirs if settings else ()))
            if info.parent_id is None:
                return found.id
            info = await self._services.index.find(info.parent_id)

    async def _check_raise(self, session_id: str, mode: Mode | None) -> None:
        """The owner may have opened a folder to a session only because it could not write."""
        if mode not in (None, "read-only"):
            state = (await self._open(session_id)).state
            await self._check_folders(state.cwd, *state.settings.add_dirs)

    async def _check_commands(self, session_id: str, needs: Needs) -> None:
        """A command that the caller wrote runs with no approval, so it must run in the sandbox."""
        if needs.job_id is not None:
            job = (await self._open(session_id)).state.jobs.get(needs.job_id)
            if job is None:
                raise MoorageError("not_found", f"Session {session_id} has no job {needs.job_id}.")
            self.require(job.mode if job.is_confined else "full", "Typing into that command")
        if needs.runs_command and (await (await self._open(session_id)).guard()).backend is None:
            self.require("full", "A command on a machine with no sandbox")

    async def _check_answer(self, interaction_id: str, needs: Needs) -> None:
        asker = await self._services.index.session_of_interaction(interaction_id)
        session_id = await self.check_session(asker, gives_work=needs.gives_work)
        answer = needs.answer
        if answer is None or not answer.allow:
            return
        if (asked := (await self._open(session_id)).state.interactions.get(interaction_id)) is None:
            raise MoorageError("already_answered", f"{interaction_id} was answered or cancelled already.")
        if asked.kind == "plan":
            self.require(answer.mode, f"Carrying out a plan in {answer.mode} mode")
            await self._check_raise(session_id, answer.mode)
        elif asked.kind not in ("question", "resume", "secret") and not asked.is_confined:
            self.require("full", "This approval goes beyond the sandbox, so it")
        if answer.scope == "project":
            self.require("full", "An approval for the whole project")

    async def _check_folders(self, *folders: str) -> None:
        why_unfit = await folder_check(self._services, self._served_folder)
        for folder in folders:
            if why := await asyncio.to_thread(why_unfit, Path(folder)):
                self._refuse(f"{folder} {why}, so working there needs full access", "full")

    async def _open(self, session_id: str) -> Session:
        return await self._core.sessions.open(session_id)
