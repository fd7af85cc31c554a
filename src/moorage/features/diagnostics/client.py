"""One running language server, and the documents that it has open."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from moorage import plugin
from moorage.features.diagnostics.findings import CodeFinding
from moorage.features.diagnostics.project_files import FileChangeKind
from moorage.features.diagnostics.rpc import Channel
from moorage.features.diagnostics.settings import LanguageServerDefinition, language_of

MAX_OPEN_DOCUMENTS = 30
MAX_FINDINGS = 1000  # of one file
# A server that publishes diagnostics never says that it has finished, so these limit the waits for it.
QUIET_SECONDS = 0.2
QUIET_AFTER_OPENING_SECONDS = 1.0
SILENT_SECONDS = 3  # some publish nothing if nothing has changed
FIRST_REPORT_SECONDS = 15
BUSY_SECONDS = 60

_LOADING = "loading the project"

_CAPABILITIES = {
    "textDocument": {
        "synchronization": {"didSave": True},
        "publishDiagnostics": {"versionSupport": True, "relatedInformation": True},  # keeps that out of the message
        "diagnostic": {"dynamicRegistration": True},
        "definition": {},
        "references": {},
        "documentSymbol": {"hierarchicalDocumentSymbolSupport": True},
    },
    "workspace": {
        "configuration": True,
        "workspaceFolders": True,
        "symbol": {},
        "didChangeWatchedFiles": {"dynamicRegistration": True},
    },
    "window": {"workDoneProgress": True},
    "experimental": {"serverStatusNotification": True},
}


class _Document(Struct):
    text: str
    version: int = 1
    diagnostics: list[Any] | None = None  # the latest that were published
    is_awaited: bool = True  # none have been published for this version


def path_of(uri: str) -> Path:
    return Path(unquote(urlsplit(uri).path))


class LanguageClient:
    def __init__(self, program: plugin.Program, definition: LanguageServerDefinition, top: Path) -> None:
        self.channel = Channel(program, self._take)
        self.complaint = ""  # the latest error that the server wants the user to see
        self._definition, self._top = definition, top
        self._documents: dict[Path, _Document] = {}  # the most recently used comes last
        self._answers_for_diagnostics = False
        self._work_in_progress: set[object] = set()
        self._heard = asyncio.Event()

    @property
    def open_paths(self) -> list[Path]:
        return list(self._documents)

    async def initialize(self) -> None:
        parameters = {
            "processId": None,  # the server cannot see the host's process from its sandbox
            "clientInfo": {"name": "moorage"},
            "rootUri": self._top.as_uri(),
            "workspaceFolders": self._folders(),
            "capabilities": _CAPABILITIES,
            "initializationOptions": self._definition.options,
        }
        match await self.channel.request("initialize", parameters):
            case {"serverInfo": {"name": "rust-analyzer"}, "capabilities": dict(capabilities)}:
                self._answers_for_diagnostics = "diagnosticProvider" in capabilities
                self._work_in_progress.add(_LOADING)  # until it has loaded the project, it answers with no errors
            case {"capabilities": {"diagnosticProvider": dict()}}:
                self._answers_for_diagnostics = True
            case _:
                pass
        self.channel.notify("initialized", {})

    def show(self, path: Path, text: str | None) -> None:
        """Give the server this text in place of the file's. None closes the document."""
        uri, document = path.as_uri(), self._documents.pop(path, None)
        if text is None:
            if document:
                self._work_in_progress.discard(path)
                self.channel.notify("textDocument/didClose", {"textDocument": {"uri": uri}})
            return
        self._documents[path] = document or _Document(text)
        if document is None:
            language = self._definition.language or language_of(path.suffix.lower())
            opened = {"uri": uri, "languageId": language, "version": 1, "text": text}
            self.channel.notify("textDocument/didOpen", {"textDocument": opened})
        elif document.text != text:
            document.text = text
            document.version += 1
            document.is_awaited = True
            changed = {"uri": uri, "version": document.version}
            self.channel.notify("textDocument/didChange", {"textDocument": changed, "contentChanges": [{"text": text}]})
        if len(self._documents) > MAX_OPEN_DOCUMENTS:
            self.show(next(iter(self._documents)), None)

    def note_file_changes(self, changes: Mapping[Path, FileChangeKind]) -> None:
        if changes:
            events = [{"uri": path.as_uri(), "type": kind} for path, kind in changes.items()]
            self.channel.notify("workspace/didChangeWatchedFiles", {"changes": events})
        for path in self._documents.keys() & changes.keys():
            self.channel.notify("textDocument/didSave", {"textDocument": {"uri": path.as_uri()}})

    async def errors(self) -> list[CodeFinding]:
        """Return the errors in the open documents, once the server has caught up with them."""
        await self.settle()
        found = []
        for path, document in list(self._documents.items()):
            if self._answers_for_diagnostics:
                answer = await self.channel.request("textDocument/diagnostic", {"textDocument": {"uri": path.as_uri()}})
                document.diagnostics = answer.get("items") if isinstance(answer, dict) else None
            found += _findings(path, document)
        return found

    async def settle(self) -> None:
        started, documents = time.monotonic(), self._documents.values()
        is_opening = any(document.diagnostics is None for document in documents)
        if not (self._work_in_progress or any(document.is_awaited for document in documents)):
            return
        while time.monotonic() - started < BUSY_SECONDS:
            self.channel.require_alive()
            if self._answers_for_diagnostics and not self._work_in_progress:
                break
            is_silent = any(document.is_awaited for document in documents)
            quiet = QUIET_AFTER_OPENING_SECONDS if is_opening else QUIET_SECONDS
            is_unread = any(document.diagnostics is None for document in documents)
            is_expected = self._work_in_progress or (is_unread and time.monotonic() - started < FIRST_REPORT_SECONDS)
            if not await self._hears(SILENT_SECONDS if is_silent else quiet) and not is_expected:
                break
        self._work_in_progress.clear()  # work that never ends must not hold up every check
        for document in documents:
            document.is_awaited = False
            document.diagnostics = document.diagnostics or []

    async def _hears(self, seconds: float) -> bool:
        self._heard.clear()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._heard.wait(), seconds)
        return self._heard.is_set()

    def _folders(self) -> list[dict[str, str]]:
        return [{"uri": self._top.as_uri(), "name": self._top.name}]

    def _take(self, method: str, parameters: Any) -> object:
        match method:
            case "workspace/configuration":
                return [self._section(item.get("section")) for item in parameters["items"]]
            case "workspace/workspaceFolders":
                return self._folders()
            case "workspace/applyEdit":
                return {"applied": False}
            case "client/registerCapability":
                methods = [registration["method"] for registration in parameters["registrations"]]
                self._answers_for_diagnostics |= "textDocument/diagnostic" in methods
                self._heard.set()
            case "textDocument/publishDiagnostics":
                document = self._documents.get(path_of(parameters["uri"]))
                if document and parameters.get("version") in (None, document.version):
                    document.diagnostics = parameters["diagnostics"]
                    document.is_awaited = False
                self._heard.set()
            case _:
                self._take_status(method, parameters)
        return None

    def _take_status(self, method: str, parameters: Any) -> None:
        """Follow what the server is working on. Besides the protocol's way, rust-analyzer and clangd have their own."""
        match method, parameters:
            case "$/progress", {"token": token, "value": {"kind": "begin" | "end" as kind}}:
                self._mark(token, is_busy=kind == "begin")
            case "textDocument/clangd.fileStatus", {"uri": uri, "state": state}:
                self._mark(path_of(uri), is_busy=state != "idle" and path_of(uri) in self._documents)
            case "experimental/serverStatus", {"quiescent": is_quiet, "health": health}:
                self._mark(_LOADING, is_busy=not is_quiet)
                self.complaint = str(parameters.get("message") or "") if health == "error" else ""
            case "window/showMessage", {"type": 1, "message": str(message)}:
                self.complaint = message
            case _:
                pass

    def _mark(self, work: object, *, is_busy: bool) -> None:
        if is_busy:
            self._work_in_progress.add(work)
        else:
            self._work_in_progress.discard(work)
        self._heard.set()

    def _section(self, name: str | None) -> object:
        """Return the part of the options that a dotted name asks for."""
        section: Any = self._definition.options
        for key in name.split(".") if name else ():
            section = section.get(key) if isinstance(section, dict) else None
        return section


def _findings(path: Path, document: _Document) -> list[CodeFinding]:
    lines, found = document.text.split("\n"), []
    for diagnostic in document.diagnostics if isinstance(document.diagnostics, list) else ():
        match diagnostic:
            case {"range": {"start": {"line": int(line)}}, "message": str(message)}:
                if diagnostic.get("severity") in (None, 1):
                    found.append(CodeFinding.at(path, lines, line + 1, message))
            case _:
                pass
    return found[:MAX_FINDINGS]
