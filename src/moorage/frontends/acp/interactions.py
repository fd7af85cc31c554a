"""Asks the editor about a session's open interactions, and sends its answers to the host.

Each is asked about only while it is open, and an answer is sent for that interaction's id alone. One that is
closed elsewhere is withdrawn from the editor. The editor knows of a call before it is asked about it.
"""

import asyncio
import contextlib
from collections.abc import Callable

from msgspec.structs import replace

from moorage import protocol as p
from moorage.acp import updates as u
from moorage.acp.rpc import ConnectionClosedError, RpcError
from moorage.client import MoorageError
from moorage.frontends.acp import calls
from moorage.frontends.acp.dialog import DismissedError, EditorDialog
from moorage.frontends.acp.editor import Editor
from moorage.view.calls import call_item_id

SETTLE_SECONDS = 2


class InteractionRelay:
    """`is_own` says whether the editor is waiting for a prompt, and `stop` ends that prompt."""

    def __init__(self, editor: Editor, session_id: str, is_own: Callable[[], bool], stop: Callable[[], None]) -> None:
        self._editor = editor
        self._session_id = session_id
        self._is_own = is_own
        self._stop = stop
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._stand_ins: set[str] = set()  # interactions that hold no call, and are shown as one
        self._child_calls: dict[str, asyncio.Task[None]] = {}  # each follows a child agent's call to its end
        self._is_withdrawn = False

    def opened(self, prompt: p.PromptItem) -> None:
        if not self._is_withdrawn:
            self._asking[prompt.interaction.id] = self._editor.spawn(self._ask(prompt))

    def closed(self, prompt: p.PromptItem) -> None:
        key = prompt.interaction.id
        if asking := self._asking.pop(key, None):
            asking.cancel()
        if key in self._stand_ins:
            self._stand_ins.remove(key)
            is_allowed = prompt.status == "allowed"
            content = (calls.prose("Allowed." if is_allowed else "Not allowed."),)
            self._send(u.CallChanged(tool_call_id=key, status="completed" if is_allowed else "failed", content=content))

    def reopen(self) -> None:
        self._is_withdrawn = False

    def withdraw(self) -> None:
        """No answer counts from here on, until `reopen`."""
        self._is_withdrawn = True
        while self._asking:
            self._asking.popitem()[1].cancel()

    async def settle(self) -> None:
        """Waits for the calls of child agents. They end in another log, which may be a moment behind."""
        if self._child_calls:
            await asyncio.wait(self._child_calls.values(), timeout=SETTLE_SECONDS)

    def close(self) -> None:
        self.withdraw()
        for task in self._child_calls.values():
            task.cancel()

    async def _ask(self, prompt: p.PromptItem) -> None:
        editor, asked = self._editor, prompt.interaction
        query = p.ViewQuery(session_id=asked.session_id, item_id=call_item_id(asked.call_id or ""))
        owner = await editor.client.call(query)
        if owner.status is None or all(other.id != prompt.id for other in owner.prompts or ()):
            return None
        call = self._call_for(prompt, owner, owner.status.cwd)
        dialog = EditorDialog(editor.peer, self._session_id, call, has_forms=editor.has_forms)
        try:
            answer = await dialog.ask(prompt)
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

    def _call_for(self, prompt: p.PromptItem, owner: p.ViewUpdate, cwd: str) -> u.CallFields:
        """Describes the call that the request is shown beside, and announces it if the editor does not know it."""
        asked = prompt.interaction
        key = asked.call_id or asked.id
        call = next((item for item in owner.items if isinstance(item, p.CallItem)), None)
        title = calls.title(replace(call, title=asked.title)) if call else asked.title
        title += f" ({asked.agent})" if asked.agent else ""
        kind = call.kind if call else "other"
        if asked.call_id is None or (asked.agent and key not in self._child_calls):
            self._send(u.CallBegun(tool_call_id=key, title=title, kind=kind, status="pending"))
            if asked.call_id is None:
                self._stand_ins.add(key)
            else:
                self._child_calls[key] = self._editor.spawn(self._follow_call(key, asked.session_id, owner.seq, cwd))
        return u.CallFields(tool_call_id=key, title=title, kind=kind, content=calls.prompt_content(prompt, cwd) or None)

    async def _follow_call(self, call_id: str, child_id: str, after: int, cwd: str) -> None:
        changes = self._editor.client.follow_view(child_id, after=after, insist=False)
        try:
            async with contextlib.aclosing(changes):
                async for change in changes:
                    for item in change.items if isinstance(change, p.ViewUpdate) else ():
                        if isinstance(item, p.CallItem) and item.call_id == call_id:
                            if not item.is_live:
                                return self._send(calls.result(item, cwd, ()))
                            self._send(u.CallChanged(tool_call_id=call_id, status="in_progress"))
        except MoorageError as error:
            self._send(u.CallChanged(tool_call_id=call_id, status="failed", content=(calls.prose(error.message),)))
        finally:
            del self._child_calls[call_id]

    def _send(self, update: u.Update) -> None:
        self._editor.send(self._session_id, [update])
