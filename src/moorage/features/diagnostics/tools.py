"""The tools of the group `code`, which ask a language server for definitions, references and symbols."""

import asyncio
import contextlib
import os
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, TypeVar

from msgspec import Meta, Struct

from moorage import plugin
from moorage.core.text import one_line
from moorage.features.diagnostics.client import path_of
from moorage.features.diagnostics.findings import read_text, shown
from moorage.features.diagnostics.server import LanguageServer

MAX_RESULTS = 100
MAX_OUTLINE_ROWS = 500
MAX_OUTLINE_DEPTH = 8
LINE_WIDTH = 160

# The protocol numbers these from 1.
_SYMBOL_KINDS = """
    file module namespace package class method property field constructor enum interface function variable constant
    string number boolean array object key null member struct event operator parameter
""".split()  # noqa: SIM905
_WITH_LOCALS = ("method", "constructor", "function")

FindServer = Callable[[plugin.CallContext, Path], Awaitable[tuple[plugin.Session, LanguageServer | None]]]


class PlaceArguments(Struct, frozen=True):
    path: str
    symbol: Annotated[str, Meta(min_length=1, description="The name, as it is written in that file")]
    line: Annotated[int, Meta(ge=1, description="Its line. The default is the first that has it")] | None = None


class SymbolsArguments(Struct, frozen=True):
    path: str
    query: str = ""


class FileIntent(plugin.Value, frozen=True):
    path: str


A = TypeVar("A", PlaceArguments, SymbolsArguments)


class CodeTool(plugin.Tool[A, FileIntent]):
    group = "code"
    runs_in_parallel = True
    only_waits = True

    def __init__(self, find_server: FindServer) -> None:
        self._find_server = find_server

    async def _plan(self, written: str, title: str, call: plugin.CallContext) -> plugin.Plan[FileIntent]:
        path = await asyncio.to_thread(call.scope.locate, written, writing=False)
        access = call.guard.path_access(written, path, writing=False)
        return plugin.Plan(title=one_line(title, LINE_WIDTH), intent=FileIntent(str(path)), access=access)

    async def _ask(
        self, path: Path, call: plugin.CallContext, method: str, parameters: Callable[[str], dict[str, object]]
    ) -> list[Any]:
        """Open the file in its server, and send the request whose `parameters` follow from the file's text."""
        session, server = await self._find_server(call, path)
        if server is None:
            raise plugin.ToolError("no language server reads that file. Use Grep")
        if (text := await asyncio.to_thread(read_text, path)) is None:
            raise plugin.ToolError("it is missing, is not text, or is too large")
        given = parameters(text)
        async with server.using(session) as client:
            client.show(path, text)
            await client.errors()  # until it has read the project, a server answers with less than it should
            answer = await client.channel.request(method, given)
        return answer if isinstance(answer, list) else [answer] if answer else []


class PlaceTool(CodeTool[PlaceArguments]):
    method: ClassVar[str]
    more_parameters: ClassVar[dict[str, object]] = {}

    async def prepare(self, arguments: PlaceArguments, call: plugin.CallContext) -> plugin.Plan[FileIntent]:
        return await self._plan(arguments.path, f"{arguments.symbol} in {arguments.path}", call)

    async def run(self, arguments: PlaceArguments, intent: FileIntent, call: plugin.CallContext) -> plugin.Result:
        path = Path(intent.path)

        def parameters(text: str) -> dict[str, object]:
            place = {"textDocument": {"uri": path.as_uri()}, "position": position_of(text, arguments)}
            return place | self.more_parameters

        found = await self._ask(path, call, self.method, parameters)
        return await asyncio.to_thread(_listed, [(_place(item), "") for item in found], call)


class Definition(PlaceTool):
    name = "code_definition"
    description = "Find where a name that a file uses is defined."
    style = plugin.CallStyle("Definition", kind="search", is_quiet=True)
    method = "textDocument/definition"


class References(PlaceTool):
    name = "code_references"
    description = "Find every use, in the project, of a name that a file has."
    style = plugin.CallStyle("References", kind="search", is_quiet=True)
    method = "textDocument/references"
    more_parameters: ClassVar[dict[str, object]] = {"context": {"includeDeclaration": True}}


class Symbols(CodeTool[SymbolsArguments]):
    name = "code_symbols"
    description = "Outline a file. With `query`, search the names of the whole project, in that file's language."
    style = plugin.CallStyle("Symbols", kind="search", is_quiet=True)

    async def prepare(self, arguments: SymbolsArguments, call: plugin.CallContext) -> plugin.Plan[FileIntent]:
        return await self._plan(arguments.path, arguments.query or arguments.path, call)

    async def run(self, arguments: SymbolsArguments, intent: FileIntent, call: plugin.CallContext) -> plugin.Result:
        path = Path(intent.path)
        if arguments.query:
            found = await self._ask(path, call, "workspace/symbol", lambda _: {"query": arguments.query})
            return await asyncio.to_thread(_listed, [(_place(item), _label(item)) for item in found], call)
        document: dict[str, object] = {"textDocument": {"uri": path.as_uri()}}
        rows = list(_outline(await self._ask(path, call, "textDocument/documentSymbol", lambda _: document), 0))
        return _result(rows[:MAX_OUTLINE_ROWS], len(rows))


TOOLS = (Definition, References, Symbols)


def position_of(text: str, arguments: PlaceArguments) -> dict[str, int]:
    """Find the last part of a dotted name. The protocol counts from 0, in UTF-16 code units."""
    name = re.split(r"\.|::", arguments.symbol.strip().removesuffix("()"))[-1]
    pattern = re.compile(rf"(?<![\w$]){re.escape(name)}(?![\w$])")
    for number, line in enumerate(text.split("\n")):
        if name and arguments.line in (None, number + 1) and (found := pattern.search(line)):
            return {"line": number, "character": len(line[: found.start()].encode("utf-16-le")) // 2}
    where = f"line {arguments.line}" if arguments.line else "the file"
    raise plugin.ToolError(f"{where} does not have the name {arguments.symbol[:100]}")


def _place(item: Any) -> tuple[Path, int] | None:
    match item:
        case {"location": location}:
            return _place(location)
        case {"uri": str(uri), "range": {"start": {"line": int(line)}}}:
            return path_of(uri), line + 1
        case {"targetUri": str(uri), "targetSelectionRange": {"start": {"line": int(line)}}}:
            return path_of(uri), line + 1
        case _:
            return None


def _kind(symbol: Any) -> str:
    return dict(enumerate(_SYMBOL_KINDS, 1)).get(symbol["kind"], "name")


def _label(symbol: Any) -> str:
    with contextlib.suppress(LookupError, TypeError):
        return f"{_kind(symbol)} {symbol['name']}"
    return ""


def _outline(symbols: Sequence[Any], depth: int) -> Iterator[str]:
    for symbol in symbols:
        match symbol:
            case {"selectionRange": {"start": {"line": int(line)}}} | {
                "location": {"range": {"start": {"line": int(line)}}}
            } if label := _label(symbol):
                yield f"{line + 1}: {'  ' * depth}{one_line(label, LINE_WIDTH)}"
                if depth < MAX_OUTLINE_DEPTH and _kind(symbol) not in _WITH_LOCALS:
                    yield from _outline(symbol.get("children") or (), depth + 1)
            case _:
                pass


def _listed(found: Sequence[tuple[tuple[Path, int] | None, str]], call: plugin.CallContext) -> plugin.Result:
    """List places with their labels, or else their lines. A file that the model may not read is left out."""
    places = {place: label for place, label in found if place and "\0" not in str(place[0])}
    real = {path: Path(os.path.realpath(path)) for path, _ in places}
    readable = {path for path, target in real.items() if call.may_read(target)}
    kept = [place for place in places if place[0] in readable]
    texts = {path: (read_text(real[path]) or "").split("\n") for path in {path for path, _ in kept[:MAX_RESULTS]}}
    rows = []
    for path, line in kept[:MAX_RESULTS]:
        text = places[path, line] or "".join(texts[path][line - 1 : line])
        rows.append(f"{shown(path, call.state.cwd)}:{line}: {one_line(text, LINE_WIDTH)}")
    result = _result(rows, len(kept))
    closed = len(places) - len(kept)
    return result.with_note(f"[{closed} more in files that need an approval or are denied.]" if closed else "")


def _result(rows: list[str], total: int) -> plugin.Result:
    more = [f"[{total - len(rows)} more are left out.]"] if total > len(rows) else []
    return plugin.Result("\n".join([*rows, *more]) or "The language server found none.")
