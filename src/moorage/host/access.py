"""What a remote caller may do. Every operation comes through `admit`, and one that fits no rule here is refused.

The rules go by an operation's class and by the names of its fields, so a new operation is covered as it is declared.
Whatever was checked is pinned in the operation that goes on: a session's whole id, a real folder, a mode.
"""

import asyncio
from pathlib import Path
from typing import Any, NoReturn

from msgspec.structs import replace

from moorage import protocol as op
from moorage.core.errors import MoorageError
from moorage.core.values import MODES, Mode, Sender
from moorage.features.automations.feature import Automations
from moorage.host.core import HostCore
from moorage.protocol.frames import Caller, Hello
from moorage.protocol.pairing import UNPAIRED
from moorage.runtime.pairing import Pairing
from moorage.runtime.remote_folders import folder_check
from moorage.runtime.senders import SENDER
from moorage.runtime.session import Session
from moorage.runtime.settings import CHECKED_FOLDER, real_folder

Operation = op.Operation[Any]

_TARGETS = ("session_id", "interaction_id", "automation_id", "cwd")
_ENDINGS = (  # these give an agent nothing to do
    *(op.TurnStop, op.MessageWithdraw, op.JobStop, op.GoalPause, op.GoalClear, op.AutomationPause, op.AutomationDelete),
    *(op.SessionArchive, op.SessionSnooze, op.SessionDelete),
)


async def admit(core: HostCore, hello: Hello, operation: Operation) -> Operation:
    """The operation as it is to be performed for this connection, by the task that calls this."""
    caller = hello.caller
    SENDER.set(Sender(pairing_id=caller.id, access=caller.access) if caller else None)
    if caller is None:
        return operation
    if not caller.id.startswith(UNPAIRED):
        await core.services.feature(Pairing).find(caller.id)
    if hasattr(operation, "environment"):  # never the caller's: a session keeps its own, and new work has the gateway's
        environment = None if getattr(operation, "session_id", None) else hello.environment
        operation = replace(operation, environment=environment)
    match operation.access:
        case "read":
            return operation
        case "owner":
            _Ceiling(core, caller).require("full", operation.operation)
            return operation
        case "drive":
            return operation if caller.access == "full" else await _Ceiling(core, caller).narrow(operation)
        case "local" | None:
            raise MoorageError("forbidden", f"{operation.operation} works only on the host's own machine.")


async def until_revoked(core: HostCore, caller: Caller) -> None:
    """Returns once the caller's credential is no longer good."""
    if caller.id.startswith(UNPAIRED):
        await asyncio.Event().wait()
    await core.services.feature(Pairing).until_ended(caller.id)


class _Ceiling:
    def __init__(self, core: HostCore, caller: Caller) -> None:
        self._core, self._services = core, core.services
        self._access, self._served = caller.access, caller.folder

    def require(self, mode: str, what: str) -> None:
        if mode not in MODES or MODES.index(mode) > MODES.index(self._access):
            self._refuse(f"{what} needs {mode} access", mode)

    def _refuse(self, why: str, enough: str) -> NoReturn:
        how = f"Do it on the host's machine, or pair with `moorage pair --access {enough}`."
        raise MoorageError("forbidden", f"{why}, and this caller has {self._access}. {how}")

    async def narrow(self, operation: Any) -> Operation:
        if self._access == "read-only":
            self._refuse(f"{operation.operation} needs access that does more than read", "auto")
        if not any(getattr(operation, field, None) is not None for field in _TARGETS):
            self.require("full", operation.operation)
        if mode := getattr(operation, "mode", None):
            self.require(mode, f"Work in {mode} mode")
        if getattr(operation, "add_dirs", None):
            self.require("full", "Opening a further folder")
        if getattr(operation, "allow", None):
            self.require("full", "An allow rule")
        if getattr(operation, "append_system_prompt", None) is not None and not isinstance(operation, op.SessionCreate):
            self.require("full", "Replacing a session's added instructions")
        if (limits := getattr(operation, "limits", None)) and limits.output_schema is not None:
            self.require("full", "The patterns of an output schema run in the host itself, so it")
        if isinstance(operation, op.SessionFork) and operation.worktree:
            self.require("full", "Making a worktree")
        if getattr(operation, "engine", None) is not None:
            self.require("full", "An outside agent has no sandbox, so it")
        try:
            return await self._pinned(operation)
        except MoorageError as error:
            is_spent = isinstance(operation, op.Command) and error.code in ("not_found", "already_answered")
            if not (is_spent and await self._services.log.receipt(operation.command_id)):
                raise
        retried: Operation = operation
        return retried  # its target is gone because it has run, so it can only be given its first result

    async def _pinned(self, operation: Any) -> Operation:
        pins: dict[str, str] = {}
        answer = getattr(operation, "answer", None)
        is_bare_denial = answer and not (answer.allow or answer.message or answer.answers)
        gives_work = not (is_bare_denial or isinstance(operation, _ENDINGS))
        if (session_id := getattr(operation, "session_id", None)) is not None:
            pins["session_id"] = await self._check_session(session_id, gives_work)
            await self._check_command(operation, pins["session_id"])
            await self._check_raise(pins["session_id"], getattr(operation, "mode", None))
            if isinstance(operation, op.AutomationCreate):  # its runs fail if the session is later raised above this
                pins["mode"] = operation.mode or self._access
        if (interaction_id := getattr(operation, "interaction_id", None)) is not None:
            await self._check_answer(interaction_id, answer, gives_work)
        if (automation_id := getattr(operation, "automation_id", None)) is not None:
            pins["automation_id"] = await self._check_automation(automation_id)
        if (cwd := getattr(operation, "cwd", None)) is not None:
            pins["cwd"] = await asyncio.to_thread(real_folder, cwd)
            await self._check_folders(pins["cwd"])
            CHECKED_FOLDER.set(pins["cwd"])
            if session_id is None and hasattr(operation, "mode") and operation.mode is None:
                usual = (await self._services.connections(operation.environment, pins["cwd"])).config.mode
                pins["mode"] = min(usual, self._access, key=MODES.index)
        pinned: Operation = replace(operation, **pins)
        return pinned

    async def _check_session(self, name: str, gives_work: bool) -> str:
        """Returns its whole id. What a child agent says goes to its parent, so to drive one is to drive them all."""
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

    async def _check_command(self, operation: Operation, session_id: str) -> None:
        """A command that the caller wrote runs with no approval, so it must run in the sandbox."""
        if isinstance(operation, op.JobWrite):
            job = (await self._open(session_id)).state.jobs.get(operation.job_id)
            if job is None:
                raise MoorageError("not_found", f"Session {session_id} has no job {operation.job_id}.")
            self.require(job.mode if job.is_confined else "full", "Typing into that command")
        has_command = getattr(operation, "command", None) or getattr(operation, "check", None)
        if has_command and (await (await self._open(session_id)).guard()).backend is None:
            self.require("full", "A command on a machine with no sandbox")

    async def _check_answer(self, interaction_id: str, answer: op.Answer | None, gives_work: bool) -> None:
        session_id = await self._check_session(
            await self._services.index.session_of_interaction(interaction_id), gives_work
        )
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

    async def _check_automation(self, start: str) -> str:
        found = await self._services.feature(Automations).find(start)
        self.require(found.mode, f"The automation runs in {found.mode} mode, so it")
        if found.session_id and await self._services.index.has(found.session_id):
            await self._check_session(found.session_id, gives_work=False)
        return found.id

    async def _check_folders(self, *folders: str) -> None:
        why_unfit = await folder_check(self._services, self._served)
        for folder in folders:
            if why := await asyncio.to_thread(why_unfit, Path(folder)):
                self._refuse(f"{folder} {why}, so working there needs full access", "full")

    async def _open(self, session_id: str) -> Session:
        return await self._core.sessions.open(session_id)
