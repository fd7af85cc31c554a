"""The `[engines]` table: outside agents that speak the Agent Client Protocol."""

from msgspec import Struct

from moorage.config.kinds import CommandLine, Text


class EngineModes(Struct, frozen=True):
    """The engine's own mode for each of ours, where the usual names will not do."""

    read_only: Text | None = None
    ask: Text | None = None
    auto_edit: Text | None = None
    auto: Text | None = None
    full: Text | None = None


class Engine(Struct, frozen=True):
    command: CommandLine
    env: dict[str, str] = {}
    modes: EngineModes = EngineModes()


# Those that need no table, and the npm package that installs each.
_KNOWN = {
    "claude": ("claude-agent-acp", "@agentclientprotocol/claude-agent-acp"),
    "codex": ("codex-acp", "@agentclientprotocol/codex-acp"),
    "gemini": ("gemini --acp", "@google/gemini-cli"),
    "opencode": ("opencode acp", "opencode-ai"),
}
KNOWN_ENGINES = {name: Engine(command) for name, (command, _) in _KNOWN.items()}
PACKAGES = {command.split()[0]: package for command, package in _KNOWN.values()}
