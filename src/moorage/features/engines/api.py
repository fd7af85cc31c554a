"""The `[engines]` table, the event that ties a session to an engine's own, and the operations that an engine calls."""

from typing import Any

from msgspec import Struct, field

from moorage.config.kinds import CommandLine, Text
from moorage.config.table import ConfigTable
from moorage.core.ids import new_id
from moorage.core.values import FeatureEvent, ToolSpec, Value
from moorage.protocol.base import Id, Operation

CREDENTIAL_VARIABLE = "MOORAGE_SESSION_CREDENTIAL"
FINGERPRINT = "engine"  # of an approval that an engine is waiting for


class EngineModes(Struct, frozen=True):
    """The engine's name for each of Moorage's modes, where it is not one of the usual names."""

    read_only: Text | None = None
    ask: Text | None = None
    auto_edit: Text | None = None
    auto: Text | None = None
    full: Text | None = None


class EngineSettings(Struct, frozen=True):
    command: CommandLine
    env: dict[str, str] = {}
    modes: EngineModes = EngineModes()


ENGINES: ConfigTable[dict[str, EngineSettings]] = ConfigTable("engines", dict[str, EngineSettings], {})

# The engines that need no table, each with its command and the npm package that installs it.
_KNOWN = {
    "claude": ("claude-agent-acp", "@agentclientprotocol/claude-agent-acp"),
    "codex": ("codex-acp", "@agentclientprotocol/codex-acp"),
    "gemini": ("gemini --acp", "@google/gemini-cli"),
    "opencode": ("opencode acp", "opencode-ai"),
}
KNOWN_ENGINES = {name: EngineSettings(command) for name, (command, _) in _KNOWN.items()}
PACKAGES = {command.split()[0]: package for command, package in _KNOWN.values()}


class EngineAttached(FeatureEvent, frozen=True, kw_only=True, tag="engine.attached"):
    """The outside agent opened a session of its own, which later turns reload.

    It belongs to the session `ownerId` alone, so a fork opens another.
    """

    engine: str
    engine_session_id: str
    owner_id: str = ""


class LentTools(Value, frozen=True, kw_only=True):
    tools: tuple[ToolSpec, ...]


class LentToolList(Operation[LentTools], frozen=True, kw_only=True):
    """The tools of Moorage's own that an engine may call. The `credential` is its session's."""

    operation = "engine.tool.list"
    access = "local"
    credential: Id


class LentResult(Value, frozen=True, kw_only=True):
    text: str
    is_error: bool


class LentToolCall(Operation[LentResult], frozen=True, kw_only=True):
    """Calls one of them, in that session's running turn. Sent again with the same `callId`, it acts once."""

    operation = "engine.tool.call"
    access = "local"
    credential: Id
    name: Id
    arguments: dict[str, Any]
    call_id: Id = field(default_factory=new_id)
