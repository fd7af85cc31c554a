"""Reads Codex's sessions: one file each, in folders by date. The first row names the session's folder."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from moorage.features.imports import conversation as saved
from moorage.features.imports.rows import JsonRow, UnreadableError, require_known_version

NEWEST_MAJOR_VERSION = 0

_CALLS = ("function_call", "custom_tool_call", "local_shell_call")
_RESULTS = ("function_call_output", "custom_tool_call_output")
_SET_UP = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions", "<turn_aborted>")
_IMAGE_TAG = re.compile(r"</?image\b[^>]*>")
_FROM_THE_PROGRAM = ("<user_shell_command>", "<user_action>", "<skill>", "<subagent_notification>")
_FAILED = re.compile(r"(?m)^(Process exited with code|Exit code:) -?[1-9]")


class _Meta(Struct):
    id: str
    cwd: str
    cli_version: str = ""
    source: Any = None
    history_base: Any = None


class _Part(Struct):
    type: str
    text: str = ""
    image_url: str = ""


class _Provenance(Struct):
    content_item_kinds: list[str] | None = None


class _CodexItem(Struct):
    type: str
    role: str = ""
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    name: str = ""
    arguments: Any = None
    input: str = ""
    action: Any = None
    call_id: str | None = None
    output: str | list[_Part] | dict[str, Any] = ""
    provenance: _Provenance | None = field(default=None, name="internal_chat_message_metadata_passthrough")


class _Compacted(Struct):
    message: str = ""
    replacement_history: list[_CodexItem] | None = None


class _Rollback(Struct):
    num_turns: int


def files(home: Path, cwd: str) -> Iterator[Path]:
    return home.glob("sessions/**/rollout-*.jsonl*")


def identify(path: Path, rows: Iterable[JsonRow]) -> saved.SessionIdentity | None:
    """Return None if the file is empty, or belongs to a child agent."""
    if path.suffix != ".jsonl":
        raise UnreadableError("it is compressed, or a copy. Only a .jsonl file is read")
    for row in rows:
        if row.fields.get("type") != "session_meta":
            raise UnreadableError("its first line does not say which folder it belongs to")
        meta = row.read_as(_Meta, "payload")
        is_child = isinstance(meta.source, dict) and "subagent" in meta.source
        return None if is_child else saved.SessionIdentity(meta.id, meta.cwd)
    return None


def read(rows: Iterable[JsonRow]) -> saved.Conversation:
    reader = _CodexReader()
    for row in rows:
        reader.take(row)
    return reader.conversation


class _CodexReader:
    def __init__(self) -> None:
        self.conversation = saved.Conversation()
        self._items = self.conversation.items
        self._model = "unknown"
        self._calls: dict[str | None, saved.ModelCall] = {}
        self._reply: saved.ModelMessage | None = None  # further items join it, until a result comes

    def take(self, row: JsonRow) -> None:
        payload, notes = row.fields.get("payload"), row.fields.get("metadata")
        match row.fields.get("type"), payload:
            case "session_meta", _:
                meta = row.read_as(_Meta, "payload")
                require_known_version(meta.cli_version, NEWEST_MAJOR_VERSION)
                if meta.history_base:
                    self.conversation.left_out["inherited part"] += 1
            case "turn_context", {"model": str(model)}:
                self._model = model
            case "response_item", _ if not (isinstance(notes, dict) and notes.get("compaction_output")):
                self._item(row.at, row.read_as(_CodexItem, "payload"))
            case "compacted", _:
                self._compacted(row.at, row.read_as(_Compacted, "payload"))
            case "event_msg", {"type": "turn_aborted"}:
                self._items.append(saved.EarlyEnd(row.at))
            case "event_msg", {"type": "task_complete", "error": {"message": str(message)}}:
                self._items.append(saved.EarlyEnd(row.at, message))
            case "event_msg", {"type": "thread_rolled_back"}:
                self._roll_back(row.read_as(_Rollback, "payload").num_turns)
            case _:
                pass  # the other rows repeat these for its interface, or hold its settings and its usage

    def _item(self, at: float, item: _CodexItem) -> None:
        if item.type == "message" and item.role == "user":
            typed, notices = self._from_user(item)
            self._items += [saved.UserPrompt(at, typed)] if typed.text or typed.images else []
            self._items += [saved.ProgramNotice(at, text) for text in notices]
        elif item.type == "message" and item.role == "assistant":
            self._open_reply(at).add_text(self._content(item.content or []).text)
        elif item.type == "reasoning":
            self._open_reply(at).reasoning += self._content(item.summary or item.content or []).text
        elif item.type in _CALLS:
            self._calls[item.call_id] = _call(item)
            self._open_reply(at).calls.append(self._calls[item.call_id])
        elif item.type in _RESULTS and (call := self._calls.get(item.call_id)):
            call.result, self._reply = self._content(item.output), None
            call.is_error = _has_failed(call.result.text)
        elif item.type not in ("message", "ghost_snapshot"):  # these are Codex's instructions and undo points
            self.conversation.left_out[f"{item.type} item"] += 1

    def _open_reply(self, at: float) -> saved.ModelMessage:
        if self._reply is None or not self._items or self._items[-1] is not self._reply:
            self._reply = saved.ModelMessage(at, self._model)
            self._items.append(self._reply)
        return self._reply

    def _from_user(self, item: _CodexItem) -> tuple[saved.Content, list[str]]:
        """Split what the user typed from what Codex added. Codex's set-up text is dropped."""
        kinds = (item.provenance and item.provenance.content_item_kinds) or ["user."]
        is_typed = any(kind.startswith("user.") or kind == "unknown" for kind in kinds)
        parts = [p for p in item.content or [] if not (p.text.startswith(_SET_UP) or _IMAGE_TAG.fullmatch(p.text))]
        notices = [part for part in parts if not is_typed or part.text.startswith(_FROM_THE_PROGRAM)]
        typed = self._content([part for part in parts if part not in notices])
        return typed, [part.text for part in notices if part.text]

    def _compacted(self, at: float, compacted: _Compacted) -> None:
        """Add the summary. An encrypted one has no message, and then the history before it is kept whole."""
        if compacted.message:
            kept = [
                self._from_user(item)[0].text for item in compacted.replacement_history or [] if item.role == "user"
            ]
            said = [f"The user said: {text}" for text in kept if text and text != compacted.message]
            self._items.append(saved.Summary(at, "\n\n".join([*said, compacted.message]), len(self._items)))

    def _roll_back(self, turns: int) -> None:
        prompts = [place for place, item in enumerate(self._items) if isinstance(item, saved.UserPrompt)]
        if undone := prompts[-turns:] if turns > 0 else []:
            del self._items[undone[0] :]
            self.conversation.left_out["rewound prompt"] += len(undone)

    def _content(self, given: str | list[_Part] | dict[str, Any]) -> saved.Content:
        if not isinstance(given, list):
            return saved.Content(given if isinstance(given, str) else json.dumps(given, ensure_ascii=False))
        content = saved.Content()
        for part in given:
            if part.type == "input_image":
                content.add_image(part.image_url.partition(";base64,")[2])
            elif part.type.endswith("text"):
                content.add_text(part.text)
            else:
                self.conversation.left_out[f"{part.type} part"] += 1
        return content


def _call(item: _CodexItem) -> saved.ModelCall:
    if item.type == "local_shell_call":
        command = {"command": item.action.get("command")} if isinstance(item.action, dict) else {}
        return saved.ModelCall("shell", json.dumps(command))
    given = {"input": item.input} if item.type == "custom_tool_call" else item.arguments or {}
    return saved.ModelCall(item.name, given if isinstance(given, str) else json.dumps(given, ensure_ascii=False))


def _has_failed(result: str) -> bool:
    """Look for an exit code, since Codex saves no status. It precedes the output or, in old files, follows it."""
    head = result[:1000].partition("Output:")[0]
    return bool(_FAILED.search(head) or re.search(r'"metadata": ?\{"exit_code": ?-?[1-9]', result[-200:]))
