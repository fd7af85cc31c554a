"""The `[diagnostics]` and `[lsp.NAME]` tables, and the language servers that need no table."""

import shlex
from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta, Struct
from msgspec.structs import replace

from moorage import plugin
from moorage.config import kinds


class DiagnosticsSettings(Struct, frozen=True):
    syntax: kinds.Switch = True
    servers: kinds.Switch = True


class ServerSettings(Struct, frozen=True):
    command: kinds.CommandLine | None = None
    extensions: Annotated[
        tuple[Annotated[str, Meta(pattern=r"^\*?\.?[\w+-]+$")], ...], Meta(description='a list such as [".knot"]')
    ] = ()
    language: kinds.Text | None = None
    env: dict[str, str] = {}
    options: dict[str, Any] = {}
    enabled: kinds.Switch = True


DIAGNOSTICS = plugin.ConfigTable("diagnostics", DiagnosticsSettings, DiagnosticsSettings())
SERVERS: plugin.ConfigTable[dict[str, ServerSettings]] = plugin.ConfigTable("lsp", dict[str, ServerSettings], {})


class LanguageServerDefinition(Struct, frozen=True):
    """A language server. Its `commands` are tried in order, until one starts."""

    name: str
    commands: tuple[tuple[str, ...], ...]
    extensions: tuple[str, ...]
    language: str | None = None
    env: Mapping[str, str] = {}
    options: Mapping[str, Any] = {}


def _commands(*lines: str) -> tuple[tuple[str, ...], ...]:
    return tuple(tuple(line.split()) for line in lines)


# The variables and options keep each server from downloading or building anything, even with no sandbox.
KNOWN_SERVERS = (
    LanguageServerDefinition(
        "python",
        _commands("pyright-langserver --stdio", "basedpyright-langserver --stdio", "ty server"),
        (".py", ".pyi"),
        env={"PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"},
    ),
    LanguageServerDefinition(
        "typescript",
        _commands("typescript-language-server --stdio", "tsgo --lsp --stdio", "tsc --lsp --stdio"),
        (".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs"),
        options={"disableAutomaticTypingAcquisition": True},
    ),
    LanguageServerDefinition(
        "go",
        _commands("gopls"),
        (".go",),
        env={"GOPROXY": "off", "GOTOOLCHAIN": "local"},
        options={"symbolScope": "workspace"},  # or a search for a name also lists the standard library's
    ),
    LanguageServerDefinition(
        "rust",
        _commands("rust-analyzer"),
        (".rs",),
        env={"RUSTUP_AUTO_INSTALL": "0", "CARGO_NET_OFFLINE": "true"},
        options={"checkOnSave": False, "cargo": {"buildScripts": {"enable": False}}, "procMacro": {"enable": False}},
    ),
    LanguageServerDefinition(
        "c",
        _commands("clangd"),
        (".c", ".h", ".cc", ".cpp", ".cxx", ".hh", ".hpp"),
        options={"clangdFileStatus": True},
    ),
)
_LANGUAGES = {
    **dict.fromkeys((".py", ".pyi"), "python"),
    **dict.fromkeys((".ts", ".mts", ".cts"), "typescript"),
    **dict.fromkeys((".js", ".mjs", ".cjs"), "javascript"),
    **dict.fromkeys((".cc", ".cpp", ".cxx", ".hh", ".hpp"), "cpp"),
    ".tsx": "typescriptreact",
    ".jsx": "javascriptreact",
    ".rs": "rust",
    ".rb": "ruby",
    ".cs": "csharp",
    ".h": "c",
}


def language_of(extension: str) -> str:
    """Return the protocol's name for a file's language."""
    return _LANGUAGES.get(extension, extension.removeprefix("."))


def definitions(tables: Mapping[str, ServerSettings]) -> list[LanguageServerDefinition]:
    """Return the configured servers, and then the known ones. A table with a known server's name changes that one."""
    known = {server.name: server for server in KNOWN_SERVERS}
    configured = []
    for name, table in tables.items():
        base = known.pop(name.lower(), LanguageServerDefinition(name, (), ()))
        if table.enabled:
            configured.append(_configured(base, table))
    return [*configured, *known.values()]


def _configured(base: LanguageServerDefinition, table: ServerSettings) -> LanguageServerDefinition:
    try:
        command = tuple(shlex.split(table.command)) if isinstance(table.command, str) else table.command
    except ValueError:
        raise plugin.MoorageError("invalid_config", f"`lsp.{base.name}.command` has an unclosed quote.") from None
    server = replace(
        base,
        commands=(command,) if command else base.commands,
        extensions=tuple(f".{written.lstrip('*.').lower()}" for written in table.extensions) or base.extensions,
        language=table.language,
        env={**base.env, **table.env},
        options={**base.options, **table.options},
    )
    if not (server.commands and server.extensions):
        raise plugin.MoorageError("invalid_config", f"[lsp.{base.name}] needs a `command` and its `extensions`.")
    return server
