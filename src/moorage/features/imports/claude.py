"""Reads Claude Code's sessions: one file each, in a folder that is named after the project.

The rows form a tree, since a user may rewind to an earlier prompt. The results of parallel calls are side branches of
that tree, so rows are read in the file's order, and the tree is used only to find the abandoned prompts.
"""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from moorage.features.imports import conversation as saved
from moorage.features.imports.rows import JsonRow, require_known_version

NEWEST_MAJOR_VERSION = 2
FOLDER_NAME_CHARACTERS = 200  # a longer name is cut there, and a hash follows

_TITLES = {"summary": "summary", "ai-title": "aiTitle", "custom-title": "customTitle"}  # a later kind wins
_COMMAND = re.compile(r"(?s)<command-(name|args)>(.{0,100000}?)</command-\1>")
_FOR_THE_USER = ("<local-command-",)
_FROM_THE_PROGRAM = ("<bash-", "<task-notification>", "<system-reminder>", "<ide_", "<user-prompt-submit-hook>")


class _Source(Struct):
    data: str = ""


class _Block(Struct):
    type: str
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: Any = None
    tool_use_id: str = ""
    content: "str | list[_Block] | dict[str, Any] | None" = None
    is_error: bool | None = None
    source: _Source | str | None = None


class _Message(Struct):
    content: str | list[_Block]
    id: str | None = None
    model: str | None = None


class _Attachment(Struct, rename="camel"):
    prompt: str | list[_Block]
    command_mode: str | None = None


class _Preserved(Struct, rename="camel"):
    head_uuid: str = ""


class _Compaction(Struct, rename="camel"):
    preserved_segment: _Preserved | None = None


class _Node(Struct, rename="camel"):
    uuid: str
    type: str
    parent_uuid: str | None = None
    logical_parent_uuid: str | None = None
    is_sidechain: bool = False
    is_meta: bool = False
    is_compact_summary: bool = False
    is_api_error_message: bool = False
    request_id: str | None = None
    request_ref: str | None = None
    subtype: str | None = None
    compact_metadata: _Compaction | None = None
    version: str = ""


def files(home: Path, cwd: str) -> Iterator[Path]:
    """List the candidate files. Projects may share a folder. As in JavaScript, an emoji counts as two characters."""
    name = re.sub(r"[^a-zA-Z0-9]", lambda found: "--" if found[0] > "\uffff" else "-", cwd)
    pattern = name if len(name) <= FOLDER_NAME_CHARACTERS else f"{name[:FOLDER_NAME_CHARACTERS]}*"
    return home.glob(f"projects/{pattern}/*.jsonl")


def identify(path: Path, rows: Iterable[JsonRow]) -> saved.SessionIdentity | None:
    for row in rows:
        if isinstance(cwd := row.fields.get("cwd"), str):
            return None if row.fields.get("isSidechain") else saved.SessionIdentity(path.stem, cwd)
    return None


def read(rows: Iterable[JsonRow]) -> saved.Conversation:
    nodes: dict[str, tuple[_Node, JsonRow]] = {}
    titles: dict[str, str] = {}
    for row in rows:
        kind = str(row.fields.get("type"))
        if kind in _TITLES and isinstance(title := row.fields.get(_TITLES[kind]), str):
            titles[kind] = title
        elif kind in ("user", "assistant") or "parentUuid" in row.fields:
            node = row.read_as(_Node)
            require_known_version(node.version, NEWEST_MAJOR_VERSION)
            row.fields.pop("toolUseResult", None)  # a second copy of the result, and often a far larger one
            if not node.is_sidechain:
                nodes.setdefault(node.uuid, (node, row))
    reader = _ClaudeReader(_live_branch([node for node, _ in nodes.values()]))
    for node, row in nodes.values():
        reader.take(node, row)
    reader.conversation.title = next((titles[kind] for kind in reversed(_TITLES) if kind in titles), "")
    return reader.conversation


def _live_branch(nodes: list[_Node]) -> set[str]:
    """Return the last message and its ancestors. A missing parent is taken to be the row before."""
    places = {node.uuid: place for place, node in enumerate(nodes)}
    place = max((places[node.uuid] for node in nodes if node.type in ("user", "assistant")), default=-1)
    live = set()
    while place >= 0:
        live.add((node := nodes[place]).uuid)
        parent = node.parent_uuid or node.logical_parent_uuid
        if parent is None and node.subtype != "compact_boundary":
            break
        place = min(places.get(parent or "", place), place - 1)
    return live


class _ClaudeReader:
    def __init__(self, live: set[str]) -> None:
        self.conversation = saved.Conversation()
        self._items = self.conversation.items
        self._live = live
        self._abandoned: set[str | None] = set()
        self._calls: dict[str, saved.ModelCall] = {}
        self._starts: dict[str, int] = {}  # how many items came before each row
        self._reply_key: object = None
        self._covers: int | None = None
        self._command: saved.UserPrompt | None = None  # a slash command, kept if the model is then asked

    def take(self, node: _Node, row: JsonRow) -> None:
        if node.uuid not in self._live and (node.parent_uuid or node.logical_parent_uuid) in self._abandoned:
            self._abandoned.add(node.uuid)
            return
        self._starts[node.uuid] = len(self._items)
        attachment = row.fields.get("attachment")
        if node.type == "assistant":
            self._assistant(node, row.at, row.read_as(_Message, "message"))
        elif node.type == "user":
            self._user(node, row.at, row.read_as(_Message, "message"))
        elif isinstance(attachment, dict) and attachment.get("type") == "queued_command":
            queued = row.read_as(_Attachment, "attachment")
            content = self._content(queued.prompt)
            is_typed = queued.command_mode in (None, "prompt")
            self._items.append(
                saved.UserPrompt(row.at, content) if is_typed else saved.ProgramNotice(row.at, content.text)
            )
        elif node.subtype == "compact_boundary":
            kept = node.compact_metadata and node.compact_metadata.preserved_segment
            self._covers = self._starts.get(kept.head_uuid) if kept else None

    def _assistant(self, node: _Node, at: float, message: _Message) -> None:
        """Add a row to its reply. Each block of a reply has a row of its own."""
        if node.is_api_error_message:
            self._items.append(saved.EarlyEnd(at, self._content(message.content).text or "The request failed."))
        if node.is_api_error_message or message.model == "<synthetic>":
            return
        self._take_command()
        key, last = (message.id, node.request_id, node.request_ref), self._items[-1] if self._items else None
        if not (isinstance(last, saved.ModelMessage) and message.id and key == self._reply_key):
            self._items.append(last := saved.ModelMessage(at, message.model or "unknown"))
        self._reply_key = key
        for block in _blocks(message.content):
            if block.type == "text":
                last.add_text(block.text)
            elif block.type in ("thinking", "redacted_thinking"):
                last.reasoning += block.thinking
            elif block.type == "tool_use":
                self._calls[block.id] = saved.ModelCall(block.name, json.dumps(block.input or {}, ensure_ascii=False))
                last.calls.append(self._calls[block.id])
            else:
                self.conversation.left_out[f"{block.type} block"] += 1

    def _user(self, node: _Node, at: float, message: _Message) -> None:
        blocks = _blocks(message.content)
        results = [block for block in blocks if block.type == "tool_result"]
        for block in results:
            if call := self._calls.get(block.tool_use_id):
                call.result, call.is_error = self._content(block.content), bool(block.is_error)
            else:
                self.conversation.left_out["callless result"] += 1
        notices = [block for block in blocks if block.text.lstrip().startswith(_FROM_THE_PROGRAM)]
        content = self._content([block for block in blocks if block not in (*results, *notices)])
        text = content.text.lstrip()
        if node.is_compact_summary:
            self._items.append(saved.Summary(at, text, len(self._items) if self._covers is None else self._covers))
        elif text.startswith(_FOR_THE_USER):
            self._command = None
        elif text.startswith("[Request interrupted by user"):
            self._items.append(saved.EarlyEnd(at))
        elif node.is_meta and text:
            self._take_command()
            self._items.append(saved.ProgramNotice(at, text))
        elif (text or content.images) and not results and node.uuid not in self._live:
            self._abandoned.add(node.uuid)
            self.conversation.left_out["rewound prompt"] += 1
            return
        elif text.startswith("<command-"):
            parts = dict(_COMMAND.findall(text))
            self._command = saved.UserPrompt(
                at, saved.Content(f"{parts.get('name', '')} {parts.get('args', '')}".strip() or text)
            )
        elif text or content.images:
            self._command = None
            self._items.append(saved.UserPrompt(at, content))
        self._items += [saved.ProgramNotice(at, block.text) for block in notices]

    def _take_command(self) -> None:
        if self._command:
            self._items.append(self._command)
        self._command = None

    def _content(self, given: str | list[_Block] | dict[str, Any] | None) -> saved.Content:
        content = saved.Content()
        for block in _blocks(json.dumps(given) if isinstance(given, dict) else given or ""):
            if block.type == "text":
                content.add_text(block.text)
            elif block.type == "image" and isinstance(block.source, _Source):
                content.add_image(block.source.data)
            else:
                self.conversation.left_out[f"{block.type} block"] += 1
        return content


def _blocks(content: str | list[_Block]) -> list[_Block]:
    return [_Block("text", content)] if isinstance(content, str) else content
