"""A session's open interactions, while the editor is being asked about them.

Each is asked about only while it is open, and an answer is sent for that interaction's id alone. One that is
closed elsewhere is withdrawn from the editor. The editor knows of a call before it is asked about it.
"""

import asyncio
import contextlib
from collections.abc import Callable

from moorage import protocol as p
from moorage.acp import updates as u
from moorage.acp.rpc import ConnectionClosedError, RpcError
from moorage.client import MoorageError
from moorage.frontends.acp import calls
from moorage.frontends.acp.asking import Dialog, DismissedError
from moorage.frontends.acp.editor import Editor

KINDS = ("approval", "question", "plan", "resume")
SETTLE_SECONDS = 2


class Interactions:
    """`is_own` says whether the editor is waiting for a prompt, and `stop` ends that prompt."""

    def __init__(self, editor: Editor, session_id: str, is_own: Callable[[], bool], stop: Callable[[], None]) -> None:
        self._editor, self._session_id, self._is_own, self._stop = editor, session_id, is_own, stop
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._stand_ins: set[str] = set()  # interactions that hold no call, and are shown as one
        self._borrowed: dict[str, asyncio.Task[None]] = {}  # the calls of child agents
        self._is_shut = False

    def opened(self, asked: p.Interaction) -> None:
        if not self._is_shut:
            self._asking[asked.id] = self._editor.spawn(self._ask(asked))

    def closed(self, event: p.InteractionClosed) -> None:
        key = event.interaction_id
        if asking := self._asking.pop(key, None):
            asking.cancel()
        if key in self._stand_ins:
            self._stand_ins.remove(key)
            is_allowed = event.answer is not None and event.answer.allow
            content = (calls.prose("Allowed." if is_allowed else "Not allowed."),)
            self._send(u.CallChanged(tool_call_id=key, status="completed" if is_allowed else "failed", content=content))

    def reopen(self) -> None:
        self._is_shut = False

    def withdraw(self) -> None:
        """No answer counts from here on, until `reopen`."""
        self._is_shut = True
        while self._asking:
            self._asking.popitem()[1].cancel()

    async def settle(self) -> None:
        """A child's call ends in another log, which may be a moment behind."""
        if self._borrowed:
            await asyncio.wait(self._borrowed.values(), timeout=SETTLE_SECONDS)

    def close(self) -> None:
        self.withdraw()
        for task in self._borrowed.values():
            task.cancel()

    async def _ask(self, asked: p.Interaction) -> None:
        editor = self._editor
        now = await editor.client.call(p.SessionQuery(session_id=asked.session_id))
        if all(other.id != asked.id for other in now.interactions):
            return None
        dialog = Dialog(editor.peer, self._session_id, self._introduce(asked, now), has_forms=editor.has_forms)
        try:
            answer = await dialog.ask(asked)
        except DismissedError:
            return self._stop()
        except ConnectionClosedError:
            return None
        except RpcError as error:
            if not self._is_own():
                return None  # whoever is waiting for that turn can still answer
            answer = p.Answer(allow=False, message=f"The editor could not ask them: {error.message}")
        try:
            await editor.client.call(p.InteractionAnswer(interaction_id=asked.id, answer=answer))
        except MoorageError as error:
            if error.code != "already_answered":
                self._stop()  # else the prompt would wait for an answer that has been given
                raise
        return None

    def _introduce(self, asked: p.Interaction, owner: p.Snapshot) -> u.CallFields:
        key, cwd, tool = asked.call_id or asked.id, owner.session.cwd, asked.tool or ""
        title = calls.title(tool, asked.title) + (f" ({asked.agent})" if asked.agent else "")
        if asked.call_id is None or (asked.agent and key not in self._borrowed):
            self._send(u.CallBegun(tool_call_id=key, title=title, kind=calls.kind(tool), status="pending"))
            if asked.call_id is None:
                self._stand_ins.add(key)
            else:
                self._borrowed[key] = self._editor.spawn(self._follow_call(key, owner))
        return u.CallFields(
            tool_call_id=key, title=title, kind=calls.kind(tool), content=calls.evidence(asked, cwd) or None
        )

    async def _follow_call(self, call_id: str, child: p.Snapshot) -> None:
        items = self._editor.client.follow(child.session.id, after=child.session.last_seq, insist=False)
        try:
            async with contextlib.aclosing(items):
                async for item in items:
                    if isinstance(item, p.ToolDispatched) and item.call_id == call_id:
                        self._send(u.CallChanged(tool_call_id=call_id, status="in_progress"))
                    elif isinstance(item, p.ToolFinished) and item.call_id == call_id:
                        return self._send(calls.result(item, child.session.cwd, ()))
        except MoorageError as error:
            self._send(u.CallChanged(tool_call_id=call_id, status="failed", content=(calls.prose(error.message),)))
        finally:
            del self._borrowed[call_id]

    def _send(self, update: u.Update) -> None:
        self._editor.send(self._session_id, [update])
