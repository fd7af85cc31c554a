"""Answers the requests of running sandboxed commands: for a host, a port of this machine, a signature or a login.

Any process in the sandbox may make one, during a turn or between turns. It becomes an interaction that belongs to the
session and to no call, and only one is open at a time.
"""

import asyncio
import contextlib
import ipaddress
import os
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from moorage.config.project import project_folder
from moorage.core import events as ev
from moorage.core.errors import MoorageError
from moorage.core.host_commands import FOR_USER, ErrandStarted
from moorage.core.ids import new_id
from moorage.core.rules import Subject
from moorage.core.state import SessionState
from moorage.core.text import clean, mask, one_line
from moorage.core.values import Answer, Interaction
from moorage.runtime.feature import Feature
from moorage.runtime.services import Services
from moorage.runtime.session import Session
from moorage.runtime.sessions import LoadedSessions
from moorage.runtime.warnings import warn
from moorage.tools import blocked
from moorage.tools.guard import Guard
from moorage.tools.sandbox_processes import SandboxRequest
from moorage.tools.sandbox_setup import git_logins, sandbox_policy
from moorage.workspace.errors import ToolError
from moorage.workspace.git import Git
from moorage.workspace.programs import trusted_program
from moorage.workspace.sandbox.packages import installers_in
from moorage.workspace.sandbox.policy import address_to_ask, allows, denies, is_loopback, repository_of, split_address

MAX_HOSTS_OF_AN_INSTALL = 20
FINGERPRINT = "sandbox"  # identifies these interactions

_REASONS = {
    "Network": "A command wants to reach {}.",
    "Unsandboxed": "This machine has no sandbox, and the agent could have changed {}, which git would run.",
    "Sign": "Git wants to sign with your key {}. The key stays outside the sandbox.",
    "Login": "Git wants to log in to {} as you, to fetch or to push. Your key or password stays outside the sandbox.",
}
_INSTALL = (
    "An install wants to reach {}. Allowing it covers the other hosts that it reaches, and the project keeps them."
)


class _Install:
    """An approved install. Its further hosts must be of the same kind as its first."""

    def __init__(self, kind: str, *, is_saved: bool) -> None:
        self.kind, self.is_saved = kind, is_saved
        self.hosts = 1


class _Decisions:
    """What a session's user has decided beyond the rules in the log. It is kept only in memory."""

    def __init__(self) -> None:
        self.asking = asyncio.Lock()
        self.open: str | None = None
        self.answer: Answer | None = None
        self.refused: set[str] = set()
        self.reached: set[str] = set()  # the further hosts of approved installs
        self.installs: dict[str, _Install] = {}


class SandboxRequests(Feature):
    def __init__(self, services: Services, sessions: LoadedSessions) -> None:
        super().__init__(services, sessions)
        services.sandboxes.processes.listener = self
        self._decisions: WeakKeyDictionary[Session, _Decisions] = WeakKeyDictionary()

    async def start(self) -> None:
        """Open the sessions with a pending request. Recovery skips them, but their commands are still waiting."""
        for asked in await self.services.index.open_interactions(None):
            if asked.fingerprint == FINGERPRINT:
                with contextlib.suppress(MoorageError):
                    self.after_commit(await self.sessions.open(asked.session_id), ())

    async def close(self) -> None:
        await self.services.sandboxes.processes.close()

    async def forget(self, session_id: str) -> None:
        self.services.sandboxes.forget(session_id)
        self.services.sandboxes.processes.take_reports(session_id, lambda _: True)

    async def notices(self, session: Session) -> Mapping[str, str]:
        """Tell the model what was blocked for processes that are still running in the background."""
        texts = self.services.sandboxes.processes.take_reports(session.state.id, lambda _: True)
        report = " ".join(f"The sandbox {text}, for a process in the background." for text in texts)
        return {"sandbox": mask(clean(report), await session.secrets())} if report else {}

    def after_commit(self, session: Session, events: Sequence[ev.Event]) -> None:
        if not events:
            self.run_in_background((session, "attach"), partial(self._reattach, session))
        if (decisions := self._decisions.get(session)) is None:
            return
        for event in events:
            if isinstance(event, ev.InteractionClosed) and event.interaction_id == decisions.open:
                decisions.answer = event.answer
            elif isinstance(event, ev.TurnStarted | ErrandStarted) and event.kind in ("message", FOR_USER):
                decisions.refused = set()

    def blocked(self, session_id: str, text: str) -> None:
        async def tell() -> None:
            session = await self.sessions.open(session_id)
            masked = mask(text, await session.secrets())
            await session.commit(lambda state: list(blocked.warnings(state, [masked])))

        self.run_in_background((session_id, text), tell)

    async def decide(self, session_id: str, request: SandboxRequest) -> bool:
        with contextlib.suppress(MoorageError, ToolError, OSError):
            session = await self.sessions.open(session_id)
            decisions = self._decisions.setdefault(session, _Decisions())
            if (known := await self._decide_unasked(session, request)) is not None:
                return known
            async with decisions.asking:
                known = await self._decide_unasked(session, request)  # the previous answer may cover it
                return await self._ask(session, decisions, request) if known is None else known
        return False

    async def _reattach(self, session: Session) -> None:
        """Close the requests that a dead host left open. The sandbox process repeats those that still matter."""
        own = decisions.open if (decisions := self._decisions.get(session)) else None
        requests = (key for key, asked in session.state.interactions.items() if asked.fingerprint == FINGERPRINT)
        stale = [key for key in requests if key != own]
        if stale:
            await session.commit(lambda state: _closing(state, stale))
        if stale or session.state.has_jobs or session.state.host_commands:
            await self.services.sandboxes.processes.find(session.state.id)

    async def _decide_unasked(self, session: Session, request: SandboxRequest) -> bool | None:
        """Decide from the mode, the rules and earlier answers. Return None if the user must be asked."""
        decisions = self._decisions[session]
        guard, subject = await session.guard(), Subject(request.family, request.subject)
        rule, is_ruled_to_ask = subject.as_rule(), bool(guard.rules.asking([subject]))
        if guard.mode == "read-only" or guard.rules.denying([subject]):
            return False
        if request.family == "Network":
            policy, (host, port) = sandbox_policy(guard, {}, None), _host_and_port(request.subject)
            if denies(policy, host, port):
                return False
            is_ruled_to_ask = not allows(policy | {"allow": ["*:*"]}, host, port)
            if allows(policy, host, port) or (rule in decisions.reached and not is_ruled_to_ask):
                return True
            if not is_ruled_to_ask and await self._follows_an_approval(session, decisions, request, guard):
                return True
        elif guard.rules.allows(subject) and not is_ruled_to_ask:
            return True
        if rule in session.state.allowed or (guard.mode == "full" and not is_ruled_to_ask):
            return True
        is_unattended = session.state.allowance.limits.unattended and not _is_for_user(session.state, request.key)
        return False if is_unattended or rule in decisions.refused else None

    async def _follows_an_approval(
        self, session: Session, decisions: _Decisions, request: SandboxRequest, guard: Guard
    ) -> bool:
        """Whether the host is a registry whose login was approved, or a further host of an approved install."""
        address = "{}:{}".format(*_host_and_port(request.subject))
        for file in guard.package_settings:
            if address in map(_with_localhost, file.servers) and guard.rules.allows(Subject("Login", str(file.path))):
                return True
        install = decisions.installs.get(request.key)
        if not install or install.kind != _address_kind(request.subject) or install.hosts >= MAX_HOSTS_OF_AN_INSTALL:
            return False
        rule = Subject("Network", request.subject).as_rule()
        install.hosts += 1
        decisions.reached.add(rule)
        if install.is_saved:
            await self._save_rules(session, (rule,))
        await warn(session, {f"install {rule}": f"The install that you allowed also reached {request.subject}."})
        return True

    async def _ask(self, session: Session, decisions: _Decisions, request: SandboxRequest) -> bool:
        rule, reason = Subject(request.family, request.subject).as_rule(), _REASONS[request.family]
        is_install, logins = False, []
        if request.family == "Network":
            is_install = bool(await asyncio.to_thread(installers_in, request.command))
            guard, environment = await session.guard(), await session.environment()
            logins = await asyncio.to_thread(_matching_remotes, request, guard, environment)
        if logins:
            reason = "Git wants to reach {}, and to log in as you if it must. Your password stays outside the sandbox."
        secrets = await session.secrets()
        asked = Interaction(
            id=new_id(12),
            session_id=session.state.id,
            kind="approval",
            title=mask(clean(request.subject), secrets),
            turn_id=session.state.turn.id if session.state.turn else None,
            tool=request.family,
            reason=mask(clean((_INSTALL if is_install else reason).format(request.subject)), secrets),
            detail=one_line(mask(clean(request.command), secrets), 1000),
            fingerprint=FINGERPRINT,
            rules=(clean(rule), *(Subject("Login", login).as_rule() for login in logins)),
        )
        answer = await self._answer_to(session, decisions, asked)
        if not (answer and answer.allow):
            decisions.refused.update([rule] if answer and request.key != FOR_USER else [])
            return False
        if is_install:
            is_saved = answer.scope != "session"
            running = {key: old for key, old in decisions.installs.items() if _is_running(session.state, key)}
            decisions.installs = running | {request.key: _Install(_address_kind(request.subject), is_saved=is_saved)}
            await self._save_rules(session, asked.rules if is_saved else ())
        self.services.sandboxes.renew_policy(session.state.id, await session.guard())
        return True

    async def _answer_to(self, session: Session, decisions: _Decisions, asked: Interaction) -> Answer | None:
        def opening(state: SessionState) -> list[ev.Event]:
            return [] if state.turn and state.turn.ending else [ev.InteractionOpened(interaction=asked)]

        decisions.open, decisions.answer = asked.id, None
        try:
            await session.commit(opening)
            while asked.id in session.state.interactions and not session.is_closed:
                await session.changed()
        finally:
            decisions.open = None
            with contextlib.suppress(MoorageError):
                await session.commit(lambda state: _closing(state, [asked.id]))
        return decisions.answer

    async def _save_rules(self, session: Session, rules: tuple[str, ...]) -> None:
        cwd = Path(session.state.cwd)
        if rules:
            await asyncio.to_thread(lambda: self.services.projects.allow(str(project_folder(cwd)), rules))


def _closing(state: SessionState, keys: Sequence[str]) -> list[ev.Event]:
    return [ev.InteractionClosed(interaction_id=key, answer=None) for key in keys if key in state.interactions]


def _is_for_user(state: SessionState, key: str) -> bool:
    started = state.host_commands.get(key.removeprefix(f"{state.id}-"))
    return key == FOR_USER or (started is not None and started.kind == FOR_USER)


def _is_running(state: SessionState, key: str) -> bool:
    return state.has_open_command(key.removeprefix(f"{state.id}-"))


def _host_and_port(address: str) -> tuple[str, int]:
    host, port = split_address(address)
    return _with_localhost(host), int(port or 443)


def _with_localhost(address: str) -> str:
    return re.sub(r"^127\.0\.0\.1(?=:|$)", "localhost", address)


def _address_kind(address: str) -> str:
    """Classify an address, so that approving an install from the web opens neither this machine nor its network."""
    host, port = split_address(address)
    if is_loopback(host):
        return "this machine"
    with contextlib.suppress(ValueError):
        return f"address {ipaddress.ip_address(host)}"
    return f"port {port} of {host}" if port else "the web"


def _matching_remotes(request: SandboxRequest, guard: Guard, environment: Mapping[str, str]) -> list[str]:
    """Return the project's remotes at the requested host, if the user has git logins. One approval covers both."""
    program = trusted_program("git", os.environ, guard.scope.folders)
    if not (program and re.search(r"\bgit\b.*\b(push|pull|fetch)\b", request.command)):
        return []
    if git_logins(guard, environment) is None:
        return []
    listed = Git(program, guard.scope.cwd).attempt("config", "--get-regexp", r"^remote\..*url$").stdout
    found = []
    for remote in re.findall(r" (https?://\S+)", os.fsdecode(listed)):
        with contextlib.suppress(ValueError):
            url = urlsplit(remote)
            address = address_to_ask(url.hostname or "", url.port or 443)
            if _with_localhost(address) == _with_localhost(request.subject):
                scheme, server = "" if url.scheme == "https" else "http://", url.netloc.rpartition("@")[2].lower()
                found.append(f"{scheme}{server}/{repository_of(url.path)}")
    return list(dict.fromkeys(found))
